"""The text of a stub, and the objects that it refers to."""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tkc.artifact.expressions import (
    Binary,
    Constant,
    Expression,
    Leaf,
    Stride,
    evaluator,
    leaves,
    ranker,
)
from tkc.support.errors import LaunchError

Stub = Callable[..., Any]  # it gives False to decline

# A wrong rank, a tensor with no storage, a value that does not fit, or a division by zero.
_DOUBTS = (ValueError, RuntimeError, OverflowError, struct.error, LaunchError)
# Python's own are exact, even past the 128 bits at which the long way gives up.
_OPERATORS = ("==", "!=", "<", "<=", ">", ">=", "+", "-", "*")
_DEEPEST = 20  # Python refuses text that nests as deep as a launch expression may
_REMEMBERED = 4096  # sizes, each with its order of variants: costs take far longer than a launch


class Code:
    def __init__(self, fixed: Mapping[str, Any]) -> None:
        self.lines: list[str] = []
        self.indent = 2
        self.objects: dict[str, object] = {}
        self.integers = {1: "1"}
        self.variables = 0
        self.scope: dict[str, str] = {}  # the text that gives each leaf that is read anew
        self.fixed = dict(fixed)  # the values of the rest: generics, defaults and absent arguments
        self.known: set[str] = set()  # the texts of conditions that hold from here on

    def line(self, text: str) -> None:
        self.lines.append("    " * self.indent + text)

    def only_if(self, condition: str) -> contextlib.AbstractContextManager[None]:
        return self.block(f"if {condition}")

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        outer = dict(self.scope), dict(self.fixed), set(self.known)
        self.indent += 1
        yield
        self.indent -= 1
        self.scope, self.fixed, self.known = outer

    @contextlib.contextmanager
    def from_cheapest(self, costs: Sequence[Expression]) -> Iterator[str]:
        """A loop over the positions of `costs`. It gives the name of the loop's variable."""
        read = {str(leaf): self.value(leaf) for cost in costs for leaf in leaves(cost)}
        ranking = ranker(costs)

        @functools.lru_cache(_REMEMBERED)
        def order(*values: int) -> list[int]:
            return ranking(dict(zip(read, values, strict=True)))

        self.line(f"for turn in {self.constant(order)}({', '.join(read.values())}):")
        self.indent += 1
        yield "turn"
        self.indent -= 1

    def decline_if(self, *doubts: str) -> None:
        if doubts:
            self.line(f"if {' or '.join(doubts)}: return False")

    def require(self, condition: Expression) -> None:
        if (text := self.condition(condition)) != "True":
            self.decline_if(f"not {text}")
            self.known.add(text)
            match condition:
                case Binary("==", Stride() as stride, Constant() as value):
                    self.let(str(stride), value)

    def let(self, name: str, value: Expression) -> None:
        if (fixed := self.fold(value)) is not None:
            self.fixed[name] = fixed
            self.scope.pop(name, None)
        else:
            text = self.value(value)
            self.scope[name] = text if text.isidentifier() else self.assign(text)

    def constant(self, value: object) -> str:
        """An integer always has the same name, so that equal conditions have equal texts."""
        name = f"c{len(self.objects)}"
        if type(value) is int:
            name = self.integers.setdefault(value, name)
        self.objects[name] = value
        return name

    def variable(self) -> str:
        self.variables += 1
        return f"v{self.variables}"

    def assign(self, text: str) -> str:
        name = self.variable()
        self.line(f"{name} = {text}")
        return name

    def unpack(self, text: str, count: int) -> list[str]:
        names = [self.variable() for _ in range(count)]
        self.line(f"[{', '.join(names)}] = {text}")
        return names

    def finish(self, parameters: str) -> Stub:
        head = [f"def stub({parameters}):", "    try:"]
        tail = [f"    except {self.constant(_DOUBTS)}: pass", "    return False"]
        namespace: dict[str, Any] = dict(self.objects)
        exec(compile("\n".join([*head, *self.lines, *tail]), "<tkc launcher>", "exec"), namespace)
        stub: Stub = namespace.pop("stub")  # so that there is no cycle to collect
        return stub

    def fold(self, expression: Expression) -> int | None:
        """The value, if it is the same in every call."""
        if any(str(leaf) in self.scope for leaf in leaves(expression)):
            return None
        try:
            return evaluator(expression)(self.fixed)
        except LaunchError:
            return None  # a mistake only if a call gets that far

    def condition(self, expression: Expression, depth: int = 0) -> str:
        """Text that is as true as `expression`. It is `True` or `False` if that is settled."""
        if (fixed := self.fold(expression)) is not None:
            return str(bool(fixed))
        match expression:
            case Binary("and" | "or" as symbol, x, y) if depth < _DEEPEST:
                decisive = "False" if symbol == "and" else "True"
                left, right = self.condition(x, depth + 1), self.condition(y, depth + 1)
                if left in ("True", "False"):
                    return left if left == decisive else right
                if right in ("True", "False") and right != decisive:
                    return left
                return f"({left} {symbol} {right})"
            case Binary("==", x, y) if isinstance(x, Leaf) and self.value(x) == self.value(y):
                return "True"
        text = self.value(expression, depth)
        return "True" if text in self.known else text

    def value(self, expression: Expression, depth: int = 0) -> str:
        """Text for `expression`. Common operators are spelled out; `evaluator` has the rest."""

        def part(operand: Expression) -> str:
            return self.value(operand, depth + 1)

        if isinstance(expression, Leaf):
            name = str(expression)
            return self.scope.get(name) or self.constant(self.fixed[name])
        if (fixed := self.fold(expression)) is not None:
            return self.constant(fixed)
        match expression:
            case _ if depth >= _DEEPEST:
                pass
            case Binary("==", Binary("%", x, Constant(n) as y), Constant(0)) if n > 0:
                return f"(not {part(x)} % {part(y)})"  # however `%` rounds
            case Binary("cdiv", x, Constant(n) as y) if n > 0:
                return f"(({part(x)} - 1) // {part(y)} + 1)"
            case Binary("and" | "or" as symbol, x, y):
                return f"(1 if {part(x)} {symbol} {part(y)} else 0)"
            case Binary(symbol, x, y) if symbol in _OPERATORS:
                return f"({part(x)} {symbol} {part(y)})"
        items = (f"{self.constant(str(leaf))}: {part(leaf)}" for leaf in leaves(expression))
        return f"{self.constant(evaluator(expression))}({{{', '.join(items)}}})"
