"""A schedule: what has been decided for one entry, before anything is rewritten."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple

from tkc.ir import ops
from tkc.ir.core import Op, Region
from tkc.ir.remarks import Remark
from tkc.passes.schedule.loads import Group, Loads
from tkc.support.records import record

# Who fills a channel: the producer, or the warps that read it, iterations ahead or in the same one.
Filler = Literal["producer", "ahead", "here"]


@record
class Request:
    """What the author and the driver ask of a schedule."""

    num_warps: int
    num_stages: int | None  # the most slots for a channel
    shared_limit: int
    cluster: int = 1
    exchanges: bool = False  # whether the kernel has any `Exchange`
    is_grid_small: bool = False  # so that no two programs will share a multiprocessor
    starts_early: bool = False  # while another launch runs, which a producer can make use of
    is_fallback: bool = False  # so that it is not worth a second copy of a loop's body


class Cycles(NamedTuple):
    """What a multiprocessor takes for each program."""

    crowded: float  # with as many resident as fit
    alone: float


@record
class Dealing:
    """A loop whose iterations go to two teams of computing warps in turn."""

    loop: ops.AnyLoop
    region: Region  # its body, or the arm of a branch there, which is all that they divide
    products: Op  # the last op of `region` before the epilogue


@record
class Producer:
    """The role that only loads."""

    warps: int
    single: bool  # one thread does it all, so it takes only what the copy engine makes
    registers: tuple[int, int] | None = None  # its own and the consumers', if it gives some up
    dealing: Dealing | None = None  # if it feeds two teams

    @property
    def teams(self) -> int:
        return 2 if self.dealing else 1


@record(eq=False)
class Channel:
    group: Group
    filler: Filler
    depth: int
    start: int  # the position at which it is filled, unless that is "ahead"
    storage: Hashable = None  # the producer's channels that agree in this are one

    @property
    def has_barriers(self) -> bool:
        """Whether each slot has its own barriers. If not, copies complete in committed groups."""
        return self.filler == "producer" or self.group.by_engine

    def __str__(self) -> str:
        return f"{self.filler}:{self.depth}:{'engine' if self.group.by_engine else 'threads'}"


@record(eq=False)
class Skew:
    """A loop, and the ops of its body that run an iteration late."""

    loop: ops.AnyLoop
    late: frozenset[Op]
    narrowing: frozenset[Op]  # what makes the late dots' operands, once those before have finished
    across: frozenset[Op]  # the buffers that both early and late ops read

    @property
    def dots(self) -> list[ops.Dot]:
        return [op for op in self.loop.body.ops if isinstance(op, ops.Dot) and op in self.late]

    def parts_reading(self, group: Group, loads: Loads) -> set[bool]:
        """For each op that reads the slots of `group`, whether it is late."""
        readers = (loads.readers(x.load, x.buffer, self.loop.body) for x in group.copies)
        own = (loads.graph.within(x.load, self.loop.body) for x in group.copies)
        return {op in self.late for some in (*readers, own) for op in some}


@record(eq=False)
class Schedule:
    loads: Loads  # what it was made from
    producer: Producer | None
    channels: tuple[Channel, ...]
    starts: Mapping[Op, int]  # the other tasks that move, and where to
    prefetched: frozenset[ops.Load]  # into registers, an iteration ahead
    programs: int  # on a multiprocessor
    registers: int  # of a computing thread; this and the next are estimates
    shared_bytes: int
    cycles: float = 0  # what the cost model makes of it, on the grid that was requested
    cycles_alone: float = 0  # and on a small one
    remarks: tuple[Remark, ...] = ()
    skews: tuple[Skew, ...] = ()

    @property
    def stages(self) -> int:
        """Those of its deepest channel of operands."""
        return max((each.depth for each in self.channels if each.group.is_operand), default=1)

    @property
    def relayed(self) -> set[Op]:
        """The scalars that the computing warps send to the producer."""
        return {op for x in self.channels if x.filler == "producer" for op in x.group.relayed}

    def __str__(self) -> str:
        roles = "one role"
        if self.producer:
            roles = f"producer of {self.producer.warps}"
            if self.producer.registers:
                roles += " with registers {}/{}".format(*self.producer.registers)
            if self.producer.dealing:
                roles += " for two teams"
        if self.skews:
            roles += ", skewed"
        channels = " ".join(map(str, self.channels))
        return (
            f"{roles}; {channels or 'no channels'}; {self.programs} programs,"
            f" {self.registers} registers, {self.shared_bytes} bytes, {self.cycles:.0f} cycles"
        )
