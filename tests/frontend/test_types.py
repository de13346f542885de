"""What is settled at compile time: the values of constants, and the types of everything else."""

from pathlib import Path

import pytest

from tkc.frontend import translate
from tkc.ir import ops
from tkc.ir.verifier import verify_structure
from tkc.support.errors import CompileError


@pytest.fixture
def shown(write, capsys):
    """What `static_print` says of an expression. `of(T, shape)` is a run-time value."""

    def shown(expression):
        source = f"""
        def of(T, shape=()):
            return zeros(shape, T)

        def factorial(n):
            return 1 if n == 0 else n * factorial(n - 1)

        kernel k(x: f16[m, 8], p: *f32, n: i32):
            static_print({expression})
        """
        verify_structure(translate(write(source), target="sm_90").kernels[0].variants[0].kernel)
        return capsys.readouterr().out.strip()

    return shown


@pytest.mark.parametrize(
    "expression, value",
    [
        ("-7 // 2, -7 % 2, 7 % -2, 6 // -2, -7.5 // 2, -7.5 % 2", "-3 -1 1 -3 -3.0 -1.5"),
        ("cdiv(7, 2), cdiv(-7, 2), cdiv(-7, -2), next_power_of_2(65)", "4 -3 4 128"),
        ("1 / 2, 1 / 0, -1 / 0.0, 0 / 0, 2 ** -1, 10.0 ** 999", "0.5 inf -inf nan 0.5 inf"),
        ("1 << 70 >> 69, ~5, ~True, True + True", "2 -6 False 2"),
        ("float('-inf'), int(2.9), bool(()), abs(-3), len('ab')", "-inf 2 False 3 2"),
        ("max(1, 5, 3), min((4, 2)), max(nan, 1), minimum(1, 2.0)", "5 2 1.0 1.0"),
        ("maximum(-0.0, 0.0), minimum(0.0, -0.0), max(1, nan)", "0.0 -0.0 1.0"),
        ("sqrt(4), exp(0.0), round(-2.5), rint(2.5), floor(3)", "2.0 1.0 -3.0 2.0 3"),
        ("ceil(-0.5), floor(-0.0), rint(-0.25), round(-0.25)", "-0.0 -0.0 -0.0 -0.0"),
        ("(1, 2) + [3], (0,) * 2, (1, 2, 3)[1:], (1, 2)[-1]", "(1, 2, 3) (0, 0) (2, 3) 2"),
        ("(*(1, 2), 3), max(*(1, 2)), 2 in (1, 2), f16 not in (f32,)", "(1, 2, 3) 2 True True"),
        ("0 or 'a', 1 and None, 0 and undefined, 1 if True else undefined", "a None 0 1"),
        ("1 < 2 < 2, 'a' == 'a', f16 == bf16, p is None, x != None", "False True False False True"),
        ("SM, factorial(5)", "90 120"),
        ("x.dtype, x.shape, x.strides, x.ptr", "f16 (i32, 8) (i64, i64) *f16"),
        ("p.dtype.element_ty, p.dtype == pointer_type(f32)", "f32 True"),
        ("bf16.primitive_bitwidth, u8.is_int(), u8.is_int_signed()", "16 True False"),
        ("of(f32, (3, 5)).numel, (1.0).dtype, (1 << 40).dtype", "15 f32 i64"),
    ],
)
def test_constants(shown, expression, value):
    assert shown(expression) == value


