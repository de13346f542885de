"""Make one value out of those that different run-time paths give.

Run-time values must already agree in type. A constant has no type yet, so it takes its natural
one and is then promoted and broadcast with the other side. It stays *weakly typed* while it
meets only other constants, which lets an inner loop settle what an outer one began:

    acc = 0.0
    for i in range(m):
        for j in range(n):
            acc += block        # `acc` becomes a block here, and so in the outer loop too
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import filterfalse
from typing import Any

from tkc.frontend.context import Context, Weakness
from tkc.frontend.promotion import broadcast_shapes, kind, promote
from tkc.frontend.values import Bundle, Object, Operand, Unusable, Variables, describe, identical
from tkc.ir import ops
from tkc.ir.builder import OpenRegion
from tkc.ir.core import Op
from tkc.ir.numbers import Immediate
from tkc.ir.types import BOOL, Block, Element, Number, Shape
from tkc.support.diagnostics import Note, SourceSpan
from tkc.support.records import record

RESULT = "return"  # what a helper or a ternary gives; a keyword, so no variable's name
Regions = tuple[OpenRegion, OpenRegion]


class _Disagreement(Exception):
    pass


def parts(value: Object | Unusable) -> tuple[Object, ...] | None:
    """What a bundle holds, or None if `value` is not a bundle."""
    if isinstance(value, Bundle):
        return tuple(vars(value).values())
    return value if isinstance(value, tuple) else None


def rebuild(bundle: Object, contents: tuple[Any, ...]) -> Object:
    return type(bundle)(*contents) if isinstance(bundle, Bundle) else contents


def leaves(value: Object | Unusable) -> Iterator[Op]:
    if isinstance(value, Op):
        yield value
    for part in parts(value) or ():
        yield from leaves(part)


def map_leaves(function: Callable[[Op], Op], value: Object) -> Object:
    """A copy of `value` with its leaves replaced, in the order that `leaves` gives them."""
    if isinstance(value, Op):
        return function(value)
    if (contents := parts(value)) is None:
        return value
    return rebuild(value, tuple(map_leaves(function, part) for part in contents))


def weaken(b: Context, value: Object) -> Object:
    """Turn numeric constants into run-time values that are weakly typed."""
    if isinstance(value, tuple):
        return tuple(weaken(b, part) for part in value)
    if not isinstance(value, Immediate):
        return value
    x = b.materialize(value)
    b.weak[x], b.exact[x] = Weakness.TYPE_AND_SHAPE, value
    return x


def inherit_weakness(b: Context, result: Op, *sources: Op) -> Op:
    """Let `result` adapt only as far as all its sources could."""
    weaknesses = [b.weak.get(source) for source in sources]
    if None not in weaknesses:
        b.weak[result] = Weakness.SHAPE if Weakness.SHAPE in weaknesses else Weakness.TYPE_AND_SHAPE
    return result


@record
class Meeting:
    """Two paths that are about to merge. Each one's conversions go at the end of its region."""

    b: Context
    regions: Regions
    words: tuple[str, str]  # how a message refers to each path
    span: SourceSpan

    def reconcile(
        self, name: str, x: Object | Unusable, y: Object | Unusable
    ) -> tuple[Object, Object] | Unusable:
        """Convert the two values until they differ in nothing but their leaves' contents."""
        if isinstance(x, Unusable):
            return x
        if isinstance(y, Unusable):
            return y
        try:
            return self._reconcile(x, y, assigned=name != RESULT)
        except _Disagreement:
            advice = None
            if isinstance(x, Op) and isinstance(y, Op):
                fix = "`.to(...)`" if x.shape == y.shape else "`broadcast_to` or `zeros`"
                advice = f"make the two agree, with {fix}"
            return Unusable(
                f"{{}} is {describe(x)} {self.words[0]}, but {describe(y)} {self.words[1]}",
                advice,
                (Note("which one is decided at run time, here", self.span),),
            )

    def _reconcile(self, x: Object, y: Object, *, assigned: bool) -> tuple[Object, Object]:
        if identical(x, y):
            return x, y
        if isinstance(x, Operand) and isinstance(y, Operand):
            return self._reconcile_operands((x, y), assigned)
        first, second = parts(x), parts(y)
        if first is None or second is None or type(x) is not type(y) or len(first) != len(second):
            raise _Disagreement
        pairs = list(map(partial(self._reconcile, assigned=assigned), first, second))
        return rebuild(x, tuple(p for p, _ in pairs)), rebuild(y, tuple(q for _, q in pairs))

    def _reconcile_operands(self, sides: tuple[Operand, Operand], assigned: bool) -> tuple[Op, Op]:
        b = self.b
        weakened: list[Op] = []
        for side, region in zip(sides, self.regions, strict=True):
            with b.inside(region):
                weakened += leaves(weaken(b, side))
        element, shape = _joint_type(b, weakened[0], weakened[1], assigned)
        settled = []
        for x, region in zip(weakened, self.regions, strict=True):
            with b.inside(region):
                settled.append(inherit_weakness(b, _adapt(b, x, element, shape), x))
        return settled[0], settled[1]


