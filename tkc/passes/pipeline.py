"""The order of the passes, and the reasons for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from tkc.ir.core import Kernel
from tkc.ir.target import Target
from tkc.ir.verifier import verify_structure
from tkc.passes.canonical.licm import hoist_invariants
from tkc.passes.canonical.simplify import simplify
from tkc.passes.canonical.strength_reduction import reduce_strength
from tkc.passes.layouts import assign_layouts
from tkc.passes.memory.allocate import allocate_shared_memory
from tkc.passes.memory.barriers import place_barriers
from tkc.passes.memory.scratch import add_scratch
from tkc.passes.memory.trim_buffers import trim_buffers
from tkc.passes.schedule.defer_reductions import defer_reductions
from tkc.passes.schedule.plan import Request
from tkc.passes.schedule.rematerialize import rematerialize
from tkc.passes.schedule.scheduler import schedule_tasks
from tkc.passes.schedule.skip_masks import skip_masks
from tkc.passes.schedule.unroll import unroll_loops
from tkc.passes.select.legalize import has_slices, legalize
from tkc.passes.select.select_atoms import select_atoms
from tkc.passes.select.select_spaces import select_spaces
from tkc.passes.waits import insert_waits
from tkc.support.records import record

Pass = Callable[[Kernel], Kernel]


@record
class BackendPasses:
    """A back end's own passes, by the points at which the lists below run them."""

    before_scheduling: Sequence[Pass] = ()
    after_scheduling: Sequence[Pass] = ()
    after_layouts: Sequence[Pass] = ()
    after_barriers: Sequence[Pass] = ()


def run(kernel: Kernel, passes: Iterable[Pass]) -> Kernel:
    """Verifying costs little beside a pass, so it is never switched off."""
    for step in passes:
        if (changed := step(kernel)) is not kernel:
            verify_structure(kernel := changed)
    return kernel


def resolve_slices(kernel: Kernel) -> Kernel:
    if not has_slices(kernel):
        return kernel
    from tkc.passes.canonical.narrow_slices import narrow_slices  # few kernels need these
    from tkc.passes.select.merge_loads import merge_loads

    return run(kernel, (narrow_slices, simplify, merge_loads, simplify))


def tidying() -> list[Pass]:
    """What is done once for a variant, whatever its target."""
    return [
        simplify,  # steps by a scalar are splats only after this
        resolve_slices,
        reduce_strength,
        hoist_invariants,
        simplify,  # merges what was hoisted
    ]


def selecting(target: Target, num_warps: int) -> list[Pass]:
    """What the guards depend on: they ask what the chosen instructions need."""
    return [partial(select_atoms, target=target, num_warps=num_warps), simplify]


def scheduling(target: Target, request: Request, own: BackendPasses) -> list[Pass]:
    """What is done for each entry, once its guard is known."""
    expanding: list[Pass] = []
    arranging: list[Pass] = []
    if request.exchanges:
        from tkc.passes.select.exchanges import arrange_received, expand_exchanges

        expanding, arranging = [expand_exchanges], [arrange_received]
    return [
        simplify,  # a guard may have made an argument constant
        *own.before_scheduling,  # may give stores to a copy engine
        partial(unroll_loops, target=target, request=request),  # asks how wide the loads are
        partial(select_spaces, target=target, num_warps=request.num_warps),  # asks for alignment
        partial(schedule_tasks, target=target, request=request),
        *own.after_scheduling,
        *expanding,  # after the passes that may repeat an `Exchange`
        # After scheduling, which cannot repeat an op that uses shared memory.
        partial(legalize, threads=target.threads(request.num_warps)),
        simplify,
        hoist_invariants,
        partial(assign_layouts, target=target, num_warps=request.num_warps),
        # No pass below may merge or move blocks.
        partial(rematerialize, target=target),  # `simplify` would merge what it repeats
        defer_reductions,  # asks which elements share a thread
        skip_masks,  # its branch would have hidden one dot from the next
        *own.after_layouts,  # see operands as they will be lowered
        *arranging,
        trim_buffers,
    ]


def placing(scratch_budget: int, own: BackendPasses) -> list[Pass]:
    """What depends on the shared memory that a conversion may take."""
    return [
        partial(add_scratch, budget=scratch_budget),
        insert_waits,  # a conversion is a use too, and a wait ends a buffer's life
        allocate_shared_memory,
        place_barriers,  # buffers that share bytes conflict
        *own.after_barriers,
    ]
