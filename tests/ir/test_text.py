import math
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ir_parser import parse_ir

from tkc.ir import ops, text
from tkc.ir.builder import Builder
from tkc.ir.core import Argument, Kernel, Region
from tkc.ir.text import print_ir
from tkc.ir.types import F64, I32
from tkc.support.errors import CompileError

RICH = """\
kernel rich(
  %x.ptr: *f16 = argument("x.ptr", *f16, divisor=16)
  %x.strides.0: i64 = argument("x.strides[0]", i64, low=-5, high=7)
) {
  %0: i32 = const(0, i32)
  %1: *f16[16] = tile(%x.ptr, [%0], [%x.strides.0], [%0], [16])
  %2: bool[16] = in_bounds(%1) @ Layout([16], [1, 2, 4, 8, 0], [])
  %3: shared f16[16] = alloc(f16, SharedLayout([16], 2, [2, 4, 8, 16]), slots=2, offset=0)
  %4: shared f16[16] = view(%3, %0, [0])
  %5: f16[16] = read_shared(%4)
  %6: (f16[16]) = loop([%5], (%7: f16[16] @ Layout([16], [0, 0, 0, 0, 0], [0])) {
    %8: f16[16] = load(%1, %2, %7, cache=".cg", eviction=evict_last, volatile=true)
    %9: bool = const(false, bool)
    if(%9, {
      print(["f32", "# \\"quoted\\"\\n"], [%8])
    }, {})
    yield %9, %8
  })
  %10: f16[16] = result(%6, 0)
  %11: f16[16] = atomic(cas, %1, %2, %10, expected=%5, sem=relaxed)
}
"""


def kernel_of(*body):
    return Kernel("k", (), Region((), body))


def test_canonical_text_prints_as_it_was_written():
    assert print_ir(parse_ir(RICH)) == RICH


def test_fields_arrive_where_they_belong():
    kernel = parse_ir(RICH, "rich.tkir")
    (load,) = (op for op in kernel.body.walk() if isinstance(op, ops.Load))
    assert (load.cache, load.eviction, load.volatile) == (".cg", "evict_last", True)
    assert load.mask.layout.lane == (1, 2, 4, 8, 0)
    assert load.pointer.strides == (kernel.arguments[1],)
    assert str(load.span) == "rich.tkir:12:19"


def test_the_documented_example_is_canonical():
    example = textwrap.dedent(text.__doc__.split("\n\n")[1])
    assert print_ir(parse_ir(example)) == example.replace("      # a comment", "") + "\n"


def test_types_and_line_breaks_are_optional():
    terse = "kernel k() { %one = const(1, i32) %two = binary(add, %one, b=%one) }"
    assert "%1: i32 = binary(add, %0, %0)" in print_ir(parse_ir(terse))


@given(st.floats() | st.sampled_from([-0.0, math.inf, -math.inf, math.nan, 5e-324, 1e22]))
def test_floats_survive(value):
    (constant,) = parse_ir(print_ir(kernel_of(ops.Const(value, F64)))).body.ops
    assert constant.value.hex() == value.hex()


@given(
    st.text() | st.sampled_from(["none", "f32", "inf", "yield", "shared", "kernel", "%0", "Layout"])
)
def test_strings_survive(message):
    (statement,) = parse_ir(print_ir(kernel_of(ops.Print((message,), ())))).body.ops
    assert statement.texts == (message,)


def test_arguments_of_one_name_stay_apart():
    arguments = (Argument("n", I32), Argument("n", I32), Argument("n + 1", I32))
    kernel = Kernel("k", arguments, Region((), (), arguments))
    parsed = parse_ir(print_ir(kernel))
    assert parsed.body.results == parsed.arguments


def test_a_long_chain_needs_no_deep_stack():
    builder = Builder()
    x = builder.const(1, I32)
    for _ in range(5000):
        x = builder.binary("add", x, x)
    assert len(parse_ir(print_ir(kernel_of(*builder.current.ops))).body.ops) == 5001


def test_a_value_that_was_never_made_still_prints():
    assert "unary(neg, %undefined)" in print_ir(kernel_of(ops.Unary("neg", ops.Arange(4))))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%a = nonsense()", "1:19: error: there is no op `nonsense`"),
        ("%a = unary(neg, %b)", "`%b` is not defined"),
        ("%a: i64 = const(1, i32)", "`%a` has type `i32`, not `i64`"),
        ("%a = const(1, i32) %b = unary(exp, %a)", "`exp` suits the type"),
        ("%a = const(1)", "cannot take these fields"),
        ("%a = unary(neg, 3)", "cannot take these fields"),
        ("%a = const(1 i32)", "1:27: error: unexpected `i32`"),
        ("%a = const(1; i32)", "1:26: error: unexpected `;`"),
        (r'print(["\q"], [])', "unknown escape"),
        ("%a = const(open(1), i32)", "a field that holds a `open`"),
        ("%a = arange(4) @ SharedLayout([1], 4, [])", "expected a layout"),
        ("%a: i33 = arange(4)", "expected an element type"),
    ],
)
def test_mistakes_are_located(body, message):
    with pytest.raises(CompileError) as raised:
        parse_ir(f"kernel k() {{ {body} }}")
    assert message in str(raised.value)


@given(st.integers(0, len(RICH) - 2))
def test_text_that_is_cut_short_is_refused(length):
    with pytest.raises(CompileError):
        parse_ir(RICH[:length])
