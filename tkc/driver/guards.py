"""Find what a fast entry must ask of its arguments.

Suppose the best of every argument: addresses and integers that 16 divides, and indices that do not
wrap (see `signs`). That gives each access the widest form it can ever have. Then weaken one
supposition at a time, for as long as no access gets narrower. What is left is the guard, and the
entry is compiled from the guard alone, so it cannot rest on anything that the launcher does not
check.

Up to three entries come of this. The first has all that helps, masks that hold for whole vectors
included. The second gives up what matters least: it handles a ragged edge at run time, or, beside
a dot, any alignment of the other accesses. The last asks for nothing. One more goes before them
all if a copy engine could load a dot's operands, given what some sound calls will not meet.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from tkc.analysis.axis_info.analysis import AxisAnalysis, Trials
from tkc.analysis.axis_info.lattice import divisor_of
from tkc.analysis.dependence import operand_loads
from tkc.analysis.vectorization import adds_vectors, width
from tkc.artifact.expressions import Binary, Constant, Expression, leaves, parse
from tkc.backends import Backend
from tkc.driver.signs import Proof, launch_conditions, sign_proofs
from tkc.frontend.program import Grid
from tkc.ir import ops
from tkc.ir.core import Argument, Kernel, Op, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.target import Target
from tkc.ir.types import U64, Pointer
from tkc.layout import bits
from tkc.passes.canonical.dead_code import live_ops

# Each argument that it concerns, with what is then known of that; and each index that it keeps from
# being negative, with the proof.
Guard = dict[Value, Argument | Proof]
_MOST_LEAVES = 12
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}


def assuming(kernel: Kernel, guard: Guard) -> Kernel:
    known = _arguments(guard)
    arguments = tuple(known.get(argument, argument) for argument in kernel.arguments)
    return replace(_Assumer(guard).run(kernel), arguments=arguments)


class _Assumer(Rewriter):
    def __init__(self, guard: Guard) -> None:
        super().__init__()
        self.mapping.update(_arguments(guard).items())
        self.indices = _proofs(guard)

    def visit(self, op: Op) -> Replacement:
        new = self.copy(op)
        if op not in self.indices:
            return new
        nothing = (1,) * len(op.shape)
        return self.emit(ops.Promise(new, nothing, nothing, nonnegative=True))


def _arguments(guard: Guard) -> dict[Argument, Argument]:
    return {x: y for x, y in guard.items() if isinstance(x, Argument) and isinstance(y, Argument)}


def _proofs(guard: Guard) -> dict[Value, Proof]:
    return {index: proof for index, proof in guard.items() if isinstance(proof, Proof)}


def _without(guard: Guard, dropped: Collection[Value]) -> Guard:
    return {value: known for value, known in guard.items() if value not in dropped}


def required(kernel: Kernel, conditions: Sequence[Expression]) -> Guard:
    """What the launcher's own checks tell the compiler."""
    named = {argument.name: argument for argument in kernel.arguments}
    guard: Guard = {}
    for subject, relation, bound in (claim for each in conditions for claim in _claims(each)):
        if (argument := named.get(str(subject))) is None:
            continue
        known = _arguments(guard).get(argument, argument)
        if relation == "%":
            known = known.clone(divisor=max(known.divisor, divisor_of(bound)))
        elif argument.held.is_integer and argument.held != U64:  # the launcher compares signed
            if relation in (">", ">=", "=="):
                low = bound + 1 if relation == ">" else bound
                known = known.clone(low=low if known.low is None else max(low, known.low))
            if relation in ("<", "<=", "=="):
                high = bound - 1 if relation == "<" else bound
                known = known.clone(high=high if known.high is None else min(high, known.high))
        guard[argument] = known
    return guard


def _claims(condition: Expression) -> Iterator[tuple[Expression, str, int]]:
    match condition:
        case Binary("==", Binary("%", subject, Constant(modulus)), Constant(0)) if modulus:
            yield subject, "%", modulus
        case Binary(relation, subject, Constant(bound)) if relation in _MIRRORED:
            yield subject, relation, bound
        case Binary(relation, Constant(bound), subject) if relation in _MIRRORED:
            yield subject, _MIRRORED[relation], bound


