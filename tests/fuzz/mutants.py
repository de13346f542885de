"""Check the verifier against the simulator: a damaged schedule that it accepts must not hang.

    python tests/fuzz/mutants.py 0 500 [sm_100a]

Each seed compiles a kernel of `schedules`, and changes its finished IR in one or two places. It is
then simulated whatever the verifier says, and the last line counts each pair of verdicts.
"""

import random
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

sys.path += map(str, Path(__file__).resolve().parents[1:3])

from fuzz.compare import any_schedule
from fuzz.schedules import generate_schedule
from fuzz.sums import generate_sums

import tkc
from tkc.driver import entries
from tkc.ir import channels, ops, relay, tensor_memory, transfers, turns
from tkc.ir.core import Region
from tkc.ir.rewrite import Rewriter, inputs, rewrite
from tkc.ir.text import print_ir
from tkc.ir.types import U64
from tkc.ir.verifier import verify, verify_structure
from tkc.layout import shared
from tkc.passes import pipeline
from tkc.simulator import scheduler
from tkc.support.errors import InternalError
from tkc.support.targets import WITH_TENSOR_MEMORY

ACCEPTED, REFUSED = "accepted", "refused"
ENDS, HANGS, MISUSES, FAULTS = "ends", "hangs", "misuses tensor memory", "faults in another way"
_FILLS = channels.FillSlot | channels.PublishCopies
_SIGNALS = _FILLS | channels.Release | relay.Post | turns.PassTurn
_WAITS = channels.Acquire | channels.Await | relay.Collect | turns.TakeTurn


class _Reordered(Rewriter):
    def __init__(self, region, new_ops):
        super().__init__()
        self.old, self.new = region, replace(region, ops=tuple(new_ops))

    def rebuild(self, region):
        return super().rebuild(self.new if region is self.old else region)


def _pick(rng, kernel, kinds):
    """The ops of a region, and the place among them of one of these kinds."""
    regions = kernel.body.nested()
    found = [(r, i) for r in regions for i, op in enumerate(r.ops) if isinstance(op, kinds)]
    return rng.choice(found) if found else (Region((), ()), None)


def _drop(rng, kernel, warps):
    region, at = _pick(rng, kernel, _SIGNALS | turns.TakeTurn)
    return _Reordered(region, (op for i, op in enumerate(region.ops) if i != at)).run(kernel)


def _move(rng, kernel, warps):
    """Put a signal later, or a wait earlier."""
    region, at = _pick(rng, kernel, _SIGNALS | _WAITS)
    if at is None:
        return kernel
    moved = list(region.ops)
    op = moved.pop(at)
    first = max((i + 1 for i, other in enumerate(moved) if other in inputs(op)), default=0)
    is_signal = isinstance(op, _SIGNALS)
    moved.insert(rng.randint(at, len(moved)) if is_signal else rng.randint(first, at), op)
    return _Reordered(region, moved).run(kernel)


def _repeat_a_wait(rng, kernel, warps):
    region, at = _pick(rng, kernel, _WAITS)
    copies = [op.clone() for op in region.ops[at:][:1]]
    return _Reordered(region, (*region.ops[:at], *copies, *region.ops[at:])).run(kernel)


def _fewer_slots(rng, kernel, warps):
    channel = rng.choice([op for op in kernel.body.walk() if isinstance(op, channels.Channel)])
    layout = shared.row_major((2 * rng.randint(1, min(channel.slots, 3)),), U64.size)
    words = transfers.allocation(channel.barriers)
    return rewrite(
        kernel, lambda b, op: b.emit(op.clone(shared_layout=layout)) if op is words else None
    )


def _add_turns(rng, kernel, warps):
    """Round a loop, with the gap anywhere in it."""
    roles = next((op for op in kernel.body.ops if isinstance(op, channels.Roles)), None)
    role = roles.consumer if roles else kernel.body
    loops = [op for op in role.walk() if isinstance(op, ops.For | ops.Loop) and op.body.ops]
    if warps < 8 or not loops or any(isinstance(x, turns.TurnOp) for x in role.ops):
        return kernel
    loop = rng.choice(loops)
    passed, taken = sorted(rng.choices(range(len(loop.body.ops)), k=2))
    before = {role.ops[0]: [turns.StartTurns()], loop.body.ops[passed]: [turns.PassTurn()]}
    for op in (loop, loop.body.ops[taken]):
        before.setdefault(op, []).append(turns.TakeTurn())

    def insert(b, op):
        for new in before.get(op, ()):
            b.emit(new)
        copied = b.copy(op)
        if op is loop:
            b.emit(turns.PassTurn())
        if op is role.ops[-1]:
            b.emit(turns.EndTurns())
        return copied

    return rewrite(kernel, insert)


