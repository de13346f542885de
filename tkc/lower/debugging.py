"""`print` and `assert`. Of the threads that hold an element, only its owner speaks."""

from __future__ import annotations

from functools import partial
from pathlib import PurePath

from tkc.ir import ops
from tkc.ir.types import F64, I64, Element, Pointer
from tkc.lower import casts
from tkc.lower.llvm import Scalar
from tkc.lower.thread import Thread

_GRID_AXES = 3


def _printable(t: Thread, value: Scalar, element: Element) -> tuple[str, Scalar]:
    """The directive for an element, and the element as 64 bits."""
    if isinstance(element, Pointer):
        return "0x%llx", value
    if element.is_float:
        return "%g", casts.cast(t, [value], element, F64)[0]
    directive = "%lld" if element.is_signed else "%llu"
    return directive, casts.cast(t, [value], element, I64)[0]


def print_lines(t: Thread, op: ops.Print) -> None:
    b, layout = t.b, t.layout(op)
    rank = len(layout.shape)
    blocks = [t.registers(value, layout) for value in op.values]
    printf = t.isa.printer(_GRID_AXES + rank + len(blocks))

    def line(register: int) -> None:
        place = [t.isa.program_id(axis) for axis in range(_GRID_AXES)]
        place += (t.coordinate(layout, axis, register) for axis in range(rank))
        arguments = [b.resize(number, "i64") for number in place]
        text = "pid (%llu, %llu, %llu) "
        if rank:
            text += f"idx ({', '.join(['%llu'] * rank)}) "
        for before, value, block in zip(op.texts, op.values, blocks, strict=False):
            directive, argument = _printable(t, block[register], value.element)
            text += before.replace("%", "%%") + directive
            arguments.append(argument)
        printf(text + op.texts[-1].replace("%", "%%") + "\n", arguments)

    for register in layout.registers:
        b.branch(b.all(t.is_owner(layout), t.is_element(layout, register)), partial(line, register))


def check(t: Thread, op: ops.Assert, kernel: str) -> None:
    b, layout = t.b, t.layout(op)
    holds = t.registers(op.condition, layout)
    broken = b.any(*(b.all(t.is_element(layout, r), b.negate(x)) for r, x in holds.items()))

    def fail() -> None:
        file, line = (PurePath(op.span.path).name, op.span.line) if op.span else ("", 0)
        t.isa.fail(op.message, file, line, kernel)

    b.branch(b.all(t.is_owner(layout), broken), fail, rare=True)
    t.isa.stop_if_any(broken)
