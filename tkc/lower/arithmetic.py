"""Elementwise ops, on lists of scalars.

LLVM takes division by zero and wide shifts as licence to do anything; the language only leaves
their values open. So those go through the `Isa`, or are frozen.
"""

from __future__ import annotations

from collections.abc import Callable

from tkc.ir import ops
from tkc.ir.types import BF16, F16, Number
from tkc.lower import casts, words
from tkc.lower.llvm import Function, Scalar, integer, type_of, width
from tkc.lower.thread import Thread
from tkc.lower.tiles import offset

_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_INTRINSICS = {"abs": "fabs", "floor": "floor", "ceil": "ceil", "rint": "roundeven"}


def elementwise(t: Thread, op: ops.Elementwise, operands: list[list[Scalar]]) -> list[Scalar]:
    if isinstance(op, ops.Cast):
        known = None if op.x.element.is_float else t.known.of(op.x)
        return casts.cast(t, operands[0], op.x.number, op.to, known and (known.low, known.high))
    rows = list(zip(*t.isa.disguise(op, operands), strict=True))
    distinct = list(dict.fromkeys(rows))  # broadcast operands repeat
    each = _scalar_function(t, op)
    is_paired = t.isa.pairs_halves and op.element in (F16, BF16)
    packs = is_paired and isinstance(op, ops.Binary | ops.Fma)
    results = []
    for first in range(0, len(distinct) - 1 if packs else 0, 2):
        pairs = (words.vector(t.b, pair) for pair in zip(*distinct[first : first + 2], strict=True))
        results += words.elements(t.b, each(*pairs), type_of(op.element), 2)
    results += (each(*row) for row in distinct[len(results) :])
    by_row = dict(zip(distinct, results, strict=True))
    return [by_row[row] for row in rows]


def _scalar_function(t: Thread, op: ops.Elementwise) -> Callable[..., Scalar]:
    b = t.b
    match op:
        case ops.Unary(function) if op.element.is_float:
            if function in _INTRINSICS:
                return lambda x: b.intrinsic(_INTRINSICS[function], x)
            return lambda x: t.isa.math(function, x)
        case ops.Unary(function):
            return lambda x: _integer_unary(b, function, x, op.number)
        case ops.Binary("mul" | "mulhi" as function) if _needs_both_halves(t, op):
            half = 1 if function == "mulhi" else 0
            return lambda x, y: t.isa.multiply_wide(x, y)[half]
        case ops.Binary(function):
            if op.element.is_float:
                return lambda x, y: float_binary(t, function, x, y, fuses=t.fuses)
            # Unsigned division is shorter, and the same for operands that are never negative.
            signed = op.element.is_signed and min(t.known.of(x).low for x in op.operands) < 0
            return lambda x, y: integer_binary(t, function, x, y, signed=signed)
        case ops.Fma():
            return lambda *xs: b.intrinsic("fma", *xs)
        case ops.Compare(predicate, a) if a.element.is_float:
            return lambda x, y: b.compare_floats(_FLOAT_PREDICATES[predicate], x, y)
        case ops.Compare(predicate, a):
            sign = "" if predicate in ("eq", "ne") else "s" if a.element.is_signed else "u"
            return lambda x, y: b.compare(sign + predicate, x, y)
        case ops.Select():
            return b.select
        case ops.Bitcast(_, to):
            return lambda x: b.bitcast(x, type_of(to))
        case ops.Offset():
            return lambda pointer, index: offset(b, pointer, index, op.element)
        case ops.Promise():
            return lambda x: x
    raise op.error("has no lowering")


def _needs_both_halves(t: Thread, op: ops.Binary) -> bool:
    twins = (x for x in t.users[op.a] if isinstance(x, ops.Binary) and x.operands == op.operands)
    return op.element.bits == 32 and {x.function for x in twins} >= {"mul", "mulhi"}


def float_binary(t: Thread, function: str, x: Scalar, y: Scalar, *, fuses: bool) -> Scalar:
    if function in ("add", "sub", "mul"):
        return t.b.binary(f"f{function} contract" if fuses else f"f{function}", x, y)
    if function in ("min", "max"):
        return t.b.intrinsic(f"{function}num", x, y)
    if function == "div_rn" or (function == "div" and x.type != "float"):
        return t.b.binary("fdiv", x, y)
    return t.isa.math(function, x, y)


def _integer_unary(b: Function, function: str, x: Scalar, element: Number) -> Scalar:
    if function == "not":
        return b.binary("xor", x, -1)
    negated = b.binary("sub", integer(0, x.type), x)
    if function == "neg":
        return negated
    return b.select(b.compare("slt", x, 0), negated, x) if element.is_signed else x


def integer_binary(t: Thread, function: str, x: Scalar, y: Scalar, *, signed: bool) -> Scalar:
    b, bits, sign = t.b, width(x.type), "s" if signed else "u"
    match function:
        case "min" | "max":
            return b.intrinsic(sign + function, x, y)
        case "shl" | "shr":
            shifted = b.binary("shl" if function == "shl" else "ashr" if signed else "lshr", x, y)
            safe = y.known is not None and y.known < bits
            return shifted if safe else b.pure(x.type, "freeze ", shifted)
        case "mulhi" if bits >= 32:
            return t.isa.multiply_high(x, y)
        case "mulhi":
            product = b.binary("mul", b.resize(x, "i32"), b.resize(y, "i32"))
            return b.resize(b.binary("lshr", product, bits), x.type)
        case "div" if y.known not in (None, 0, (1 << bits) - 1):
            return b.binary(f"{sign}div", x, y)
        case "div":
            wide = f"i{max(bits, 32)}"
            both = (b.resize(value, wide, signed=signed) for value in (x, y))
            return b.resize(t.isa.divide(*both, signed=signed), x.type)
        case "rem":
            quotient = integer_binary(t, "div", x, y, signed=signed)
            return b.binary("sub", x, b.binary("mul", quotient, y))
        case "cdiv":
            quotient, rest = (
                integer_binary(t, part, x, y, signed=signed) for part in ("div", "rem")
            )
            up = b.compare("ne", rest, 0)
            if signed:
                up = b.all(up, b.compare("sge", b.binary("xor", rest, y), 0))
            return b.binary("add", quotient, b.resize(up, x.type))
    return b.binary(function, x, y)
