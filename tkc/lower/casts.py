"""Conversions between numbers. Each rounds once.

The hardware narrows only from `f32`. A wider source first goes to `f32` by *rounding to odd*:
truncate, and set the last bit if anything was lost. That keeps what the second rounding needs to
know, so the two together round correctly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tkc.ir import numbers, ops
from tkc.ir.types import BF16, F4E2M1, F8E4M3, F8E5M2, F16, F32, F64, I4, I8, U4, U8, Number
from tkc.lower import words
from tkc.lower.llvm import Function, Scalar, constant, integer, type_of, zero
from tkc.lower.thread import Thread

Bounds = tuple[int, int]
_F32_MANTISSA_BITS, _F32_BIAS = 23, 127


def cast(
    t: Thread, values: Sequence[Scalar], source: Number, to: Number, bounds: Bounds | None = None
) -> list[Scalar]:
    """`bounds` are the least and the greatest that integer `values` can be."""
    b, type = t.b, type_of(to)
    if source == to:
        return list(values)
    if not source.is_float:
        bounds = bounds or (source.lowest, source.highest)
    if source == U4:
        return cast(t, values, U8, to, bounds)
    if source == I4:
        return cast(t, [b.binary("sub", b.binary("xor", x, 8), 8) for x in values], I8, to, bounds)
    if source == F4E2M1 and not t.isa.pairs_halves:
        return cast(t, [_widen_f4(b, x) for x in values], F32, to)
    if source == F4E2M1:
        from tkc.lower.widening import from_f4  # few kernels need it

        half = BF16 if to == BF16 else F16
        return cast(t, from_f4(t, values, half), half, to)
    if to in (I4, U4):
        return [
            _to_nibble(b, x, to, saturates=source.is_float) for x in cast(t, values, source, I8)
        ]
    if source in (F8E4M3, F8E5M2):
        widened = _in_groups(b, values, 2, "half", lambda pair: _widen_f8(t, pair, source))
        return cast(t, widened, F16, to)
    if source == BF16:
        return cast(t, _widen_bf16(b, values), F32, to)
    is_half = to in (F16, BF16)
    if bounds and is_half and t.isa.pairs_halves:
        from tkc.lower.widening import from_integers

        if halves := from_integers(t, values, source, bounds, to):
            return halves
    if to.is_float and to.bits < 32:
        singles = [_to_odd_f32(t, value, source, bounds) for value in values]
        if is_half or (to.bits == 8 and t.isa.converts_f8):
            return _in_groups(b, singles, 32 // to.bits, type, lambda xs: t.isa.narrow(xs, to))
        return [_round_to_minifloat(b, value, to) for value in singles]
    if source == F32 and to.is_integer and to.bits == 32:  # LLVM's would add six instructions
        return [t.isa.convert_toward_zero(value, source, to) for value in values]
    return [_plain(t, value, source, to) for value in values]


def confuses_halves(op: ops.Bitcast) -> bool:
    """LLVM aborts when it compares an `f16` that it knows to be a `bf16`, or the reverse."""
    source = op.x
    while isinstance(source, ops.Bitcast | ops.Unpack | ops.Pack):
        source = source.x
    return {op.to, source.element} == {F16, BF16}


def _in_groups(
    b: Function,
    values: Sequence[Scalar],
    size: int,
    type: str,
    convert: Callable[[Sequence[Scalar]], Scalar],
) -> list[Scalar]:
    """`convert` takes `size` values and gives a vector of as many, as the instructions do."""
    filled = [*values, *[zero(values[0].type)] * (size - 1)]
    groups = (convert(filled[first : first + size]) for first in range(0, len(values), size))
    return [x for group in groups for x in words.elements(b, group, type, size)][: len(values)]


def _widen_f4(b: Function, code: Scalar) -> Scalar:
    """Twice each of its magnitudes is a nibble of one constant."""
    word = b.resize(code, "i32")
    place = b.binary("mul", b.binary("and", word, 7), 4)
    twice = b.binary("and", b.binary("lshr", integer(0xC8643210), place), 0xF)
    half = b.binary(
        "or", b.binary("shl", b.binary("and", word, 8), 28), 0x3F000000
    )  # with the sign
    return b.binary("fmul", b.convert("sitofp", twice, "float"), b.bitcast(half, "float"))


def _widen_bf16(b: Function, values: Sequence[Scalar]) -> list[Scalar]:
    """A `bf16` is the top of an `f32`, so either half of a word takes one instruction."""
    wide: list[Scalar] = []
    for pair in (values[first : first + 2] for first in range(0, len(values), 2)):
        if words.are_packed(b, pair):
            (word,) = words.pack(b, pair)
            wide += (b.binary("shl", word, 16), b.binary("and", word, 0xFFFF0000))
        else:
            wide += (b.binary("shl", b.resize(b.bitcast(x, "i16"), "i32"), 16) for x in pair)
    return [b.bitcast(word, "float") for word in wide]


def _plain(t: Thread, x: Scalar, source: Number, to: Number) -> Scalar:
    b, type = t.b, type_of(to)
    if not source.is_float:
        if to.is_bool:
            return b.compare("ne", x, 0)
        if to.is_float:
            return b.convert("sitofp" if source.is_signed else "uitofp", x, type)
        return b.resize(x, type, signed=source.is_signed)
    if source.bits < 32:
        x = b.convert("fpext", x, "float")
    if to.is_bool:
        return b.compare_floats("une", x, zero(x.type))
    if to.is_float:
        return b.convert("fpext" if to == F64 else "fptrunc", x, type)
    return t.isa.saturate(x, to)


def _to_odd_f32(t: Thread, x: Scalar, source: Number, bounds: Bounds | None) -> Scalar:
    b = t.b
    is_small_integer = bounds and max(map(abs, bounds)) <= 2 << _F32_MANTISSA_BITS
    if source in (F16, F32) or is_small_integer:
        return _plain(t, x, source, F32)
    truncated = t.isa.convert_toward_zero(x, source, F32)
    back = t.isa.convert_toward_zero(truncated, F32, source)
    lost = b.compare_floats("one", back, x) if source == F64 else b.compare("ne", back, x)
    return b.bitcast(b.binary("or", b.bitcast(truncated, "i32"), b.resize(lost, "i32")), "float")


def _round_to_minifloat(b: Function, x: Scalar, to: Number) -> Scalar:
    form = numbers.FORMATS[to]
    dropped = _F32_MANTISSA_BITS - form.mantissa_bits
    size = b.intrinsic("fabs", x)
    size = b.intrinsic("minnum", size, constant(form.largest, F32))
    word = b.bitcast(size, "i32")

    odd = b.binary("and", b.binary("lshr", word, dropped), 1)
    rounded = b.binary("add", b.binary("add", word, odd), (1 << dropped - 1) - 1)
    rebias = _F32_BIAS - form.bias << form.mantissa_bits
    normal = b.binary("sub", b.binary("lshr", rounded, dropped), rebias)
    # Adding a number whose last place is the subnormals' step rounds to a count of such steps.
    shifted = b.binary("fadd", size, constant(2.0 ** (dropped + 1 - form.bias), F32))
    subnormal = b.binary("and", b.bitcast(shifted, "i32"), 0xFF)

    is_small = b.compare_floats("olt", size, constant(2.0 ** (1 - form.bias), F32))
    sign_bit = 1 << to.bits - 1
    sign = b.binary("and", b.binary("lshr", b.bitcast(x, "i32"), 32 - to.bits), sign_bit)
    code = b.binary("or", b.select(is_small, subnormal, normal), sign)
    nan = integer(sign_bit - 1)  # or, where there is none, the greatest number
    return b.resize(b.select(b.compare_floats("uno", x, zero(x.type)), nan, code), "i8")


def _to_nibble(b: Function, byte: Scalar, to: Number, *, saturates: bool) -> Scalar:
    if saturates:
        byte = b.intrinsic("smax", byte, integer(to.lowest, "i8"))
        byte = b.intrinsic("smin", byte, integer(to.highest, "i8"))
    return b.binary("and", byte, 0xF)


def _widen_f8(t: Thread, pair: Sequence[Scalar], source: Number) -> Scalar:
    b, halves = t.b, "<2 x half>"
    (packed,) = words.pack(b, pair)
    if t.isa.converts_f8:
        return b.bitcast(t.isa.from_f8s(packed, source), halves)
    high_bytes = t.isa.pick_bytes(b.resize(packed, "i32"), integer(0), integer(0x1404))
    if source == F8E5M2:  # an `f16` with the low byte cut off
        return b.bitcast(high_bytes, halves)
    size = b.binary("lshr", b.binary("and", high_bytes, 0x7F007F00), 1)
    # Only the NaN, all ones, carries into the top exponent bit, and then the exponent is full.
    nan = b.binary("and", b.binary("add", size, 0x00800080), 0x40004000)
    word = b.binary("or", b.binary("or", size, nan), b.binary("and", high_bytes, 0x80008000))
    rebias = constant(2.0 ** (numbers.FORMATS[F16].bias - numbers.FORMATS[source].bias), F16)
    return b.binary("fmul", b.bitcast(word, halves), words.vector(b, [rebias, rebias]))