def conditions(guard: Guard, grid: Grid | None = None) -> tuple[Expression, ...]:
    """`grid` is the kernel's own, if it declares one."""
    texts = []
    for old, new in _arguments(guard).items():
        if new.low is not None and new.low == new.high:
            texts.append(f"{old.name} == {new.low}")
            continue
        if new.divisor != old.divisor:
            texts.append(f"{old.name} % {new.divisor} == 0")
        if new.low != old.low:
            texts.append(f"{old.name} >= {new.low}")
        if new.high != old.high:
            texts.append(f"{old.name} <= {new.high}")
    signs = launch_conditions(_proofs(guard).values(), grid)
    return tuple(dict.fromkeys([*map(parse, texts), *signs]))


class GuardSearch:
    def __init__(self, kernel: Kernel, backend: Backend, target: Target, num_warps: int) -> None:
        self.bulk = backend.bulk_accesses(kernel, target, num_warps)
        blocks = (x for x in kernel.body.walk() if isinstance(x, ops.Access) and x.pointer.shape)
        accesses = [op for op in blocks if op in self.bulk or _widens(op, target)]
        self.kernel, self.accesses, self.target = kernel, accesses, target
        self.num_threads = target.threads(num_warps).count
        self.trials = Trials(_addressing(kernel, accesses))
        counts = (x for x in kernel.arguments if x.held.is_integer or isinstance(x.held, Pointer))
        self.open = [argument for argument in counts if argument in self.trials.ops]
        self.streamed = operand_loads(kernel)
        self.unguarded = self._known({})
        self.signs = sign_proofs(kernel, self.trials.ops, self.unguarded)

    def guards(self, *, fast_only: bool = False) -> Iterator[Guard]:
        """One for each entry, strongest first. The last is empty, unless it is `fast_only`."""
        strongest = self._strongest()
        if bolder := self._for_windows(strongest):
            yield self._weakest(bolder, self.accesses, whole_masks=True)
        best = self._weakest(strongest, self.accesses, whole_masks=True)
        yield best
        if fast_only:
            return
        operands = [op for op in self.accesses if op in self.streamed]
        surer = _without(best, _doubtful(best))
        second = self._weakest(surer, operands or self.accesses, whole_masks=bool(operands))
        if conditions(second) != conditions(best):
            yield second
        if conditions(second):
            yield {}

    def _known(self, guard: Guard) -> AxisAnalysis:
        return AxisAnalysis(self.kernel, _arguments(guard), self.trials, _proofs(guard))

    def _strongest(self) -> Guard:
        guard = {x: x.clone(divisor=max(x.divisor, self.target.vector_bytes)) for x in self.open}
        for bulk in self.bulk.values():
            for x in guard.keys() & bulk.positive:
                highs = (each for each in (bulk.limits.get(x), guard[x].high) if each is not None)
                high = min(highs, default=None)
                guard[x] = guard[x].clone(low=max(x.low or 0, 1), high=high)
        return dict([*guard.items(), *self.unit_strides().items(), *self.signs.items()])

    def _for_windows(self, guard: Guard) -> Guard | None:
        """`guard` with what a copy engine needs besides, if it can then load all operands."""
        operands = (
            self.bulk[op] for op in self.accesses if op in self.streamed and op in self.bulk
        )
        missed = [bulk for bulk in operands if bulk.unwrapped or bulk.divisors]
        known = self._known(guard) if missed else self.unguarded
        if not (missed := [bulk for bulk in missed if not bulk.qualifies(known)]):
            return None
        indices = [index for bulk in missed for index in bulk.unwrapped]
        proofs = sign_proofs(self.kernel, self.trials.ops, self.unguarded, indices)
        bolder = dict([*guard.items(), *(x for x in proofs.items() if _is_quick(x[1]))])
        for argument, divisor in (pair for bulk in missed for pair in bulk.divisors.items()):
            if isinstance(supposed := bolder.get(argument), Argument):
                bolder[argument] = supposed.clone(divisor=max(supposed.divisor, divisor))
        known = self._known(bolder)
        return bolder if all(bulk.qualifies(known) for bulk in missed) else None

    def unit_strides(self) -> Guard:
        """Where no axis is contiguous, guess that a stride is 1: that of the last axis with one."""
        guard: Guard = {}
        for access in self.accesses:
            if width(access, self.unguarded, self.target).coalesces:
                continue
            trials = {x: x.clone(low=1, high=1, divisor=1) for x in self.open if _may_be_one(x)}
            found = [
                (wide.axis, x)
                for x in trials
                if (wide := width(access, self._known({x: trials[x]}), self.target)).coalesces
            ]
            if found:
                _, stride = max(found, key=lambda pair: pair[0])
                guard[stride] = trials[stride]
        return guard

    def _weakest(self, guard: Guard, accesses: Sequence[ops.Access], *, whole_masks: bool) -> Guard:
        def speed(access: ops.Access, known: AxisAnalysis) -> tuple[int, ...]:
            found = self._speed(access, known)
            return found if whole_masks else found[:1]

        at_best = self._known(guard)
        best = {access: speed(access, at_best) for access in accesses}
        order = list(accesses)

        def suffices(trial: Guard) -> bool:
            known = self._known(trial)
            for access in order:
                if speed(access, known) < best[access]:
                    order.remove(access)
                    order.insert(0, access)  # the next trial is likely to slow the same one
                    return False
            return True

        for index in reversed(_doubtful(guard)):
            if suffices(trial := _without(guard, [index])):
                guard = trial
        for argument, known in _arguments(guard).items():
            guard = _weaken(guard, argument, known, suffices)
        # A bound on the grid makes division shorter, but that alone is not worth another entry.
        return {} if guard and not _arguments(guard) and suffices({}) else guard

    def _speed(self, access: ops.Access, known: AxisAnalysis) -> tuple[int, ...]:
        """What matters most to `access`, and then what matters next."""
        if access in self.bulk and self.bulk[access].qualifies(known):
            return (self.target.vector_bytes + 1,)  # better than any width
        wide = width(access, known, self.target)
        if access in self.streamed:
            return wide.masked_alike, wide.contiguous
        share = max(bits.volume(access.pointer.shape) // self.num_threads, 1)
        return min(wide.contiguous, share), min(wide.masked_alike, share)


def _widens(access: ops.Access, target: Target) -> bool:
    is_wide_atomic = isinstance(access, ops.Atomic) and adds_vectors(access, target)
    return is_wide_atomic or isinstance(access, ops.Load | ops.Store)


def _is_quick(proof: Proof) -> bool:
    """A long proof slows every launch, and is often so loose that large calls fail it."""
    return sum(1 for each in proof.conditions for _ in leaves(each)) <= _MOST_LEAVES


def _doubtful(guard: Guard) -> list[Value]:
    """The indices that a sound call may make negative, such as one with a negative shift."""
    return [index for index, proof in _proofs(guard).items() if not proof.is_sure]


def _weaken(
    guard: Guard, argument: Argument, known: Argument, suffices: Callable[[Guard], bool]
) -> Guard:
    if suffices(without := _without(guard, [argument])):
        return without
    if (known.low, known.high) != (argument.low, argument.high):
        unbounded = argument.clone(divisor=known.divisor)
        if suffices(guard | {argument: unbounded}):
            known = unbounded
    while known.divisor > argument.divisor:
        if not suffices(guard | {argument: (weaker := known.clone(divisor=known.divisor // 2))}):
            break
        known = weaker
    return guard | {argument: known}


def _may_be_one(argument: Argument) -> bool:
    low, high = argument.low, argument.high
    within = (low is None or low <= 1) and (high is None or high >= 1)
    return argument.held.is_integer and argument.divisor == 1 and within


def _addressing(kernel: Kernel, accesses: Sequence[ops.Access]) -> set[Op]:
    """The ops and arguments on which some address or mask depends."""
    roots: set[Op] = {value for access in accesses for value in (access.pointer, access.mask)}
    return live_ops(kernel.body, roots.__contains__)
