"""Dots by `wgmma`, which four warps issue together and which runs on while they work.

An operand in shared memory is named by a descriptor: its address, the distances between its slabs
(the leading offset) and between its groups of eight rows (the stride offset), and its swizzle (PTX
ISA, "Matrix Descriptor Format").
"""

from __future__ import annotations

from math import gcd

from tkc.analysis.demands import POINTWISE, is_block
from tkc.analysis.dependence import has_widened
from tkc.backends.nvidia import atoms
from tkc.backends.nvidia.hardware import WARPGROUP
from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.mma import fragment_source
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.backends.nvidia.workarounds import hide_values
from tkc.ir import channels, ops, transfers
from tkc.ir.core import Op, Region
from tkc.ir.types import F32
from tkc.layout import bits, shared
from tkc.layout.matrices import Side, at, needed_by
from tkc.lower.dots import operand_position
from tkc.lower.llvm import TRUE, Scalar
from tkc.lower.shared_memory import origin
from tkc.lower.thread import Registers

# The first bit of each field of a descriptor. The address is at bit 0.
_LEADING_OFFSET_BIT, _STRIDE_OFFSET_BIT, _SWIZZLE_MODE_BIT = 16, 32, 62
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}  # by the bytes in a slab's row
_UNIT = 16  # the address and both offsets count in these many bytes
_ADDRESS_MASK = 0x3FFFF
_GROUP_ROWS = 8
_STEPS_IN_A_PART = 2
_WARPGROUP_BITS = bits.log2(WARPGROUP)

_Fragments = dict[tuple[int, int], list[Scalar]]  # by a tile's first register and a start along K


class _Descriptors:
    def __init__(self, t: PtxThread, op: ops.Dot, index: int) -> None:
        self.t, self.op, self.index = t, op, index
        b, view = t.b, op.operands[index]
        self.shared_layout = shared_layout = transfers.shared_layout(view)
        major, size = shared_layout.major_axis, shared_layout.size
        self.transposed = major == index  # K is the last axis of A and the first of B
        assert isinstance(view, transfers.View)
        buffer = transfers.allocation(view)
        width = shared.slab_width(buffer.shape[view.order[major]], size)
        rows = buffer.shape[view.order[1 - major]]
        to_next_slab = shared_layout.placed(bits.padded(rows) * width) if self.transposed else _UNIT
        assert buffer.offset is not None
        self.constant = (
            (buffer.offset + sum(transfers.corner(view))) // _UNIT  # the hardware swizzles the sum
            | to_next_slab // _UNIT << _LEADING_OFFSET_BIT
            | _GROUP_ROWS * width // _UNIT << _STRIDE_OFFSET_BIT
            | _SWIZZLE_MODES[width] << _SWIZZLE_MODE_BIT
        )

        # In a cluster, the high bits of an address name the program.
        base = b.binary("and", origin(t, buffer), _ADDRESS_MASK)
        start = b.binary("lshr", base, bits.log2(_UNIT))
        warps = needed_by(t.layout(op), view.shape, Side(index)).warp
        for bit in range(_WARPGROUP_BITS, len(warps)):
            chosen = b.binary("and", b.binary("lshr", t.warp(), bit), 1)
            moved = b.binary("mul", chosen, self._units(warps[bit]))
            start = b.binary("add", start, moved)
        slot = b.binary("mul", t.scalar(view.slot), buffer.slot_bytes // _UNIT)
        self.varying = b.binary("add", start, slot)

    def _units(self, position: int) -> int:
        return self.shared_layout.placed(self.shared_layout.offset(position)) // _UNIT

    def at(self, register: int, k: int) -> Scalar:
        """Fragments start on a multiple of eight rows, where the swizzle changes nothing."""
        b, op, varying = self.t.b, self.op, self.varying
        # `ptxas` merges instructions that differ only in their results, and loses all but one.
        # Left operands in registers may be alike, so each later row's descriptor seems to differ.
        if is_block(op.a) and (row := bits.coordinate(op.shape, 0, register)):
            seed = b.binary("add", self.t.isa.program_id(0), row)
            (varying,) = self.t.isa.copies([varying], seed)
        units = self._units(operand_position(op, self.index, register, k))
        # Not pure: hoisted from a loop, descriptors would outnumber the uniform registers.
        constant = f"{self.constant + units:#x}"
        return ptx.emit(b, "add.u64", ptx.Out("i64"), b.resize(varying, "i64"), constant)[0]


def defer_widening(t: PtxThread, body: Region) -> None:
    """Have each part of a widened operand made only once the previous part's products are issued.

    That pays if they are long enough to hide it. Otherwise `ptxas` finds the better order.
    """
    for region in body.nested():
        dots = (op for op in region.ops if isinstance(op, ops.Dot) and op.atom.is_asynchronous)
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
            a = left.at(first, k) if left else held[first, k]
            opcode = f"wgmma.mma_async.sync.aligned.m64n{2 * len(registers)}k{depth}.{types}"
            made = ptx.emit(b, opcode, sums, a, right.at(first, k), int(keeps), *flags)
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
