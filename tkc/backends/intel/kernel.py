"""SPIR-V's part of the walk over a kernel: how a thread finds its place, and the header."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.backends.intel.isa import FAILED, Spirv
from tkc.backends.intel.target import SUB_GROUP_SIZE
from tkc.ir import ops
from tkc.ir.core import Kernel
from tkc.ir.target import Target
from tkc.layout import bits
from tkc.lower.llvm import Scalar, integer
from tkc.lower.portable import PortableLowering
from tkc.lower.thread import Thread


class SpirvThread(Thread):
    isa: Spirv

    def linear(self, bases: Sequence[int], trip: Scalar | None = None) -> Scalar:
        """With the lane and the warp apart, a driver sees what is the same in every lane."""
        b, lanes = self.b, bits.log2(SUB_GROUP_SIZE)
        own = lanes + bits.log2(self.num_warps)
        by_lane = self.applied(bases[:lanes], b.resize(self.isa.lane(), "i32"))
        by_warp = self.applied(bases[lanes:own], b.resize(self.isa.warp(), "i32"))
        by_trip = self.applied(bases[own:], trip or integer(0))
        return b.binary("xor", b.binary("xor", by_warp, by_trip), by_lane)

    def masked_index(self, mask: int) -> Scalar:
        return self.linear([mask & 1 << bit for bit in range(mask.bit_length())])


class SpirvLowering(PortableLowering):
    def thread(self, kernel: Kernel, target: Target, num_warps: int) -> Thread:
        return SpirvThread(kernel, Spirv(target, kernel), num_warps)

    def header(self, signature: str, num_threads: int) -> str:
        if any(isinstance(op, ops.Assert) for op in self.kernel.body.walk()):
            comma = ", " if self.parameters() else ""
            signature = f"{signature.removesuffix(')')}{comma}{FAILED})"
        extents = ", ".join(f"i32 {extent}" for extent in self.t.target.block(num_threads))
        return (
            f"define spir_kernel void {signature}"
            f" !reqd_work_group_size !{{{extents}}}"
            f" !intel_reqd_sub_group_size !{{i32 {SUB_GROUP_SIZE}}}"
        )
