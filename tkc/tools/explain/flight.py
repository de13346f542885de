"""What is in flight at each wait of a final kernel, and which dots might have been."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tkc.analysis.carried_operands import replaced_operands
from tkc.frontend.errors import count
from tkc.ir import channels, ops, transfers
from tkc.ir.core import Op, Region
from tkc.ir.rewrite import inputs
from tkc.ir.tensor_memory import TensorBuffer, TensorDot, touches
from tkc.tools.explain import wording

Running = tuple[Op, ...]  # asynchronous dots, oldest first


def running_dots(body: Region) -> dict[Op, Running]:
    """Those unfinished as each op is reached, once its loop is under way."""
    found: dict[Op, Running] = {}

    def follow(region: Region, running: Running) -> Running:
        for op in region.ops:
            found[op] = running
            if channels.is_async_dot(op):
                running += (op,)
            elif isinstance(op, channels.WaitDots):
                _, running = retired(op, running)
            elif isinstance(op, ops.For | ops.Loop):
                running = follow(op.body, follow(op.body, running))
            elif op.regions:
                running = max((follow(each, running) for each in op.regions), key=len)
        return running

    follow(body, ())
    return found


def retired(wait: channels.WaitDots, running: Running) -> tuple[Running, Running]:
    """The dots that `wait` waits for, and those that it leaves."""
    done = max(len(running) - wait.pending, 0)
    return running[:done], running[done:]


def describe_wait(op: Op, running: Running) -> str | None:
    match op:
        case channels.WaitDots():
            done, running = retired(op, running)
            awaited = f"the {wording.places('dot', done)}" if done else "dots"
        case channels.Await():
            awaited = "its slot to be filled"
        case transfers.WaitCopies(pending):
            awaited = f"all copies but {count(pending, 'later group')}" if pending else "all copies"
        case transfers.WaitStores(written, pending):
            awaited = f"TMA stores to {'finish' if written else 'read their scratch'}"
            awaited += f", all but the last {pending}" if pending else ""
        case _:
            return None
    if running:
        return f"for {awaited}; {len(running)} in flight ({wording.places('dot', running)})"
    return f"for {awaited}"


def independent_dot(wait: Op, body: Region, loop: ops.For | ops.Loop | None) -> Op | None:
    """The next dot of `loop`, or else of `body`, that needs nothing of what `wait` gives."""
    everything, dependent = list((loop.body if loop else body).walk()), {wait}
    dependent.update(x for x in wait.operands if isinstance(x, TensorBuffer))

    def search(some: Sequence[Op]) -> Op | None:
        for op in some:
            if not dependent.isdisjoint((*inputs(op), *channels.buffers(op))):
                dependent.add(op)
                if isinstance(op, transfers.WriteShared):
                    dependent.update(channels.buffers(op))
                dependent.update(buffer for buffer, writes in touches(op) if writes)
            elif channels.is_async_dot(op):
                return op
        return None

    place = everything.index(wait)
    if (later := search(everything[place + 1 :])) or loop is None:
        return later
    pairs = zip(loop.carried, loop.following, strict=True)
    dependent.update([carried for carried, following in pairs if following in dependent])
    return search(everything[:place])


def skewed_loops(body: Region) -> list[ops.For | ops.Loop]:
    """Those whose first products stand before them too, or that hand a left operand on."""
    everything = list(body.walk())
    spans = Counter(op.span for op in everything if isinstance(op, TensorDot))

    def is_skewed(loop: ops.For | ops.Loop) -> bool:
        own = Counter(op.span for op in loop.body.ops if isinstance(op, TensorDot))
        is_peeled = len(own) > 1 and all(spans[span] > count for span, count in own.items())
        return is_peeled or bool(replaced_operands(loop))

    return [op for op in everything if isinstance(op, ops.AnyLoop) and is_skewed(op)]
