"""Operators on constants.

They are Python's, on integers of any size and on doubles, with two exceptions that make them
agree with run-time code: `//` and `%` truncate toward zero, and floats follow IEEE where Python
would raise.
"""

from __future__ import annotations

import math

from tkc.frontend import limits
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError
from tkc.frontend.values import Object, describe
from tkc.ir.numbers import Immediate
from tkc.support.arithmetic import OPERATORS, truncated_quotient


def fold(b: Context, symbol: str, left: Object, right: Object) -> Object:
    _check_growth(symbol, left, right)
    if isinstance(left, Immediate) and isinstance(right, Immediate):
        match symbol:
            case "/":
                return _divide(left, right)
            case "//" | "%":
                return _divide_truncating(b, symbol, left, right)
            case "**":
                return check_size(_power(left, right))
            case "<<" | ">>" if right < 0:
                raise SourceError("a shift count cannot be negative", blames="right")
    try:
        return check_size(OPERATORS[symbol](left, right))
    except (KeyError, TypeError):
        message = f"cannot apply `{symbol}` to {describe(left)} and {describe(right)}"
        raise SourceError(message) from None


def _divide(a: Immediate, b: Immediate) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _divide_truncating(b: Context, symbol: str, left: Immediate, right: Immediate) -> Immediate:
    if not right:
        raise SourceError("division by zero", blames="right")
    floored = divmod(left, right)
    quotient, remainder = floored
    if isinstance(remainder, float):
        remainder = math.fmod(left, right) if math.isfinite(left) else math.nan
    if remainder and (left < 0) != (right < 0):
        quotient = truncated_quotient(left, right)
        if isinstance(remainder, int):
            remainder = left - right * quotient
        ours, pythons = (quotient, floored[0]) if symbol == "//" else (remainder, floored[1])
        b.translation.warn(
            f"`{symbol}` truncates toward zero here, where Python's rounds down",
            b.span,
            f"`{left} {symbol} {right}` is {ours}, not {pythons}",
        )
    return quotient if symbol == "//" else remainder


def _power(base: Immediate, exponent: Immediate) -> Immediate:
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        return int(base**exponent)
    try:
        return math.pow(base, exponent)
    except (ValueError, OverflowError):
        if base < 0 and exponent % 1:
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


def _check_growth(symbol: str, left: Object, right: Object) -> None:
    """Refuse, before computing it, a result that would take too long or too much memory."""
    match symbol, left, right:
        case "**", int(base), int(bits) if abs(base) > 1 and bits > limits.MAX_INTEGER_BITS:
            raise _integer_limit()
        case "<<", int(), int(bits) if bits > limits.MAX_INTEGER_BITS:
            raise _integer_limit()
        case ("*", tuple() | str(), int(times)) | ("*", int(times), tuple() | str()):
            if abs(times) > limits.MAX_SEQUENCE_LENGTH:
                raise _sequence_limit()


def check_size(value: Object) -> Object:
    if isinstance(value, int) and value.bit_length() > limits.MAX_INTEGER_BITS:
        raise _integer_limit()
    if isinstance(value, tuple | str) and length(value) > limits.MAX_SEQUENCE_LENGTH:
        raise _sequence_limit()
    return value


def length(sequence: tuple[Object, ...] | str) -> int:
    """With the tuples inside it. Counting stops past the limit, since those may be shared."""
    pending, total = [sequence], 0
    while pending and total <= limits.MAX_SEQUENCE_LENGTH:
        total += len(items := pending.pop())
        pending += [each for each in items if isinstance(each, tuple)]
    return total


def _integer_limit() -> SourceError:
    return SourceError(f"this constant is over the limit of {limits.MAX_INTEGER_BITS} bits")


def _sequence_limit() -> SourceError:
    return SourceError(f"this constant is over the limit of {limits.MAX_SEQUENCE_LENGTH} elements")
