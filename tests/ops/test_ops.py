"""Ops, against NumPy, on each device."""

import numpy as np
import pytest
import yaml

import tkc

PARTS = """
kernel scale[T: (f32, i32)](x: strided T[rows, cols], out: T[rows, cols], factor: T, plus: T = 0):
    grid(rows, cdiv(cols, 64))
    row, i = program_id(0), program_id(1) * 64
    store(out[row, i : i + 64], load(x[row, i : i + 64]) * factor + plus)

kernel add_to(x: f32[rows, cols], total: f32[rows, cols]):
    grid(rows, cdiv(cols, 64))
    row, i = program_id(0), program_id(1) * 64
    store(total[row, i : i + 64], load(total[row, i : i + 64]) + load(x[row, i : i + 64]))

kernel narrow(x: f32[rows, cols], out: f32[rows]):
    grid(rows)
    require(cols <= 16)
    store(out[program_id(0)], sum(load(x[program_id(0), :16])))

kernel tag[D: (4, 8), NEGATE: (False, True)](x: f32[D], bias: f32[D] | None, WHICH: const = 1):
    grid(1)
    value = WHICH if bias is None else WHICH + load(bias[:])
    store(x[:], -value if NEGATE else value)

kernel poke(p: *f32, value: f32):
    grid(1)
    store(p, value)

op times(x: strided f32[rows, cols], factor: f32) -> f32[rows, cols]:
    out = empty_like(x)
    scale(x, out, factor)
    return out
"""
IMPORT = "from parts import add_to, narrow, poke, scale, tag, times\n"
POWERS = """
op powers(x: f32[rows, cols], n: i32) -> (f32[rows, cols], f32[rows, cols]):
    a, b = x, zeros_like(x)
    for i in range(n):
        doubled = times(a, 2)
        add_to(b, doubled)
        a, b = doubled, a
    return a, b
"""


@pytest.fixture
def source(write):
    write(PARTS, "parts.tk")
    used = "def _used():\n    return add_to, narrow, poke, scale, tag, times\n"
    return lambda text: write(IMPORT + used + write(text).read_text(), "ops.tk")


@pytest.fixture
def ops(source, build):
    return lambda text: build(source(text))


