"""The builtins. Signatures come from the compiler, and prose from the manual's page of them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from tkc.frontend import library
from tkc.frontend.builtins import FUNCTIONS, METHODS
from tkc.frontend.host import builtins as host
from tkc.frontend.values import show
from tkc.ir.types import Number
from tkc.tools.lsp.facts import Symbol
from tkc.tools.lsp.outline import definitions

_MANUAL = Path(__file__).with_name("builtins.md")
_CALL = re.compile(r"`(?:x\.)?(\w+)\([^`]*\)`")
_LINK = re.compile(r"\[([^\]]*)\]\([^)]*\)")
_HEADERS = {
    "grid": (("x", "y=1", "z=1"), "How many programs to launch, by launch expressions."),
    "require": (("cond",), "The launcher refuses arguments that break `cond`."),
    "options": (("num_warps=", "num_stages=", "cluster="), "What is unset, the compiler chooses."),
    "cost": (("time",), "A launch expression, by which the launcher orders the variants."),
    "compile_for": (("**values",), "What is compiled, where no `-D` says otherwise."),
}
_CONSTANTS = {
    "SM": "The number of NVIDIA's target, such as 90. On other vendors' it is 0.",
    "TARGET": 'The name of the target, such as "sm_90" or "gfx942".',
    "NUM_SMS": "How many multiprocessors the GPU has. Only the launcher knows it.",
    "inf": "Infinity.",
    "nan": "Not a number.",
}
# What the manual has on other pages.
_ELSEWHERE = {
    "range": "The bounds of a `for` loop that runs at run time.",
    "static_range": "A tuple of constants. A `for` loop over it is unrolled.",
    "len": "The length of a tuple or a string.",
    "int": "`x` as an integer.",
    "float": "`x` as a float.",
    "empty": "In an op: a new tensor, with its memory unwritten.",
    "empty_like": "In an op: a new tensor of the shape of `x`, with its memory unwritten.",
}


def builtins() -> dict[str, Symbol]:
    symbols = [
        *(_native(name, each.run) for name, each in host.FUNCTIONS.items()),
        *(_native(name, each.function) for name, each in (METHODS | FUNCTIONS).items()),
        *(
            each
            for path in dict.fromkeys(library.index().values())
            for statement in library.statements(path)
            for each in definitions(statement)
            if each.name in library.index()
        ),
        *(_function(name, *details) for name, details in _HEADERS.items()),
        *(Symbol(name, "constant", None, doc=doc) for name, doc in _CONSTANTS.items()),
        *(Symbol(str(each), "type", None, doc="An element type.") for each in Number),
    ]
    docs = _ELSEWHERE | dict(_manual())
    return {each.name: replace(each, doc=docs.get(each.name, each.doc)) for each in symbols}


def _function(name: str, parameters: tuple[str, ...], doc: str = "") -> Symbol:
    return Symbol(name, "function", None, f"{name}({', '.join(parameters)})", parameters, doc)


def _native(name: str, function: Callable[..., object]) -> Symbol:
    _context, *parameters = inspect.signature(function).parameters.values()
    labels: list[str] = []
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and not any(x.startswith("*") for x in labels):
            labels.append("*")
        star = "*" if each.kind is each.VAR_POSITIONAL else ""
        default = "" if each.default is each.empty else f"={show(each.default)}"
        labels.append(f"{star}{each.name}{default}")
    return _function(name, tuple(labels))


def _manual() -> Iterator[tuple[str, str]]:
    """A builtin has a row in a table headed "Builtin", or else a paragraph that starts with it."""
    for paragraph in _LINK.sub(r"\1", _MANUAL.read_text(encoding="utf-8")).split("\n\n"):
        if found := _CALL.match(paragraph):
            yield found[1], " ".join(paragraph.split())
        elif paragraph.startswith("| Builtin |"):
            header, _rule, *rows = (row.strip("| ").split(" | ") for row in paragraph.splitlines())
            for calls, *cells in rows:
                if len(cells) > 1:
                    cells = [f"{x}: {cell}." for x, cell in zip(header[1:], cells, strict=False)]
                names, text = _CALL.findall(calls), " ".join(cells)
                if len(names) > 1:  # the text speaks of them all
                    text = f"{calls.replace(' †', '')}: {text}"
                yield from ((name, text) for name in names)
