"""Control flow means what it does in Python, which runs the same text as the reference."""

import random
import textwrap

import numpy as np
import pytest

from tkc.frontend import translate
from tkc.ir import ops


class Generator:
    """Random helpers that nest every kind of branch, loop and jump."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def helper(self, name):
        body = ["c, d = 1, 2", *self.block(["a", "b", "c", "d"], 3, in_loop=False)]
        return "\n".join([f"def {name}(a, b):", *indent([*body, "return a + 3 * b, 5 * c + d"])])

    def value(self, names):
        x, y = self.random.choices(names, k=2)
        forms = [x, "3", f"({x} + {y} + 1) & 63", f"({x} * 5 ^ {y}) & 63", f"{x} if {y} & 1 else 7"]
        return self.random.choice(forms)

    def condition(self, names):
        x, y = self.random.choices(names, k=2)
        forms = [f"{x} < {y}", f"{x} & 1", f"not {x} & 2", f"{x} > 9 and {y} & 1", f"2 < {x} < 30"]
        return self.random.choice([*forms, *forms, "True", "False"])

    def block(self, names, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(names, depth, in_loop)
        if depth < 3 and self.random.random() < 0.25:
            jumps = ["break", "continue"] * 2 * in_loop
            lines.append(self.random.choice([f"return {self.random.choice(names)}, -1", *jumps]))
        return lines

    def statement(self, names, depth, in_loop):
        target, i = self.random.choice("abcd"), f"i{depth}"
        kind = self.random.choice(["=", "if", "if", "else", "for", "static", "while", "until"])
        if depth == 0 or kind == "=":
            return [f"{target} = {self.value(names)}"]
        if kind in ("if", "else"):
            then, otherwise = (indent(self.block(names, depth - 1, in_loop)) for _ in range(2))
            return [
                f"if {self.condition(names)}:",
                *then,
                *["else:", *otherwise] * (kind == "else"),
            ]
        body = indent(self.block([*names, i], depth - 1, in_loop=True))
        if kind == "for":
            bounds = ["a & 3", "b & 7, 0, -2", "1, 6, (c & 1) + 1", "a & 3, b & 3, (d & 2) - 1"]
            return [f"for {i} in range({self.random.choice(bounds)}):", *body]
        if kind == "static":
            return [f"for {i} in static_range(3):", *body]
        if kind == "while":
            return [f"{i} = 0", f"while {i} < (b & 3):", f"    {i} += 1", *body]
        first = [f"{i} += 1", f"last{depth} = {self.value(names)}", f"if {i} > 2:", "    break"]
        return [f"{i} = 0", "while True:", *indent(first), *body, f"{target} = last{depth}"]


def indent(lines):
    return [f"    {line}" for line in lines]


SEEDS = [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 6)) for seed in range(150)]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_helpers_agree_with_python(build, rng, seed):
    generator, names = Generator(seed), [f"f{number}" for number in range(3)]
    helpers = "\n".join(map(generator.helper, names))
    source = f"""
    kernel k(x: i32[n, 2], out: i32[n, 3, 2]):
        grid(n)
        row, column = program_id(0), 0
        for helper in ({", ".join(names)}):
            first, second = helper(load(x[row, 0]), load(x[row, 1]))
            store(out[row, column, 0], first)
            store(out[row, column, 1], second)
            column += 1
    """
    x, out = rng.integers(0, 40, (8, 2), np.int32), np.zeros((8, 3, 2), np.int32)
    build(helpers + textwrap.dedent(source), num_warps=1).k(x, out)
    python = {"static_range": range}
    exec(helpers, python)
    assert out.tolist() == [[list(python[name](*row)) for name in names] for row in x.tolist()]


def test_a_range_never_wraps(build):
    source = """
    kernel k(start: i32, stop: i32, step: i32, out: i32[2]):
        grid(1)
        plain, breakable = 0, 0
        for i in range(start, stop, step):
            plain += 1
        for i in range(start, stop, step):
            breakable += 1
            if breakable > 99:
                break
        store(out[:], join(plain, breakable))
    """
    kernels, top = build(source), 2**31 - 1
    for bounds in [(top - 5, top, 4), (-top, top, top), (top, -top - 1, -top - 1), (3, 3, 1)]:
        kernels.k(*bounds, out := np.zeros(2, np.int32))
        assert out.tolist() == [len(range(*bounds))] * 2
    kernels.k(0, 9, 0, out)
    assert out.tolist() == [0, 0]


def test_constants_take_the_type_and_shape_of_the_other_paths(build):
    source = """
    kernel k(x: f16[n, 8], out: f32[4, 8]):
        grid(1)
        total, top, pair = 0.0, -inf, (0.0, 1.0)
        pinned: f16 = 0.0
        for i in range(n):
            total *= 1.0
            for repeat in range(2):
                v = load(x[i, :])
                total += v
                pinned += v
                if i > 0:
                    top = maximum(top, v)
                pair = (pair[1], pair[0] + v)
        static_assert(total.dtype == f32 and top.dtype == f32 and pinned.dtype == f16)
        for row in static_range(4):
            store(out[row, :], (total, pinned, top, pair[0])[row])
    """
    x = np.array([[1024] * 8, range(8), [0.25] * 8], np.float16)
    build(source).k(x, out := np.zeros((4, 8), np.float32))
    narrow = np.float16(0)
    for v in x.repeat(2, axis=0):
        narrow = narrow + v
    total = x.sum(0, np.float32)
    assert np.array_equal(out, [2 * total, narrow, x[1:].max(0), total])


def test_a_range_may_end_at_the_greatest_u64(build):
    source = """
    kernel k(stop: u64, out: *i32):
        grid(1)
        for i in range(stop):
            store(out, i)
            if i == 5:
                break
    """
    build(source).k(2**64 - 1, out := np.zeros(1, np.int32))
    assert out[0] == 5


def test_a_constant_is_rounded_only_to_the_type_that_it_ends_in(build):
    source = """
    kernel k(x: f64[n], out: f64[3]):
        grid(1)
        product, least = 0.1, 1e300
        pinned: f64 = 0.0
        for i in range(n):
            for repeat in range(1):
                product *= load(x[i])
            least = minimum(least, load(x[i]))
            if i > 0:
                pinned = 1e-300
        for i in static_range(3):
            store(out[i], (product, least, pinned)[i])
    """
    build(source).k(np.array([2.0**500, 2.0**502]), out := np.zeros(3))
    assert out.tolist() == [0.1 * 2.0**1002, 2.0**500, 1e-300]


def test_an_annotation_does_not_narrow_the_other_choice_of_a_result(build):
    source = """
    def relu(x):
        zero: f16 = 0.0
        if x < 0:
            return zero
        return x

    kernel k(x: f32, out: f32[2]):
        grid(1)
        zero: f16 = 0.0
        store(out[:], join(relu(x), zero if x < 0 else x))
    """
    build(source).k(1e6, out := np.zeros(2, np.float32))
    assert out.tolist() == [1e6, 1e6]


def test_a_loop_carries_a_constant_of_the_file_that_it_rebinds(build):
    source = """
    FIRST, LEFT = 10, 3

    kernel k(out: i32[2, n]):
        grid(1)
        for i in range(n):
            FIRST += 1
            max = max(arange(0, 2))
            store(out[0, i], FIRST * max)
        while LEFT:
            LEFT -= 1
            store(out[1, LEFT], LEFT)
    """
    build(source).k(out := np.zeros((2, 3), np.int32))
    assert out.tolist() == [[11, 12, 13], [0, 1, 2]]


def test_a_method_takes_its_receiver_out_of_a_loop(build):
    source = """
    kernel k(p: *i32, out: *i32):
        grid(1)
        while True:
            total = load(p + arange(0, 2)).sum
            p += 1
            if load(p) > 2:
                break
        store(out, total())
    """
    build(source).k(np.arange(8, dtype=np.int32), out := np.zeros(1, np.int32))
    assert out[0] == 2 + 3


def test_and_or_and_if_do_not_load_what_they_skip(build):
    source = """
    kernel k(p: *i32, n: i32, out: i32[3]):
        grid(1)
        far = 1 << 28
        store(out[0], far < n and load(p + far) > 0)
        store(out[1], far >= n or load(p + far) > 0)
        store(out[2], load(p + far) if far < n else load(p))
    """
    build(source).k(np.array([7], np.int32), 1, out := np.zeros(3, np.int32))
    assert out.tolist() == [0, 1, 7]


def test_pointers_tensors_and_tiles_merge(build):
    source = """
    def find(p, n):
        for i in range(n):
            if load(p) < 0:
                return p
            p += 1
        return p - 1

    kernel k(a: i32[m], b: i32[n], swaps: i32, out: i32[2, 4]):
        grid(1)
        store(find(a.ptr, m), 0)
        for i in range(swaps):
            a, b = b, a
        store(out[0, :], load(a[:4], other=9))
        store(out[1, :], load(b[1:5] if swaps else b[:4], other=9))
    """
    kernels, out = build(source), np.zeros((2, 4), np.int32)
    for swaps, want in [(0, [[1, 0, 3], [4, 5]]), (3, [[4, 5], [0, 3]])]:
        kernels.k(np.array([1, -2, 3], np.int32), np.array([4, 5], np.int32), swaps, out)
        assert out.tolist() == [(row + [9] * 4)[:4] for row in want]


def structure(write, body):
    text = textwrap.indent(textwrap.dedent(body), "    ")
    path = write(f"kernel k(p: *i32, n: i32, FLAG: const = False):{text}")
    kernel = translate(path, target="sm_80").kernels[0].variants[0].kernel
    return [type(op) for op in kernel.body.walk() if op.regions]


def test_an_early_return_is_one_branch(write):
    body = """
    if n == 0:
        store(p, 1)
        return
    store(p, 2)
    """
    assert structure(write, body) == [ops.If]


def test_a_range_that_nothing_leaves_is_a_for(write):
    body = """
    size = 8
    for i in range(n):
        if FLAG:
            size = 16
            break
        if i == 3:
            continue
        store(p + arange(0, size), i)
    """
    assert structure(write, body) == [ops.For, ops.If]


def test_a_return_leaves_the_constants_of_an_unrolled_loop_alone(write):
    body = """
    size = 1
    for i in static_range(3):
        if n < i:
            return
        size *= 2
        store(p + arange(0, size), i)
    static_assert(size == 8)
    """
    assert set(structure(write, body)) == {ops.If}


def test_a_constant_may_be_indexed_before_the_loop_makes_it_a_block(write):
    body = """
    top, acc = -inf, 0.0
    for i in range(n):
        acc += zeros((4, 8), f32) - top[:, None]
        top = max(acc, axis=1)
    static_assert(acc.shape == (4, 8) and top.shape == (4,))
    """
    assert structure(write, body) == [ops.For, ops.Reduce]


def test_a_name_that_is_not_used_again_may_change_type(write):
    body = """
    v = load(p)
    for i in range(n):
        v = load(p + arange(0, 4)) / 2
    """
    assert structure(write, body) == [ops.For]
