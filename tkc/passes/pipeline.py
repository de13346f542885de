"""The order of the passes, and the reasons for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from tkc.ir.core import Kernel
from tkc.ir.verifier import verify
from tkc.passes.await_products import await_products
from tkc.passes.barriers import place_barriers
from tkc.passes.dead_code import remove_dead_code
from tkc.passes.hoist import hoist_invariants
from tkc.passes.inductions import carry_scalars
from tkc.passes.layouts import assign_layouts
from tkc.passes.legalize import legalize
from tkc.passes.multicast import multicast
from tkc.passes.narrow_products import narrow_products
from tkc.passes.pack_shared import pack_shared_memory
from tkc.passes.producer import add_producer
from tkc.passes.proxy_fences import place_proxy_fences
from tkc.passes.recompute import recompute
from tkc.passes.renew_operands import renew_operands
from tkc.passes.run_ahead import run_ahead
from tkc.passes.scratch import add_scratch
from tkc.passes.select_units import select_units
from tkc.passes.simplify import simplify
from tkc.passes.skip_masks import skip_masks
from tkc.passes.stage_operands import stage_operands
from tkc.passes.store_tiles import store_tiles
from tkc.passes.take_turns import take_turns
from tkc.passes.trim_buffers import trim_buffers
from tkc.target import Target

Pass = Callable[[Kernel], Kernel]


def run(kernel: Kernel, passes: Iterable[Pass]) -> Kernel:
    """Verifying costs little beside a pass, so it is never switched off."""
    for step in passes:
        if (changed := step(kernel)) is not kernel:
            verify(kernel := changed)
    return kernel


def tidying() -> list[Pass]:
    """What is done once for a variant, whatever its target."""
    return [
        simplify,  # steps by a scalar are splats only after this
        carry_scalars,
        hoist_invariants,
        simplify,  # merges what was hoisted
    ]


def selecting(target: Target, num_warps: int) -> list[Pass]:
    """What the guards depend on: they ask what the chosen instructions need."""
    return [partial(select_units, target=target, num_warps=num_warps), simplify]


def scheduling(target: Target, num_warps: int, num_stages: int, cluster: int) -> list[Pass]:
    """What is done for each entry, once its guard is known."""
    return [
        simplify,  # a guard may have made an argument constant
        store_tiles,  # judges the whole kernel, so before that is split into roles
        partial(add_producer, target=target, num_warps=num_warps, stages=num_stages),
        partial(multicast, cluster=cluster),
        partial(run_ahead, stages=num_stages, num_warps=num_warps),  # what no producer took
        legalize,  # after the ring, which will not run ahead of shared accesses
        simplify,
        hoist_invariants,
        stage_operands,  # finds the ring's slots, and must see what was hoisted
        partial(narrow_products, num_warps=num_warps),  # asks where the left operand is
        remove_dead_code,
        partial(assign_layouts, num_warps=num_warps),  # no pass below may merge or move blocks
        recompute,  # `simplify` would merge what it repeats
        skip_masks,  # its branch would have hidden one product from the next
        renew_operands,  # must see the operands as they will be lowered
        await_products,  # a conversion is a use too
        trim_buffers,
    ]


def placing(num_warps: int, room: int) -> list[Pass]:
    """What depends on the shared memory that a conversion may take."""
    return [
        partial(add_scratch, room=room),
        pack_shared_memory,
        place_proxy_fences,
        place_barriers,  # buffers that share bytes conflict
        partial(take_turns, num_warps=num_warps),  # only in loops that have no barrier
    ]
