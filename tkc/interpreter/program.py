"""Run one program of a grid.

A program is a generator, so that it can wait for another. It gives up its turn at the back edge
of a `Loop` whose iteration *polled*, that is, made an atomic or volatile access:

    while atomic_cas(lock, 0, 1) == 1:      yields after each failed attempt
        pass

An iteration that changed neither memory nor what the loop carries will repeat for ever, unless
another program changes what it polls. The `Pause` says so, and `grid` can then tell a deadlock.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import field, replace
from functools import lru_cache, partial
from typing import Any, NoReturn, assert_never

import numpy as np

from tkc.interpreter import collectives, debugging, elementwise, memory, numerics
from tkc.interpreter.collectives import Arrays
from tkc.interpreter.faults import Fault, coordinates
from tkc.interpreter.in_flight import ChannelState, InFlight, poison
from tkc.interpreter.inline_asm import run_inline_asm
from tkc.interpreter.mail import Mail
from tkc.interpreter.numerics import Array, dtype_of
from tkc.ir import channels, mailbox, ops, relay, teams, tensor_memory, transfers
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.numbers import Immediate
from tkc.ir.op_set import ControlOp, KnownOp, as_known
from tkc.ir.types import Block, Pointer
from tkc.support.diagnostics import Note
from tkc.support.errors import LocatedFault
from tkc.support.records import record

Grid = tuple[int, int, int]
# The ops that have regions, or that may have to wait.
Entered = (
    ControlOp | ops.Reduce | ops.Scan | ops.Exchange | mailbox.Receive
    | channels.Roles | channels.Acquire | channels.Await | relay.Collect
)  # fmt: skip


@record
class Pause:
    """A program waits at `op`, such as a loop. If `stuck`, the last time round changed nothing."""

    op: Op
    stuck: bool


@record
class Launch:
    kernel: Kernel
    arguments: Sequence[Immediate]
    grid: Grid
    memory: memory.GlobalMemory
    sm: int
    mail: Mail = field(default_factory=Mail)


class Program:
    def __init__(self, launch: Launch, pid: Grid) -> None:
        self._launch, self._kernel, self._memory = launch, launch.kernel, launch.memory
        self.pid = pid
        self._polls = self._rounds = 0
        self._sends: list[mailbox.Send] = []  # of the round that is open
        self._channels: dict[Value, ChannelState] = {}
        self._sums: dict[Value, Array] = {}  # for each buffer in tensor memory
        self._posted = deque[Array]()
        self._copies, self._dots = InFlight(), InFlight()
        self._producer: Iterator[Pause] = iter(())
        self._values: dict[Value, Any] = {}  # an array, or a tuple of them for `Results`
        for argument, given in zip(self._kernel.arguments, launch.arguments, strict=True):
            self._values[argument] = np.array(given, dtype_of(argument.held))
        self.turns = self._run(self._kernel.body, ())

    def fail(self, op: Op, fault: Fault) -> NoReturn:
        place = f"in program {coordinates(self.pid)} of `{self._kernel.name}`"
        if fault.element:
            place += f", at element {coordinates(fault.element)}"
        notes = (Note(place), *fault.diagnostic.notes)
        raise LocatedFault(replace(fault.diagnostic, span=op.span, notes=notes).render()) from None

    def _run(self, region: Region, params: Sequence[Array]) -> Generator[Pause, None, Arrays]:
        self._values.update(zip(region.params, params, strict=True))
        for op in map(as_known, region.ops):
            try:
                if isinstance(op, Entered):
                    result = yield from self._enter(op)
                else:
                    result = self._evaluate(op)
            except Fault as fault:
                self.fail(op, fault)
            # NumPy turns an array of rank 0 into a scalar at any chance.
            self._values[op] = np.asarray(result) if isinstance(op.type, Block) else result
        return self._arrays(region.results)

    def _arrays(self, values: Iterable[Value]) -> Arrays:
        return tuple(self._values[value] for value in values)

    def _integers(self, values: Iterable[Value]) -> list[int]:
        return [int(self._values[value]) for value in values]

    def _evaluate(self, op: KnownOp) -> Array | Arrays:
        assert not isinstance(op, Entered)
        value: Mapping[Value, Array] = self._values
        match op:
            case ops.Const(constant, held):
                return np.array(constant, dtype_of(held))
            case ops.Arange(extent):
                return np.arange(extent, dtype=np.int32)
            case ops.ProgramId(axis):
                return np.array(self.pid[axis], np.int32)
            case ops.NumPrograms(axis):
                return np.array(self._launch.grid[axis], np.int32)
            case ops.Result(source, part):
                return np.asarray(self._values[source][part])

            case ops.Unary(unary, x):
                return elementwise.unary(unary, value[x])
            case ops.Binary(binary, a, b):
                return elementwise.binary(binary, value[a], value[b])
            case ops.Fma(a, b, c):
                return numerics.fma(value[a], value[b], value[c])
            case ops.Compare(predicate, a, b):
                return elementwise.compare(predicate, value[a], value[b])
            case ops.Select(condition, a, b):
                return np.where(value[condition], value[a], value[b])
            case ops.Cast(x, number):
                return numerics.convert(value[x], number)
            case ops.Bitcast(x, element):
                return numerics.from_bits(value[x], element)
            case ops.Offset(pointer, index):
                return memory.offset(value[pointer], value[index], _pointee_size(op))
            case ops.InlineAsm(inputs=inputs):
                return run_inline_asm(op, self._arrays(inputs), self._launch.sm)

            case ops.Splat(x, extents) | ops.Broadcast(x, extents):
                return np.broadcast_to(value[x], extents)
            case ops.Reshape(x, extents):
                return value[x].reshape(extents)
            case ops.Permute(x, order):
                return np.transpose(value[x], order)
            case ops.Join(a, b):
                return np.stack([value[a], value[b]], axis=-1)
            case ops.Split(x, half):
                return value[x][..., half]
            case ops.Unpack(x, number):
                return numerics.unpack(value[x], number)
            case ops.Pack(x, number):
                return numerics.pack(value[x], number)
            case ops.Slice(x):
                return value[x][op.part.index]
            case ops.Cat(a, b, axis):
                return np.concatenate([value[a], value[b]], axis)
            case ops.Take(x, index) | transfers.TakeShared(x, index):
                return collectives.take(value[x], value[index])
            case ops.Sort(keys, axis, count):
                return collectives.sort(self._arrays(keys), axis, count)
            case ops.Histogram(index, weights, bins):
                return collectives.histogram(value[index], value[weights], bins)
            case tensor_memory.TensorDot():
                self._start_in_tensor_memory(op)
            case ops.Dot(acc=acc):
                dot = partial(self._product(op), value[acc])
                if not (channels.is_async_dot(op) and _waits_for_dots(self._kernel)):
                    return dot()
                self._dots.start(result := np.empty(op.shape, dtype_of(op.element)), dot)
                self._dots.commit()
                return result

            case ops.Tile(base, _, strides, starts, sizes):
                steps, corner = self._integers(strides), self._integers(starts)
                return memory.tile_addresses(value[base], steps, corner, sizes, _pointee_size(op))
            case ops.InBounds(tile):
                assert isinstance(tile, ops.Tile)
                bounds, corner = self._integers(tile.extents), self._integers(tile.starts)
                return memory.tile_bounds(bounds, corner, tile.sizes)
            case ops.Load(pointer, mask, other):
                if op.races:
                    self._polls += 1
                return self._memory.load(value[pointer], value[mask], value[other])
            case transfers.StoreAsync(pointer, mask, x, adds=True):
                self._memory.atomic("add", *self._arrays((pointer, mask, x, x)))
            case ops.Store(pointer, mask, x) | transfers.StoreAsync(pointer, mask, x):
                self._memory.store(value[pointer], value[mask], value[x])
            case ops.Atomic(atomic, pointer, mask, x, expected):
                self._polls += 1
                operands = self._arrays((pointer, mask, x, expected or x))
                return self._memory.atomic(atomic, *operands)

            case ops.Promise(x):
                debugging.check_promise(op, value[x])
                return value[x]
            case ops.Assume(condition):
                debugging.check(condition, value, "the condition of `assume` is false")
            case ops.Assert(condition, message):
                debugging.check(condition, value, f"assertion failed: {message}".removesuffix(": "))
            case ops.Print(_, shown):
                print(*debugging.printed_lines(op, self._arrays(shown), self.pid), sep="\n")

            case transfers.Convert(x) | transfers.Rematerialize(x) | transfers.ReadShared(x):
                return np.array(value[x])
            case transfers.Alloc(element, slots=slots):
                return poison((slots, *op.shape), element)  # so a read before a write shows
            case transfers.View(buffer, slot, order, part):
                if not 0 <= value[slot] < len(value[buffer]):
                    raise op.error(f"names slot {value[slot]} of {len(value[buffer])}")
                whole = value[buffer][value[slot].item(), ...]
                return np.transpose(whole[part.index] if part else whole, order)
            case transfers.WriteShared(view, x):
                value[view][...] = value[x]
            case transfers.AddShared(view, index, terms):
                value[view][...] += collectives.histogram(value[index], value[terms], *view.shape)
            case ops.Prefetch() | ops.Barrier() | ops.Ordering():
                pass  # there are no threads to order

            case transfers.CopyAsync():
                self._start_copy(op, self._copies)
            case transfers.CommitCopies():
                self._copies.commit()
                return np.array(0, np.int32)
            case transfers.WaitCopies(pending):
                self._copies.wait(pending)
            case channels.WaitDots(results, pending):
                self._dots.wait(pending)
                return self._arrays(results)
            case tensor_memory.TensorBuffer():
                self._sums[op] = poison((op.slots, *op.shape), op.element)
                return self._sums[op].copy()
            case tensor_memory.WriteTensor(_, x):
                for contents in self._in_slot(op.buffer, op.slot):
                    contents[...] = value[x]
            case tensor_memory.ReadTensor():
                return self._in_slot(op.buffer, op.slot)[0].copy()
            case (
                tensor_memory.TensorMemory()
                | tensor_memory.FreeTensorMemory()
                | tensor_memory.EndRead()
            ):
                pass
            case teams.Deal():
                return np.array(True)  # one team does the work of both
            case channels.Channel():
                self._channels[op] = ChannelState(op.slots)
            case channels.FillSlot(channel, view, when=when):
                assert isinstance(view, transfers.View)
                if when is None or value[when]:
                    self._start_copy(op, self._channels[channel].fills[int(value[view.slot])])
            case channels.PublishCopies(channel, slot):
                self._copies.hand_to(self._channels[channel].fills[int(value[slot])])
            case channels.Release(channel, slot):
                if value[slot] >= 0:
                    self._channels[channel].released += 1
            case relay.Post(_, scalar):
                self._posted.append(value[scalar])
            case mailbox.Mailbox() | relay.Relay():
                pass
            case mailbox.Open():
                self._sends = []
                return np.array(self._rounds % mailbox.SIDES, np.int32)
            case mailbox.Send():
                self._sends.append(op)
            case _:
                assert_never(op)
        return ()

    def _product(self, op: ops.Dot) -> Callable[[Array], Array]:
        """What adds the product to a sum. It reads the operands only when it is called."""
        a, b, *scales = (
            self._in_slot(x, None)[0] if x in self._sums else self._values[x]
            for x in (op.a, op.b, *op.scales)
        )
        if not scales:
            return partial(collectives.dot, a, b, precision=op.precision)
        return partial(collectives.scaled_dot, a, b, scales, op.formats)

    def _in_slot(self, buffer: Value, slot: Value | None) -> tuple[Array, Array]:
        """In tensor memory: as threads would find it, and as the next dot does."""
        index = int(self._values[slot]) if slot else 0
        return self._values[buffer][index], self._sums[buffer][index]

    def _start_in_tensor_memory(self, op: tensor_memory.TensorDot) -> None:
        (seen, sums), product = self._in_slot(op.acc, op.slot), self._product(op)
        keeps = op.keeps is None or bool(self._values[op.keeps])

        def finish() -> Array:
            sums[...] = product(sums if keeps else np.zeros_like(sums))
            return sums

        if channels.is_async_dot(op):
            self._dots.start(seen, finish)
            self._dots.commit()
        else:
            seen[...] = finish()

    def _start_copy(self, op: transfers.CopyAsync | channels.FillSlot, among: InFlight) -> None:
        view, pointer, mask = self._arrays((op.view, op.pointer, op.mask))
        loaded = self._memory.load(pointer, mask, np.zeros_like(view))
        among.start(view, lambda: loaded)

    def _enter(self, op: Entered) -> Generator[Pause, None, Array | Arrays]:
        match op:
            case channels.Roles(producer, consumer):
                role = copy(self)  # it shares everything but what it has in flight
                role._copies, role._dots = InFlight(), InFlight()
                self._producer = role._run(producer, ())
                return (yield from self._run(consumer, ()))
            case channels.Acquire(channel):
                queue = self._channels[channel]
                while queue.acquired - queue.released == queue.slots:
                    yield Pause(op, stuck=True)
                queue.acquired += 1
                return np.array((queue.acquired - 1) % queue.slots, np.int32)
            case channels.Await(channel):
                next(self._producer, None)  # it fills all that it can, so an early release shows
                queue = self._channels[channel]
                if queue.awaited == queue.acquired:
                    raise Fault("deadlock: the producer will never fill this slot")
                slot = queue.awaited % queue.slots
                queue.awaited += 1
                queue.fills[slot].commit()
                queue.fills[slot].wait(0)
                return np.array(slot, np.int32)
            case relay.Collect():
                while not self._posted:
                    yield Pause(op, stuck=True)
                return self._posted.popleft()
            case ops.Exchange(inputs, programs, scattered):
                received = yield from self._exchange(op, inputs, programs, scattered)
                return tuple(x for each in received for x in each)
            case mailbox.Receive():
                yield from self._receive(op)
                return ()
            case ops.If(condition, then, otherwise):
                return (yield from self._run(then if self._values[condition] else otherwise, ()))
            case ops.For(start, stop, step, init, body):
                carried = self._arrays(init)
                bounds = self._integers((start, stop, step))
                for i in range(*bounds) if bounds[-1] else ():
                    carried = yield from self._run(body, (self._counter(op, i), *carried))
                return carried
            case ops.Loop():
                return (yield from self._repeat(op))
            case ops.Reduce(inputs, axis, region):
                combine = partial(self._combine, region)
                return collectives.reduce(self._arrays(inputs), axis, combine)
            case ops.Scan(inputs, axis, region, reverse):
                combine = partial(self._combine, region)
                return collectives.scan(self._arrays(inputs), axis, combine, reverse)
            case _:
                assert_never(op)

    def _exchange(
        self, op: Op, inputs: Sequence[Value], programs: int, scattered: bool
    ) -> Generator[Pause, None, list[Arrays]]:
        """What each program of the cluster has for this one."""
        cluster, rank = divmod(self.pid[0], programs)
        mail, key = self._launch.mail, (cluster, *self.pid[1:], self._rounds)
        self._rounds += 1
        mail.post(key, rank, self._arrays(inputs))
        self._memory.version += 1  # others may now go on, as after a write
        while (sent := mail.collect(key, programs)) is None:
            yield Pause(op, stuck=True)
        return [tuple(x[rank, ...] for x in each) for each in sent] if scattered else sent

    def _receive(self, op: mailbox.Receive) -> Generator[Pause, None, None]:
        first = self._sends[0]
        inputs = [send.value for send in self._sends]
        received = yield from self._exchange(op, inputs, first.programs, first.scattered)
        for sender, blocks in enumerate(received):
            for send, block in zip(self._sends, blocks, strict=True):
                assert isinstance(send.view, transfers.View)
                buffer, slot = self._arrays((send.view.buffer, send.view.slot))
                buffer[slot + sender] = block

    def _counter(self, loop: ops.For, i: int) -> Array:
        return np.array(i, dtype_of(loop.start.element))

    def _repeat(self, loop: ops.Loop) -> Generator[Pause, None, Arrays]:
        carried = self._arrays(loop.init)
        while True:
            before, version, polls = carried, self._memory.version, self._polls
            results = yield from self._run(loop.body, carried)
            again, carried = results[0], results[1:]
            if not again:
                return carried
            stuck = version == self._memory.version and all(
                old.tobytes() == new.tobytes() for old, new in zip(before, carried, strict=True)
            )
            if self._polls != polls:
                yield Pause(loop, stuck)
            elif stuck:
                raise Fault(
                    "deadlock: this loop changes nothing, and has no atomic or volatile load "
                    "through which another program could end it"
                )

    def _combine(self, region: Region, operands: Sequence[Array]) -> Arrays:
        """Apply a region on scalars at each position of `operands`."""
        shape = operands[0].shape
        if all(_works_on_any_shape(op) for op in region.ops):
            whole = self._call(region, operands)
            return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in whole)
        results = tuple(np.empty(shape, dtype_of(result.element)) for result in region.results)
        for index in np.ndindex(*shape):
            scalars = self._call(region, [np.asarray(x[index]) for x in operands])
            for result, scalar in zip(results, scalars, strict=True):
                result[index] = scalar
        return results

    def _call(self, region: Region, params: Sequence[Array]) -> Arrays:
        """Run a region that has no effects, and so waits for no other program."""
        for pause in self._run(region, params):
            raise pause.op.error("polls memory in a region that may have no effects")
        return self._arrays(region.results)


@lru_cache(maxsize=1)
def _waits_for_dots(kernel: Kernel) -> bool:
    """One pass places all such waits. Before it, every dot is taken to finish at once."""
    return any(isinstance(op, channels.WaitDots) and op.values for op in kernel.body.walk())


def _pointee_size(op: Op) -> int:
    assert isinstance(op.element, Pointer)
    return op.element.pointee.size


def _works_on_any_shape(op: Op) -> bool:
    return isinstance(op, ops.Elementwise | ops.Const) and not isinstance(op, ops.Promise)
