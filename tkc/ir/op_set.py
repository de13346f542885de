"""The closed set of ops, so that the type checker can tell that a `match` handles them all.

    match known := as_known(op):
        case ops.Const(): ...
        case _:
            assert_never(known)

A back end adds ops only by deriving them from the three classes of `BackendOp`. Those say all that
neutral code may assume of them.
"""

from __future__ import annotations

from typing import cast

from tkc.ir import channels, mailbox, ops, relay, teams, tensor_memory, transfers
from tkc.ir.core import Op

SourceOp = ops.Const | ops.Arange | ops.ProgramId | ops.NumPrograms | ops.Result
ArithmeticOp = ops.Unary | ops.Binary | ops.Fma | ops.Compare | ops.Select
ElementwiseOp = ArithmeticOp | ops.Cast | ops.Bitcast | ops.Offset | ops.Promise
ShapeOp = ops.Splat | ops.Broadcast | ops.Reshape | ops.Permute | ops.Join | ops.Split | ops.Take
PartOp = ops.Slice | ops.Cat
PackingOp = ops.Unpack | ops.Pack
CollectiveOp = ops.Meeting | ops.Dot
MemoryOp = ops.Tile | ops.InBounds | ops.Load | ops.Store | ops.Prefetch | ops.Atomic | ops.Barrier
ControlOp = ops.If | ops.For | ops.Loop
DebuggingOp = ops.Assume | ops.Assert | ops.Print
TransferOp = (
    transfers.Convert | transfers.Rematerialize | transfers.Alloc | transfers.View
    | transfers.WriteShared | transfers.ReadShared | transfers.TakeShared | transfers.AddShared
    | transfers.CopyAsync | transfers.CommitCopies | transfers.WaitCopies
)  # fmt: skip
ChannelOp = (
    channels.Channel | channels.Roles | channels.Acquire | channels.Await
    | channels.PublishCopies | channels.Release | channels.WaitDots | teams.Deal
    | mailbox.MailOp | relay.RelayOp | tensor_memory.TensorOp
)  # fmt: skip
BackendOp = channels.FillSlot | transfers.StoreAsync | ops.Ordering

KnownOp = (
    SourceOp | ElementwiseOp | ops.InlineAsm | ShapeOp | PartOp | PackingOp | CollectiveOp
    | MemoryOp | ControlOp | DebuggingOp | TransferOp | ChannelOp | BackendOp
)  # fmt: skip


def as_known(op: Op) -> KnownOp:
    """Any op that a region lists. Parameters and arguments are values, but are never run."""
    return cast("KnownOp", op)
