"""`print` and `assert`, through the functions that the driver links in."""

from __future__ import annotations

import hashlib
from functools import partial
from pathlib import PurePath

from tkc.ir import ops
from tkc.ir.types import F64, Element, Pointer
from tkc.lower import casts
from tkc.lower.llvm import Function, Scalar, integer, quoted
from tkc.lower.thread import Thread


def _string(b: Function, text: str) -> Scalar:
    name = f"@text_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    data = f"[{len(text.encode()) + 1} x i8] c{quoted(text + chr(0))}"
    b.declarations[f"{name} = private addrspace(1) constant {data}"] = None
    return b.pure("ptr", f"addrspacecast ptr addrspace(1) {name} to ptr")


def _printable(t: Thread, value: Scalar, element: Element) -> tuple[str, Scalar]:
    """The directive for an element, and the element as 64 bits."""
    if isinstance(element, Pointer):
        return "0x%llx", value
    if element.is_float:
        return "%g", casts.cast(t, [value], element, F64)[0]
    return "%lld" if element.is_signed else "%llu", t.b.resize(
        value, "i64", signed=element.is_signed
    )


def print_lines(t: Thread, op: ops.Print) -> None:
    b, layout = t.b, t.layout(op)
    rank = len(layout.shape)
    blocks = [t.registers(value, layout) for value in op.values]
    buffer = b.stack_slot(f"[{3 + rank + len(blocks)} x i64]")

    def line(register: int) -> None:
        place = [t.special(f"ctaid.{axis}") for axis in "xyz"]
        place += (t.coordinate(layout, axis, register) for axis in range(rank))
        arguments = [b.resize(number, "i64") for number in place]
        text = "pid (%llu, %llu, %llu) " + f"idx ({', '.join(['%llu'] * rank)}) " * bool(rank)
        for before, value, block in zip(op.texts, op.values, blocks, strict=False):
            directive, argument = _printable(t, block[register], value.element)
            text += before.replace("%", "%%") + directive
            arguments.append(argument)
        for index, argument in enumerate(arguments):
            b.statement(
                f"store {argument}, {b.pure('ptr', f'getelementptr i64, {buffer}, i32 {index}')}"
            )
        text += op.texts[-1].replace("%", "%%") + "\n"
        b.call("i32", "vprintf", _string(b, text), buffer, pure=False)

    for register in layout.registers:
        b.branch(b.all(t.is_owner(layout), t.is_element(layout, register)), partial(line, register))


def check(t: Thread, op: ops.Assert, kernel: str) -> None:
    b, layout = t.b, t.layout(op)
    holds = t.registers(op.condition, layout)
    broken = b.any(*(b.all(t.is_element(layout, r), b.negate(x)) for r, x in holds.items()))

    def fail() -> None:
        file, line = (PurePath(op.span.path).name, op.span.line) if op.span else ("", 0)
        message, file_name, function = (_string(b, text) for text in (op.message, file, kernel))
        b.declarations["declare void @__assertfail(ptr, ptr, i32, ptr, i64)"] = None
        b.statement(
            f"call void @__assertfail({message}, {file_name}, {integer(line)}, {function}, i64 1)"
        )

    b.branch(b.all(t.is_owner(layout), broken), fail, rare=True)
