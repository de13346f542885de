"""Refuse a variant that would keep the back end busy for many minutes, or that it would refuse.

Lowering writes out a thread's share of each block, element by element. So one line of source can
become a million instructions: a huge block on one warp, or a large `f32` dot. The estimate here
is rough, and is made before any pass has run, so that the refusal comes at once.
"""

from __future__ import annotations

from collections import Counter
from math import prod

from tkc.driver.defaults import computing_warps
from tkc.frontend import Variant
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.target import Target
from tkc.ir.types import F32, F64, Block
from tkc.layout import bits
from tkc.support.diagnostics import Diagnostic, Note, SourceSpan
from tkc.support.errors import CompileError

MAX_ARGUMENTS = 512  # of 8 bytes each, they fill the 4 KiB that every target can pass
MAX_THREAD_ELEMENTS = 1024  # of one block; a thread has 255 registers
MAX_THREAD_INSTRUCTIONS = 65_536

# What each costs to compile, in ordinary instructions.
_ACCESS = 8
_WARP_EXCHANGE = 64  # the shuffles and the trip through shared memory that end a reduction
_FUNCTIONS = {"sin": 64, "cos": 64, "pow": 64, "rem": 8, "erf": 16, "expm1": 16, "log1p": 16}
_MATRIX_ATOM_PRODUCTS = 32  # the multiply-adds that one instruction does for each thread


def check_code_size(variant: Variant, target: Target, span: SourceSpan) -> None:
    """`span` is the kernel's name."""
    if len(variant.kernel.arguments) > MAX_ARGUMENTS:
        message = f"`{variant.kernel.name}` is over the limit of {MAX_ARGUMENTS} arguments"
        raise CompileError(Diagnostic(message, span, "counting dimensions and strides"))
    num_warps = computing_warps(variant.kernel, target, variant.options.num_warps)
    threads, costs = num_warps * target.warp_size, Counter[SourceSpan | None]()
    context = (Note(f"compiled with {variant.description}"),) if variant.description else ()
    for op in variant.kernel.body.walk():
        if isinstance(op.type, Block) and _share(op, threads) > MAX_THREAD_ELEMENTS:
            message = (
                f"with `num_warps={num_warps}`, `{op.type}` is over the limit of "
                f"{MAX_THREAD_ELEMENTS:,} elements a thread"
            )
            advice = "use more warps, or smaller blocks in a loop"
            raise CompileError(Diagnostic(message, op.span or span, help=advice, notes=context))
        costs[op.span] += _instructions(op, threads, target)
    if (total := costs.total()) > MAX_THREAD_INSTRUCTIONS:
        place, most = costs.most_common(1)[0]
        message = (
            f"`{variant.kernel.name}` comes to about {total:,} instructions a thread, "
            f"which is over the limit of {MAX_THREAD_INSTRUCTIONS:,}"
        )
        advice = "use more warps or smaller blocks; a `range` loop is compiled only once"
        notes = (*context, Note(f"this accounts for {most:,}", place))
        raise CompileError(Diagnostic(message, span, help=advice, notes=notes))


def _share(block: Op, threads: int) -> int:
    return -(-prod(block.shape) // threads)


def _instructions(op: Op, threads: int, target: Target) -> int:
    match op:
        case ops.Dot(a):
            products = _share(op, threads) * a.shape[-1]
            by_hand = a.element == F64 or (a.element == F32 and op.precision == "ieee")
            if target.atoms and not by_hand:
                return products // _MATRIX_ATOM_PRODUCTS
            return min(products, _share(op, threads) * (target.looped_depth or a.shape[-1]))
        case ops.Access():
            return _ACCESS * _share(op.pointer, threads)
        case ops.Take(x, index) | ops.Histogram(index, x):
            return _WARP_EXCHANGE + _share(x, threads) + _share(index, threads)
        case ops.Reduce(inputs, _, combine) | ops.Scan(inputs, _, combine):
            each = sum(_instructions(inner, threads, target) for inner in combine.walk())
            return each * _share(inputs[0], threads) + _WARP_EXCHANGE * len(inputs)
        case ops.Sort(keys, axis, count):
            stages, words = bits.log2(count), sum(key.element.size for key in keys) // 4
            steps = stages * (stages + 1) // 2 + (0 if count == keys[0].shape[axis] else stages + 1)
            return _WARP_EXCHANGE + 2 * steps * words * _share(keys[0], threads)
        case ops.Exchange(inputs, programs):
            return _WARP_EXCHANGE + programs * sum(_share(x, threads) for x in inputs)
        case ops.Unary() | ops.Binary() if op.element.is_float:
            return _FUNCTIONS.get(op.function, 1) * _share(op, threads)
        case ops.Elementwise():
            return _share(op, threads)
        case ops.InlineAsm() | ops.Assert() | ops.Print():
            return _ACCESS * sum(_share(x, threads) for x in op.operands)
    return 0