def _adapt(b: Context, x: Op, element: Element, shape: Shape) -> Op:
    """A constant is rounded only to the type that it ends in: 0.1 is not an `f32` on the way."""
    if x not in b.exact:
        return b.conform(x, element, shape)
    adapted = b.broadcast(x if x.element == element else b.const(b.exact[x], element), shape)
    b.exact[adapted] = b.exact[x]
    return adapted


def _joint_type(b: Context, x: Op, y: Op, assigned: bool) -> tuple[Element, Shape]:
    """An annotation narrows what is `assigned` in its place, but not another choice of result."""
    if x.type == y.type:
        return x.element, x.shape
    shape = broadcast_shapes(x.shape, y.shape)
    if shape is None or any(side.shape != shape and side not in b.weak for side in (x, y)):
        raise _Disagreement
    if x.element == y.element:
        return x.element, shape
    if isinstance(x.element, Number) and isinstance(y.element, Number):
        match [side.number for side in (x, y) if assigned and b.weak.get(side) is Weakness.SHAPE]:
            case [pinned] if _can_take(b, pinned, x) and _can_take(b, pinned, y):
                return pinned, shape
            case [] if x in b.weak or y in b.weak:
                return promote(x.element, y.element), shape
    raise _Disagreement


def _can_take(b: Context, pinned: Number, x: Op) -> bool:
    if kind(x.number) > kind(pinned):
        return False
    return not pinned.is_integer or pinned.lowest <= b.exact.get(x, 0) <= pinned.highest


class Fork(Meeting):
    """The two sides of a run-time condition, once they have been compiled."""

    def join(self, condition: Op, *sides: dict[Hashable, Variables]) -> dict[Hashable, Variables]:
        """Emit the branch, and merge the scopes that the two sides have under each key.

        A scope that only one side has is never read if the other side ran, so that side may give
        anything in its place.
        """
        merged: dict[Hashable, Variables] = {key: {} for side in sides for key in side}
        pairs: list[tuple[Variables, str, Object, Object]] = []
        lone: list[tuple[Variables, str, int, Object]] = []
        for key, scope in merged.items():
            if all(key in side for side in sides):
                scope.update(sides[0][key])
                for name, outcome in self._meet(*(side[key] for side in sides)).items():
                    if isinstance(outcome, Unusable):
                        scope[name] = outcome
                    else:
                        pairs.append((scope, name, *outcome))
                continue
            number = 1 if key in sides[1] else 0
            scope.update(sides[number][key])
            lone += [(scope, n, number, v) for n, v in scope.items() if not isinstance(v, Unusable)]

        results = _Results(self.b, self.regions, condition)
        for _, _, x, y in pairs:
            for pair in zip(leaves(x), leaves(y), strict=True):
                results.want_pair(*pair)
        for _, _, number, value in lone:
            for leaf in leaves(value):
                results.want_lone(number, leaf)
        results.emit()
        for scope, name, x, y in pairs:
            scope[name] = results.of_pair(x, y)
        for scope, name, _, value in lone:
            scope[name] = map_leaves(results.of_lone, value)
        return merged

    def _meet(self, x: Variables, y: Variables) -> dict[str, tuple[Object, Object] | Unusable]:
        """Reconcile the names that either side has assigned."""
        unbound = Unusable(
            "{} is not assigned on every path that leads here",
            "give it a value before the branch",
            (Note("the paths part here", self.span),),
        )
        changed = [name for name, value in x.items() if y.get(name, unbound) is not value]
        changed += filterfalse(x.__contains__, y)
        return {
            name: self.reconcile(name, x.get(name, unbound), y.get(name, unbound))
            for name in changed
        }


