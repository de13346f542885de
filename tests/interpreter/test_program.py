"""The interpreter on IR that the front end does not make, or makes only by chance."""

import numpy as np
import pytest
from ir_parser import parse_ir

from tkc.interpreter import run_kernel
from tkc.support.errors import InternalError, KernelFault

PRELUDE = """
kernel k(%x = argument(x, *i32)) {
  %zero = const(0, i32)
  %one = const(1, i32)
  %true = const(true, bool)
  %all = splat(%true, [8])
  %i = arange(8)
  %wide = cast(%i, i64)
  %base = splat(%x, [8])
  %p = offset(%base, %wide)
"""


def run(body, grid=(1,)):
    x = np.arange(10, 18, dtype=np.int32)
    run_kernel(parse_ir(PRELUDE + body + "}"), [x], grid)
    return x.tolist()


def test_a_copy_fills_its_slot_alone_and_masks_with_zero():
    body = """
      %buffer = alloc(i32, SharedLayout([8], 4, [4, 8, 16]), slots=2)
      %first = view(%buffer, %zero, [0])
      %second = view(%buffer, %one, [0])
      %ones = splat(%one, [8])
      %mask = compare(gt, %i, %ones)
      copy_async(%second, %p, %mask, 1)
      commit_copies()
      wait_copies(0, [%second])
      %read = read_shared(%{})
      write_shared(%second, %i)
      store(%p, %all, %read)
    """
    assert run(body.format("second")) == [0, 0, 12, 13, 14, 15, 16, 17]
    assert run(body.format("first")) == [-1] * 8


def test_a_view_permutes_its_buffer():
    body = """
      %buffer = alloc(i32, SharedLayout([2, 4], 4, [4, 8, 16]))
      %plain = view(%buffer, %zero, [0, 1])
      %turned = view(%buffer, %zero, [1, 0])
      %rows = reshape(%i, [2, 4])
      write_shared(%plain, %rows)
      %next = binary(add, %i, %i)
      %taken = take_shared(%turned, %next)
      store(%p, %all, %taken)
    """
    assert run(body) == [0, 1, 2, 3, 0, 0, 0, 0]


def test_a_slot_outside_its_buffer_is_a_compiler_bug():
    with pytest.raises(InternalError, match="slot 1 of 1"):
        run("%buffer = alloc(i32, SharedLayout([1], 4, [])) view(%buffer, %one, [0])")


def test_a_region_with_a_branch_runs_element_by_element():
    body = """
      %ones = splat(%one, [8])
      %swapped = binary(xor, %i, %ones)
      %scan = scan([%swapped], 0, (%a: i32, %b: i32) {
        %less = compare(lt, %a, %b)
        %if = if(%less, { yield %b }, { yield %a })
        %picked = result(%if, 0)
        yield %picked
      })
      %greatest = result(%scan, 0)
      store(%p, %all, %greatest)
    """
    assert run(body) == [1, 1, 3, 3, 5, 5, 7, 7]


def test_a_zero_step_never_runs():
    assert run("for(%zero, %one, %zero, [], (%j: i32) { store(%p, %all, %i) })")[0] == 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("function", ["div", "rem", "cdiv", "shl", "shr"])
def test_unspecified_values_neither_fault_nor_warn(function):
    body = f"""
      %least = const(-2147483648, i32)
      %minus = const(-1, i32)
      %a = binary({function}, %least, %zero)
      %b = binary({function}, %least, %minus)
      %c = binary({function}, %minus, %least)
      store(%x, %true, %one)
    """
    assert run(body)[0] == 1


def test_a_tile_at_the_end_of_i64_does_not_wrap_into_bounds():
    body = """
      %last = const(9223372036854775807, i64)
      %stride = const(1, i64)
      %tile = tile(%x, [%last], [%stride], [%last], [8])
      %inside = in_bounds(%tile)
      %loaded = load(%tile, %inside, %i)
      store(%p, %all, %loaded)
    """
    assert run(body) == list(range(8))


def test_atomics_on_one_address_each_see_the_last():
    body = "%old = atomic(add, %base, %all, %i) store(%p, %all, %old)"
    assert run(body) == [10, 10, 11, 13, 16, 20, 25, 31]


def test_programs_start_with_x_fastest(capsys):
    run('print(["here"], [])', grid=(2, 1, 2))
    order = ["(0, 0, 0)", "(1, 0, 0)", "(0, 0, 1)", "(1, 0, 1)"]
    assert capsys.readouterr().out.splitlines() == [f"pid {pid} here" for pid in order]


def test_a_read_only_array_is_not_written():
    x = np.zeros(8, np.int32)
    x.flags.writeable = False
    with pytest.raises(KernelFault, match="read-only"):
        run_kernel(parse_ir(PRELUDE + "store(%p, %all, %i) }"), [x])
