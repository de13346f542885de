"""Choose the options that the author left unset."""

from __future__ import annotations

from tkc.analysis.dependence import in_loops, sources
from tkc.ir import ops
from tkc.ir.core import Kernel, Value
from tkc.ir.target import Target
from tkc.layout import bits
from tkc.passes.schedule.graph import Graph
from tkc.passes.schedule.pressure import held_blocks, register_pressure

_LEAST_ELEMENTS, _USUAL_ELEMENTS, _MOST_ELEMENTS = 4, 16, 64  # of one block, in each thread
_SMALL_BLOCK = 2048  # elements, which two warps can share
_BESIDE_OPERANDS = 0.94  # of a thread's registers, where dots also load their operands into them


def computing_warps(kernel: Kernel, target: Target, asked: int | None) -> int:
    """One source serves every target, and a program has room for fewer warps if they are wider."""
    return min(asked or default_warps(kernel, target), target.multiprocessor.program_warps)


def default_warps(kernel: Kernel, target: Target) -> int:
    if any(isinstance(op, ops.Dot) for op in kernel.body.walk()):
        return _multiplying_warps(kernel, target)
    return _streaming_warps(kernel, target)


def _multiplying_warps(kernel: Kernel, target: Target) -> int:
    """The fewest that can use the best atom, doubled until what is alive at once fits in them."""
    graph = Graph(kernel)
    dots = [op for op in graph.ops if isinstance(op, ops.Dot)]
    accessed = (op.pointer.block.numel for op in graph.ops if isinstance(op, ops.Access))
    is_small = max([*accessed, *(dot.block.numel for dot in dots)]) <= _SMALL_BLOCK
    is_low = all(dot.shape[-2] < atom.rows for dot in dots for atom in target.atoms[:1])
    operands = {x for dot in dots for x in (dot.a, dot.b)}
    has_one_atom = len(target.atoms) == 1
    allowance = _BESIDE_OPERANDS if has_one_atom or is_low else 1.0
    if is_small and _is_narrow_chain(dots, operands, target):
        warps = 1
    elif is_small and (is_low or has_one_atom):
        warps = 2
    else:
        warps = 4

    operands |= {x.x for x in operands if isinstance(x, ops.Permute)}
    sliced = {x for x in operands if isinstance(x, ops.Slice) and isinstance(x.x, ops.Load)}
    in_shared: set[Value] = {x for x in operands if isinstance(x, ops.Load | ops.Permute)}
    in_shared |= sliced | {x.x for x in sliced}
    held = held_blocks(graph) - in_shared
    # Once the register file is what limits a thread, more warps would only divide it further.
    while target.thread_registers(2 * warps) == target.thread_registers(warps):
        needed = register_pressure(graph, held, target.threads(warps)).peak()
        if needed <= allowance * target.thread_registers(warps):
            break
        warps *= 2
    return warps


def _is_narrow_chain(dots: list[ops.Dot], operands: set[Value], target: Target) -> bool:
    """Whether warps could share the dots only by columns, though the next dot needs whole rows."""
    has_one_tile = all(dot.shape[-2] <= atom.rows for dot in dots for atom in target.atoms[-1:])
    return has_one_tile and any(isinstance(x, ops.Dot) for x in sources(operands))


def _streaming_warps(kernel: Kernel, target: Target) -> int:
    """Enough to share out what the loops move, and to hold the largest block.

    More would narrow the accesses, and repeat the work that is done once for a row.
    """
    sizes = {x: x.pointer.block.numel for x in kernel.body.walk() if isinstance(x, ops.Access)}
    largest = max(sizes.values(), default=0)
    repeated = (sizes[op] for op in sizes.keys() & in_loops(kernel.body) if sizes[op] > 1)
    moved, kinds = max(repeated, default=largest), set(map(type, kernel.body.walk()))
    if ops.ProgramId not in kinds:  # no other program will share the multiprocessor
        gathers = any(isinstance(x, ops.Load) for x in sources(op.pointer for op in sizes))
        each = _LEAST_ELEMENTS if gathers else 2 * _USUAL_ELEMENTS
        return min(max(_warps(largest // each, target), 4), 32)
    few = min(_warps(moved // (2 * _LEAST_ELEMENTS), target), 4)
    if few > 1 and kinds & {ops.Reduce, ops.Sort}:  # it has barriers anyway, and long chains
        few = 4
    many = min(_warps(moved // _USUAL_ELEMENTS, target), 16)
    return min(max(few, many, _warps(largest // _MOST_ELEMENTS, target)), 32)


def _warps(threads: int, target: Target) -> int:
    return bits.padded(max(threads // target.warp_size, 1))
