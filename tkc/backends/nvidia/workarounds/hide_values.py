"""Hide values from `ptxas` and LLVM, where they would fold, merge or move them wrongly.

Most are XORed with a *hidden zero*: the count of a word's set bits, divided by 64. `ptxas` cannot
see that this is zero. `hide_accumulators` writes the same in PTX.
"""

from __future__ import annotations

from collections.abc import Iterable

from tkc.backends.nvidia.instructions import ptx
from tkc.ir import ops
from tkc.ir.core import Value
from tkc.lower.casts import confuses_halves
from tkc.lower.llvm import Function, Scalar, type_of, width
from tkc.passes.canonical.simplify import constant as constant_of

_COUNT_BITS = 6  # hold any count up to 32


def _hidden_zero(b: Function, seed: Scalar, *, shift_in_ptx: bool) -> Scalar:
    """With `shift_in_ptx`, LLVM knows none of its bits. Otherwise it may narrow it to its use."""
    word = b.resize(b.bitcast(seed, f"i{width(seed.type)}"), "i32")
    count = ptx.compute(b, "popc.b32", "i32", word)
    if shift_in_ptx:
        return ptx.compute(b, "shr.u32", "i32", count, _COUNT_BITS)
    return b.binary("lshr", count, _COUNT_BITS)


def copies(b: Function, words: Iterable[Scalar], after: Scalar) -> list[Scalar]:
    """Copies that `ptxas` can neither remove nor make before `after` is known."""
    zero = _hidden_zero(b, after, shift_in_ptx=True)
    return [b.binary("xor", word, zero) for word in words]


def hidden_truth(b: Function) -> Scalar:
    return b.compare("eq", _hidden_zero(b, ptx.special(b, "ctaid.x"), shift_in_ptx=True), 0)


def end_block(b: Function) -> None:
    """`ptxas` hoists a wait above all the arithmetic of its basic block. So end that block.

    The branch skips a loop, since `ptxas` would make anything simpler a predicated instruction.
    """
    loop = "again: mov.u32 now, %clock; setp.eq.u32 more, now, 0; @more bra again;"
    text = f"{{ .reg .b32 now; .reg .pred more; @$0 bra onward; {loop} onward: }}"
    ptx.assembly(b, text, ["b"], [], [hidden_truth(b)], pure=False)


def disguise(b: Function, op: ops.Elementwise, operands: list[list[Scalar]]) -> list[list[Scalar]]:
    match op:
        case ops.Compare(predicate, a) if a.element.is_float and predicate not in ("eq", "ne"):
            return [_bound(b, *side) for side in zip(op.operands, operands, strict=True)]
        case ops.Bitcast(_, to) if confuses_halves(op):
            return [[ptx.compute(b, "mov.b16", type_of(to), each) for each in operands[0]]]
    return operands


def _bound(b: Function, value: Value, scalars: list[Scalar]) -> list[Scalar]:
    """One side of a float inequality. A constant that is not positive is hidden, for two faults.

    `ptxas` takes `exp(x) >= 0` and `abs(x) > -1` to hold even of a NaN. And `where(x < 0, x, 0)`
    becomes a minimum, which differs at -0.0.
    """
    if (number := constant_of(value)) is None or number > 0:
        return scalars
    bound, word = scalars[0], f"i{width(scalars[0].type)}"
    zero = b.resize(_hidden_zero(b, ptx.special(b, "ctaid.x"), shift_in_ptx=False), word)
    return [b.bitcast(b.binary("xor", b.bitcast(bound, word), zero), bound.type)] * len(scalars)
