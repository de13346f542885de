"""LLVM IR as far as it has a SPIR-V form that OpenCL's drivers take.

They have no `bfloat`. So its arithmetic is done in `f32`, and what is left only moves bits, and can
be called an `i16`.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from tkc.lower.llvm import Function, Scalar, width, zero
from tkc.lower.portable import round_to_bf16

_BFLOATS = re.compile(r'"[^"]*"|\bbfloat\b|\b0xR(\w{4})')  # or a string, in which nothing is one
# As C++ mangles them. LLVM knows a builtin by its name, and takes its integers to be unsigned.
_CODES = {"i1": "b", "i32": "j", "i64": "m", "float": "f", "double": "d"}
_SHIFTS = ("shl", "lshr", "ashr")


def without_bfloats(text: str) -> str:
    def replacement(found: re.Match[str]) -> str:
        if found[1]:
            return str(int(found[1], 16))
        return "i16" if found[0] == "bfloat" else found[0]

    return _BFLOATS.sub(replacement, text)


class SpirvFunction(Function):
    has_byte_vectors = False  # the CPU runtime may abort at a choice between two

    def builtin(self, type: str, name: str, *arguments: Scalar) -> Scalar:
        """A pure function of OpenCL C, or with `__spirv_` before it an instruction."""
        callee = self._declare(type, name, arguments, "memory(none) nounwind willreturn")
        return self.pure(type, f"call {callee}(", *arguments, tail=")")

    def collective(self, type: str, name: str, *arguments: Scalar) -> Scalar:
        """A builtin that stays where it is, since it meets other threads or touches memory."""
        callee = self._declare(type, name, arguments, "convergent")
        text = f"call {callee}({', '.join(map(str, arguments))})"
        if type != "void":
            return self.effect(type, text)
        self.statement(text)
        return Scalar(type, "")

    def _declare(self, type: str, name: str, arguments: tuple[Scalar, ...], attributes: str) -> str:
        # A pointer is to what the builtin gives.
        codes = "".join(_CODES.get(x.type) or f"PU3AS1{_CODES[type]}" for x in arguments)
        callee = f"spir_func {type} @_Z{len(name)}{name}{codes}"
        types = ", ".join(x.type for x in arguments)
        self.declarations[f"declare {callee}({types}) {attributes}"] = None
        return callee

    def call(self, type: str, name: str, *arguments: Scalar, pure: bool = True) -> Scalar:
        if name == "llvm.ldexp.f32.i32":
            return self._scaled(*arguments)
        return super().call(type, name, *arguments, pure=pure)

    def _scaled(self, x: Scalar, exponent: Scalar) -> Scalar:
        """By two factors, which reach any `f32`. The CPU runtime lacks a vector `ldexp`."""
        half = self.binary("ashr", exponent, 1)
        for part in half, self.binary("sub", exponent, half):
            power = self.binary("shl", self.binary("add", part, 127), 23)
            x = self.binary("fmul", x, self.bitcast(power, x.type))
        return x

    def unlikely(self, condition: Scalar) -> Scalar:
        """The hint needs an extension."""
        return condition

    def binary(self, name: str, a: Scalar, b: Scalar | int) -> Scalar:
        plain = super().binary
        if isinstance(b, int):
            return plain(name, a, b)
        if name in _SHIFTS:  # a driver would take a wide one for licence, as nothing can be frozen
            return plain(name, a, plain("and", b, width(b.type) - 1))
        if a.type == "bfloat":
            return self._in_f32(lambda x, y: plain(name, x, y), a, b)
        return plain(name, a, b)

    def convert(self, name: str, x: Scalar, to: str) -> Scalar:
        """LLVM merges a truncation with an extension that follows, and may then lose it."""
        result = super().convert(name, x, to)
        if name != "trunc" or result == x:
            return result
        return self._numbered(to, f"or {result}, 0", (result, zero(to)))

    def compare_floats(self, predicate: str, a: Scalar, b: Scalar) -> Scalar:
        if a.type == "bfloat":
            a, b = self._widened(a), self._widened(b)
        return super().compare_floats(predicate, a, b)

    def intrinsic(self, name: str, *operands: Scalar) -> Scalar:
        if operands[0].type != "bfloat":
            return super().intrinsic(name, *operands)
        if name == "fabs":  # a NaN keeps its bits
            size = self.binary("and", self.bitcast(operands[0], "i16"), 0x7FFF)
            return self.bitcast(size, "bfloat")
        if name == "fma":
            return self._in_f32(self._fma_to_odd, *operands)
        return self._in_f32(lambda *singles: self.intrinsic(name, *singles), *operands)

    def _in_f32(self, function: Callable[..., Scalar], *operands: Scalar) -> Scalar:
        """With over twice the digits, rounding a sum or a product twice does no harm."""
        return round_to_bf16(self, function(*map(self._widened, operands)))

    def _widened(self, x: Scalar) -> Scalar:
        word = self.resize(self.bitcast(x, "i16"), "i32")
        return self.bitcast(self.binary("shl", word, 16), "float")

    def _fma_to_odd(self, x: Scalar, y: Scalar, z: Scalar) -> Scalar:
        """See `casts` for the rounding. The product is exact, and so is the error of the sum."""
        product, total = self.binary("fmul", x, y), self.intrinsic("fma", x, y, z)
        from_z = self.binary("fsub", total, product)
        from_product = self.binary("fsub", total, from_z)
        parts = self.binary("fsub", product, from_product), self.binary("fsub", z, from_z)
        error = self.binary("fadd", *parts)
        word, is_inexact = (
            self.bitcast(total, "i32"),
            self.compare_floats("one", error, zero(x.type)),
        )
        went_up = self.compare("slt", self.binary("xor", word, self.bitcast(error, "i32")), 0)
        odd = self.binary("or", self.binary("sub", word, self.resize(went_up, "i32")), 1)
        return self.bitcast(self.select(is_inexact, odd, word), x.type)
