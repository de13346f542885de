"""The pass: choose a schedule, and apply it."""

from __future__ import annotations

from dataclasses import replace

from tkc.ir import channels, ops
from tkc.ir.core import Budget, Kernel
from tkc.ir.target import Target
from tkc.layout.distributed import Threads
from tkc.passes.schedule import search
from tkc.passes.schedule.costs import Model
from tkc.passes.schedule.expand import Expander
from tkc.passes.schedule.graph import Graph
from tkc.passes.schedule.order import order
from tkc.passes.schedule.plan import Request, Schedule
from tkc.passes.schedule.pressure import is_tiny
from tkc.passes.schedule.producer import producer_role
from tkc.passes.schedule.slots import Slots
from tkc.passes.schedule.teams import deal


def schedule_tasks(kernel: Kernel, target: Target, request: Request) -> Kernel:
    if not _has_choices(kernel, target.threads(request.num_warps)):
        return kernel
    model = Model(Graph(kernel), target, request.num_warps)
    candidates = search.candidates(model, request)
    chosen = search.cheapest(candidates)
    # With no dot, registers are too few for their estimate to say how many programs there will be.
    programs = chosen.programs if model.loads.has_dots else 1
    loss = 1.0
    if chosen.cycles and model.loads.has_dots and model.runs_long:
        loss = chosen.cycles_alone / min(each.cycles_alone for each in candidates)
    budget = Budget(programs, chosen.registers, chosen.shared_bytes, loss)
    remarks = (*kernel.remarks, *chosen.loads.remarks, *chosen.remarks)
    remarks += tuple(search.reasons(request, candidates, chosen))
    return replace(apply(chosen), budget=budget, remarks=remarks)


def _has_choices(kernel: Kernel, threads: Threads) -> bool:
    """Without a loop or a dot, only a load that would wait for a store or a reduction can move."""
    has_waited = False
    for op in kernel.body.walk():
        has_waited |= isinstance(op, ops.Store | ops.Meeting)
        if isinstance(op, ops.For | ops.Loop | ops.Dot):
            return True
        if has_waited and isinstance(op, ops.Load) and is_tiny(op, threads):
            return True
    return False


def apply(schedule: Schedule) -> Kernel:
    graph, steps = schedule.loads.graph, order(schedule)
    kernel = graph.kernel
    if not (steps or schedule.prefetched):
        return kernel
    slots = Slots(graph, schedule.loads.target)
    b = Expander(schedule, steps, slots)
    slots.set_up(b, schedule)
    if role := schedule.producer:
        producer = producer_role(b, kernel.body, steps, slots)
        if role.dealing:
            b.steps = deal(schedule, role.dealing, steps)
        consumer = b.rebuild(kernel.body)
        roles = channels.Roles(producer, consumer, role.warps, role.single, role.registers)
        b.emit(roles.clone(teams=role.teams))
    else:
        b.inline(kernel.body)
    expanded = replace(kernel, body=b.current.finish())
    if not schedule.skews:
        return expanded
    from tkc.passes.schedule.rotate import rotate  # few kernels need it

    return rotate(expanded)
