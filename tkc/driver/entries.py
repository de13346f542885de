"""From one variant of a kernel to its entries: block IR that is ready to lower."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from math import prod

from tkc.analysis.clusters import Agreement
from tkc.analysis.dependence import operand_loads
from tkc.artifact.expressions import (
    GRID,
    NUM_SMS,
    Binary,
    Constant,
    Expression,
    Name,
    evaluate,
    parse,
)
from tkc.backends import Backend
from tkc.driver import defaults, guards, overlap
from tkc.driver.code_size import check_code_size
from tkc.frontend import Variant
from tkc.ir.channels import cluster_size, exchanging_programs, producer_warps, team_count
from tkc.ir.core import Kernel
from tkc.ir.target import KIB, Target
from tkc.ir.tensor_memory import tensor_columns
from tkc.ir.transfers import allocations, shared_bytes
from tkc.ir.verifier import verify, verify_registers
from tkc.passes import pipeline
from tkc.passes.schedule.plan import Request
from tkc.support.diagnostics import Diagnostic, Note, SourceSpan
from tkc.support.errors import CompileError
from tkc.support.records import record

# The shared memory that one conversion may take. Less means more rounds, and so more barriers.
_SCRATCH_BUDGETS = (32 * KIB, 16 * KIB, 2 * KIB)
_BUDGET_WHEN_ALONE = 48 * KIB  # no second program fits beside the channels, so the rest is free
_FEW_PROGRAMS = 100  # fewer than the multiprocessors of a GPU that is worth scheduling for
_TOLERABLE_LOSS = 1.1  # past this, small grids get an entry of their own


@record
class Scheduled:
    kernel: Kernel
    guard: tuple[Expression, ...]
    num_warps: int
    num_threads: int  # with those of any producer
    overlaps: bool = False  # whether an op may start it before the launch before it has ended
    least_shared_bytes: int = 0

    @property
    def num_stages(self) -> int:
        return max(
            (buffer.slots for buffer in allocations(self.kernel) if buffer.channel), default=1
        )

    @property
    def shared_bytes(self) -> int:
        return max(shared_bytes(self.kernel), self.least_shared_bytes)


def schedule(
    variant: Variant, backend: Backend, target: Target, span: SourceSpan, *, fast_only: bool
) -> list[Scheduled]:
    """The entries of `variant`, fastest first."""
    fast_only = fast_only or bool(variant.options.fast_only)
    check_code_size(variant, target, span)
    kernel = guards.assuming(variant.kernel, guards.required(variant.kernel, variant.when))
    kernel = pipeline.run(kernel, pipeline.tidying())
    num_warps = defaults.computing_warps(kernel, target, variant.options.num_warps)
    kernel = pipeline.run(kernel, pipeline.selecting(target, num_warps))
    # A cluster needs a grid that it divides, which only a declared grid lets the launcher check.
    cluster = (variant.options.cluster or 1) if variant.grid else 1
    exchanges = exchanging_programs(kernel) > 1  # then the variant itself asks for such a grid
    if exchanges and not _shares_operands(kernel, cluster):
        cluster = 1

    grid = _programs(variant)
    is_small = isinstance(grid, Constant) and grid.value <= _FEW_PROGRAMS

    starts_early = bool(variant.settled) and overlap.streams_settled(kernel, variant.settled or ())

    def entry(guard: guards.Guard, cluster: int, *, is_small: bool = is_small) -> Scheduled:
        request = Request(
            num_warps,
            variant.options.num_stages,
            target.shared_limit,
            cluster,
            exchanges,
            is_small,
            is_fallback=guard is not best,
            starts_early=starts_early,
        )
        guarded = guards.assuming(kernel, guard)
        fitted = _fit(guarded, backend, target, request)
        verify(fitted, target.threads(num_warps))  # only now must every wait be in place
        verify_registers(fitted, target, num_warps)
        conditions = guards.conditions(guard, variant.grid)
        if variant.grid and cluster_size(fitted) > 1 and not exchanges:
            conditions += (parse(f"({variant.grid[0]}) % {cluster} == 0"),)
        threads = target.threads(team_count(fitted) * num_warps + producer_warps(fitted))
        made = Scheduled(fitted, conditions, num_warps, threads.count)
        made = replace(made, least_shared_bytes=_share_for_tensor_memory(fitted, target))
        if made.shared_bytes > target.shared_ceiling:
            stages = _fitting_stages(guarded, backend, target, request)
            raise CompileError(_too_much_shared_memory(made, stages, variant, target, span))
        return made

    best, *others = guards.GuardSearch(kernel, backend, target, num_warps).guards(
        fast_only=fast_only
    )
    entries = [first := entry(best, cluster)]
    # Occupancy is worth nothing to a grid that cannot fill the GPU, and only the launcher knows.
    is_wasteful = first.kernel.budget and first.kernel.budget.small_grid_loss > _TOLERABLE_LOSS
    spreads = variant.settled is not None and overlap.could_crowd(first.kernel, target)
    if is_wasteful or spreads:
        few = overlap.most_lone_programs(cluster_size(first.kernel)) if spreads else NUM_SMS
        crowded = replace(first, guard=(*first.guard, Binary(">", grid, few)))
        lone = entry(best, cluster, is_small=True) if is_wasteful else first
        if spreads:
            least = max(overlap.lone_bytes(target), lone.least_shared_bytes)
            lone = replace(lone, least_shared_bytes=least)
        entries = [crowded, lone]
    entries += (entry(guard, cluster) for guard in others)
    if entries[-1].guard and not fast_only:
        entries.append(entry({}, 1))
    if variant.settled is not None:
        return [_overlapping(each, variant.settled, target) for each in entries]
    return entries


def _share_for_tensor_memory(kernel: Kernel, target: Target) -> int:
    """As large a part of shared memory as `kernel` takes of tensor memory.

    The GPU places programs with no regard to tensor memory, and one that finds too little waits.
    That is for ever, if those that hold it wait for this one. So none is let in that would.
    """
    if not (columns := tensor_columns(kernel)):
        return 0
    return target.shared_share(target.multiprocessor.tensor_columns // columns)


def _overlapping(entry: Scheduled, settled: frozenset[str], target: Target) -> Scheduled:
    """One that may not start early still admits the next, which may."""
    from tkc.passes.overlap import overlap_launches

    is_alone = entry.least_shared_bytes >= overlap.lone_bytes(target)
    is_spread = is_alone or not overlap.could_crowd(entry.kernel, target)
    starting = partial(overlap_launches, settled=settled if is_spread else ())
    return replace(entry, kernel=pipeline.run(entry.kernel, [starting]), overlaps=is_spread)


def _shares_operands(kernel: Kernel, cluster: int) -> bool:
    """Whether the programs of a cluster all load some tile for a dot."""
    agreement = Agreement(kernel, cluster)
    return any(agreement.on(load.pointer) for load in operand_loads(kernel))


def _programs(variant: Variant) -> Expression:
    """How many a launch has."""
    extents = variant.grid or tuple(map(Name, GRID))
    if all(isinstance(extent, Constant) for extent in extents):
        return Constant(prod(evaluate(extent, {}) for extent in extents))
    return reduce(partial(Binary, "*"), (x for x in extents if x != Constant(1)))


def _fit(kernel: Kernel, backend: Backend, target: Target, request: Request) -> Kernel:
    """The best form of `kernel` that fits in shared memory, or else the last that was tried.

    A schedule rests on an estimate of its shared memory. If that was too low, it gets less.
    """
    own = backend.passes(target, request.num_warps, request.cluster)
    while True:
        laid_out = pipeline.run(kernel, pipeline.scheduling(target, request, own))
        placed = _place(laid_out, target, own)
        excess, budget = shared_bytes(placed) - target.shared_limit, placed.budget
        if excess <= 0 or budget is None or budget.shared_bytes > request.shared_limit:
            return placed
        request = replace(request, shared_limit=budget.shared_bytes - excess)


def _place(kernel: Kernel, target: Target, own: pipeline.BackendPasses) -> Kernel:
    """Give conversions as much scratch as leaves room for the programs that are counted on."""
    programs = kernel.budget.programs if kernel.budget else 1
    is_alone = 2 * sum(buffer.bytes for buffer in allocations(kernel)) > target.shared_limit
    tried = []
    for budget in (_BUDGET_WHEN_ALONE, *_SCRATCH_BUDGETS) if is_alone else _SCRATCH_BUDGETS:
        tried.append(pipeline.run(kernel, pipeline.placing(budget, own)))
        if shared_bytes(tried[-1]) <= target.shared_share(programs):
            return tried[-1]
    return next((x for x in tried if shared_bytes(x) <= target.shared_limit), tried[-1])


def _fitting_stages(
    kernel: Kernel, backend: Backend, target: Target, request: Request
) -> int | None:
    """The most, below those requested, with which `kernel` fits in shared memory."""
    for stages in reversed(range(1, request.num_stages or 1)):
        fitted = _fit(kernel, backend, target, replace(request, num_stages=stages))
        if shared_bytes(fitted) <= target.shared_ceiling:
            return stages
    return None


def _too_much_shared_memory(
    entry: Scheduled, fitting_stages: int | None, variant: Variant, target: Target, span: SourceSpan
) -> Diagnostic:
    from tkc.driver.shared_memory import account

    notes = account(entry.kernel)
    if variant.description:
        notes.append(Note(f"compiled with {variant.description}"))
    advice = "use smaller blocks"
    if fitting_stages:
        advice = f"set `num_stages={fitting_stages}`, which fits, or use smaller blocks"
    elif entry.num_stages > 1:
        advice += ": not even one stage of these fits"
    return Diagnostic(
        f"`{entry.kernel.name}` needs {entry.shared_bytes} bytes of shared memory,"
        f" but the limit on {target.name} is {target.shared_ceiling}",
        span,
        help=advice,
        notes=tuple(notes),
    )
