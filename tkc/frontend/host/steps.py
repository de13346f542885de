"""The steps of one body, as they are written."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import PurePath

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import NUM_SMS, Binary, Constant, Expression, Name
from tkc.frontend import formulas, library, limits
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError
from tkc.support.diagnostics import SourceSpan

_LONGEST_FORMULA = 24  # terms; a longer one gets a name, so that reuse cannot double its length


class Refused(SourceError):
    """An `assert` that always fails. It is an error unless some run-time path avoids it."""


def unmet(message: str, values: dict[str, Expression], span: SourceSpan) -> SourceError:
    """Worded as a launcher would word it."""
    shown = ", ".join(f"{name} is {value}" for name, value in values.items())
    return SourceError(f"{message} ({shown})" if shown else message, span)


class Steps:
    def __init__(self, b: Context, taken: Collection[str]) -> None:
        """`b` works out the constants. `taken` are the names of the op's signature."""
        self.b = b
        self.current: list[host.Step] = []
        self._taken, self._numbers = taken, count()
        self.naturals: set[Expression] = {NUM_SMS}  # the leaves that are never negative
        self._calls: list[SourceSpan] = []
        self._nesting = 0
        self._depths: dict[SourceError, int] = {}
        self.places: dict[str, SourceSpan] = {}
        self.tensors: dict[str, tuple[SourceSpan, str]] = {}

    def name(self, letter: str) -> str:
        names = (f"{letter}{number}" for number in self._numbers)
        return next(name for name in names if name not in self._taken)

    def emit(self, step: host.Step) -> None:
        self.b.step()
        self.current.append(step)

    @contextmanager
    def nested(self) -> Iterator[list[host.Step]]:
        if self._nesting == limits.MAX_OP_NESTING:
            limit = f"the limit of {limits.MAX_OP_NESTING}"
            raise SourceError(f"an op's branches and loops nest deeper than {limit}")
        outer, self.current = self.current, []
        self._nesting += 1
        try:
            yield self.current
        except SourceError as error:
            self._depths.setdefault(error, self._nesting)
            raise
        finally:
            self.current = outer
            self._nesting -= 1

    def regions_left_by(self, error: SourceError) -> int:
        """How many branches and loops an error has come out of, to get here."""
        return self._depths.get(error, self._nesting) - self._nesting

    @contextmanager
    def calling(self, call: SourceSpan) -> Iterator[None]:
        if len(self._calls) == limits.MAX_INLINE_DEPTH:
            message = f"calls nest deeper than the limit of {limits.MAX_INLINE_DEPTH}"
            raise SourceError(message, help="recursion must end on a constant condition")
        self._calls.append(call)
        try:
            yield
        finally:
            self._calls.pop()

    def place(self, span: SourceSpan) -> str:
        """The lines from the op's own inward. A folder leaves no trace in the manifest."""
        spans = self._users_own(span)
        place = ", ".join(f"{PurePath(x.path).name}:{x.line}" for x in spans)
        self.places[place] = spans[-1]
        return place

    def _users_own(self, span: SourceSpan) -> list[SourceSpan]:
        return [each for each in (*self._calls, span) if not library.holds(each)]

    def allocate(self, name: str, size: Expression, span: SourceSpan, type: str) -> None:
        self.tensors[name] = self._users_own(span)[-1], type
        self.emit(host.Allocate(name, size))

    def short(self, formula: Expression) -> Expression:
        if formulas.terms(formula) <= _LONGEST_FORMULA:
            return formula
        self.emit(host.Let(name := self.name("n"), formula))
        return Name(name)

    def is_natural(self, formula: Expression) -> Expression:
        """The condition that `formula` is not negative. Most extents are sure to meet it."""
        match formula:
            case Binary("+" | "*" | "//" | "%" | "cdiv" | "min" | "max", x, y):
                if formulas.is_true(self.is_natural(x)) and formulas.is_true(self.is_natural(y)):
                    return Constant(True)
            case _ if formula in self.naturals:
                return Constant(True)
        return formulas.compare(formula, ">=", formulas.ZERO)

    def require(
        self, condition: Expression, span: SourceSpan, message: str, values: dict[str, Expression]
    ) -> None:
        """What can never hold is an error now, and what may not is checked at each call."""
        if formulas.is_false(condition):
            raise unmet(message, values, span)
        if not formulas.is_true(condition):
            self.emit(host.Require(condition, self.place(span), message, values))
