"""The schedule of a final kernel: its roles, channels and turns, and where its registers go."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tkc.analysis.demands import POINTWISE
from tkc.analysis.liveness import live_after
from tkc.driver.entries import Scheduled
from tkc.frontend.errors import count
from tkc.ir import channels, ops, relay, turns
from tkc.ir.core import Argument, Op, Region, Value
from tkc.ir.tensor_memory import TensorBuffer, is_issuers
from tkc.ir.types import Block
from tkc.layout.shared import WORD
from tkc.tools.explain import wording
from tkc.tools.explain.losses import Survey
from tkc.tools.explain.misses import Case
from tkc.tools.explain.report import Finding, Miss

_LARGEST = 4  # the blocks that are named where registers run out


def describe_schedule(survey: Survey, num_warps: int) -> Iterator[tuple[str, str]]:
    """A heading and a sentence for each part."""
    roles, reasons = _roles(survey.kernel.body), survey.reasons([None], "role")
    produced = set(roles.producer.walk()) if roles else set()
    keeps = [f", keeping {n} registers" for n in roles.registers or ()] if roles else []
    loading, computing = keeps or ("", "")
    yield "computing", count(num_warps, "warp") + computing
    if roles and roles.teams > 1:
        yield "teams", "two of those take iterations in turn, so epilogues run beside products"
    if roles:
        busy = [op for op in produced if op in survey.transfers and survey.transfers[op].by_threads]
        work = f"threads make the {wording.places('load', busy)}"
        work = work if busy else "one thread starts every copy"
        issued = [op for op in survey.ops if isinstance(op, ops.Dot) and is_issuers(op)]
        warps = count(roles.producer_warps - bool(issued), "warp") + loading
        yield "loading", "; ".join((warps, work, *reasons))
        if issued:
            yield "issuing", f"1 warp, for the {wording.places('dot', issued)}; {_overlap(issued)}"
        if posts := [op for op in survey.ops if isinstance(op, relay.Post)]:
            yield "relayed", f"the loading warps wait for the {wording.places('scalar', posts)}"
    elif reasons:
        yield "loading", f"no warps are set apart: {reasons[0]}"
    if (programs := channels.cluster_size(survey.kernel)) > 1:
        yield "cluster", f"{programs} programs"
    for each in survey.transfers.values():
        is_index = each.path == "registers" and each.op in produced
        if each.timing and not is_index:
            heading = "early" if each.path == "registers" else "channel"
            yield heading, f"{wording.line(each.op.span)}: {each.text}"
    taken = {op.span for op in survey.ops if isinstance(op, turns.TakeTurn)}
    if ordered := [loop for loop in survey.loops.values() if loop.span in taken]:
        yield "turns", f"the warpgroups multiply in turn, in the {wording.places('loop', ordered)}"
    if survey.skewed:
        where = wording.places("loop", survey.skewed)
        yield "skewed", f"a product runs beside the next iteration's arithmetic, in the {where}"
    if survey.has_matrix_dots and (budget := survey.kernel.budget):
        each_has = f"about {budget.registers} registers and {wording.size(budget.shared_bytes)}"
        yield "planned for", f"{count(budget.programs, 'program')} at a time, with {each_has}"


def _overlap(issued: list[ops.Dot]) -> str:
    slots = max(dot.acc.slots for dot in issued if isinstance(dot.acc, TensorBuffer))
    beside = ", so epilogues run beside products" if slots > 1 else ""
    return f"sums have {count(slots, 'slot')} in tensor memory{beside}"


def _roles(body: Region) -> channels.Roles | None:
    return next((op for op in body.ops if isinstance(op, channels.Roles)), None)


def spills(case: Case, entry: Scheduled, spilled: int, fixes: tuple[str, ...]) -> Iterator[Finding]:
    """`ptxas` gives one total. To tell the roles apart, the producer is assembled on its own."""
    body = entry.kernel.body
    shares = {"warps": (body, spilled)}
    if roles := _roles(body):
        idle = roles.clone(consumer=Region((), ()))
        alone = replace(body, ops=tuple(idle if op is roles else op for op in body.ops))
        kernel = replace(entry.kernel, body=alone)
        own = case.spill_bytes(replace(entry, kernel=kernel), case.target)
        shares = {"loading warps": (roles.producer, min(own, spilled))}
        shares["computing warps"] = roles.consumer, max(spilled - own, 0)
    for warps, (region, share) in shares.items():
        if share:
            peak, live = _peak(region)
            blocks = sorted((x for x in live if x.shape), key=lambda x: (-live[x], str(x.span)))
            parts = [f"{live[x]} for the {x.type} of {wording.line(x.span)}" for x in blocks]
            scalars = sum(not x.shape for x in live)
            cause = f"each thread needs {', '.join([*parts[:_LARGEST], f'{scalars} for scalars'])}"
            miss = Miss(f"the {warps} spill {wording.size(share)}", (cause,), fixes)
            text = f"the {warps} need most registers here, by estimate"
            yield Finding(peak.span, "spill", text, misses=(miss,))


def _peak(role: Region) -> tuple[Op, dict[Value, int]]:
    """Where it needs most registers, and how many each value takes there."""
    # A run of pointwise ops is done an element at a time, so it is no peak.
    after = live_after(role, lambda op: not (isinstance(op, POINTWISE) or op.regions))
    before = {op: (live - {op}).union(op.operands) for op, live in after.items()}
    peak, live = max((*before.items(), *after.items()), key=lambda x: sum(map(_registers, x[1])))
    return peak, {value: size for value in live if (size := _registers(value))}


def _registers(value: Value) -> int:
    is_free = isinstance(value, Argument | ops.Const | ops.Broadcast | ops.Splat)
    if is_free or not isinstance(value.type, Block):
        return 0
    if value.layout and value.shape:
        return len(value.layout.registers) * value.element.size // WORD
    return int(not value.shape)  # indices have no layout: each user works them out
