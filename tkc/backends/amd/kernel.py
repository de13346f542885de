"""AMD's part of the walk over a kernel: its header, and its dots."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tkc.backends.amd.dots import matrix_dot
from tkc.backends.amd.isa import Amdgcn
from tkc.ir import ops
from tkc.ir.core import Kernel
from tkc.ir.target import Target
from tkc.lower.kernel import Lowered, VendorOp
from tkc.lower.portable import PortableLowering
from tkc.lower.thread import Thread

# What a kernel is given unless it says that it can do without, in registers or by the runtime.
_UNUSED = (
    "completion-action", "default-queue", "dispatch-id", "dispatch-ptr", "flat-scratch-init",
    "heap-ptr", "hostcall-ptr", "lds-kernel-id", "multigrid-sync-arg", "queue-ptr",
    "workitem-id-y", "workitem-id-z",
)  # fmt: skip
_IF_CALLED = {
    "implicitarg-ptr": "implicitarg.ptr",
    "workgroup-id-y": "workgroup.id.y",
    "workgroup-id-z": "workgroup.id.z",
}


class AmdgcnLowering(PortableLowering):
    def thread(self, kernel: Kernel, target: Target, num_warps: int) -> Thread:
        return Thread(kernel, Amdgcn(target, kernel), num_warps)

    def header(self, signature: str, num_threads: int) -> str:
        declared = "\n".join(self.t.b.declarations)
        uncalled = (name for name, intrinsic in _IF_CALLED.items() if intrinsic not in declared)
        attributes = [
            "convergent nounwind",
            f'"amdgpu-flat-work-group-size"="{num_threads},{num_threads}"',
            '"uniform-work-group-size"="true"',
            *(f'"amdgpu-no-{name}"' for name in (*_UNUSED, *uncalled)),
            f"!reqd_work_group_size !{{i32 {num_threads}, i32 1, i32 1}}",
        ]
        return f"define protected amdgpu_kernel void {signature} {' '.join(attributes)}"

    def vendor_op(self, op: VendorOp) -> Lowered:
        return matrix_dot(self.t, op) if isinstance(op, ops.Dot) else super().vendor_op(op)


def sparing_registers(text: str, symbols: Iterable[str]) -> str:
    """A module in which these entries are to be ordered for the fewest registers."""
    signature = rf"^define .* @(?:{'|'.join(symbols)})\(.*\)(?= convergent)"
    return re.sub(signature, r'\g<0> "amdgpu-sched-strategy"="iterative-minreg"', text, flags=re.M)
