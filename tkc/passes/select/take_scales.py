"""Give a dot its operands' scales apart, where the matrix unit can apply them itself.

`dot_scaled` widens each operand to `bf16` and multiplies it by its scales, which is right on every
target. This undoes that:

    dot(x.to(bf16) * spread(s), (y.to(bf16) * spread(t)).T)     ->      dot(x, y.T, scales=(s, t))

The result differs only where a scaled element would have left the range of `bf16`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tkc.ir import numbers, ops
from tkc.ir.atoms import MatrixAtom
from tkc.ir.builder import Builder
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Rewriter, rewrite
from tkc.ir.types import BF16, F4E2M1, F8E4M3, F8E5M2, U8, Number
from tkc.layout.distributed import Threads
from tkc.passes.canonical.simplify import constant, simplify

_RUNS = {U8: 32, F8E4M3: 16}  # the elements that share a scale of each type
_ONES = {U8: numbers.FORMATS[BF16].bias, F8E4M3: 1.0}


class _Operand(NamedTuple):
    """`elements` has K last once it has been transposed, if it `is_transposed`."""

    elements: Value
    is_transposed: bool
    scales: Value | None = None


def take_scales(kernel: Kernel, atom: MatrixAtom, threads: Threads) -> Kernel:
    remarks: list[Remark] = []

    def scaled(b: Rewriter, op: Op) -> Value | None:
        if not (isinstance(op, ops.Dot) and op.a.element == BF16 and len(op.shape) == 2):
            return None
        left, right = _parsed(op.a, is_transposed=False), _parsed(op.b, is_transposed=True)
        if not (left and right and (left.scales or right.scales)):
            return None
        dot = _with_scales(b, op, left, right)
        chosen = dot if isinstance(dot, str) else atom.with_scales(dot, threads)
        if isinstance(chosen, str):
            remarks.append(Remark(op.span, chosen, None, "scales"))
            return None
        assert isinstance(dot, ops.Dot)
        return b.emit(dot.clone(atom=chosen))

    taken = simplify(rewrite(kernel, scaled))
    return replace(taken, remarks=(*kernel.remarks, *remarks))


def _parsed(value: Value, *, is_transposed: bool) -> _Operand | None:
    match value:
        case ops.Permute(x):
            return _parsed(x, is_transposed=not is_transposed)
        case ops.Cast(x) if x.element in (F4E2M1, F8E4M3, F8E5M2):
            return _Operand(x, is_transposed)
        case ops.Binary("mul", x, ops.Reshape(ops.Broadcast(ops.Reshape(factors)) as spread)):
            plain, scales = _parsed(x, is_transposed=False), _scales(factors)
            if is_transposed or not plain or plain.scales or not scales:
                return None
            is_spread_along_rows = spread.shape == (*scales.shape, _RUNS[scales.number])
            if is_spread_along_rows and scales.shape[:1] == value.shape[:1]:
                return plain._replace(scales=scales)
    return None


def _scales(factors: Value) -> Value | None:
    """What these are the values of: powers of two, with both ends of their range, or `f8e4m3`s."""
    form = numbers.FORMATS[BF16]
    match factors:
        case ops.Cast(x) if x.element == F8E4M3:
            return x
        case ops.Fma(ops.Binary("max", ops.Bitcast(shifted), least) as power, zero, again):
            has_ends = constant(least) == 2.0**-form.bias and constant(zero) == 0 and again is power
            match shifted:
                case ops.Binary("shl", ops.Cast(x), by) if x.element == U8 and has_ends:
                    return x if constant(by) == form.mantissa_bits else None
    return None


def _with_scales(b: Rewriter, dot: ops.Dot, left: _Operand, right: _Operand) -> ops.Dot | str:
    """Not yet emitted; or why there is no such dot."""
    both = left, right
    kind, *others = {each.scales.number for each in both if each.scales}
    are_nibbles = all(each.elements.element == F4E2M1 for each in both)
    if others or (kind == F8E4M3 and not are_nibbles):
        return "`f8e4m3` scales go only with one another, and with `e2m1` on both sides"
    operands, formats, scales = [], [], []
    for each in both:
        x = b[each.elements]
        x = _transposed(b, x) if each.is_transposed else x
        if x.element == F4E2M1 and not are_nibbles:  # which holds it exactly
            x = b.cast(x, F8E4M3)
        rows, depth = x.shape
        scales.append(b[each.scales] if each.scales else _ones(b, kind, rows, depth))
        formats.append(x.number)
        operands.append(_as_bytes(b, x))
    a, transposed = operands[0], _transposed(b, operands[1])
    return dot.clone(b.__getitem__, a=a, b=transposed, scales=tuple(scales), formats=tuple(formats))


def _ones(b: Builder, kind: Number, rows: int, depth: int) -> Value:
    return b.const(_ONES[kind], kind, (rows, depth // _RUNS[kind]))


def _transposed(b: Builder, x: Value) -> Value:
    return x.x if isinstance(x, ops.Permute) else b.emit(ops.Permute(x, (1, 0)))


def _as_bytes(b: Builder, x: Value) -> Value:
    """What was loaded as bytes stays a load, which a copy can then bring straight to the dot."""
    while isinstance(x, ops.Bitcast):
        x = x.x
    return b.reinterpret(x, U8) if x.element.is_nibble else x
