"""A text form of the block IR. It is complete: `tests/ir_parser.py` reads it back.

    kernel total(
      %n: i32 = argument(n, i32, low=0)
    ) {
      %0: i32 = const(0, i32)
      %1: i32 = const(1, i32)
      %2: (i32) = for(%0, %n, %1, [%0], (%3: i32, %4: i32) {
        %5: i32 = binary(add, %4, %3)
        yield %5
      })
      %6: i32 = result(%2, 0)
      print(["total ", ""], [%6])      # a comment
    }

An op is written as a call of its class, so a new op needs nothing here. Its fields come in order:
those with no default by position, and the others by name where they differ from it. A tuple is in
brackets, a string that could be nothing else loses its quotes, and any other attribute is a
dataclass, written as a call too. A layout follows an `@`. Spans are not written.
"""

from __future__ import annotations

import json
import re
from dataclasses import MISSING, fields, is_dataclass
from itertools import count
from typing import Any

from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.types import NOTHING, Number, Pointer
from tkc.support.errors import InternalError

_RESERVED = {"none", "true", "false", "inf", "nan", *(number.value for number in Number)}
_INDENT = "  "
_COMMON_FIELDS = frozenset(field.name for field in fields(Op))


def print_ir(kernel: Kernel) -> str:
    return _Printer().kernel(kernel)


def op_name(cls: type[Op]) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).lower()


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._numbers = count()

    def kernel(self, kernel: Kernel) -> str:
        for argument in kernel.arguments:
            # `x.strides[0]` becomes `%x.strides.0`.
            name = "%" + argument.name.replace("[", ".").replace("]", "")
            readable = name.isascii() and name[1:].replace(".", "_").isidentifier()
            if readable and name not in self._names.values():
                self._names[argument] = name
        arguments = _indented([self._op(each, _INDENT) for each in kernel.arguments], "")
        body = self._region(kernel.body, "")
        return f"kernel {self._field(kernel.name, '')}({arguments}) {body}\n"

    def _declare(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = f"%{next(self._numbers)}"
        return f"{self._names[value]}: {value.type}"

    def _layout(self, value: Value) -> str:
        return "" if value.layout is None else f" @ {self._field(value.layout, '')}"

    def _op(self, op: Op, indent: str) -> str:
        target = "" if op.type == NOTHING else f"{self._declare(op)} = "
        return f"{target}{op_name(type(op))}({self._fields(op, indent)}){self._layout(op)}"

    def _region(self, region: Region, indent: str) -> str:
        inner = indent + _INDENT
        params = ", ".join(self._declare(param) + self._layout(param) for param in region.params)
        lines = [self._op(op, inner) for op in region.ops]
        if region.results:
            lines.append("yield " + ", ".join(self._field(x, inner) for x in region.results))
        return (f"({params}) " if params else "") + "{" + _indented(lines, indent) + "}"

    def _fields(self, owner: Any, indent: str) -> str:
        positional, named = [], []
        for field in fields(owner):
            if not field.init or (isinstance(owner, Op) and field.name in _COMMON_FIELDS):
                continue
            held = getattr(owner, field.name)
            if field.default is MISSING and not field.kw_only:
                positional.append(self._field(held, indent))
            elif held != field.default:
                named.append(f"{field.name}={self._field(held, indent)}")
        return ", ".join(positional + named)

    def _field(self, held: object, indent: str) -> str:
        match held:
            case Op():
                # Broken IR must still print, since that is when it is most wanted.
                return self._names.get(held, "%undefined")
            case Region():
                return self._region(held, indent)
            case tuple():
                return f"[{', '.join(self._field(item, indent) for item in held)}]"
            case str():
                reads_back = held.isascii() and held.isidentifier() and held not in _RESERVED
                return held if reads_back else json.dumps(held)
            case None | bool():
                return str(held).lower()
            case int() | float() | Number() | Pointer():
                return str(held)
            case _ if is_dataclass(held):
                return f"{type(held).__name__}({self._fields(held, indent)})"
        raise InternalError(f"the attribute `{held!r}` has no text form")


def _indented(lines: list[str], indent: str) -> str:
    """What goes between two brackets, of which the first is on a line that has `indent`."""
    if not lines:
        return ""
    return "".join(f"\n{indent}{_INDENT}{line}" for line in lines) + f"\n{indent}"
