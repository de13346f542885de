"""Run-time branches and loops. A part of a value that differs between paths becomes a variable."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import cast

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Constant, Expression, Name, Select
from tkc.frontend.errors import SourceError
from tkc.frontend.formulas import is_true
from tkc.frontend.host.steps import Refused, Steps
from tkc.frontend.host.values import (
    Formula,
    Range,
    Value,
    Variables,
    View,
    as_formula,
    describe,
    integer,
    is_bool,
)
from tkc.frontend.limits import Exhausted
from tkc.frontend.values import Object, Unusable, identical
from tkc.support.records import record

_MAY_DIFFER = "integers may differ between paths, and tensors of one type and rank"
_RESULT = "result"


@record
class _Join:
    """How to make one value of two, part by part."""

    integers: Callable[[Expression, Expression], Expression]
    bases: Callable[[str, str], str]
    allocations: Callable[[View, View], frozenset[str]] = lambda a, b: frozenset()

    def __call__(self, a: Value | Unusable, b: Value | Unusable) -> Value | Unusable:
        if isinstance(a, Unusable) or isinstance(b, Unusable):
            return a if isinstance(a, Unusable) else b
        try:
            return self._values(a, b)
        except SourceError as error:
            return Unusable(f"{{}} {error.message}", _MAY_DIFFER)

    def _values(self, a: Value, b: Value) -> Value:
        if isinstance(a, Formula | int) and isinstance(b, Formula | int):
            return integer(self.integers(as_formula(a), as_formula(b)), is_bool(a) and is_bool(b))
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            return tuple(map(self._values, a, b))
        if isinstance(a, View) and isinstance(b, View) and _are_alike(a, b):
            base, offset = self.bases(a.base, b.base), self.integers(a.offset, b.offset)
            shape = tuple(map(self.integers, a.shape, b.shape))
            strides = tuple(map(self.integers, a.strides, b.strides))
            return View(base, a.element, offset, shape, strides, self.allocations(a, b))
        if identical(cast("Object", a), cast("Object", b)):
            return a
        raise SourceError(f"is {describe(a)} on one path, and {describe(b)} on another")


def _are_alike(a: View, b: View) -> bool:
    return a.element == b.element and len(a.shape) == len(b.shape)


def branch(
    steps: Steps,
    condition: Expression,
    then: Callable[[], Variables],
    otherwise: Callable[[], Variables],
) -> Variables:
    (first, a), (second, b) = _trace(steps, then), _trace(steps, otherwise)
    if isinstance(a, Refused) or isinstance(b, Refused):
        # A side that refuses the call merges with nothing, so the other just goes on.
        if isinstance(a, Refused):
            steps.emit(host.If(condition, tuple(first), ()))
            rest, after = second, b
        else:
            steps.emit(host.If(condition, (), tuple(second)))
            rest, after = first, a
        steps.current += rest
        if isinstance(after, Refused):
            raise after
        return after
    has_no_steps = not first and not second
    made = [_allocations(first), _allocations(second)]

    def integers(x: Expression, y: Expression) -> Expression:
        if x == y:
            return x
        if has_no_steps:
            return steps.short(Select(condition, x, y))
        first.append(host.Let(name := steps.name("n"), x))
        second.append(host.Let(name, y))
        return Name(name)

    def bases(x: str, y: str) -> str:
        if x == y:
            return x
        first.append(host.Alias(name := steps.name("t"), x))
        second.append(host.Alias(name, y))
        return name

    def allocations(x: View, y: View) -> frozenset[str]:
        """One that was made before the branch must be the value on both sides of it."""
        is_sure = x.whole_of - made[0] == y.whole_of - made[1]
        return x.whole_of | y.whole_of if is_sure and x.whole_of and y.whole_of else frozenset()

    join, unbound = _Join(integers, bases, allocations), Unusable("{} is not set on every path")
    joined = {name: join(a.get(name, unbound), b.get(name, unbound)) for name in a | b}
    steps.emit(host.If(condition, tuple(first), tuple(second)))
    return joined


def _trace(
    steps: Steps, path: Callable[[], Variables]
) -> tuple[list[host.Step], Variables | Refused]:
    with steps.nested() as inner:
        try:
            return inner, path()
        except Refused as refusal:
            return inner, refusal


def choose(
    steps: Steps,
    condition: Expression,
    then: Callable[[], Value],
    otherwise: Callable[[], Value],
    subject: str = "the result",
) -> Value:
    """A branch that gives one value."""
    joined = branch(steps, condition, lambda: {_RESULT: then()}, lambda: {_RESULT: otherwise()})
    if isinstance(result := joined[_RESULT], Unusable):
        raise result.error(subject)
    return result


def _allocations(steps: list[host.Step]) -> set[str]:
    return {step.name for step in host.walk(tuple(steps)) if isinstance(step, host.Allocate)}


def loop(
    steps: Steps,
    bounds: Range,
    before: Variables,
    assigned: Collection[str],
    body: Callable[[Formula, Variables], Variables],
) -> Variables:
    """The body is traced until it is known which parts of its variables change.

    So a tensor that each iteration makes anew keeps its shape, if that stays the same.
    """
    carried: set[str] = set()

    def fresh(letter: str) -> str:
        carried.add(name := steps.name(letter))
        return name

    def is_carried(x: Expression) -> bool:
        return isinstance(x, Name) and x.name in carried

    widen = _Join(
        lambda x, y: x if x == y or is_carried(x) else Name(fresh("n")),
        lambda x, y: x if x == y or x in carried else fresh("t"),
    )
    top = {name: _unsettled(before[name], fresh) for name in assigned if name in before}
    index = steps.name("i")
    if all(is_true(steps.is_natural(each)) for each in (bounds.start, bounds.step)):
        steps.naturals.add(Name(index))

    traced = len(steps.b.trace.values) if steps.b.trace else 0

    def trace(top: Variables) -> tuple[list[host.Step], Variables]:
        if steps.b.trace:
            del steps.b.trace.values[traced:]
        inner, after = _trace(steps, lambda: body(Formula(Name(index)), before | top))
        return inner, before | top if isinstance(after, Refused) else after

    while True:
        try:
            inner, after = trace(top)
        except SourceError as error:
            # It may rest on a constant of the first iteration, in code that only later ones run.
            is_doubtful = steps.regions_left_by(error) > 1 and not isinstance(error, Exhausted)
            loosened = _loosened(top, fresh, trace) if is_doubtful else top
            if all(_is_unchanged(top[name], loosened[name]) for name in top):
                raise
            top = loosened
            continue
        widened = {name: widen(top[name], after[name]) for name in top}
        if all(_is_unchanged(top[name], widened[name]) for name in top):
            break
        top = widened

    # Every variable is read before any is set, since they may trade values.
    moves = _moves(top, after, carried)
    held = [replace(move, name=steps.name("h")) for move in moves]
    inner += held
    for move, source in zip(moves, held, strict=True):
        is_integer = isinstance(move, host.Let)
        inner.append(
            host.Let(move.name, Name(source.name))
            if is_integer
            else host.Alias(move.name, source.name)
        )
    steps.current += _moves(top, before, carried)
    steps.emit(host.For(index, bounds.start, bounds.stop, bounds.step, tuple(inner)))
    inside = Unusable("{} is set only inside a loop, which may not run")
    return before | dict.fromkeys(assigned, inside) | top


def _unsettled(value: Value | Unusable, fresh: Callable[[str], str]) -> Value | Unusable:
    """A constant would fold the first iteration's branches, and might prove false errors."""
    return Formula(Name(fresh("n")), is_bool(value)) if isinstance(value, int) else value


