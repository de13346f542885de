"""Names and immediates: what an operand's text stands for, and how a register is written."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import TYPES, Array, DType, Type, unsigned
from tkc.simulator.fault import Fault
from tkc.simulator.lanes import Lanes
from tkc.simulator.program import Register, RegisterFile, Target
from tkc.support.records import record

_INTEGER = re.compile(r"-?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)U?")


@record
class Variable:
    space: str
    address: int | None  # None for dynamic shared memory, which follows all the static


Symbol = Register | Variable | Target | list[Target]


@dataclass
class Scope:
    """The names of one `{ }` block."""

    parent: Scope | None
    symbols: dict[str, Symbol] = field(default_factory=dict)
    families: dict[str, Type] = field(default_factory=dict)

    def find(self, name: str, registers: RegisterFile) -> Symbol | None:
        if name in self.symbols:
            return self.symbols[name]
        # A member of `%r<9000>` gets a slot only when it is used.
        if declared := self.families.get(name.rstrip("0123456789")):
            self.symbols[name] = registers.allocate(declared)
            return self.symbols[name]
        return self.parent.find(name, registers) if self.parent else None


def parse_integer(text: str) -> int | None:
    if text == "WARP_SZ":
        return 32
    if not _INTEGER.fullmatch(text):
        return None
    digits = text.removesuffix("U")
    return int(digits, 8 if re.fullmatch(r"-?0\d+", digits) else 0)


def immediate_bits(text: str, wanted: Type) -> int:
    """The bits of a literal in the type `wanted`."""
    integer = parse_integer(text)
    if integer is not None:
        if wanted.name in ("f32", "f64"):
            raise Fault(f"`{text}` is an integer, where an `.{wanted.name}` is needed")
        return int(integer != 0) if wanted.name == "pred" else integer % (1 << wanted.bits)
    value: Array
    if match := re.fullmatch(r"0([fFdD])([0-9a-fA-F]+)", text):
        written = TYPES["f32" if match[1] in "fF" else "f64"]
        if written.size == wanted.size:
            return int(match[2], 16)
        value = np.array(int(match[2], 16), unsigned(written.size)).view(written.storage)
    else:
        try:
            value = np.array(float(text))
        except ValueError:
            raise Fault(f"unknown operand `{text}`") from None
    return int(value.astype(f"f{wanted.size}").view(unsigned(wanted.size)))


class Destination:
    """A register that receives values of one type, extended if the register is wider."""

    def __init__(self, register: Register, written: Type) -> None:
        self.slot, self._dtype = register.slot, register.dtype
        self._narrow: DType | None = None
        if register.dtype.itemsize != written.size:
            self._narrow = written.storage if written.is_signed else unsigned(written.size)

    def set(self, cluster: Cluster, lanes: Lanes, values: Array) -> None:
        """Write `values`, which has an entry for every thread, in `lanes`."""
        values = self._fit(values)
        if not lanes.everyone:
            values = np.where(lanes.mask, values, cluster.registers[self.slot].view(self._dtype))
        cluster.registers[self.slot] = values

    def set_picked(self, cluster: Cluster, lanes: Lanes, values: Array) -> None:
        """Write `values`, which has an entry for each of `lanes`."""
        values = self._fit(np.ascontiguousarray(values))
        if not lanes.everyone:
            picked, values = values, cluster.registers[self.slot].view(self._dtype).copy()
            values[lanes.threads] = picked
        cluster.registers[self.slot] = values

    def _fit(self, values: Array) -> Array:
        if self._narrow is None:
            return values.view(self._dtype)
        return values.view(self._narrow).astype(self._dtype)
