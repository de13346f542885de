"""NVIDIA's part of the walk over a kernel: its header, and the ops that have no neutral form."""

from __future__ import annotations

from collections.abc import Callable
from typing import assert_never

from tkc.artifact import manifest
from tkc.backends.nvidia import hopper
from tkc.backends.nvidia.hardware import TENSOR_COLUMNS
from tkc.backends.nvidia.instructions import inline_asm, mma, ptx, roles, tma, wgmma
from tkc.backends.nvidia.instructions.teams import deal, enter, leave
from tkc.backends.nvidia.instructions.thread import ANCHOR, PtxThread
from tkc.backends.nvidia.instructions.turns import lower_turn
from tkc.backends.nvidia.target import NvidiaTarget
from tkc.backends.nvidia.tensor_maps import anchor_address
from tkc.ir import channels, launches, mailbox, ops, relay, teams, tensor_memory, transfers, turns
from tkc.ir.core import Kernel
from tkc.ir.op_set import BackendOp
from tkc.ir.target import Target
from tkc.ir.types import I32
from tkc.lower.kernel import KernelLowering, Lowered, Parameter, VendorOp
from tkc.lower.llvm import constant
from tkc.support.diagnostics import SourceSpan

_TENSOR_MAP = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'


class PtxLowering(KernelLowering):
    t: PtxThread
    debug_kind = "DebugDirectivesOnly"  # any fuller kind makes `ptxas` generate worse code

    def __init__(
        self,
        kernel: Kernel,
        target: Target,
        num_warps: int,
        locate: Callable[[SourceSpan | None], str],
    ) -> None:
        if any(isinstance(op, channels.Channel) and op.issuer for op in kernel.body.ops):
            from tkc.backends.nvidia.instructions.issuer import with_issuer_apart

            kernel = with_issuer_apart(kernel)
        super().__init__(kernel, target, num_warps, locate)

    def thread(self, kernel: Kernel, target: Target, num_warps: int) -> PtxThread:
        assert isinstance(target, NvidiaTarget)
        t = PtxThread(kernel, target, num_warps)
        tma.prefetch_maps(t, kernel.body)
        wgmma.defer_widening(t, kernel.body)
        return t

    def arch(self) -> str:
        name = self.t.target.name
        return "sm_90a" if name == "sm_90" and self.t.needs_sm90a else name

    def parameters(self) -> list[Parameter]:
        maps = self.t.tensor_maps.items()
        own = [Parameter(f"{_TENSOR_MAP} {name.text}", each) for each, name in maps]
        if self.t.roves:
            anchor = manifest.Argument("u64", anchor_address(self.t.known))
            own.append(Parameter(str(ANCHOR), anchor))
        return own + super().parameters()

    def header(self, signature: str, num_threads: int) -> str:
        kernel, attributes = self.kernel, f'"nvvm.reqntid"="{num_threads}"'
        # Without this, `ptxas` ignores `setmaxnreg`, and spills to fit programs that cannot.
        alone = 2 * transfers.shared_bytes(kernel) > self.t.target.shared_limit
        alone |= tensor_memory.tensor_columns(kernel) == TENSOR_COLUMNS
        if any(isinstance(op, channels.Roles) and op.registers for op in kernel.body.ops):
            attributes += f' "nvvm.minctasm"="{kernel.budget.programs if kernel.budget else 1}"'
        elif alone:
            attributes += ' "nvvm.minctasm"="1"'
        if (cluster := channels.cluster_size(kernel)) > 1:
            attributes += f' "nvvm.cluster_dim"="{cluster},1,1"'
        return f"define ptx_kernel void {signature} {attributes}"

    def vendor_op(self, op: VendorOp) -> Lowered:
        t = self.t
        match op:
            case ops.InlineAsm():
                return inline_asm.inline_asm(t, op)
            case _ if _is_blackwells(t, op):
                from tkc.backends.nvidia.instructions.tcgen05 import lower_tcgen05

                return lower_tcgen05(t, op)
            case ops.Dot():
                return wgmma.wgmma(t, op) if hopper.is_wgmma(op) else mma.mma(t, op)
            case channels.WaitDots():
                return wgmma.wait(t, op)
            case transfers.CommitCopies():
                ptx.emit(t.b, "cp.async.commit_group")
                return {0: constant(0, I32)}
            case transfers.WaitCopies(pending):
                t.isa.warp_barrier()  # or `ptxas` may sink earlier loads past the wait
                ptx.emit(t.b, "cp.async.wait_group", pending)

            case channels.Roles():
                roles.run_roles(t, op)
            case channels.Channel():
                roles.set_up(t, op)
            case channels.Acquire() | channels.Await():
                return {0: roles.take_slot(t, op)}
            case channels.PublishCopies():
                roles.publish_copies(t, op)
            case channels.Release():
                roles.release(t, op)
            case turns.StartTurns() | turns.TakeTurn() | turns.PassTurn() | turns.EndTurns():
                lower_turn(t, op)
            case teams.Deal():
                return {0: deal(t)}
            case teams.EnterSection(section):
                enter(t, section)
            case teams.LeaveSection(section):
                leave(t, section)
            case relay.Relay() | relay.Post() | relay.Collect():
                from tkc.backends.nvidia.instructions.relay import lower_relay

                return lower_relay(t, op)
            case mailbox.Mailbox() | mailbox.Open() | mailbox.Send() | mailbox.Receive():
                from tkc.backends.nvidia.instructions.mailbox import lower_mail

                return lower_mail(t, op, self.kernel)

            case launches.AdmitSuccessor():
                ptx.emit(t.b, "griddepcontrol.launch_dependents")
            case launches.AwaitPredecessor():
                ptx.emit(t.b, "griddepcontrol.wait")

            case transfers.ProxyFence(space):
                tma.proxy_fence(t, space)
            case hopper.LoadTile():
                tma.load_tile(t, op)
            case hopper.StoreTile():
                tma.store_tile(t, op)
            case transfers.WaitStores():
                tma.wait_stores(t, op)
            case _ if isinstance(op, BackendOp | tensor_memory.TensorOp):
                raise op.error("belongs to another back end")
            case _:
                assert_never(op)
        return None


def _is_blackwells(t: PtxThread, op: VendorOp) -> bool:
    """Whether it works on tensor memory, or waits for or signals the end of the dots that do."""
    if not t.isa.target.has_tensor_memory:
        return False
    if isinstance(op, channels.Release | tensor_memory.PublishDots):
        return tensor_memory.is_issuers(op)
    return isinstance(op, tensor_memory.TensorOp | tensor_memory.TensorDot | channels.WaitDots)
