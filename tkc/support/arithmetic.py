"""The device's arithmetic where Python has none like it: narrow floats, and C's division.

The compiler, the launcher and the interpreter all compute with these, the last on whole NumPy
arrays. The simulator has its own, so that it checks them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from tkc.support.records import record

_Operand = TypeVar("_Operand", bound=Any)  # a Python number, or a NumPy array of them

# What rounding needs of NumPy, for one float. The compiler and the launcher never import NumPy.
_SCALAR = SimpleNamespace(
    frexp=math.frexp, ldexp=math.ldexp, maximum=max, rint=lambda x: round(x, 0)
)


# On these, launch expressions and constants agree with Python.
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@record
class FloatFormat:
    mantissa_bits: int
    bias: int
    largest: float

    def last_place(self, x: Any, library: Any = _SCALAR) -> Any:
        """The exponent of the lowest mantissa bit that `x` would have in this format."""
        return library.maximum(library.frexp(x)[1] - 1, 1 - self.bias) - self.mantissa_bits

    def bits(self, x: float) -> int:
        """The bits of the magnitude of `x`, which this format holds exactly. It is no NaN."""
        if math.isinf(x):
            return 2 * self.bias + 1 << self.mantissa_bits
        if x == 0:
            return 0
        place: int = self.last_place(x)
        # The leading one of a normal number carries into the exponent field.
        exponent = place + self.mantissa_bits + self.bias - 1
        return (exponent << self.mantissa_bits) + int(math.ldexp(abs(x), -place))

    def round(self, x: _Operand, library: Any = _SCALAR) -> _Operand:
        """Round doubles to nearest, with ties to even. For an array, `library` is NumPy.

        The result may be above `largest`: callers differ on what an overflow gives.
        """
        step = library.ldexp(1.0, self.last_place(x, library))
        rounded: _Operand = library.rint(x / step) * step
        return rounded


FLOAT_FORMATS = {
    "f4e2m1": FloatFormat(1, 1, 6.0),
    "f8e4m3": FloatFormat(3, 7, 448.0),
    "f8e5m2": FloatFormat(2, 15, 57344.0),
    "f16": FloatFormat(10, 15, 65504.0),
    "bf16": FloatFormat(7, 127, float.fromhex("0x1.fep127")),
    "f32": FloatFormat(23, 127, float.fromhex("0x1.fffffep127")),
    "f64": FloatFormat(52, 1023, float.fromhex("0x1.fffffffffffffp1023")),
}


def truncated_quotient(a: _Operand, b: _Operand) -> _Operand:
    """`a / b`, rounded toward zero."""
    floor, remainder = divmod(a, b)
    is_below = (remainder != 0) & ((a < 0) != (b < 0))  # no `if`, which an array cannot answer
    quotient: _Operand = floor + is_below
    return quotient


def truncated_remainder(a: int, b: int) -> int:
    """What `truncated_quotient` leaves, which has the sign of `a`."""
    return a - b * truncated_quotient(a, b)
