"""Ops that are odd but fair. An op means the same whether the host calls it or another op does."""

import numpy as np
import pytest

import tkc

PARTS = """
kernel scale(x: strided f32[rows, cols], out: f32[rows, cols], factor: f32):
    grid(rows)
    store(out[program_id(0), :8], load(x[program_id(0), :8]) * factor)

op times(x: strided f32[rows, cols], factor: f32) -> f32[rows, cols]:
    out = empty_like(x)
    scale(x, out, factor)
    return out
"""
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def ops(write, build):
    return lambda text: build(PARTS + write(text).read_text())


@pytest.fixture
def interpreted(write):
    return lambda text: tkc.check(write(PARTS + write(text).read_text()))


def test_an_inner_ops_results_are_dense_and_its_callers_own(ops):
    k = ops("""
    op inner(x: f32[r, c]) -> (f32[r, c], f32[r, c], f32[r, c], f32[c, r]):
        y = times(x, 2)
        return x, y, y, times(x, 3).T

    op outer(x: f32[r, c]) -> (f32[r, c], f32[r, c], f32[c, r]):
        same, y, twin, turned = inner(x)
        scale(same, same, 5)
        scale(y, y, 7)
        scale(turned, turned, 11)
        return same, twin, turned
    """)
    same, twin, turned = k.outer(x := X.copy())
    assert np.array_equal(x, X) and np.array_equal(same, 5 * X)
    assert np.array_equal(twin, 2 * X) and np.array_equal(turned, 33 * X.T)


def test_a_result_that_an_inner_op_made_is_not_copied(interpreted):
    k = interpreted("""
    op inner(x: f32[r, c], n: i32) -> f32[r, c]:
        y = times(x, 2)
        for i in range(n):
            y = times(y, 2)
        return y

    op outer(x: f32[r, c]) -> f32[r, c]:
        return times(inner(x, 2), 1)
    """)
    assert [each.kernel for each in k.outer.plan(X).launches] == ["scale"] * 4


def test_a_copied_result_may_have_any_rank(ops):
    k = ops("""
    op turn(x: f32[a, b, c, d, e, f]) -> f32[f, b, c, d, e, a]:
        return x.permute(5, 1, 2, 3, 4, 0)
    """)
    x = np.arange(144, dtype=np.float32).reshape(2, 3, 2, 2, 2, 3)
    assert np.array_equal(k.turn(x), x.swapaxes(0, 5))


def test_an_assert_that_always_fails_refuses_only_its_own_path(ops):
    k = ops("""
    op pick(x: f32[r, c], n: i32) -> f32[r, c]:
        if n < 0:
            assert False, "it is negative"
        elif n == 0:
            y = times(x, 2)
        elif n <= 2:
            y = times(x, 3)
        else:
            assert False, n
        for i in range(n - 1):
            assert False, "it loops"
        return y
    """)
    assert np.array_equal(k.pick(X, 0), 2 * X) and np.array_equal(k.pick(X, 1), 3 * X)
    assert len(k.pick.plan(X, 1).launches) == 1
    for n, words in (-1, "it is negative"), (2, "it loops"), (7, "its message is 7"):
        with pytest.raises(tkc.LaunchError, match=rf"kernel\.tk:\d+: assertion failed: .*{words}"):
            k.pick(X, n)


def test_the_first_iterations_constants_prove_nothing_of_the_later_ones(interpreted):
    k = interpreted("""
    op grow(x: f32[2, 3], n: i32) -> f32[1, 3]:
        seen, state, last = x[:0], (0, 4), x[:1]
        for i in range(n):
            if i > 0:
                last = times(seen[i - 1 : i] if seen[0].shape[0] else last, state[1] // state[0])
            seen, state = x[: i + 1], (i + 1, state[1])
        return last
    """)
    assert np.array_equal(k.grow(X, 1), X[:1]) and np.array_equal(k.grow(X, 2), 4 * X[:1])


def test_an_inner_op_converts_and_checks_its_scalars(interpreted):
    k = interpreted("""
    op inner(x: f32[r, c], small: u8, flag: bool, half: f16) -> f32[r, c]:
        return times(times(x, half), small + int(flag))

    op outer(x: f32[r, c], small: i32, flag: i32) -> f32[r, c]:
        return inner(x, small, flag, 0.1)
    """)
    assert np.array_equal(k.outer(X, 255, 1), k.inner(X, 255, True, 0.1))
    for small, flag, words in (256, 0, "`u8`"), (-1, 0, "`u8`"), (0, 2, "`bool`"):
        with pytest.raises(tkc.LaunchError, match=f"of `inner` must fit {words}"):
            k.outer(X, small, flag)


def test_a_refusal_gives_every_variant_of_an_inner_op(interpreted):
    k = interpreted("""
    op inner[D: (2, 4)](x: f32[r, D]) -> f32[r, D]:
        return times(x, D)

    op outer(x: f32[r, c]) -> f32[r, c]:
        return inner(x)
    """)
    with pytest.raises(tkc.LaunchError, match="`inner` requires `D == 2`, or `D == 4`"):
        k.outer(X)


def test_helpers_of_one_name_are_told_apart(write, build):
    write("def act(x):\n    return x + 1\n", "plus.tk")
    write("def act(x):\n    return x * 10\n", "times.tk")
    k = build("""
    from plus import act as plus
    from times import act as times

    kernel apply(x: f32[2, 3], ACT: const = plus):
        grid(1)
        store(x[:2, :4], ACT(load(x[:2, :4])))

    op both(x: f32[2, 3]):
        apply(x, ACT=plus)
        apply(x, ACT=times)
    """)
    k.both(x := X.copy())
    assert np.array_equal(x, (X + 1) * 10)


def test_a_variant_that_is_fast_only_does_not_hide_the_next(build):
    k = build("""
    kernel fill(x: f32[n], B: const = 512):
        grid(cdiv(n, B))
        store(x[program_id(0) * B : program_id(0) * B + B], 1.0)

    variant fill(B=1024, fast_only=True)
    variant fill(B=512)

    op misaligned(x: f32[n]):
        fill(x[1:])
    """)
    k.misaligned(x := np.zeros(8, np.float32))
    assert x.tolist() == [0] + [1] * 7


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("times(x, 2, num_warps=8)", "`times` has no parameter `num_warps`"),
        ("times(x, 2)\nvariant k(num_warps=8)", "an op has no `num_warps`"),
        ("times(x, len(x))", "a tensor has no `len`"),
        ("times(x, 2.0 if r else 3.0)", "this value is the constant `2.0` on one path"),
        ("if r: assert False\n    else: assert False", "assertion failed"),
        ("for i in range(r): x = times(x[:, :9], 2)", "the slice `:9` is out of range"),
        ("for i in range(r): x = times(x, 2) if i else x[0, 8]", "the index `8` is out of range"),
    ],
)
def test_a_mistake_is_a_located_error(interpreted, lines, message):
    with pytest.raises(tkc.CompileError, match=rf"kernel\.tk:\d+:\d+: error: {message}"):
        interpreted(f"op k(x: f32[r, 8]):\n    {lines}\n")


def test_an_option_that_is_defined_for_an_op_is_refused(write):
    source = PARTS + "\nop twice(x: f32[m, n]) -> f32[m, n]:\n    return times(x, 2)\n"
    with pytest.raises(tkc.CompileError, match="an op has no `num_warps`: each kernel has its own"):
        tkc.interpret(write(source), defines={"twice.num_warps": 8})
