"""One statement while it is being decoded.

A decoder asks this object for readers and destinations, and gives it the ops that use them. All
parsing happens then, once, and the closures that run do only arithmetic:

    @decodes("neg.s32")
    def negate(instruction):
        target, source = instruction.operands
        write, read = instruction.write(target, S32), instruction.read(source, S32)
        instruction.step(lambda cluster, lanes: write.set(cluster, lanes, -read(cluster)))
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, TYPES, U32, U64, WARP, Array, Mask, Type, unsigned
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.geometry import SPECIAL_REGISTERS
from tkc.simulator.lanes import Lanes
from tkc.simulator.modifiers import Modifiers
from tkc.simulator.operands import (
    Destination,
    Scope,
    Symbol,
    Variable,
    immediate_bits,
    parse_integer,
)
from tkc.simulator.program import (
    DYNAMIC_BASE,
    DYNAMIC_SIZE,
    Action,
    Condition,
    Gate,
    Reader,
    Register,
    RegisterFile,
    Step,
)
from tkc.simulator.syntax import Statement, split

_ADDRESS = re.compile(r"\[?\s*([^\s+\]]+?)\s*(?:(?:\+|(?=-))\s*([^\s\]]+))?\s*\]?")
_CLOCKS = ("%clock", "%clock64", "%globaltimer")


class Instruction:
    def __init__(
        self, statement: Statement, scope: Scope, registers: RegisterFile, in_entry: bool
    ) -> None:
        self.statement = statement
        self.operands = statement.operands
        self.modifiers = Modifiers(statement.opcode)
        self.in_entry = in_entry
        self.ops: list[Step | Gate] = []
        self._scope, self._registers = scope, registers
        self._slots: set[int] = set()
        self._written: set[int] = set()

    def symbol(self, name: str) -> Symbol | None:
        return self._scope.find(name, self._registers)

    def register(self, name: str) -> Register:
        symbol = self.symbol(name)
        if not isinstance(symbol, Register):
            raise Fault(f"`{name}` is not a register")
        return symbol

    def integer(self, text: str) -> int:
        value = parse_integer(text)
        if value is None:
            raise Fault(f"`{text}` is not an integer constant")
        return value

    def vector(self, text: str) -> tuple[str, ...]:
        return split(text[1:-1]) if text[0] in "{([" else (text,)

    def read(self, text: str, wanted: Type) -> Reader:
        if text[0] == "!":
            positive = self.read(text[1:].strip(), PRED)
            return lambda cluster: ~positive(cluster)
        if text in _CLOCKS:
            return lambda cluster: _tick(cluster).astype(wanted.storage)
        register = self._source(text, wanted)
        slot, whole, element = register.slot, register.dtype, wanted.element
        if whole.itemsize == wanted.size:
            return lambda cluster: cluster.registers[slot].view(element)
        part = unsigned(wanted.size)  # a wider register drops its upper bits
        return lambda cluster: cluster.registers[slot].view(whole).astype(part).view(element)

    def read_rows(self, texts: Sequence[str], element: Type) -> Reader:
        """Read the registers of a vector as one row of bytes per thread."""
        readers = [self.read(text, TYPES[f"b{element.bits}"]) for text in texts]
        return lambda c: np.array([read(c) for read in readers]).T.copy().view(np.uint8)

    def write(self, text: str, written: Type) -> Destination:
        if text == "_":
            return Destination(self._registers.allocate(written), written)
        register = self.register(text)
        self._slots.add(register.slot)
        self._written.add(register.slot)
        return Destination(register, written)

    def write_pair(self, text: str, first: Type) -> tuple[Destination, Destination | None]:
        """The destinations of `d|p`, where the predicate is optional."""
        main, _, predicate = (part.strip() for part in text.partition("|"))
        return self.write(main, first), self.write(predicate, PRED) if predicate else None

    def allow_in_flight(self, *names: str) -> None:
        """Let this instruction name registers that an unfinished `wgmma` owns."""
        self._slots -= {self.register(name).slot for name in names}

    def address(self, text: str) -> Reader:
        """Read `[base + offset]` as 64 bits. The sum wraps at the width of the base."""
        name, offset = split_address(text)
        base = self._source(name, U64)
        slot, dtype = base.slot, base.dtype
        step = dtype.type(offset % (1 << 8 * dtype.itemsize))
        if dtype.itemsize < 8:
            return lambda cluster: (cluster.registers[slot].view(dtype) + step).astype(np.uint64)
        return lambda cluster: cluster.registers[slot].view(dtype) + step

    def step(self, run: Action) -> None:
        """Add an op, once its operands have been asked for. It may decorate `run`."""
        self.ops.append(Step(self.statement, run, frozenset(self._slots), frozenset(self._written)))

    def gate(self, blocked: Condition, awaited: str) -> None:
        self.ops.append(Gate(self.statement, blocked, awaited))

    def converge(self, size: int = WARP, *, whole: bool = False) -> None:
        """Wait for the other live threads of the warp or warpgroup, as `.aligned` promises.

        With `whole`, the instruction takes data from every thread, so none may have exited.
        """

        def blocked(cluster: Cluster, lanes: Lanes) -> Mask | None:
            if lanes.everyone and cluster.width % size == 0:
                return None
            if whole:
                live = np.bincount(cluster.live.threads // size)[lanes.threads // size]
                forbid(live < size, lanes.threads, f"this needs {size} live threads")
            absent = np.bincount(
                np.flatnonzero(cluster.live.mask & ~lanes.mask) // size,
                minlength=-(-cluster.width // size),
            )
            return (absent > 0).repeat(size)[: cluster.width]

        self.gate(blocked, f"the rest of its {'warp' if size == WARP else 'warpgroup'}")

    def converge_members(self, text: str) -> Reader:
        """Wait for the live threads that a member mask names, and return a reader of the mask."""
        members = self.read(text, U32)
        is_whole_warp = parse_integer(text) in (-1, 0xFFFFFFFF)

        def blocked(cluster: Cluster, lanes: Lanes) -> Mask | None:
            if is_whole_warp and lanes.count == cluster.live.count:
                return None
            named = members(cluster)
            outside = lanes.pick(named) >> lanes.threads % WARP & 1 == 0
            forbid(outside, lanes.threads, "the thread is not in its own member mask")
            return np.asarray(named & cluster.live.ballots & ~lanes.ballots != 0)

        self.gate(blocked, "the rest of its member mask")
        return members

    def _source(self, text: str, wanted: Type) -> Register:
        symbol = self.symbol(text)
        if isinstance(symbol, Register):
            self._slots.add(symbol.slot)
            return symbol
        if isinstance(symbol, Variable):
            if symbol.address is None:
                return self._registers.special(DYNAMIC_BASE)
            return self._registers.constant(symbol.address, wanted)
        if text in SPECIAL_REGISTERS or text == DYNAMIC_SIZE:
            return self._registers.special(text)
        return self._registers.constant(immediate_bits(text, wanted), wanted)


Decoder = Callable[[Instruction], None]
DECODERS: dict[str, Decoder] = {}


def decodes(*opcodes: str) -> Callable[[Decoder], Decoder]:
    """Register a decoder by the first words of its opcodes. The longest that matches wins."""

    def register(decoder: Decoder) -> Decoder:
        DECODERS.update(dict.fromkeys(opcodes, decoder))
        return decoder

    return register


def split_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    offset = parse_integer(match[2] or "0") if match else None
    if match is None or offset is None:
        raise Fault(f"cannot parse the address `{text}`")
    return match[1], offset


def _tick(cluster: Cluster) -> Array:
    cluster.ticks += 1000
    return np.full(cluster.width, cluster.ticks)
