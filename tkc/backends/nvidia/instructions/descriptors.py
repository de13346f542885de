"""The descriptor by which `wgmma` and `tcgen05.mma` name an operand in shared memory.

It has the address, the distances between the operand's slabs (the leading offset) and between its
groups of eight rows (the stride offset), and its swizzle (PTX ISA, "Matrix Descriptor Format").
"""

from __future__ import annotations

from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.ir import ops, transfers
from tkc.layout import bits, shared
from tkc.lower.dots import operand_position
from tkc.lower.llvm import Scalar
from tkc.lower.shared_memory import origin

# The first bit of each field. The address is at bit 0.
_LEADING_OFFSET_BIT, _STRIDE_OFFSET_BIT, _VERSION_BIT, _SWIZZLE_MODE_BIT = 16, 32, 46, 62
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}  # by the bytes in a slab's row
_UNIT = 16  # the address and both offsets count in these many bytes
_ADDRESS_MASK = 0x3FFFF
_GROUP_ROWS = 8


class Descriptors:
    def __init__(
        self, t: PtxThread, op: ops.Dot, index: int, warps: dict[int, int] | None = None
    ) -> None:
        """Of operand `index`. Some bits of the warp's number may each move it by a position."""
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
            | op.atom.uses_tensor_memory << _VERSION_BIT
            | _SWIZZLE_MODES[width] << _SWIZZLE_MODE_BIT
        )
        # In a cluster, the high bits of an address name the program.
        base = b.binary("and", origin(t, buffer), _ADDRESS_MASK)
        start = b.binary("lshr", base, bits.log2(_UNIT))
        for bit, position in (warps or {}).items():
            chosen = b.binary("and", b.binary("lshr", t.warp(), bit), 1)
            moved = b.binary("mul", chosen, self._units(position))
            start = b.binary("add", start, moved)
        slot = b.binary("mul", t.scalar(view.slot), buffer.slot_bytes // _UNIT)
        self.varying = b.binary("add", start, slot)

    def _units(self, position: int) -> int:
        return self.shared_layout.placed(self.shared_layout.offset(position)) // _UNIT

    def at(self, position: int, k: int, varying: Scalar | None = None) -> Scalar:
        """For the instruction whose result starts at `position`.

        That is on a multiple of eight rows, where the swizzle changes nothing.
        """
        b, units = self.t.b, self._units(operand_position(self.op, self.index, position, k))
        # Not pure: hoisted from a loop, descriptors would outnumber the uniform registers.
        constant, wide = f"{self.constant + units:#x}", b.resize(varying or self.varying, "i64")
        return ptx.emit(b, "add.u64", ptx.Out("i64"), wide, constant)[0]
