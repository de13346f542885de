"""Run a launch with the checks that cost time: those of `tkc check`.

Any run of the interpreter sees an access outside every argument, a broken promise, a failed
`assert` and a deadlock. A `CheckedProgram` also sees:

    an access that leaves its own argument and lands in another
    a race between programs                                         see `races`
    a signed overflow that reaches an address or an index           see `overflow`
    a read of an op's `empty` memory that nothing has written       see `unwritten`

What atomics order depends on who comes first. A program that reads a total after adding to it is
right if it happens to be the last, so a kernel that has atomics runs again, last program first.
"""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Sequence
from functools import cache, partial

import numpy as np

from tkc.analysis.points_to import PointsTo
from tkc.host_memory import HostMemory, Span, host_bytes
from tkc.interpreter.collectives import Arrays
from tkc.interpreter.debugging import show
from tkc.interpreter.faults import Fault, coordinates, nth_true
from tkc.interpreter.grid import program_ids, run_programs
from tkc.interpreter.memory import GlobalMemory
from tkc.interpreter.numerics import Array, bits_of, from_bits
from tkc.interpreter.overflow import Marks
from tkc.interpreter.program import Entered, Grid, Launch, Pause, Program
from tkc.interpreter.races import Knowledge, Race, RaceDetector
from tkc.interpreter.unwritten import Unwritten
from tkc.ir import ops
from tkc.ir.core import Kernel, Value
from tkc.ir.numbers import Immediate
from tkc.ir.op_set import KnownOp
from tkc.ir.types import Block
from tkc.support.diagnostics import Note


def check_kernel(
    kernel: Kernel,
    arguments: Sequence[Immediate],
    grid: Grid,
    *,
    spans: Collection[Span],
    sm: int,
    unwritten: Unwritten | None = None,
) -> None:
    """As `run_kernel`. Only the spans that the kernel writes may be `writable`."""
    launch = Launch(kernel, arguments, grid, GlobalMemory(HostMemory(spans)), sm)
    unwritten = unwritten or Unwritten()

    def run(pids: Iterable[Grid], unwritten: Unwritten, *, quiet: bool) -> None:
        watch = _Watch(kernel, launch.memory.host, unwritten, quiet)
        run_programs((CheckedProgram(launch, pid, watch) for pid in pids), launch)

    if grid == (1, 1, 1) or not any(isinstance(op, ops.Atomic) for op in kernel.body.walk()):
        run(program_ids(grid), unwritten, quiet=False)
        return
    outputs = [host_bytes(range(span.address, span.end)) for span in spans if span.writable]
    before = [output.copy() for output in outputs]
    unwritten_before = unwritten.copy()
    run(program_ids(grid), unwritten, quiet=False)
    after = [output.copy() for output in outputs]
    _fill(outputs, before)
    run(reversed(list(program_ids(grid))), unwritten_before, quiet=True)
    _fill(outputs, after)


def _fill(outputs: Sequence[Array], contents: Sequence[Array]) -> None:
    for output, content in zip(outputs, contents, strict=True):
        output[...] = content


class _Watch:
    """What the programs of one run share. If it is `quiet`, they print nothing."""

    def __init__(self, kernel: Kernel, host: HostMemory, unwritten: Unwritten, quiet: bool) -> None:
        self.host, self.unwritten, self.quiet = host, unwritten, quiet
        self.used = {operand for op in kernel.body.walk() for operand in op.operands}
        self.used |= {result for region in kernel.body.nested() for result in region.results}
        accesses = (op for op in kernel.body.walk() if isinstance(op, ops.Access))
        grain = min((op.accessed.element.size for op in accesses), default=1)
        self.races = RaceDetector((span for span in host.spans if span.writable), grain)
        self.reach = cache(partial(_reach, self.host, PointsTo(kernel)))


def _reach(host: HostMemory, points_to: PointsTo, pointer: Value) -> HostMemory:
    """The memory of the arguments that `pointer` comes from; all of it, if those are not known."""
    names = {name.removesuffix(".ptr") for name in points_to[pointer]}
    own = [span for span in host.spans if span.name in names]
    return HostMemory(own) if own and len(own) == len(names) else host


