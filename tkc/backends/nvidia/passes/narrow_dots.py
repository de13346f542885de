"""Make each `wgmma` narrow enough for a thread's registers.

An instruction of `n` columns needs `n / 2` accumulators in registers at once. `ptxas` cannot spill
those, and gives up if they do not fit. A large program leaves each thread few registers, so its
dots are issued in several narrower instructions.
"""

from __future__ import annotations

from dataclasses import replace

from tkc.backends.nvidia.atoms import Wgmma
from tkc.backends.nvidia.hardware import thread_registers
from tkc.ir import channels, ops
from tkc.ir.core import Kernel
from tkc.ir.rewrite import with_attribute


def narrow_dots(kernel: Kernel, num_warps: int) -> Kernel:
    warps = channels.team_count(kernel) * num_warps + channels.producer_warps(kernel)
    registers = at_launch = thread_registers(warps)
    for op in kernel.body.ops:
        if isinstance(op, channels.Roles) and op.registers:
            programs = kernel.budget.programs if kernel.budget else 1
            registers, at_launch = op.registers[1], thread_registers(programs * warps)
    atoms = {
        op: replace(op.atom, registers=registers, launch_registers=at_launch)
        for op in kernel.body.walk()
        if isinstance(op, ops.Dot) and isinstance(op.atom, Wgmma) and at_launch < op.atom.registers
    }
    return with_attribute(kernel, "atom", atoms)
