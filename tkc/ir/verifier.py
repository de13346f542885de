"""Check the invariants that no single op can check for itself.

- Every operand was defined earlier, in the same region or an enclosing one.
- No op or parameter appears twice.
- A region that combines elements has no effects.
- A layout is for the shape of its op, and uses each bit of a position at most once.
- Nothing asynchronous is used before its wait (see `waits` and `tensor_waits`).
- No thread can wait for ever (see `deadlock`), not even for registers.

Type rules need no check here: they run when an op is made. That operands arrive in the layouts
their users need is checked by the lowering, which cannot go on otherwise.
"""

from __future__ import annotations

from tkc.ir import channels, ops
from tkc.ir.core import Kernel, Op, Region, Value, all_effects
from tkc.ir.deadlock import Deadlock, prove_no_deadlock
from tkc.ir.target import Target
from tkc.ir.tensor_memory import tensor_columns
from tkc.ir.types import Block
from tkc.ir.waits import verify_waits
from tkc.layout import bits
from tkc.layout.distributed import Threads
from tkc.support.errors import InternalError


def verify(kernel: Kernel, threads: Threads) -> None:
    """What holds of a finished entry, which `threads` compute."""
    verify_structure(kernel)
    verify_waits(kernel)
    if tensor_columns(kernel):
        from tkc.ir.tensor_waits import verify_tensor_waits  # few targets need it

        verify_tensor_waits(kernel)
    try:
        prove_no_deadlock(kernel, threads)
    except Deadlock as cycle:
        raise cycle.op.error(f"{cycle.reason}, so the kernel could hang") from None


def verify_registers(kernel: Kernel, target: Target, num_warps: int) -> None:
    """Consumers that ask for more registers than the producer gives up would wait for ever."""
    for op in kernel.body.ops:
        if isinstance(op, channels.Roles) and op.registers:
            (kept, taken), computing = op.registers, op.teams * num_warps
            programs = kernel.budget.programs if kernel.budget else 1
            launched = target.thread_registers(programs * (computing + op.producer_warps))
            given_up = (launched - kept) * op.producer_warps
            if not 0 <= (taken - launched) * computing <= given_up:
                raise op.error(f"cannot share out {launched} registers as {kept} and {taken}")


def verify_structure(kernel: Kernel) -> None:
    """What holds between any two passes. A dot is asynchronous long before it has its wait."""
    _Verifier(kernel).region(kernel.body)


class _Verifier:
    def __init__(self, kernel: Kernel) -> None:
        self.visible: set[Value] = set(kernel.arguments)
        self.seen: set[Value] = set(kernel.arguments)

    def region(self, region: Region) -> None:
        for param in region.params:
            self.define(param)
        for op in region.ops:
            for operand in op.operands:
                if operand not in self.visible:
                    raise op.error(f"uses {operand!r}, which is not defined there")
            for inner in op.regions:
                self.region(inner)
            if isinstance(op, ops.Reduce | ops.Scan) and any(map(all_effects, op.combine.ops)):
                raise op.error("has effects in its combining region")
            self.define(op)
        for result in region.results:
            if result not in self.visible:
                raise InternalError(f"a region gives {result!r}, which is not defined there")
        self.visible.difference_update(region.params, region.ops)

    def define(self, op: Op) -> None:
        if op in self.seen:
            raise op.error("appears twice")
        self.seen.add(op)
        self.visible.add(op)
        if (layout := op.layout) is None:
            return
        if isinstance(op.type, Block) and layout.shape != op.shape:
            raise op.error(f"has a layout for the shape {layout.shape}")
        used = sorted(base for base in layout.thread if base)
        if tuple(used) != bits.bits_of(sum(used) & bits.volume(layout.shape) - 1):
            raise op.error(f"has a layout whose bases {layout.thread} are not distinct bits")
