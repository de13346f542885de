"""Part the consumers' code into the issuer's and the computing warps'.

Each is cut down to its own steps, and the scalars and the control flow that lead to them.
"""

from __future__ import annotations

from dataclasses import field

from tkc.ir import channels, launches
from tkc.ir.core import Kernel, Op, Read, Region, Value, define
from tkc.ir.rewrite import Duplicator, Rewriter, rewrite
from tkc.ir.tensor_memory import is_issuers
from tkc.passes.canonical.dead_code import keep_only


@define
class RolesWithIssuer(channels.Roles):
    """The second of the producer's warps runs `issuer`."""

    issuer: Region = field(kw_only=True)


def with_issuer_apart(kernel: Kernel) -> Kernel:
    def part(b: Rewriter, op: Op) -> Value | None:
        if not isinstance(op, channels.Roles):
            return None
        issuer = Duplicator(b).rebuild(keep_only(op.consumer, _issuer_runs))
        consumer = keep_only(op.consumer, _computing_warps_run)
        form = op.producer_warps, op.single, op.registers, op.cluster
        return b.emit(RolesWithIssuer(op.producer, consumer, *form, issuer=issuer))

    return rewrite(kernel, part)


def _issuer_runs(op: Op) -> bool:
    """It may load a loop's bounds, which the launch before may write."""
    return is_issuers(op) or isinstance(op, launches.AwaitPredecessor)


def _computing_warps_run(op: Op) -> bool:
    return not is_issuers(op) and any(not isinstance(effect, Read) for effect in op.effects())
