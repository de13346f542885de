"""Floats with operators, so that a formula reads as one, and pairs of them with twice the digits.

Nothing here is fused or reordered: the pairs rest on knowing each rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from tkc.ir import numbers
from tkc.ir.types import F32, F64, Number
from tkc.lower.llvm import Function, Scalar, constant, integer, mangled


class Real:
    """An `f32` or an `f64` in one thread."""

    def __init__(self, b: Function, value: Scalar) -> None:
        self.b, self.value = b, value
        self.element: Number = F32 if value.type == "float" else F64
        self.format = numbers.FORMATS[self.element]
        self.digits = self.format.mantissa_bits + 1

    def like(self, x: Operand | Scalar) -> Real:
        if isinstance(x, Real):
            return x
        return Real(self.b, x if isinstance(x, Scalar) else constant(self.nearest(x), self.element))

    def nearest(self, x: float | Fraction) -> float:
        return numbers.convert(float(x), self.element)

    def __add__(self, y: Operand) -> Real:
        return self._binary("fadd", y)

    def __sub__(self, y: Operand) -> Real:
        return self._binary("fsub", y)

    def __mul__(self, y: Operand) -> Real:
        return self._binary("fmul", y)

    def __truediv__(self, y: Operand) -> Real:
        return self._binary("fdiv", y)

    def __neg__(self) -> Real:
        return self.like(self.b.pure(self.value.type, "fneg ", self.value))

    def __abs__(self) -> Real:
        return self.apply("fabs")

    def _binary(self, name: str, y: Operand) -> Real:
        return self.like(self.b.binary(name, self.value, self.like(y).value))

    def apply(self, intrinsic: str, *others: Operand) -> Real:
        operands = (self.like(y).value for y in others)
        return self.like(self.b.intrinsic(intrinsic, self.value, *operands))

    def fma(self, factor: Operand, term: Operand) -> Real:
        return self.apply("fma", factor, term)

    def test(self, predicate: str, y: Operand) -> Scalar:
        return self.b.compare_floats(predicate, self.value, self.like(y).value)

    def unless(self, condition: Scalar, y: Operand) -> Real:
        """This, or `y` where `condition` holds."""
        return self.like(self.b.select(condition, self.like(y).value, self.value))

    def polynomial(self, coefficients: Sequence[float]) -> Real:
        """The constant comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.fma(self, coefficient)
        return total

    @property
    def bits(self) -> Scalar:
        return self.b.bitcast(self.value, f"i{self.element.bits}")

    def whole(self) -> Scalar:
        """As an `i32`, which must hold it."""
        return self.b.convert("fptosi", self.value, "i32")

    def scaled(self, exponent: Scalar) -> Real:
        """Times two to the power of an `i32`, rounded once."""
        type = self.value.type
        return self.like(self.b.call(type, f"llvm.ldexp.{mangled(type)}.i32", self.value, exponent))

    def exponent(self) -> Scalar:
        """The floor of the binary logarithm of a positive number, subnormal or not."""
        b, is_tiny = self.b, self.test("olt", 2.0 ** (1 - self.format.bias))
        normal = self.unless(is_tiny, self * 2.0**self.digits)
        field = b.resize(b.binary("lshr", normal.bits, self.format.mantissa_bits), "i32")
        bias = b.select(is_tiny, integer(self.format.bias + self.digits), integer(self.format.bias))
        return b.binary("sub", field, bias)

    def parts(self, number: Fraction, count: int) -> list[Real]:
        """Ever smaller constants, whose sum is close to `number`."""
        found = []
        for _ in range(count):
            found.append(self.like(number))
            number -= Fraction(self.nearest(number))
        return found


Operand = Real | float | Fraction


class Pair(NamedTuple):
    """The sum of two floats, which has not been rounded."""

    high: Real
    low: Real

    def rounded(self) -> Real:
        return self.high + self.low

    def plus(self, other: Pair) -> Pair:
        high, low = exact_sum(self.high, other.high)
        return Pair(high, low + (self.low + other.low))

    def times(self, other: Pair | Fraction) -> Pair:
        if isinstance(other, Fraction):
            other = Pair(*self.high.parts(other, 2))
        high, low = exact_product(self.high, other.high)
        return Pair(high, self.high.fma(other.low, self.low.fma(other.high, low)))


def exact_sum(x: Real, y: Real) -> Pair:
    total = x + y
    from_y = total - x
    return Pair(total, (x - (total - from_y)) + (y - from_y))


def exact_product(x: Real, y: Real) -> Pair:
    product = x * y
    return Pair(product, x.fma(y, -product))
