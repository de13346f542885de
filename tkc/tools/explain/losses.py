"""The fast paths that a final kernel lacks, each with the reasons that the passes left for it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

from tkc.analysis.demands import POINTWISE
from tkc.analysis.dependence import has_widened, in_loops
from tkc.driver.backend import pick_backend
from tkc.driver.shared_memory import padding
from tkc.frontend.errors import count
from tkc.ir import channels, ops, transfers, turns
from tkc.ir.atoms import MatrixAtom, SharedFma
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.remarks import Decision
from tkc.ir.target import Target
from tkc.ir.tensor_memory import TensorDot
from tkc.layout.shared import WORD
from tkc.passes.select.select_atoms import is_bound_by_widening, is_tiny_batch
from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record
from tkc.tools.explain import flight, on_chip, wording
from tkc.tools.explain.transfers import Transfer, global_transfers

Kind = Decision | Literal["width", "shared width"]
_PORTABLE = "`--portable` forbids Hopper's own instructions"
_MOVES = (transfers.Convert, transfers.ReadShared, transfers.WriteShared, transfers.TakeShared)


@record
class Loss:
    op: Op
    kind: Kind
    text: str
    causes: tuple[str, ...]
    degree: int = 1  # a fix must lower it


class Survey:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target, self.ops = kernel, target, list(kernel.body.walk())
        self.loops, self.running = in_loops(kernel.body), flight.running_dots(kernel.body)
        self.transfers = global_transfers(kernel, target)
        dots = [op for op in self.ops if isinstance(op, ops.Dot)]
        self.has_matrix_dots = any(isinstance(dot.atom, MatrixAtom) for dot in dots)
        self.unrestricted = pick_backend(target.name).target(target.name, portable=False)
        self.is_restricted = target != self.unrestricted and bool(self.unrestricted.copy_engine)
        self._has_hopper = any(atom.is_asynchronous for atom in self.unrestricted.atoms)
        writes = (op for op in self.ops if isinstance(op, transfers.WriteShared))
        # What the loading warps write into a channel holds up no dot.
        self._writes = [op for op in writes if not transfers.allocation(op.view).channel]
        self.skewed = flight.skewed_loops(kernel.body)
        repeated = (op for loop in self.skewed for op in loop.body.ops)
        self._skewed = {op.span for op in repeated if isinstance(op, ops.Dot)}
        self.losses = [
            *(loss for each in self.transfers.values() for loss in self._of_transfer(each)),
            *(loss for dot in dots for loss in self._of_dot(dot)),
            *(loss for op in self.ops for loss in self._of_other(op)),
        ]

    def reasons(self, spans: Iterable[SourceSpan | None], *decisions: Decision) -> tuple[str, ...]:
        spans = set(spans)
        found = (x for x in self.kernel.remarks if x.span in spans and x.decision in decisions)
        return tuple(dict.fromkeys(map(wording.reason, found)))

    def degree(self, like: Loss) -> int:
        """Of the loss that `like` is in another form of this kernel."""
        if like.kind == "engine":  # it is no cure that the scheduler then prefers threads anyway
            paths = {each.path for op, each in self.transfers.items() if op.span == like.op.span}
            return int(paths != {"TMA"})
        same = (x for x in self.losses if (x.kind, x.op.span) == (like.kind, like.op.span))
        return max((loss.degree for loss in same), default=0)

    def _hopper_reasons(self, op: Op, decision: Decision) -> tuple[str, ...]:
        return (_PORTABLE,) if self.is_restricted else self.reasons([op.span], decision)

    def _of_transfer(self, transfer: Transfer) -> Iterator[Loss]:
        op = transfer.op
        if transfer.by_threads and (cause := transfer.obstacle):
            text = f"narrower than {count(transfer.widest * transfer.size, 'byte')}"
            degree = max(transfer.widest // transfer.vector, 1)
            if not transfer.is_coalesced:
                text, degree = "not coalesced", 2 * degree
            yield Loss(op, "width", text, (cause,), degree)
        if transfer.is_late:
            causes = self.reasons([op.span, None], "lead", "depth")
            if transfer.buffer and (padded := padding(transfer.buffer)):
                causes += (f"each stage is {padded}",)
            yield Loss(op, "lead", "not pipelined", causes)
        could_use_tma = self.unrestricted.copy_engine and self.has_matrix_dots
        if transfer.path == "cp.async" and could_use_tma and not self.reasons([op.span], "copier"):
            yield Loss(op, "engine", "not by TMA", self._hopper_reasons(op, "engine"))

    def _of_dot(self, dot: ops.Dot) -> Iterator[Loss]:
        if dot.atom == SharedFma() and not is_tiny_batch(dot, self.target):
            yield Loss(dot, "atom", "not on tensor cores", self.reasons([dot.span], "atom"), 2)
        if not isinstance(dot.atom, MatrixAtom):
            return
        if self._has_hopper and not dot.atom.reads_in_place and not is_bound_by_widening(dot):
            best = "tcgen05" if self.target.atoms[0].uses_tensor_memory else "wgmma"
            yield Loss(dot, "atom", f"not on {best}", self._hopper_reasons(dot, "atom"))
        route = [op for op in self._route(dot) if op in self.loops]
        if crossings := [op for op in route if self._crosses(op)]:
            causes = [*self.reasons((op.span for op in (dot, *route)), "space")]
            for op in route:
                if isinstance(op, transfers.TakeShared):
                    causes.append(f"{wording.line(op.span)} gathers it an element at a time")
                elif isinstance(op, transfers.Convert) and op.scratch:
                    causes.append(f"{wording.line(op.span)} needs it in other warps")
            text = "an operand goes from registers through shared memory"
            yield Loss(dot, "space", text, tuple(dict.fromkeys(causes)), len(crossings))

    def _crosses(self, op: Op) -> bool:
        """A load that no copy makes has its own loss, even if it is made an iteration ahead."""
        if isinstance(op, transfers.WriteShared):
            loop = self.loops[op]
            ahead = dict(zip(loop.carried, loop.following, strict=True))
            return not isinstance(ahead.get(op.value, op.value), ops.Load)
        return isinstance(op, transfers.Convert) and op.scratch is not None

    def _route(self, dot: ops.Dot) -> list[Op]:
        """The ops by which the operands get to `dot`. A row or a column is too little to count."""
        found = [dot.a, dot.b]
        for op in found:
            sources: list[Value] = []
            if isinstance(op, transfers.View):
                sources = [x for x in self._writes if transfers.allocation(x.view) is op.buffer]
            elif isinstance(op, (*POINTWISE, *_MOVES)):
                sources = [x for x in op.operands if sum(n > 1 for n in x.shape) > 1]
            elif isinstance(op, ops.Result) and isinstance(op.source, ops.If):
                sources = [arm.results[op.index] for arm in op.source.regions]
            found += (source for source in sources if source not in found)
        return found

    def _of_other(self, op: Op) -> Iterator[Loss]:
        loop = self.loops.get(op)
        if loop and on_chip.writes_part_words(op, self.target):
            cause = "no two neighbours in the buffer are held by one thread"
            yield Loss(op, "shared width", f"writes under {WORD} bytes at a time", (cause,))
        if not isinstance(op, channels.WaitDots):
            return
        done, left = flight.retired(op, self.running[op])
        if left or not done or self.loops.get(dot := done[-1]) is not loop:
            return
        if loop and any(isinstance(inner, turns.TakeTurn) for inner in loop.body.walk()):
            return  # the other warpgroups keep the tensor cores busy
        if isinstance(dot, TensorDot) and self.kernel.budget and self.kernel.budget.programs > 1:
            return  # and here the other programs do
        if dot.span in self._skewed:
            return  # only the first or the last iteration, which has nothing to run beside
        if isinstance(dot, ops.Dot) and has_widened(dot):
            return  # its products ran while its operand was made
        causes = self.reasons([dot.span], "flight")
        if other := flight.independent_dot(op, self.kernel.body, loop):
            rival = f"the next {wording.places('dot', [other])}"
            causes = causes or (f"{wording.line(op.span)} waits for it, but {rival} could start",)
        if other or (causes and loop):
            causes += self.reasons([loop.span], "turns") if loop else ()
            yield Loss(dot, "flight", "awaited with no other dot in flight", causes)