class CheckedProgram(Program):
    def __init__(self, launch: Launch, pid: Grid, watch: _Watch) -> None:
        super().__init__(launch, pid)
        self._watch = watch
        self._knowledge = Knowledge(pid)
        self._marks = Marks()

    def _evaluate(self, op: KnownOp) -> Array | Arrays:
        match op:
            case ops.Print() if self._watch.quiet:
                return ()
            case ops.Load() | ops.Store() | ops.Atomic():
                self._check_access(op)
            case ops.Take(_, index) | ops.Histogram(index):
                self._check_overflow(self._values[index], np.True_, "index")
        result = super()._evaluate(op)
        if not isinstance(op.type, Block):
            return result
        result = np.asarray(result)
        self._marks.follow(op, result, self._values)
        return result

    def _enter(self, op: Entered) -> Generator[Pause, None, Array | Arrays]:
        if isinstance(op, ops.Reduce | ops.Scan) and any(x.element.is_integer for x in op.inputs):
            return self._marks.fold(op, self._arrays(op.inputs), partial(self._combine, op.combine))
        return (yield from super()._enter(op))

    def _counter(self, loop: ops.For, i: int) -> Array:
        counter = super()._counter(loop, i)
        if self._marks.any(start := self._values[loop.start]):
            self._marks.set(counter, self._marks.of(start))
        return counter

    def _check_access(self, op: ops.Load | ops.Store | ops.Atomic) -> None:
        pointer, mask = self._arrays((op.pointer, op.mask))
        if self._marks.any(pointer):
            # A tile masks an index that has wrapped, and then the mask is as wrong as the address.
            self._check_overflow(pointer, mask | self._marks.of(mask).astype(bool), "address")
        size, writes = op.accessed.element.size, not isinstance(op, ops.Load)
        GlobalMemory(self._watch.reach(op.pointer)).check(pointer, mask, size, write=writes)

        races, who, addresses = self._watch.races, self._knowledge, pointer[mask]
        try:
            if isinstance(op, ops.Atomic):
                races.atomic(who, op, addresses)
            elif isinstance(op, ops.Store):
                new = bits_of(self._values[op.value])[mask]
                races.store(who, op, addresses, new != self._watch.host.load(addresses, new.dtype))
            elif not op.races:
                races.load(who, op, addresses)
        except Race as race:
            raise self._report(op, race) from None
        self._check_written(op, addresses)

    def _check_written(self, op: ops.Load | ops.Store | ops.Atomic, addresses: Array) -> None:
        watch, size = self._watch, op.accessed.element.size
        is_exchange = isinstance(op, ops.Atomic) and op.function == "xchg"
        if isinstance(op, ops.Store) or (is_exchange and op not in watch.used):
            watch.unwritten.write(addresses, size)
        elif (position := watch.unwritten.first_in(addresses, size)) is not None:
            place = watch.reach(op.pointer).describe(int(addresses[position]))
            raise Fault(
                f"this {_kind(op)} reads `empty` memory that nothing has written, at {place}",
                nth_true(self._values[op.mask], position),
                help="write it first, mask it out, or have the op make it with `zeros`",
            )

    def _check_overflow(self, x: Array, used: Array | np.bool_, what: str) -> None:
        marks = self._marks.of(x)
        if (reaches := marks.astype(bool) & used).any():
            element = nth_true(reaches)
            overflow = marks[element]
            raise Fault(
                f"a signed overflow reaches this {what}",
                element,
                help="widen an operand first, with `.to(i64)`; to wrap on purpose, use `u32`",
                notes=(Note(str(overflow), overflow.op.span),),
            )

    def _report(self, op: ops.Load | ops.Store | ops.Atomic, race: Race) -> Fault:
        element = nth_true(self._values[op.mask], race.position)
        address, number = self._values[op.pointer][element], op.accessed.element
        held = from_bits(self._watch.host.load(address, f"u{number.size}"), number)
        label = f"memory holds {show(held, number)}"
        if not isinstance(op, ops.Load):
            label += f", and the value is {show(self._values[op.value][element], number)}"
        other, pid, _ = race.earlier
        return Fault(
            f"this {_kind(op)} races with program {coordinates(pid)} "
            f"at {self._watch.host.describe(int(address))}",
            element,
            label=label,
            help=_advice(op, other),
            notes=(Note(f"program {coordinates(pid)} makes this {_kind(other)}", other.span),),
        )


def _kind(op: ops.Access) -> str:
    return type(op).__name__.lower()


def _advice(*pair: ops.Access) -> str:
    if any(isinstance(op, ops.Atomic) and op.scope == "cta" for op in pair):
        return '`scope="cta"` is atomic only within one program'
    if any(isinstance(op, ops.Atomic) for op in pair):
        return "use atomics for both, or `volatile=True` for a load that may see either value"
    return "give each program its own elements, or order them with atomics that release and acquire"
