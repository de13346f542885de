"""Run-time loops.

A loop carries the variables that it assigns and that exist before it. Their types are a fixed
point: after `acc = 0.0`, only the body can tell that `acc` is a block. So the body is compiled
with the types so far, and again if it has widened any. Types only widen, so this ends.

The op is chosen afterwards. A `range` that nothing leaves early is a `For`, which later passes
can pipeline. Anything else is a `Loop` that goes round until its `left` flag is set.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import chain

from tkc.frontend.context import Context
from tkc.frontend.flow import Flag, Flow, Place, branch
from tkc.frontend.merging import Meeting, inherit_weakness, leaves, map_leaves, parts, weaken
from tkc.frontend.values import Object, Range, Unusable, Variables, show
from tkc.ir import ops
from tkc.ir.builder import OpenRegion
from tkc.ir.core import Op, Param
from tkc.ir.counting import has_first, has_next
from tkc.support.diagnostics import Note, SourceSpan
from tkc.support.records import record


@record
class _Trace:
    """A compiled body. `entry` and `following` agree with its last parameters, leaf for leaf."""

    region: OpenRegion
    flow: Flow
    entry: Variables
    following: Variables


@record
class LoopBuilder:
    b: Context
    variables: Variables  # before the loop
    assigned: Sequence[str]
    body: Callable[[Variables], Flow]  # compiles an iteration, all of whose paths jump
    span: SourceSpan

    def build_while(self) -> Flow:
        """A loop that only a jump in its body ends."""
        return self._repeat(self._trace(), [], [], more=True)

    def build_for(self, name: str, bounds: Range) -> Flow:
        b = self.b
        trace = self._trace((name, bounds.start))
        if trace.flow.left is False:
            trace.region.results = _leaves(trace.following)
            init = tuple(_leaves(trace.entry))
            loop = ops.For(bounds.start, bounds.stop, bounds.step, init, trace.region.finish())
            return Flow.onward(self._after(self._unpack(trace, b.results(loop))))

        def iterate() -> Flow:
            counter = trace.region.params[0]
            with b.inside(trace.region):
                more = has_next(b, counter, bounds.stop, bounds.step)
                following = b.binary("add", counter, bounds.step)
            return self._repeat(trace, [bounds.start], [following], more)

        def skip() -> Flow:
            return Flow.onward(self._after(trace.entry))

        runs = has_first(b, bounds.start, bounds.stop, bounds.step)
        return branch(b, runs, iterate, skip, self.span)

    def _trace(self, *counters: tuple[str, Op]) -> _Trace:
        """Compile the body. A `for` loop has one counter, given by its name and first value."""
        b, printed = self.b, len(self.b.printed)
        traced = len(b.trace.values) if b.trace else 0
        entry: Variables = {
            name: value if isinstance(value, Unusable) else weaken(b, value)
            for name, value in self.variables.items()
            if name in self.assigned and name not in dict(counters)
        }
        while True:
            outer, init = b.current, [*(start for _, start in counters), *_leaves(entry)]
            with b.nested(*(value.block for value in init)) as region:
                for param, value in zip(region.params, init, strict=True):
                    inherit_weakness(b, param, value)
                head = _replace(dict(counters) | entry, region.params)
                flow = self.body(self.variables | head)
            end = flow.scopes.get(Place.END_OF_ITERATION, head)
            meeting = Meeting(b, (outer, region), ("before the loop", "after its body"), self.span)
            widened: Variables = {}
            following: Variables = {}
            for name in entry:
                met = meeting.reconcile(name, entry[name], end[name])
                widened[name], following[name] = (met, met) if isinstance(met, Unusable) else met
            if all(_form(widened[name]) == _form(entry[name]) for name in entry):
                return _Trace(region, flow, widened, following)
            entry = widened
            del b.printed[printed:]
            if b.trace:
                del b.trace.values[traced:]

    def _repeat(self, trace: _Trace, first: list[Op], following: list[Op], more: Flag) -> Flow:
        """Emit a `Loop`. Any counter starts at `first`, and goes to `following` if `more`."""
        b, region, flow = self.b, trace.region, trace.flow
        exits: dict[Place, Variables] = {
            place: flow.scopes[place]
            for place in (Place.AFTER_LOOP, Place.CALLER)
            if place in flow.scopes
        }
        # What a jump takes out of the loop has to be carried, though no iteration reads it.
        inner = {*region.params, *region.ops}
        wanted = chain(leaves(flow.returned), *map(_leaves, exits.values()))
        extra = [leaf for leaf in dict.fromkeys(wanted) if leaf in inner]
        with b.inside(region):
            again: Op = b.emit(ops.Unary("not", b.materialize(flow.left)))
            if isinstance(more, Op):
                again = b.binary("and", again, more)
        region.params += tuple(Param(leaf.block, span=b.span) for leaf in extra)
        region.results = [again, *following, *_leaves(trace.following), *extra]
        init = (*first, *_leaves(trace.entry), *(b.like(leaf, 0) for leaf in extra))
        results = b.results(ops.Loop(init, region.finish()))[len(first) :]

        carried = len(results) - len(extra)
        outside = dict(zip(extra, results[carried:], strict=True))
        scopes = {
            place: _replace(scope, [outside.get(leaf, leaf) for leaf in _leaves(scope)])
            for place, scope in exits.items()
        }
        broken = scopes.pop(Place.AFTER_LOOP, None)
        returned = flow.returned
        if isinstance(returned, Op):
            returned = outside.get(returned, returned)
        if returned is True or (broken is None and more is True):  # nothing comes after it
            return Flow.after_loop(scopes, returned=True)
        variables = self._after(self._unpack(trace, results[:carried])) | (broken or {})
        return Flow.after_loop({Place.NEXT_STATEMENT: variables, **scopes}, returned)

    def _unpack(self, trace: _Trace, results: Sequence[Op]) -> Variables:
        for result, *sources in zip(
            results, _leaves(trace.entry), _leaves(trace.following), strict=True
        ):
            inherit_weakness(self.b, result, *sources)
        return _replace(trace.entry, results)

    def _after(self, carried: Variables) -> Variables:
        local = Unusable(
            "{} exists only inside its loop",
            "the loop may not run: assign a variable before it, and update that one inside",
            (Note("the loop is here", self.span),),
        )
        return self.variables | dict.fromkeys(self.assigned, local) | carried


def _leaves(variables: Variables) -> list[Op]:
    return [leaf for value in variables.values() for leaf in leaves(value)]


def _replace(variables: Variables, replacements: Sequence[Op]) -> Variables:
    remaining = iter(replacements)
    return {
        name: value if isinstance(value, Unusable) else map_leaves(lambda _: next(remaining), value)
        for name, value in variables.items()
    }


def _form(value: Object | Unusable) -> Hashable:
    """All that a body's compilation can depend on."""
    if isinstance(value, Unusable):
        return Unusable
    contents = parts(value)
    return show(value) if contents is None else tuple(map(_form, contents))
