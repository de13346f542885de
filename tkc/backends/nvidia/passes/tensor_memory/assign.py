"""Rewrite dots to work in tensor memory, with the writes and reads that they then need.

The walk knows which values are *stored* there, and which of those no register holds yet. A stored
value is read when an op first needs it, or when its columns are about to be written and it is still
needed. A loop or a branch hands such a value on by leaving it in its buffer:

    for ..., acc = zeros:                       write(O, zeros)
        s = dot(q, k)                           for ...:
        acc = dot(f(s), v, acc * g(s))              dot(q, k) -> S
    store(acc)                          ->          s = read(S);  write(O, read(O) * g(s))
                                                    write(P, f(s));  O += dot(P, v)
                                                store(read(O))
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

from tkc.analysis.demands import demand, is_block
from tkc.backends.nvidia.blackwell import Tcgen05, Tcgen05Issued
from tkc.backends.nvidia.hardware import DOT_BARRIERS, WARP_SIZE
from tkc.backends.nvidia.passes.tensor_memory.columns import (
    FIRST_SCALE,
    Columns,
    Place,
    is_tensor_dot,
    operand_columns,
)
from tkc.backends.nvidia.passes.tensor_memory.issuer import Issuing
from tkc.ir import channels, ops, transfers
from tkc.ir import tensor_memory as tensor
from tkc.ir.builder import OpenRegion
from tkc.ir.core import AnyOp, Kernel, Op, Region, Value
from tkc.ir.counting import has_first, may_not_run
from tkc.ir.rewrite import Replacement, Rewriter, free_values, inputs
from tkc.ir.tensor_memory import TensorBuffer
from tkc.ir.transfers import view_of
from tkc.ir.types import BOOL, U64
from tkc.layout import shared
from tkc.layout.distributed import Layout, Threads
from tkc.passes.canonical.simplify import constant

Homes = Mapping[int, TensorBuffer]  # of the results of a loop or a branch that stay stored


def assign(kernel: Kernel, issuing: Issuing, columns: Columns) -> Kernel:
    b = _Assigner(kernel, issuing, columns)
    b.inline(kernel.body)
    if not any(isinstance(op, channels.Roles) for op in kernel.body.ops):
        b.emit(tensor.FreeTensorMemory(b.memory))
    return replace(kernel, body=b.current.finish())


class _Assigner(Rewriter):
    def __init__(self, kernel: Kernel, issuing: Issuing, columns: Columns) -> None:
        super().__init__()
        self.issuing, self.columns = issuing, columns
        self.stored: dict[Value, TensorBuffer] = {}
        self.unread: set[Value] = set()
        self.slot: dict[Value | None, Value] = {}  # of each channel of sums, the one in hand
        self.is_later: Value | None = None  # in a loop of the issuer's: not its first iteration
        self.results_of = defaultdict[Op, list[ops.Result]](list)
        for op in kernel.body.walk():
            if isinstance(op, ops.Result):
                self.results_of[op.source].append(op)
            elif is_tensor_dot(op) and op.layout:
                self.threads = Threads(WARP_SIZE, 1 << len(op.layout.warp))
        words = self._words(DOT_BARRIERS + 1)
        self.memory = self.emit(tensor.TensorMemory(words, columns.total))
        self.channel_of = {
            loop: self.emit(channels.Channel(self._words(2 * slots), fills=1, issuer="fills"))
            for loop, slots in issuing.slots.items()
        }
        self.buffers = {place: self._buffer(place) for place in columns.first}

    def _words(self, count: int) -> Value:
        words = transfers.Alloc(U64, shared.row_major((count,), U64.size), set_aside=True)
        return view_of(self, self.emit(words))

    def _buffer(self, place: Place) -> TensorBuffer:
        (value, index), columns = place, self.columns
        block = value if index is None else value.operands[index]
        loop = columns.loop_of.get(place)
        buffer = TensorBuffer(
            self.memory,
            block.shape,
            block.number,
            columns.first[place],
            columns.count[place],
            channel=loop and self.channel_of[loop],
            holds_scales=index is not None and index >= FIRST_SCALE,
            span=value.span,
        )
        return self.emit(buffer)

    def _home(self, value: Value) -> TensorBuffer:
        return self.buffers[self.columns.web(value)]

    # Moving blocks

    def _layout(self, buffer: Value) -> Layout:
        return Tcgen05().result_layout(buffer.shape, self.threads)

    def _read(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.unread:
                self.unread.remove(value)
                buffer = self.stored[value]
                slot = self.slot.get(buffer.channel)
                read = tensor.ReadTensor(buffer, slot, layout=value.layout, span=value.span)
                self.mapping[value] = self.emit(read)

    def _write(self, buffer: TensorBuffer, value: Value, layout: Layout | None = None) -> None:
        slot, layout = self.slot.get(buffer.channel), layout or self._layout(buffer)
        self.emit(tensor.WriteTensor(buffer, self[value], slot, layout=layout))

    def _evict(self, written: Sequence[TensorBuffer], is_needed: Callable[[Value], bool]) -> None:
        """Before those buffers change."""
        evicted = [x for x, buffer in self.stored.items() if any(map(buffer.overlaps, written))]
        self._read(filter(is_needed, evicted))
        for value in evicted:
            del self.stored[value]
            self.unread.discard(value)

    def _keep(self, value: Value, buffer: TensorBuffer) -> None:
        self.stored[value] = buffer
        self.unread.add(value)

    def _misplaced(self, values: Sequence[Value], homes: Homes) -> list[int]:
        """Those of `values` that must be written to their homes. All but the rest are now read."""
        moved = [i for i, home in homes.items() if self.stored.get(values[i]) is not home]
        self._read(x for index, x in enumerate(values) if index in moved or index not in homes)
        return moved

    def _hand_on(self, values: Sequence[Value], homes: Homes) -> tuple[Value, ...]:
        """At the end of a region. Gives the values that go in registers."""
        for index in self._misplaced(values, homes):
            self._write(homes[index], values[index])
        return self.all(_without(values, homes))

    # The walk

    def visit_all(self, old: Iterable[Op]) -> None:
        """The results of a loop or a branch are made with it."""
        controls = ops.If | ops.AnyLoop
        super().visit_all(
            op for op in old if not (isinstance(op, ops.Result) and isinstance(op.source, controls))
        )

    def visit(self, op: Op) -> Replacement:
        match op:
            case ops.Dot() if is_tensor_dot(op):
                self._dot(op)
            case ops.For() if op in self.issuing.slots:
                self._issued_loop(op)
            case ops.For() | ops.Loop():
                self._loop(op)
            case ops.If():
                self._branch(op)
            case channels.Roles():
                self._roles(op)
            case channels.Channel() if op in self.issuing.emptied:
                return self.emit(op.clone(self.__getitem__, issuer="empties"))
            case channels.Release(channel) if channel in self.issuing.emptied:
                pass  # the issuer need not hold a slot until its dots have finished
            case _:
                self._read(inputs(op))
                return self.copy(op)
        return ()

    def _roles(self, roles: channels.Roles) -> None:
        producer = self.rebuild(roles.producer)
        with self.region() as consumer:
            self.inline(roles.consumer)
            self.emit(tensor.FreeTensorMemory(self.memory))
        warps = max(roles.producer_warps, 2) if self.issuing.slots else roles.producer_warps
        self.emit(roles.clone(producer=producer, consumer=consumer.finish(), producer_warps=warps))

    def _dot(self, dot: ops.Dot) -> None:
        assert dot.layout
        home, operands = self._home(dot), list(dot.operands)
        staged = {index: self.buffers[Place(dot, index)] for index in operand_columns(dot)}
        is_in_place, is_fresh = self.stored.get(dot.acc) is home, constant(dot.acc) == 0
        self._read([*(operands[index] for index in staged), *(() if is_in_place else [dot.acc])])
        self._evict([home, *staged.values()], lambda x: self.columns.is_needed_after(x, dot))
        if not (is_in_place or is_fresh):
            self._write(home, dot.acc)
        for index, buffer in staged.items():
            self._write(buffer, operands[index], demand(dot, index, dot.layout))
            operands[index] = buffer
        a, b, _, *scales = self.all(operands)
        keeps = self.const(False, BOOL) if is_fresh else None
        if home.channel and not isinstance(dot.acc, ops.Dot):
            keeps = self.is_later
        atom, slot = Tcgen05Issued() if home.channel else dot.atom, self.slot.get(home.channel)
        form = dot.precision, dot.fast_accum, atom, tuple(scales), dot.formats
        self.emit(tensor.TensorDot(a, b, home, *form, slot, keeps, layout=dot.layout))
        self._keep(dot, home)

    def _homes(self, values: Mapping[int, Value]) -> Homes:
        """Of two that overlap, the second goes through registers."""
        homes: dict[int, TensorBuffer] = {}
        for index, value in values.items():
            if value in self.columns.sums and not any(
                map(self._home(value).overlaps, homes.values())
            ):
                homes[index] = self._home(value)
        return homes

    def _written_in(self, op: Op) -> list[TensorBuffer]:
        """The buffers that a loop or a branch may change."""
        inner = [x for region in op.regions for x in region.walk()]
        carried = (
            x for each in (op, *inner) if isinstance(each, ops.AnyLoop) for x in each.carried
        )
        sums = self.columns.sums.intersection((*inner, *carried, *self.results_of[op]))
        staged = (Place(x, i) for x in filter(is_tensor_dot, inner) for i in operand_columns(x))
        return [*map(self._home, sums), *map(self.buffers.__getitem__, staged)]

    def _finish(self, old: Op, new: Op, homes: Homes) -> None:
        """Emit `new`, which gives the results of `old` that have no home."""
        self.emit(new)
        for result in self.results_of[old]:
            if result.index in homes:
                self._keep(result, homes[result.index])
            else:
                index = result.index - sum(each < result.index for each in homes)
                self.mapping[result] = self.emit(result.clone(source=new, index=index))

    def _branch(self, branch: ops.If) -> None:
        homes = self._homes({result.index: result for result in self.results_of[branch]})
        written = self._written_in(branch)
        lost = [x for x, buffer in self.stored.items() if any(map(buffer.overlaps, written))]
        self._read(x for x in lost if self.columns.is_needed_after(x, branch))
        arms = []
        for arm in branch.regions:
            outer = dict(self.mapping), dict(self.stored), set(self.unread)
            with self.region() as new:
                self.visit_all(arm.ops)
                new.results = self._hand_on(arm.results, homes)
            arms.append(new.finish())
            self.mapping, self.stored, self.unread = outer
        self._evict(written, lambda _: False)
        self._finish(branch, ops.If(self[branch.condition], *arms), homes)

    def _loop(self, loop: ops.AnyLoop) -> None:
        homes = self._homes(dict(enumerate(loop.carried)))
        self._read(free_values(loop.body))
        moved = self._misplaced(loop.init, homes)
        self._evict(self._written_in(loop), lambda x: self.columns.is_needed_after(x, loop))
        for index in moved:
            self._write(homes[index], loop.init[index])
        self._finish(loop, self._repeated(loop, homes, lambda: None), homes)

    def _repeated(self, loop: ops.AnyLoop, homes: Homes, at_end: Callable[[], None]) -> Op:
        outer = dict(self.stored), set(self.unread)
        counter = loop.body.params[:1] if isinstance(loop, ops.For) else ()
        params = (*counter, *_without(loop.body.params[len(counter) :], homes))
        with self.inside(OpenRegion(params)) as body:
            for index, home in homes.items():
                self._keep(loop.carried[index], home)
            if isinstance(loop, ops.For) and loop in self.issuing.slots:
                self.is_later = self.compare("ne", counter[0], self[loop.start])
            self.visit_all(loop.body.ops)
            at_end()
            again = () if counter else self.all(loop.body.results[:1])
            body.results = again + self._hand_on(loop.following, homes)
        self.stored, self.unread = outer
        init = self.all(_without(loop.init, homes))
        return loop.clone(self.__getitem__, init=init, body=body.finish())

    def _issued_loop(self, loop: ops.For) -> None:
        """`stream_reads` releases its sums."""
        channel = self.channel_of[loop]
        homes = {i: self._home(x) for i, x in enumerate(loop.carried) if is_block(x)}

        def release_operands() -> None:
            for slot in self.all(op for op in loop.body.ops if isinstance(op, channels.Await)):
                self.emit(channels.Release(slot.operands[0], slot))

        self.slot[channel] = filled = self.emit(channels.Acquire(channel))
        self._finish(loop, self._repeated(loop, homes, release_operands), homes)
        self.emit(tensor.PublishDots(channel, filled))
        self.slot[channel] = self.emit(channels.Await(channel))
        if may_not_run(loop):
            runs = has_first(self, *self.all((loop.start, loop.stop, loop.step)))
            with self.region() as skipped:
                for index, home in homes.items():
                    self._write(home, loop.init[index])
            self.emit(ops.If(runs, Region((), ()), skipped.finish()))


def _without(values: Sequence[AnyOp], indices: Container[int]) -> tuple[AnyOp, ...]:
    return tuple(value for index, value in enumerate(values) if index not in indices)