def _add_a_barrier(rng, kernel, warps):
    region, at = _pick(rng, kernel, turns.TakeTurn | turns.PassTurn)
    at = rng.randint(0, len(region.ops))
    return _Reordered(region, (*region.ops[:at], ops.Barrier(), *region.ops[at:])).run(kernel)


def _hasten(rng, kernel, warps):
    """Drop a barrier, or leave one more dot running."""
    region, at = _pick(rng, kernel, ops.Barrier | channels.WaitDots)
    if at is None:
        return kernel
    op = region.ops[at]
    weaker = [op.clone(pending=op.pending + 1)] if isinstance(op, channels.WaitDots) else []
    return _Reordered(region, (*region.ops[:at], *weaker, *region.ops[at + 1 :])).run(kernel)


def _use_tensor_memory_later(rng, kernel, warps):
    region, at = _pick(rng, kernel, tensor_memory.WriteTensor | tensor_memory.TensorDot)
    if at is None:
        return kernel
    moved = list(region.ops)
    moved.insert(rng.randint(at, len(moved) - 1), moved.pop(at))
    return _Reordered(region, moved).run(kernel)


_MUTATIONS = {
    _drop: 1, _move: 3, _repeat_a_wait: 0.5, _fewer_slots: 3, _add_turns: 4, _add_a_barrier: 1,
}  # fmt: skip
_OF_TENSOR_MEMORY = {
    _drop: 1, _move: 3, _repeat_a_wait: 0.5, _fewer_slots: 2, _hasten: 3,
    _use_tensor_memory_later: 2,
}  # fmt: skip


def try_mutant(seed, target="sm_90"):
    """What the verifier and the simulator say, or `None` if the seed gives no mutant."""
    generate, mutations = generate_schedule, _MUTATIONS
    if target in WITH_TENSOR_MEMORY:
        generate, mutations = generate_sums, _OF_TENSOR_MEMORY
    case, refusals = replace(generate(seed), fast_only=True), []
    placing = pipeline.placing

    def damaged(*arguments, **keywords):
        return [*placing(*arguments, **keywords), mutate]

    def mutate(kernel):
        if not any(isinstance(op, channels.Channel) for op in kernel.body.walk()):
            raise _NoMutant
        warps = max(1 << len(op.layout.warp) for op in kernel.body.walk() if op.layout)
        rng, whole = random.Random(seed), print_ir(kernel)
        for mutation in rng.choices(list(mutations), list(mutations.values()), k=2):
            kernel = mutation(rng, kernel, warps)
        if print_ir(kernel) == whole:
            raise _NoMutant
        return kernel

    def judge(kernel, threads):
        verify_structure(kernel)
        try:
            verify(kernel, threads)
        except InternalError as error:
            refusals.append(error)

    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore", category=tkc.CompileWarning),
        any_schedule(seed),
        mock.patch.object(pipeline, "placing", damaged),
        mock.patch.object(entries, "verify", judge),
        mock.patch.object(scheduler, "_IDLE_ROUNDS", 20),  # these kernels poll only barriers
    ):
        (path := Path(folder) / "fuzzed.tk").write_text(case.source)
        try:
            manifest = tkc.compile(path, sm=target, out_dir=folder, fast_only=True, cache=False)
            for trial in case.trials:
                tkc.load(manifest, device="sim").fuzzed(**case.arguments(trial)[0])
        except (_NoMutant, tkc.CompileError, tkc.LaunchError):
            return None
        except tkc.KernelFault as fault:
            misuses = "tensor memory" in str(fault)
            outcome = HANGS if "deadlock" in str(fault) else MISUSES if misuses else FAULTS
        else:
            outcome = ENDS
    return REFUSED if refusals else ACCEPTED, outcome


class _NoMutant(Exception):
    pass


def main():
    counts = Counter()
    for seed in range(*map(int, sys.argv[1:3])):
        if verdict := try_mutant(seed, *sys.argv[3:]):
            counts[verdict] += 1
            if verdict[0] == ACCEPTED and verdict[1] != ENDS:
                print(f"== seed {seed}: {' and '.join(verdict)}", flush=True)
    print(", ".join(f"{count} {' and '.join(each)}" for each, count in counts.most_common()))
    return counts[ACCEPTED, HANGS] + counts[ACCEPTED, MISUSES] > 0


if __name__ == "__main__":
    sys.exit(main())
