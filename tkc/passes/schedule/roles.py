"""The ways to divide a program's warps into roles, and the registers that each role then has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from tkc.ir.core import Op
from tkc.layout.shared import WORD
from tkc.passes.schedule.costs import Model
from tkc.passes.schedule.plan import Dealing, Producer
from tkc.passes.schedule.teams import dealing
from tkc.support.records import record

_COPY_REGISTERS = 2  # hold the address of each vector that a thread copies in an iteration
_MOST_COPY_REGISTERS = 64  # past this, addresses are worked out afresh
_LEAST_WIDENING = 16  # registers, however small the tile
_MOST_VECTORS = 24  # for a thread of a producer; with more it falls behind


@record
class Division:
    warps: int = 0  # that only load
    single: bool = False
    moves_registers: bool = False
    dealing: Dealing | None = None

    def computing_warps(self, model: Model) -> int:
        return model.threads.num_warps * (2 if self.dealing else 1)

    def own_registers(self, model: Model) -> int:
        """What a thread of the producer needs."""
        if not (self.warps and model.target.producers):
            return 0
        least = model.target.producers.least_registers
        if self.single:
            return least
        step = model.target.multiprocessor.register_step
        vectors = _busiest_loop(model, produced=True, others=False) / self.warps
        copies = sum(len(group.copies) for group in model.loads.groups if group.can_produce)
        more = min(2 * step + ceil(_COPY_REGISTERS * (vectors + copies)), _MOST_COPY_REGISTERS)
        if any(group.widens for group in model.loads.groups):
            more = self._widening_registers(model, more)
        return least + more + -more % step

    def _widening_registers(self, model: Model, addressing: int) -> int:
        """For one narrow tile at a time. The engine's copies need no addresses."""
        copies = [x for group in model.loads.groups if group.can_produce for x in group.copies]
        tiles = (x.load.accessed for x in copies if x.widens)
        each = model.target.threads(self.warps).count * WORD
        held = ceil(max((x.numel * x.element.size for x in tiles), default=0) / each)
        has_addresses = any(x.vector_width and not x.staging for x in copies)
        return held + addressing // 2 if has_addresses else max(held, _LEAST_WIDENING)

    def addressing_registers(self, model: Model) -> int:
        """What a computing thread needs for the copies that are left to it."""
        vectors = _busiest_loop(model, produced=self.single or not self.warps, others=True)
        needed = ceil(_COPY_REGISTERS * vectors / model.threads.num_warps)
        return min(needed, _MOST_COPY_REGISTERS)

    def share_out(self, model: Model, launched: int) -> tuple[Producer | None, int]:
        """The producer, and a computing thread's registers, if each thread starts with so many."""
        if not self.moves_registers:
            return (Producer(self.warps, self.single) if self.warps else None), launched
        m, kept = model.target.multiprocessor, self.own_registers(model)
        launched -= launched % m.register_step
        given = (launched - kept) * self.warps // self.computing_warps(model)
        each = min(launched + given, m.thread_registers)
        each -= each % m.register_step
        return Producer(self.warps, self.single, (kept, each), self.dealing), each


def divisions(model: Model) -> list[Division]:
    """A second team needs all the registers that a producer can give up."""
    found = list(_for_one_team(model))
    moving = [division for division in found if division.moves_registers]
    most = model.target.multiprocessor.program_warps
    if moving and isinstance(dealt := dealing(model.graph), Dealing):
        doubled = (replace(division, dealing=dealt) for division in moving)
        found += (x for x in doubled if x.computing_warps(model) + x.warps <= most)
    return found


def _for_one_team(model: Model) -> Iterator[Division]:
    yield Division()
    target, num_warps = model.target, model.threads.num_warps
    groups = [group for group in model.loads.groups if group.can_produce and group.loop]
    if target.producers is None or not (groups and model.loads.has_dots):
        return
    whole = target.producers.group
    spare = target.multiprocessor.program_warps - num_warps
    can_move = target.producers.can_give_up and num_warps % whole == 0 and spare >= whole
    if spare and not all(group.needs_threads for group in groups):
        yield Division(1, single=True)
        if can_move:
            yield Division(whole, single=True, moves_registers=True)
    if any(group.needs_threads for group in groups):
        vectors = _busiest_loop(model, produced=True, others=False)
        for warps in (1, whole // 2, whole):
            keeps_up = warps == whole or vectors <= warps * _MOST_VECTORS
            if keeps_up and warps <= min(spare, num_warps):
                yield Division(warps)
        if can_move:
            yield Division(whole, moves_registers=True)


def _busiest_loop(model: Model, *, produced: bool, others: bool) -> float:
    """The most copies that warps issue in one iteration: of those for a producer, or the others."""
    by_loop = defaultdict[Op, float](float)
    for group in model.loads.groups:
        if group.loop and (produced if group.can_produce else others):
            by_loop[group.loop] += sum(map(model.vectors, group.copies))
    return max(by_loop.values(), default=0)
