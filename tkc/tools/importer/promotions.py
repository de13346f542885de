"""The types that Triton 3.6 computes in, and those that `.tk` would.

The two agree on nearly all operands. These are some on which they do not:

    x < 0.1, maximum, fma, store      a constant is first an `f32`, or an `i32`, `u32`, ...
    x * i, x < i, where               `bf16` with a run-time integer gives `f32`
    x + y                             `f16` with `bf16` gives `f16`, and two `bool`s a `bool`
    x % y                             on floats is `x - trunc(x / y) * y`, in at least `f32`
    maximum, cumsum, max(x), sum(x)   each widens some types

So each side's rule is stated, as the *route* of types that an operand takes, and `agree` sends
sample values down both. It needs no list of the differences.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cache, reduce
from itertools import product

from tkc.frontend.promotion import (
    arithmetic_type,
    common_type,
    is_minifloat,
    kind,
    math_type,
    promote,
)
from tkc.ir import ops
from tkc.ir.numbers import Immediate, convert
from tkc.ir.types import BF16, BOOL, F16, F32, F64, I8, I32, U32, U64, Number
from tkc.tools.importer.sorts import Constant, Sort, Tensor, own_type, values_of

Route = tuple[Number, ...]
_Operand = Constant | Number  # an exact constant, or the type of a run-time value

# The helpers of `support.tk` that convert an operand according to its type.
ADAPTIVE = ("run_time", "widen_bf16", "widen")
# What a `constexpr` is declared as, where the caller passes it.
PASSED_TYPES: dict[type, Number] = {bool: BOOL, int: I32, float: F64}


class Rule(Enum):
    # In these, a constant follows the other operand.
    ARITHMETIC = auto()
    BITWISE = auto()
    CHOICE = auto()  # `where`
    QUOTIENT = auto()
    REMAINDER = auto()  # and `//`
    # In these, it has a type of its own.
    COMPARISON = auto()
    EXTREME = auto()  # `maximum`, `minimum` and `clamp`
    FUNCTION = auto()
    ASSIGNMENT = auto()
    GREATEST = auto()  # `max` and `min` of a block
    GREATEST_WITH_INDEX = auto()
    SUM = auto()
    RUNNING_SUM = auto()
    # These have a target.
    CAST = auto()
    STORE = auto()  # and the `other` of a load
    FILL = auto()

    @property
    def is_weak(self) -> bool:
        return self in (Rule.ARITHMETIC, Rule.BITWISE, Rule.CHOICE, Rule.QUOTIENT, Rule.REMAINDER)


@cache
def routes(rule: Rule, operands: tuple[Sort, ...], target: Number | None) -> set[tuple[Route, ...]]:
    """Each way in which Triton may convert these operands."""
    found = (_theirs(rule, each, target) for each in _samples(operands))
    return set(filter(None, found))


@cache
def agree(
    rule: Rule, operands: tuple[Sort, ...], target: Number | None, conversions: tuple[str, ...]
) -> bool:
    """Whether `.tk` does as Triton, once each operand is passed to a type or an `ADAPTIVE`."""
    for sample in _samples(operands):
        if (theirs := _theirs(rule, sample, target)) is None:
            continue
        converted = [_converted(*each) for each in zip(sample, conversions, strict=True)]
        element = _ours(rule, [operand for operand, _ in converted], target)
        if element is None or (element != theirs[0][-1] and rule != Rule.COMPARISON):
            return False
        for operand, route, (_, start), how in zip(
            sample, theirs, converted, conversions, strict=True
        ):
            is_printed = (rule.is_weak or rule == Rule.FILL) and element == BF16
            want = _arrivals(_as_tritons(operand, is_printed=is_printed), route)
            given = _as_tritons(operand) if how == "run_time" else _values(operand)
            if _arrivals(given, (*start, element)) != want:
                return False
    return True


def _samples(operands: Sequence[Sort]) -> Iterator[tuple[_Operand, ...]]:
    """Nothing, unless all of them are numbers."""

    def samples(sort: Sort) -> Iterable[_Operand]:
        if isinstance(sort, Tensor) and isinstance(sort.element, Number):
            return [sort.element]
        return sort.samples() if isinstance(sort, Constant) else ()

    return product(*map(samples, operands))


def _values(operand: _Operand) -> Sequence[Immediate]:
    return values_of(operand) if isinstance(operand, Number) else [operand.low]


def _as_tritons(operand: _Operand, *, is_printed: bool = False) -> Sequence[Immediate]:
    """Triton has no constant -0.0, and makes a `bf16` from a number printed with six decimals."""
    if isinstance(operand, Number):
        return values_of(operand)
    value = operand.low or 0
    return [round(convert(value, F32), 6) if is_printed else value]


def _arrivals(values: Sequence[Immediate], route: Route) -> list[object]:
    """What becomes of some values, in a form in which NaN equals itself, and -0.0 only itself."""
    ends = (reduce(convert, route, value) for value in values)
    return [x if x == x and repr(x) != "-0.0" else repr(x) for x in ends]


def _theirs(
    rule: Rule, operands: tuple[_Operand, ...], target: Number | None
) -> tuple[Route, ...] | None:
    """Triton's route for each operand, or None if it refuses them."""
    constants = [each for each in operands if isinstance(each, Constant)]
    is_operator = (rule.is_weak and rule != Rule.CHOICE) or rule == Rule.COMPARISON
    if is_operator and len(constants) == len(operands) and any(x.passed for x in constants):
        return ((_exact_type(rule, constants),),) * len(operands)
    own = [own_type(x.low) if isinstance(x, Constant) else x for x in operands]
    starts = [(element,) for element in own if element]
    if len(starts) < len(operands):
        return None
    if rule.is_weak:
        return _weak_routes(rule, operands, [start[0] for start in starts])
    if target and rule == Rule.FILL:
        return (_made(target) if constants else (target,),)
    if target:
        in_memory = (I8,) if rule == Rule.STORE and target == BOOL else ()
        return ((*starts[0], *in_memory, target),)
    widened = [(*start, _widened(rule, start[0])) for start in starts]
    element: Number | None = widened[0][-1]
    for route in widened[1:]:
        element = element and _computation_type(element, route[-1], divides=False)
    return tuple((*route, element) for route in widened) if element else None