def _loosened(
    top: Variables,
    fresh: Callable[[str], str],
    trace: Callable[[Variables], tuple[object, Variables]],
) -> Variables:
    """`top`, with a variable for each constant that an iteration changes, if that can be found."""
    constants: dict[str, Expression] = {}

    def loosen(x: Expression, _: Expression) -> Expression:
        if not isinstance(x, Constant):
            return x
        constants[name := fresh("n")] = x
        return Name(name)

    def restore(x: Expression, y: Expression) -> Expression:
        was = constants.get(str(x), x)
        return was if y in (x, was) else x

    loose = {name: _Join(loosen, lambda x, _: x)(x, x) for name, x in top.items()}
    try:
        after = trace(loose)[1] if constants else loose
    except SourceError:
        return top
    return {name: _Join(restore, lambda x, _: x)(x, after[name]) for name, x in loose.items()}


def _is_unchanged(old: Value | Unusable, new: Value | Unusable) -> bool:
    return isinstance(old, Unusable) or identical(cast("Object", old), cast("Object", new))


def _moves(top: Variables, values: Variables, carried: set[str]) -> list[host.Let | host.Alias]:
    """The steps that set the carried parts of `top` to those of `values`."""
    moves: list[host.Let | host.Alias] = []

    def integers(x: Expression, y: Expression) -> Expression:
        if isinstance(x, Name) and x.name in carried:
            moves.append(host.Let(x.name, y))
        return x

    def bases(x: str, y: str) -> str:
        if x in carried:
            moves.append(host.Alias(x, y))
        return x

    for name, value in top.items():
        _Join(integers, bases)(value, values[name])
    return moves
