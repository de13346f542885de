"""Dots by `wgmma`, which four warps issue together and which runs on while they work."""

from __future__ import annotations

from math import gcd

from tkc.analysis.demands import POINTWISE, is_block
from tkc.analysis.dependence import has_widened
from tkc.backends.nvidia import atoms
from tkc.backends.nvidia.hardware import WARPGROUP
from tkc.backends.nvidia.hopper import is_wgmma
from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.descriptors import Descriptors
from tkc.backends.nvidia.instructions.mma import fragment_source
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.backends.nvidia.workarounds import hide_values
from tkc.ir import channels, ops
from tkc.ir.core import Op, Region
from tkc.ir.types import F32
from tkc.layout import bits
from tkc.layout.matrices import Side, at, needed_by
from tkc.lower.llvm import TRUE, Scalar
from tkc.lower.thread import Registers

_STEPS_IN_A_PART = 2
_WARPGROUP_BITS = bits.log2(WARPGROUP)

_Fragments = dict[tuple[int, int], list[Scalar]]  # by a tile's first register and a start along K


class _Descriptors(Descriptors):
    def __init__(self, t: PtxThread, op: ops.Dot, index: int) -> None:
        warps = needed_by(t.layout(op), op.operands[index].shape, Side(index)).warp
        super().__init__(t, op, index, dict(list(enumerate(warps))[_WARPGROUP_BITS:]))

    def for_tile(self, register: int, k: int) -> Scalar:
        b, op, varying = self.t.b, self.op, self.varying
        # `ptxas` merges instructions that differ only in their results, and loses all but one.
        # Left operands in registers may be alike, so each later row's descriptor seems to differ.
        if is_block(op.a) and (row := bits.coordinate(op.shape, 0, register)):
            seed = b.binary("add", self.t.isa.program_id(0), row)
            (varying,) = self.t.isa.copies([varying], seed)
        return self.at(register, k, varying)


def defer_widening(t: PtxThread, body: Region) -> None:
    """Have each part of a widened operand made only once the previous part's products are issued.

    That pays if they are long enough to hide it. Otherwise `ptxas` finds the better order.
    """
    for region in body.nested():
        dots = (op for op in region.ops if isinstance(op, ops.Dot) and is_wgmma(op))
        widest = (dot for dot in dots if dot.shape[1] >= atoms.WGMMA_MAX_COLUMNS)
        uses: list[tuple[Op, Op]] = [(dot.a, dot) for dot in widest if has_widened(dot)]
        for op, user in uses:
            is_own = set(t.users[op]) == {user} and op in region.ops
            is_whole = user not in t.deferred or op.block.numel == user.block.numel
            if is_own and is_whole and isinstance(op, POINTWISE) and op.layout:
                t.deferred.add(op)
                uses += ((x, op) for x in op.operands)


def wgmma(t: PtxThread, op: ops.Dot) -> Registers:
    b, layout = t.b, t.layout(op)
    t.needs_sm90a = True
    acc = t.registers(op.acc, layout)
    depth = atoms.FRAGMENT_DEPTH_BYTES // op.a.element.size
    steps = range(0, op.a.shape[1], depth)
    tiles = instruction_tiles(op, list(acc))
    right = _Descriptors(t, op, 1)
    left = None if is_block(op.a) else _Descriptors(t, op, 0)
    source = None if left else fragment_source(t, op, 0)

    # The first instruction can ignore its accumulator, so zeros need never be written.
    fresh = isinstance(op.acc, ops.Splat) and isinstance(op.acc.scalar, ops.Const)
    fresh = fresh and all(value.known == 0 or value.text == f"0x{0:016x}" for value in acc.values())

    def fenced(part: range) -> _Fragments:
        """The left operand for those steps, if it is in registers."""
        if part.start and op.a in t.deferred:
            hide_values.end_block(b)  # or `ptxas` would make every part before it issued the first
        held = {(first, k): source(first, k) for first in tiles for k in part} if source else {}
        assert isinstance(op.atom, atoms.Wgmma)
        if op.atom.copies_left:  # a reading of the clock is one thing that never leaves a loop
            (now,) = ptx.emit(b, "mov.u32", ptx.Out("i32"), "%clock")
            held = {key: t.isa.copies(fragment, now) for key, fragment in held.items()}
        sums = {} if fresh or part.start else acc
        inputs = [*(word for each in held.values() for word in each), *sums.values()]
        pinned = iter(ptx.emit(b, "wgmma.fence.sync.aligned", pinned=inputs))
        held = {key: [next(pinned) for _ in each] for key, each in held.items()}
        acc.update(zip(sums, pinned, strict=True))
        return held

    flags: list[int] = [1, 1] if op.element.is_float else []  # neither operand is negated
    if op.a.element.size == 2:
        flags += (int(side.transposed) for side in (left, right) if side)
    total = "f32" if op.element == F32 else "s32"
    types = f"{total}.{ptx.matrix_type(op.a.number)}.{ptx.matrix_type(op.b.number)}"
    # A widened operand is fenced in parts, so that its first products start before it is whole.
    each = _STEPS_IN_A_PART if has_widened(op) else len(steps)
    for index, k in enumerate(steps):
        if index % each == 0:
            held = fenced(steps[index : index + each])
        for first, registers in tiles.items():
            keeps = not (fresh and k == 0)
            sums = [ptx.Tied(acc[r]) if keeps else ptx.Out(acc[r].type) for r in registers]
            a = left.for_tile(first, k) if left else held[first, k]
            opcode = f"wgmma.mma_async.sync.aligned.m64n{2 * len(registers)}k{depth}.{types}"
            made = ptx.emit(b, opcode, sums, a, right.for_tile(first, k), int(keeps), *flags)
            acc.update(zip(registers, made, strict=True))
    ptx.emit(b, "wgmma.commit_group.sync.aligned")
    return acc


def instruction_tiles(op: ops.Dot, registers: list[int]) -> dict[int, list[int]]:
    """The registers of each instruction, in its order: two columns, two rows, eight further.

    A row too long for one is cut evenly, at slabs: a narrow instruction would wait for its A.
    """
    corners = bits.span((at(op.shape, 0, 1), at(op.shape, 8, 0)))
    columns = max(bits.coordinate(op.shape, 1, register) for register in registers) + 1
    assert isinstance(op.atom, atoms.Wgmma)
    widest = op.atom.widest(op)
    instructions = -(-columns // widest)
    each = -(-columns // instructions)
    each += -each % min(atoms.WGMMA_SLAB_COLUMNS, widest)
    assert op.layout
    steps = (bits.coordinate(op.shape, 1, base) for base in op.layout.warp)
    if (run := min(filter(None, steps), default=columns)) < columns:  # another's columns follow
        each = gcd(each, run)
    tiles: dict[int, list[int]] = {}
    for register in registers:
        if not register & corners[-1]:
            first = register - bits.coordinate(op.shape, 1, register) % each
            tiles.setdefault(first, []).extend(register | corner for corner in corners)
    return tiles


def wait(t: PtxThread, op: channels.WaitDots) -> list[Registers]:
    blocks = [t.registers(value, t.layout(value)) for value in op.values]
    pinned = [value for block in blocks for value in block.values()]
    when = hide_values.hidden_truth(t.b) if op.is_unseen else TRUE
    if op.keeps_place:
        hide_values.end_block(t.b)
    opcode = "wgmma.wait_group.sync.aligned"
    ready = iter(ptx.emit(t.b, opcode, op.pending, when=when, pinned=pinned))
    return [{register: next(ready) for register in block} for block in blocks]