def _exact_type(rule: Rule, constants: list[Constant]) -> Number:
    """What gives Python's answer. A `require` keeps integers from overflowing."""
    kinds = {each.kind for each in constants}
    if float in kinds or rule == Rule.QUOTIENT:
        return F64
    return BOOL if kinds == {bool} and rule == Rule.BITWISE else I32


def _weak_routes(
    rule: Rule, operands: tuple[_Operand, ...], own: list[Number]
) -> tuple[Route, ...] | None:
    a, b = own
    match operands:
        case Constant(), Number() if kind(a) <= kind(b):
            a = b
        case Number(), Constant() if kind(b) <= kind(a):
            b = a
    element = _computation_type(a, b, divides=rule in (Rule.QUOTIENT, Rule.REMAINDER))
    if element is None:
        return None
    constants = [each.low for each in operands if isinstance(each, Constant)]
    if not element.is_float and not all(_fits(each, element) for each in constants):
        return None
    last = (F32,) if rule == Rule.QUOTIENT and not element.is_float else ()
    return tuple(
        (*(_made(element) if isinstance(each, Constant) else (element,)), *last)
        for each in operands
    )


def _made(element: Number) -> Route:
    """Triton's builder takes a narrow float's value as a C `float`."""
    return (F32, element) if element.is_float and element.bits < 32 else (element,)


def _fits(value: Immediate, element: Number) -> bool:
    return element.lowest <= value <= element.highest


def _computation_type(a: Number, b: Number, *, divides: bool) -> Number | None:
    for element in (F64, F32):
        if element in (a, b):
            return element
    if F16 in (a, b) or a == b == BF16:
        return F32 if divides else F16 if F16 in (a, b) else BF16
    if BF16 in (a, b):
        return F32
    if is_minifloat(a) and is_minifloat(b):
        return a if a == b else F16
    if a.is_float or b.is_float or (divides and a.is_signed != b.is_signed):
        return None
    return promote(a, b)


def _widened(rule: Rule, element: Number) -> Number:
    if rule == Rule.GREATEST and element.bits < 32:
        return F32 if element.is_float else I32
    if rule in (Rule.SUM, Rule.RUNNING_SUM) and not element.is_float and element.bits < 32:
        return I32 if element.is_signed else U32
    if rule in (Rule.EXTREME, Rule.GREATEST_WITH_INDEX, Rule.RUNNING_SUM) and element == BF16:
        return F32
    return element


def _converted(operand: _Operand, conversion: str) -> tuple[_Operand, Route]:
    """What `.tk` has after a conversion, and by which route."""
    own = None
    if isinstance(operand, Constant) and operand.passed:
        operand = PASSED_TYPES[operand.kind]
        start: Route = (operand,)
    else:
        start, own = (), own_type(operand.low) if isinstance(operand, Constant) else None
    match conversion, operand:
        case "run_time", Constant() if own:
            element = own
        case "widen", Number() if operand.bits < 32:
            element = F32 if operand.is_float else I32
        case "widen", Constant() if operand.kind is bool:
            element = I32
        case "widen_bf16", Number.BF16:
            element = F32
        case _ if conversion and conversion not in ADAPTIVE:
            element = Number(conversion)
        case _:
            return operand, start
    return element, (*start, element)


def _ours(rule: Rule, operands: list[_Operand], target: Number | None) -> Number | None:
    """The type that `.tk` computes in. None if it refuses, or keeps the result a constant."""
    constants = [each.low for each in operands if isinstance(each, Constant)]
    integers = [each for each in constants if type(each) is int]
    if not all(-(1 << 63) <= each <= U64.highest for each in integers):
        return None
    if len(constants) == len(operands) and not target and rule != Rule.CHOICE:
        return None
    values = [x.low if isinstance(x, Constant) else ops.Const(0, x) for x in operands]
    element = target or common_type(*values)
    is_checked = rule not in (Rule.QUOTIENT, Rule.CAST)
    if is_checked and element.is_integer and not all(_fits(x, element) for x in integers):
        return None
    match rule:
        case Rule.QUOTIENT:
            return math_type(arithmetic_type(*values))
        case Rule.REMAINDER if element.is_float:
            return None  # it is exact here, and Triton's is not
        case Rule.EXTREME if len(operands) == 3 and _ours(rule, operands[:2], None) != element:
            return None  # `clamp` takes its bounds one at a time
        case Rule.ARITHMETIC | Rule.REMAINDER | Rule.COMPARISON:
            return arithmetic_type(*values)
        case Rule.EXTREME if element != BOOL:
            return arithmetic_type(*values)
        case Rule.SUM | Rule.RUNNING_SUM if not element.is_float and element.bits < 32:
            return U32 if element.is_integer and not element.is_signed else I32
    return element