def numbers(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def test_a_loop_carries_the_results_of_another_op(ops):
    k = ops(POWERS)
    for n in (0, 1, 5):
        a, b = x, _ = numbers(3, 70), np.zeros((3, 70), np.float32)
        for _ in range(n):
            a, b = 2 * a + b, a
        first, second = k.powers(x, n)
        assert np.array_equal(first, a) and np.array_equal(second, b)
    # Three tensors are alive at once, however long the loop.
    assert k.powers.plan(numbers(2, 128), 50).workspace_bytes == 3 * 1024


def test_views_cost_no_launch(ops):
    k = ops("""
    op picked(x: f32[B, H, 12], i: i32) -> f32[H - 1, 3, 4]:
        heads = reshape(x[i, 1:], (-1, 4, 3))
        out = empty((H - 1, 12), f32)
        for h in range(H - 1):
            scale(heads[h].T, out[h].reshape(3, 4), 1.0)
        return reshape(out, H - 1, 3, 4)
    """)
    x = numbers(2, 4, 24)[:, :, :12]
    assert np.array_equal(k.picked(x, 1), x[1, 1:].reshape(3, 4, 3).transpose(0, 2, 1))
    plan = k.picked.plan(x, 1)
    assert [each.kernel for each in plan.launches] == ["scale"] * 3 and plan.workspace_bytes == 0
    with pytest.raises(tkc.LaunchError, match=r"`picked`: at ops.tk:5: the index `i` .* is 2, "):
        k.picked(x, 2)


def test_a_reshape_that_needs_a_copy_is_refused(ops):
    k = ops("""
    op flat(x: f32[a, b]) -> f32[1, a * b]:
        return times(reshape(x, 1, -1), 1)
    """)
    assert np.array_equal(k.flat(numbers(2, 6)), numbers(1, 12))
    assert np.array_equal(k.flat(numbers(2, 6)[:1, :3]), numbers(1, 3))
    with pytest.raises(tkc.LaunchError, match="would need a copy"):
        k.flat(numbers(2, 6)[:, :3])


def test_each_path_makes_its_result_in_place_or_copies_it(ops):
    k = ops("""
    op early(x: f32[rows, cols], how: i32) -> f32[rows, cols]:
        if how == 0:
            return times(x, 3)
        out = times(x, 5)
        if how == 1:
            add_to(x, out)
        return out

    op either(x: f32[n, n], how: i32) -> f32[n, n]:
        a, b = times(x, 2), times(x, 3)
        return a if how == 0 else b if how == 1 else x.T
    """)
    x = numbers(3, 3)
    for how, factor in enumerate([3, 6, 5]):
        assert np.array_equal(k.early(x, how), factor * x)
        assert k.early.plan(x, how).workspace_bytes == 0
    for how, expected in enumerate([2 * x, 3 * x, x.T]):
        assert np.array_equal(k.either(x, how), expected)


def test_calls_fix_generics_tunables_and_optionals(ops):
    k = ops("""
    op marks[SIGN: (False, True)](x: f32[2, n], bias: f32[n] | None, FIRST: const = 7):
        tag(x[0], bias, NEGATE=SIGN, WHICH=FIRST)
        tag(x[1], NEGATE=False)

    variant marks(FIRST=9) if n == 8
    """)
    k.marks(x := numbers(2, 4), None, SIGN=True)
    assert x[:, 0].tolist() == [-7, 1]
    k.marks(x := numbers(2, 8), numbers(8), SIGN=False)
    assert x[:, 0].tolist() == [10, 1]
    with pytest.raises(tkc.LaunchError, match=r"`tag`: `x` gives `D` = 5"):
        k.marks(numbers(2, 5), SIGN=False)


def test_a_nested_op_chooses_its_variant_and_checks_its_arguments(ops):
    k = ops("""
    op inner[D: (4, 8)](x: f32[D], n: i32, WHICH: const = 1):
        require(n != 13)
        tag(x, NEGATE=False, WHICH=WHICH * D)

    variant inner(WHICH=2) if n > 100

    op outer(x: f32[d], n: i32):
        inner(x, n + 1)
    """)
    for d, n, expected in (4, 0, 4), (8, 0, 8), (4, 100, 8), (8, 100, 16):
        k.outer(x := numbers(d), n)
        assert x[0] == expected
    with pytest.raises(tkc.LaunchError, match="`inner` requires `n != 13`"):
        k.outer(numbers(8), 12)
    with pytest.raises(tkc.LaunchError, match="`inner` requires"):
        k.outer(numbers(5), 0)


def test_pointers_and_floats_are_passed_on(ops):
    k = ops("""
    op both(p: *f32, x: f32[2], value: f16):
        poke(p, value)
        poke(x[1], 2.5)
    """)
    k.both(p := numbers(1), x := numbers(2), 0.1)
    assert p[0] == np.float16(0.1) and x.tolist() == [1, 2.5]
    assert [each.written for each in k.both.spec.params] == [True, True, False]


def test_a_refusal_in_a_late_iteration_changes_nothing(ops):
    k = ops("""
    op prefixes(x: f32[rows, cols], out: f32[cols, rows]):
        for i in range(cols):
            narrow(x[:, : i + 1], out[i])
    """)
    k.prefixes(x := numbers(2, 5), out := np.zeros((5, 2), np.float32))
    assert np.array_equal(out, x.cumsum(1).T)
    with pytest.raises(tkc.LaunchError, match=r"at ops.tk:6: `narrow`: it requires `cols <= 16`"):
        k.prefixes(numbers(2, 17), out := np.zeros((17, 2), np.float32))
    assert not out.any()


def test_results_belong_to_the_arguments_framework(ops):
    torch = pytest.importorskip("torch")
    k = ops("op twice(x: f32[a, b]) -> f32[a, b]:\n    return times(times(x, 2), 1)\n")
    x = torch.ones(2, 3, requires_grad=True)
    result = k.twice(x)
    assert torch.equal(result, 2 * x)
    with pytest.raises(RuntimeError, match="has no gradient"):
        result.sum().backward()


def test_only_what_a_call_can_reach_is_compiled(source, tmp_path):
    path = source("""
    kernel sized(x: f32[n], B: const = 64):
        grid(1)
        store(x[:B], B)

    variant sized(B=4) if n <= 4
    variant sized(B=16) if n <= 16

    op k(x: f32[32]):
        tag(x[:8], NEGATE=True)
        sized(x[:16])
    """)
    manifest = tkc.compile(path, kernels="k", out_dir=tmp_path, fast_only=True)

    document = yaml.safe_load(manifest.read_text())
    entries = [x for callee in document["callees"].values() for x in callee["entries"]]
    found = [(x.get("generics"), x.get("absent"), x["constants"]) for x in entries]
    assert found == [({"D": 8, "NEGATE": True}, ["bias"], {"WHICH": 1}), (None, None, {"B": 16})]
    assert list(tkc.interpret(path)) == ["sized", "k"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("narrow(x, x)", r"`out` of `narrow` must have 1 axis, but is given `f32\[n, 8\]`"),
        ("add_to(x, empty((n, 8), f16))", "`total` of `add_to` must hold `f32`, but holds `f16`"),
        ("add_to(x, empty((n + 1, 8), f32))", r"have `rows` on axis 0 \(the extent is n \+ 1"),
        ("narrow(empty((n, 17), f32), empty(n, f32))", "it requires `cols <= 16`"),
        ("narrow(empty((4, 8), f32).T, empty(8, f32))", "must have stride 1 on its last axis"),
        ("narrow(x)", "`narrow` needs a value for `out`"),
        ("tag(x[0])", "`tag` needs `NEGATE` by keyword"),
        ("tag(x[0], NEGATE=n > 1)", "`NEGATE` must be a constant"),
        ("tag(x[0, :5], NEGATE=True)", "`D` of `tag` must be `4` or `8`, not `5`"),
        ("scale(x, x, x)", "`factor` of `scale` must be a number"),
        ("x[0, 8]", "the index `8` is out of range"),
        ("x[-1]", "a negative index is out of range"),
        ("x[0, 0, 0]", "has 2 axes, but is given 3 indices"),
        ("reshape(x[0], 3, 3)", "changes the number of elements"),
        ("if x[0, 0]: pass", "expected an integer, found a tensor"),
        ("load(x[0])", "`load` needs a kernel"),
        ("arange(0, 4)", "this needs a kernel"),
        ("scale(x, x, s * 2)", "expected an integer, found the parameter"),
        ("while n: pass", "an op has no `while`"),
        ("for i in range(n): return", "cannot `return` from inside"),
        ("return x", "`k` declares 0 results, but returns 1"),
        ("y = x if n else x[0]", "on one path, and"),
        ("grid(1)", "an op has no `grid`"),
        ("k(x, s)", "calls nest deeper than the limit"),
    ],
)
def test_what_the_source_proves_wrong_is_a_located_error(source, body, message):
    with pytest.raises(tkc.CompileError, match=rf"ops.tk:5:\d+: error: .*{message}"):
        tkc.interpret(source(f"op k(x: f32[n, 8], s: f32):\n    {body}\n"))


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ("f32", "a result is a tensor"),
        ("f32[m]", "`m` is not defined"),
        ("f32[B]", "a result cannot depend on `B`"),
        ("f16[n, 8]", "must hold `f16`, but holds `f32`"),
        ("f32[n, 9]", "must have `9` on axis 1"),
    ],
)
def test_results_are_checked(source, results, message):
    text = f"op k(x: f32[n, 8], B: const = 1) -> {results}:\n    return times(x, 2)\n"
    with pytest.raises(tkc.CompileError, match=message):
        tkc.interpret(source(text))


def test_op_is_still_a_name(build):
    k = build("kernel op(op: f32[1]):\n    grid(1)\n    store(op[0], 1 if op is not None else 0)\n")
    k.op(x := np.zeros(1, np.float32))
    assert x[0] == 1
