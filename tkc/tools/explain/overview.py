"""The schedule of a final kernel: its roles, channels and turns, and where its registers go."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tkc.analysis.demands import POINTWISE, is_block
from tkc.analysis.liveness import live_after
from tkc.driver.entries import Scheduled
from tkc.frontend.errors import count
from tkc.ir import channels, ops, transfers, turns
from tkc.ir.core import Op, Region, Value
from tkc.layout.shared import WORD
from tkc.tools.explain import wording
from tkc.tools.explain.losses import Survey
from tkc.tools.explain.misses import Case
from tkc.tools.explain.report import Finding, Miss

_LARGEST = 4  # the blocks that are named where registers run out


def describe_schedule(survey: Survey, num_warps: int) -> Iterator[tuple[str, str]]:
    """A heading and a sentence for each part."""
    roles, reasons = _roles(survey.kernel.body), survey.reasons([None], "role")
    keeps = [f", keeping {n} registers" for n in roles.registers or ()] if roles else []
    loading, computing = keeps or ("", "")
    yield "computing", count(num_warps, "warp") + computing
    if roles:
        busy = [op for op in roles.producer.walk() if _takes_threads(op)]
        work = f"threads make the {wording.places('load', busy)}"
        work = work if busy else "one thread starts every copy"
        warps = count(roles.producer_warps, "warp") + loading
        yield "loading", "; ".join((warps, work, *reasons))
        if roles.cluster > 1:
            yield "cluster", f"{roles.cluster} programs"
    elif survey.target.producers and survey.has_matrix_dots and survey.loops:
        reason = reasons[0] if reasons else "no loop has a load that they could make"
        yield "loading", f"no warps are set apart: {reason}"
    for each in survey.transfers.values():
        is_index = each.path == "registers" and roles and each.op in roles.producer.walk()
        if each.timing and not is_index:
            heading = "early" if each.path == "registers" else "channel"
            yield heading, f"{wording.line(each.op.span)}: {each.text}"
    loops = (survey.loops.get(op) for op in survey.ops if isinstance(op, turns.TakeTurn))
    if ordered := [loop for loop in loops if loop]:
        yield "turns", f"the warpgroups multiply in turn, in the {wording.places('loop', ordered)}"
    if survey.has_matrix_dots and (budget := survey.kernel.budget):
        each_has = f"about {budget.registers} registers and {wording.size(budget.shared_bytes)}"
        yield "planned for", f"{count(budget.programs, 'program')} at a time, with {each_has}"


def _roles(body: Region) -> channels.Roles | None:
    return next((op for op in body.ops if isinstance(op, channels.Roles)), None)


def _takes_threads(op: Op) -> bool:
    return isinstance(op, transfers.CopyAsync) or (isinstance(op, ops.Load) and bool(op.shape))


def spills(case: Case, entry: Scheduled, spilled: int, fixes: tuple[str, ...]) -> Iterator[Finding]:
    """`ptxas` gives one total. To tell the roles apart, the producer is assembled on its own."""
    body = entry.kernel.body
    shares = [("warps", body, spilled)]
    if roles := _roles(body):
        idle = roles.clone(consumer=Region((), ()))
        alone = replace(body, ops=tuple(idle if op is roles else op for op in body.ops))
        own = case.spill_bytes(replace(entry, kernel=replace(entry.kernel, body=alone)))
        own = min(own, spilled)
        shares = [
            ("loading warps", roles.producer, own),
            ("computing warps", roles.consumer, spilled - own),
        ]
    for warps, region, share in shares:
        if share:
            # A run of pointwise ops is done an element at a time, so it is no peak.
            live = live_after(region, lambda op: not (isinstance(op, POINTWISE) or op.regions))
            peak = max(live, key=lambda op: sum(map(_registers, {*live[op], *op.operands})))
            text = f"by estimate, the {warps} need most here"
            held = sorted(live[peak], key=lambda x: (-_registers(x), str(x.span)))[:_LARGEST]
            parts = [f"{_registers(x)} for {x.type} of {wording.line(x.span)}" for x in held]
            miss = Miss(f"the {warps} spill {wording.size(share)}", ("; ".join(parts),), fixes)
            yield Finding(peak.span, "spill", text, misses=(miss,))


def _registers(value: Value) -> int:
    if not is_block(value) or value.layout is None or isinstance(value, ops.Broadcast | ops.Splat):
        return 0
    return len(value.layout.registers) * value.element.size // WORD