@pytest.mark.parametrize(
    "expression, types",
    [
        ("of(bool) + of(i8), of(i64) + of(f16), of(i8) + of(i32)", "i8 f16 i32"),
        ("of(i32) + of(u32), of(u8) + of(i16), of(f32) + of(f64)", "u32 i16 f64"),
        ("of(f16) + of(bf16), of(f8e4m3) + of(f8e4m3), of(f8e5m2) * 2", "f32 f32 f32"),
        ("of(bool) + of(bool), of(bool) & of(bool), -of(bool)", "i32 bool i32"),
        ("of(u8) + 1, of(f16) * 2.5, of(f16) + (1 << 70), of(i8) + True", "u8 f16 f16 i8"),
        ("of(i8) * 2.5, of(bool) + 1, of(bool) + (1 << 40)", "f32 i32 i64"),
        ("of(i64) / 2, of(f16) / of(f16), of(f64) / 2, of(f16) % 2", "f32 f32 f64 f16"),
        ("exp(of(bf16)), exp(of(i8)), floor(of(i8)), of(i8) ** 2", "bf16 f32 i8 i8"),
        ("sum(of(bool, (4,))), sum(of(u8, (4,))), sum(of(f16, (4,)))", "i32 u32 f16"),
        ("of(f16) if n else 0, where(n, of(u8), 1), where(n, 1, 2.0)", "f16 u8 f32"),
        ("(1.0).to(f16), i64(n), float(n), p - p, p.to(u64)", "f16 i64 f32 i64 u64"),
        (
            "float(of(f64)), float(of(f16)), dot(of(i8, (1, 1)), of(i8, (1, 1)), 0.5)",
            "f64 f32 f32[1, 1]",
        ),
        ("of(i32, (4, 1)) < of(f32, (3,)), not of(f32, (2,))", "bool[4, 3] bool[2]"),
        ("n > 0 and of(i32, (4,)), p + of(u8, (4,))", "bool[4] *f32[4]"),
        ("of(i8, (3, 5))[None, :, None], of(i8, (2, 3, 5)).T", "i8[1, 3, 1, 5] i8[2, 5, 3]"),
        ("of(i8, (3, 5)).max(1), max(of(i8, (3, 5)), keep_dims=True)", "i8[3] i8[1, 1]"),
        (
            "of(i8, (2, 3)) @ of(i8, (3, 5)), of(f16, (2, 3)) @ of(i8, (3, 1))",
            "i32[2, 5] f32[2, 1]",
        ),
        ("load(x[n : n + 3]), x[n, :2].load(), load(x[0, 0])", "f16[3, 8] f16[2] f16"),
        ("load(x[program_id(0) * 4 : 4 * (program_id(0) + 1), 0])", "f16[4]"),
        ("load(x[n.to(i64) * m : (n + 1) * m - m + 2, 0]), load(x[m - 2 :, 0])", "f16[2] f16[2]"),
        ("load(x[n // 2 : n // 2 + 5, of(i32, (2, 3))])", "f16[5, 2, 3]"),
    ],
)
def test_run_time_types(shown, expression, types):
    assert shown(expression) == types


def test_a_name_shadows_a_builtin_from_its_assignment_on(write):
    source = """
    inf = -inf

    kernel k(p: *i32):
        program_id = program_id(0)
        static_assert(inf < 0)
        store(p, program_id)
    """
    assert translate(write(source), target="sm_80").kernels


@pytest.mark.parametrize("debug", [False, True])
def test_assertions_are_emitted_only_for_debugging(write, debug):
    path = write("kernel k(p: *i32):\n    assert load(p) > 0\n")
    kernel = translate(path, target="sm_80", debug=debug).kernels[0].variants[0].kernel
    messages = [op.message for op in kernel.body.walk() if isinstance(op, ops.Assert)]
    assert messages == ["load(p) > 0"] * debug


def test_the_standard_librarys_ops_belong_to_the_users_line(write):
    path = write("kernel k(p: *f32):\n    store(p, sigmoid(load(p)))\n")
    kernel = translate(path, target="sm_80").kernels[0].variants[0].kernel
    assert {(Path(op.span.path), op.span.line) for op in kernel.body.walk()} == {(path, 2)}


@pytest.mark.parametrize(
    "body",
    [
        "for i in static_range(4000):\n        for j in static_range(4000): pass",
        "if load(p): return\n    " * 500 + "pass",
        "deep(0)",
    ],
    ids=["steps", "branches", "stack"],
)
def test_runaway_code_meets_a_limit(write, body):
    deep = f"def deep(n):\n    return {'-' * 300}deep(n)\n"
    with pytest.raises(CompileError, match="limit"):
        translate(write(f"{deep}kernel k(p: *i32):\n    {body}\n"), target="sm_80")
