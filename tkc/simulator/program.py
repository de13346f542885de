"""A decoded entry: a flat list of ops over numbered register slots.

An instruction becomes one op or a few. One that needs other threads starts with a `Gate`, which
holds threads back until they can go on, so no `Step` ever blocks:

    bar.sync 1, 256    Gate (the warp is converged), Step (arrive), Gate (the barrier is complete)
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import POISON, PRED, U32, Array, DType, Mask, Type, unsigned
from tkc.simulator.geometry import Dim3, Geometry
from tkc.simulator.lanes import Lanes
from tkc.simulator.spaces import RANK_SHIFT
from tkc.simulator.syntax import Statement
from tkc.support.records import record

Reader = Callable[[Cluster], Array]
Action = Callable[[Cluster, Lanes], None]
Condition = Callable[[Cluster, Lanes], Mask | None]


@dataclass
class Target:
    """The index of an op, known once its label has been passed."""

    index: int = -1


@dataclass(slots=True)
class Step:
    statement: Statement
    run: Action
    slots: frozenset[int]  # the registers that it uses, which no `wgmma` may own
    written: frozenset[int]  # those that it writes, which no `wgmma` may be reading
    guard: Reader | None = None


@dataclass(slots=True)
class Gate:
    statement: Statement
    blocked: Condition  # which threads must wait, or None if none
    awaited: str  # for the report of a deadlock


@dataclass(slots=True)
class Jump:
    statement: Statement
    target: Target
    guard: Reader | None = None


Op = Step | Gate | Jump


@record
class Register:
    slot: int
    dtype: DType


@dataclass
class RegisterFile:
    """What each slot holds at the start. Immediates and special registers have slots too."""

    dtypes: list[DType] = field(default_factory=list)
    constants: dict[tuple[int, Type], Register] = field(default_factory=dict)
    specials: dict[str, Register] = field(default_factory=dict)

    def allocate(self, declared: Type) -> Register:
        self.dtypes.append(declared.storage if declared is PRED else unsigned(declared.size))
        return Register(len(self.dtypes) - 1, self.dtypes[-1])

    def constant(self, bits: int, declared: Type) -> Register:
        if (key := (bits, declared)) not in self.constants:
            self.constants[key] = self.allocate(declared)
        return self.constants[key]

    def special(self, name: str) -> Register:
        if name not in self.specials:
            self.specials[name] = self.allocate(U32)
        return self.specials[name]

    def template(self, width: int) -> list[Array]:
        poison = {
            dtype: np.full(width * dtype.itemsize, POISON, np.uint8).view(dtype)
            for dtype in set(self.dtypes)
        }
        poison[np.dtype(bool)] = np.zeros(width, bool)
        registers = [poison[dtype] for dtype in self.dtypes]
        for (bits, _), register in self.constants.items():
            registers[register.slot] = np.full(width, bits, register.dtype)
        return registers


DYNAMIC_BASE, DYNAMIC_SIZE = "%dynamic_smem_base", "%dynamic_smem_size"


@record
class Program:
    ops: list[Op]
    registers: RegisterFile
    parameter_offsets: list[int]
    dynamic_shared_base: int
    local_size: int

    @cached_property
    def has_bulk_copies(self) -> bool:
        opcodes = ("cp.async.bulk", "cp.reduce.async.bulk")
        return any(op.statement.opcode.startswith(opcodes) for op in self.ops)

    def start_registers(
        self, template: list[Array], geometry: Geometry, cluster_id: Dim3, shared_bytes: int
    ) -> list[Array]:
        registers = template.copy()
        # As on a GPU, a CTA's own addresses already name it within its cluster.
        window = geometry.ranks + 1 << RANK_SHIFT if geometry.ctas > 1 else 0
        dynamic = {DYNAMIC_BASE: window | self.dynamic_shared_base, DYNAMIC_SIZE: shared_bytes}
        for name, register in self.registers.specials.items():
            held = dynamic[name] if name in dynamic else geometry.special_register(name, cluster_id)
            registers[register.slot] = np.full(geometry.width, held, np.uint32)
        return registers
