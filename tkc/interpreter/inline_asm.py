"""Inline assembly, which means whatever its PTX means. So the simulator runs it.

The text is wrapped in a kernel with a thread for each group of `pack` elements. A table has a row
for each thread and a 64-bit cell for each operand: the kernel loads the inputs from their cells,
runs the text, and stores the outputs to theirs.

Operands follow Triton's conventions. Outputs come first. Each block takes one operand for each of
its `pack` elements, except that narrow elements share a 32-bit register, the first in the low bits:

    pack=4, from `u8` to `f32`:   "=f,=f,=f,=f,r"
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from tkc.errors import Error
from tkc.host_memory import HostMemory, Span
from tkc.interpreter.faults import Fault
from tkc.interpreter.numerics import Array, bits_of, from_bits
from tkc.ir.ops import InlineAsm
from tkc.ir.types import Element

_THREADS = 128  # in a CTA
_CELL = 8  # bytes
_REGISTER_TYPES = {"c": "b16", "h": "b16", "r": "b32", "l": "b64", "f": "f32", "d": "f64"}
_OPERAND = re.compile(r"\$(?:(\d+)|\{(\d+)(?::\w)?\}|\$)")


def run_inline_asm(op: InlineAsm, inputs: Sequence[Array], sm: int) -> tuple[Array, ...]:
    shape = inputs[0].shape if inputs else ()
    blocks = -(-prod(shape) // (op.pack * _THREADS))
    places = list(_places([*op.outputs, *(x.element for x in op.inputs)], op.pack))
    outputs, width = len(op.outputs), int(places[-1][-1]) // _CELL + 1
    table = np.zeros((blocks * _THREADS, width * _CELL), np.uint8)

    for x, place in zip(inputs, places[outputs:], strict=True):
        # Threads past the end repeat the data, so that they meet no value that the author did not.
        table[:, place] = np.resize(bits_of(x), (len(table), op.pack)).view(np.uint8)
    _simulate(_kernel(op, width, sm), table, blocks)
    results = []
    for element, place in zip(op.outputs, places, strict=False):
        bits = table[:, place].reshape(-1).view(f"u{element.size}")
        results.append(from_bits(bits[: prod(shape)], element).reshape(shape))
    return tuple(results)


def _places(elements: Sequence[Element], pack: int) -> Iterator[Array]:
    """For each block, the bytes of a row that hold its `pack` elements."""
    first_cell = 0
    for element in elements:
        cell, within = np.divmod(np.arange(pack * element.size), max(element.size, 4))
        yield (first_cell + cell) * _CELL + within
        first_cell += cell[-1] + 1


def _kernel(op: InlineAsm, width: int, sm: int) -> str:
    constraints = [c for c in op.constraints.replace(" ", "").split(",") if not c.startswith("~")]
    if len(constraints) != width:
        raise Fault(f"the assembly has {width} operands, but {len(constraints)} constraints")
    declarations, loads, stores, registers = [], [], [], []
    for index, constraint in enumerate(constraints):
        # A digit puts an input in the register of that output.
        owner = int(constraint) if constraint.isdigit() else index
        kind = _REGISTER_TYPES.get(constraints[owner][-1:]) if owner < width else None
        if kind is None:
            raise Fault(f"the constraint `{constraint}` names no kind of register")
        register, cell = f"%operand{owner}", f"[%row+{index * _CELL}]"
        registers.append(register)
        if owner == index:
            declarations.append(f".reg .{kind} {register};")
        if constraint.startswith("="):
            stores.append(f"st.global.{kind} {cell}, {register};")
        else:
            loads.append(f"ld.global.{kind} {register}, {cell};")

    def substitute(found: re.Match[str]) -> str:
        number = found[1] or found[2]
        if number and int(number) >= width:
            raise Fault(f"the assembly has no operand `{found[0]}`")
        return registers[int(number)] if number else "$"

    return "\n".join(
        [
            f".version 8.8\n.target sm_{sm}\n.address_size 64",
            ".visible .entry inline_asm(.param .u64 table) {",
            ".reg .b32 %block, %thread;",
            ".reg .b64 %row;",
            *declarations,
            "mov.u32 %block, %ctaid.x;",
            "mov.u32 %thread, %tid.x;",
            f"mad.lo.u32 %thread, %block, {_THREADS}, %thread;",
            "ld.param.u64 %row, [table];",
            f"mad.wide.u32 %row, %thread, {width * _CELL}, %row;",
            *loads,
            _OPERAND.sub(substitute, op.text),
            *stores,
            "ret;\n}\n",
        ]
    )


def _simulate(ptx: str, table: Array, blocks: int) -> None:
    from tkc.simulator import Module  # few kernels need it, and it is slow to import

    memory = HostMemory([Span("the operands", table.ctypes.data, table.nbytes, writable=True)])
    try:
        Module(ptx).launch(
            "inline_asm", (blocks, 1, 1), (_THREADS, 1, 1), [table.ctypes.data], memory
        )
    except Error as error:
        raise Fault(f"the simulator could not run this assembly: {error}") from None