def can_speculate(op: Op) -> bool:
    """Whether running `op` where the source would not have is harmless."""
    return not (op.region_fields or op.effects() or isinstance(op, ops.Promise))


class _Results:
    """The results of one `If`: as few as will carry out every value that is wanted."""

    def __init__(self, b: Context, regions: Regions, condition: Op) -> None:
        self.b, self.regions, self.condition = b, regions, condition
        self.inner = {op for region in regions for op in region.ops}
        self.slots: dict[Hashable, tuple[Op, Op]] = {}
        self.slot_of: dict[Op, Hashable] = {}
        self.merged: dict[Hashable, Op] = {}

    def want_pair(self, x: Op, y: Op) -> None:
        if x is not y:
            self.slots.setdefault(key := (_identity(x), _identity(y)), (x, y))
            self.slot_of.update({x: key, y: key})

    def want_lone(self, side: int, x: Op) -> None:
        if x in self.inner and x not in self.slot_of:
            with self.b.inside(self.regions[1 - side]):
                filler = self.b.like(x, 0)
            self.want_pair(*((filler, x) if side else (x, filler)))

    def of_pair(self, x: Object, y: Object) -> Object:
        others = leaves(y)

        def merge(first: Op) -> Op:
            second = next(others)
            if first is second:
                return first
            result = self.merged[_identity(first), _identity(second)]
            return inherit_weakness(self.b, result, first, second)

        return map_leaves(merge, x)

    def of_lone(self, x: Op) -> Op:
        if x not in self.inner:
            return x
        return inherit_weakness(self.b, self.merged[self.slot_of[x]], x)

    def emit(self) -> None:
        b, (then, otherwise) = self.b, self.regions
        cheap = all(map(_is_cheap, self.inner)) and not any(x.shape for x, _ in self.slots.values())
        if cheap:
            # Scalar arithmetic costs less than a branch, and analyses see through a `Select`.
            b.current.ops += then.ops + otherwise.ops
            self.inner.clear()
        for key, (x, y) in self.slots.items():
            if key == (_TRUE, _FALSE):
                self.merged[key] = self.condition
            elif key == (_FALSE, _TRUE):
                self.merged[key] = b.emit(ops.Unary("not", self.condition))
            elif cheap:
                self.merged[key] = b.select(self.condition, x, y)
        if not cheap:
            rest = {key: pair for key, pair in self.slots.items() if key not in self.merged}
            then.results = [x for x, _ in rest.values()]
            otherwise.results = [y for _, y in rest.values()]
            results = b.results(ops.If(self.condition, then.finish(), otherwise.finish()))
            self.merged.update(zip(rest, results, strict=True))


def _is_cheap(op: Op) -> bool:
    return can_speculate(op) and isinstance(op.type, Block) and not op.shape


def _identity(x: Op) -> Hashable:
    """Equal for equal constants, so that flags which are set together share a result."""
    return (x.held, repr(x.value)) if isinstance(x, ops.Const) else x


_TRUE, _FALSE = (BOOL, "True"), (BOOL, "False")
