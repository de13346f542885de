"""Each invariant of the verifier, broken in turn."""

import pytest

from tkc.ir import ops
from tkc.ir.core import Argument, Kernel, Param, Region
from tkc.ir.types import BOOL, I32, Block
from tkc.ir.verifier import verify_structure
from tkc.layout.distributed import Layout
from tkc.support.errors import InternalError

FLAG = Argument("flag", BOOL)
ONE = ops.Const(1, I32)
TWO = ops.Binary("add", ONE, ONE)
NOTHING = Region((), ())


def check(*body):
    verify_structure(Kernel("k", (FLAG,), Region((), body)))


def holding(*body, results=()):
    return Region((), body, results)


def counter():
    return Param(Block((), I32))


def test_an_inner_region_sees_what_came_before_it():
    check(ONE, ops.If(FLAG, holding(TWO, results=(TWO,)), holding(results=(ONE,))))


def escaping_counter():
    i = counter()
    return ONE, ops.For(ONE, ONE, ONE, (), Region((i,), ())), ops.Unary("neg", i)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param((TWO,), id="never"),
        pytest.param((TWO, ONE), id="later"),
        pytest.param((ops.If(FLAG, holding(ONE), NOTHING), TWO), id="in a region that has ended"),
        pytest.param((ops.If(FLAG, holding(ONE), holding(TWO)),), id="in the other branch"),
        pytest.param(escaping_counter(), id="as a finished loop's counter"),
        pytest.param((ops.Assume(Argument("flag", BOOL)),), id="as another kernel's argument"),
    ],
)
def test_an_operand_that_is_defined_elsewhere(body):
    with pytest.raises(InternalError, match=r"uses .* not defined there"):
        check(*body)


def test_a_result_that_is_defined_elsewhere():
    with pytest.raises(InternalError, match="a region gives `Const`"):
        check(ops.If(FLAG, holding(ONE, results=(ONE,)), holding(results=(ONE,))))


def test_an_op_or_a_parameter_in_two_places():
    body = Region((counter(),), ())
    with pytest.raises(InternalError, match="`Const` appears twice"):
        check(ops.If(FLAG, holding(ONE), holding(ONE)))
    with pytest.raises(InternalError, match="`Param` appears twice"):
        check(ONE, ops.For(ONE, ONE, ONE, (), body), ops.For(ONE, ONE, ONE, (), body))


@pytest.mark.parametrize("kind", [ops.Reduce, ops.Scan])
def test_an_effect_at_any_depth_of_a_combining_region(kind):
    block, params = ops.Arange(8), (counter(), counter())
    nested = ops.If(FLAG, holding(ops.Barrier()), NOTHING)
    check(block, kind((block,), 0, Region(params, (), params[:1])))
    with pytest.raises(InternalError, match="has effects"):
        check(block, kind((block,), 0, Region(params, (nested,), params[:1])))


def test_a_layout_for_another_shape():
    check(ops.Arange(8, layout=Layout((8,), (1, 2, 4, 0, 0), ())))
    with pytest.raises(InternalError, match="a layout for the shape"):
        check(ops.Arange(7, layout=Layout((8,), (1, 2, 4, 0, 0), ())))


@pytest.mark.parametrize(
    ("lane", "warp"), [((1, 1, 0, 0, 0), ()), ((1, 2, 0, 0, 0), (2,)), ((3, 0, 0, 0, 0), (8,))]
)
def test_a_layout_whose_bases_are_not_distinct_bits(lane, warp):
    with pytest.raises(InternalError, match="not distinct bits"):
        check(ops.Arange(8, layout=Layout((8,), lane, warp)))
