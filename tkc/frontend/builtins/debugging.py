"""Printing and static assertions."""

from __future__ import annotations

from collections.abc import Iterator

from tkc.frontend.builtins.registry import builtin
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError
from tkc.frontend.values import Object, is_constant, mismatch, show
from tkc.ir import ops
from tkc.ir.core import Op

# A GPU's `printf` takes 32 numbers. Three of them name the program, and one each axis.
_LINE_NUMBERS = 32 - 3


@builtin()
def print_(b: Context, *values: Object) -> None:
    texts, printed = [""], []
    for piece in _pieces(values, " "):
        if isinstance(piece, str):
            texts[-1] += piece
        else:
            texts.append("")
            printed.append(piece)
    blocks = b.together(*printed)
    most = _LINE_NUMBERS - len(blocks[0].shape if blocks else ())
    while len(blocks) > most:
        b.emit(ops.Print((*texts[:most], ""), tuple(blocks[:most])))
        texts, blocks = [texts[most].lstrip(), *texts[most + 1 :]], blocks[most:]
    b.emit(ops.Print(tuple(texts), tuple(blocks)))


def _pieces(values: tuple[Object, ...], separator: str) -> Iterator[str | Op]:
    for position, value in enumerate(values):
        if position:
            yield separator
        if isinstance(value, str | Op):
            yield value
        elif is_constant(value):
            yield show(value)
        elif isinstance(value, tuple):
            yield from ("(", *_pieces(value, ", "), ")")
        else:
            raise mismatch("something to print", value)


@builtin()
def static_print(b: Context, *values: Object) -> None:
    b.translation.has_printed = True
    b.printed.append(" ".join(each if isinstance(each, str) else show(each) for each in values))


@builtin()
def static_assert(b: Context, cond: Object, msg: str = "") -> None:
    if not is_constant(cond):
        advice = "`assert` checks a run-time condition, and `require` one on the arguments"
        raise mismatch("a constant", cond, help=advice, blames="cond")
    if not cond:
        message = f"static assertion failed: {msg}" if msg else "static assertion failed"
        raise SourceError(message, blames="cond")
