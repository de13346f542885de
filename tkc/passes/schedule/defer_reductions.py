"""Where a loop only accumulates a reduction, let the threads meet once, after it.

    for j in range(0, n, 4096):             for j in range(0, n, 4096):
        total += sum(x)             ->          own += sum of this thread's part of x
                                            total += sum(own)

That takes shuffles and a barrier out of each iteration, and so lets its warps drift apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from tkc.ir import ops
from tkc.ir.builder import OpenRegion
from tkc.ir.core import Kernel, Op, Param, Value
from tkc.ir.ops.collectives import identity, plain_function
from tkc.ir.rewrite import Duplicator, Replacement, Rewriter, Users, users
from tkc.layout import bits
from tkc.layout.distributed import Layout

_MOST_REGISTERS = 16  # for the partial results of one reduction


class _Term(NamedTuple):
    place: int  # among what the loop carries
    link: ops.Binary  # which takes it in
    reduce: ops.Reduce


def defer_reductions(kernel: Kernel) -> Kernel:
    loops = [op for op in kernel.body.walk() if isinstance(op, ops.For)]
    loops = [loop for loop in loops if any(isinstance(op, ops.Reduce) for op in loop.body.ops)]
    if not loops:
        return kernel
    used_by = users(kernel.body)
    terms = {loop: found for loop in loops if (found := list(_terms(loop, used_by)))}
    return _Deferrer(terms).run(kernel) if terms else kernel


def _terms(loop: ops.For, used_by: Users) -> Iterator[_Term]:
    for index in range(len(loop.carried)):
        for link in _chain(loop, index, used_by):
            for operand in link.operands:
                match operand:
                    case ops.Result(ops.Reduce() as reduce) if used_by[operand] == [link]:
                        is_alike = plain_function(reduce.combine) == link.function
                        if is_alike and reduce in loop.body.ops and _is_worth_it(reduce):
                            yield _Term(index, link, reduce)


def _chain(loop: ops.For, index: int, used_by: Users) -> list[ops.Binary]:
    """The steps of one function that lead to the next value, if nothing else looks at any."""
    value, chain = loop.carried[index], list[ops.Binary]()
    while len(used_by[value]) == 1 and isinstance(link := used_by[value][0], ops.Binary):
        chain.append(value := link)
    is_closed = value is loop.following[index] and used_by[value] == [loop]
    return chain if is_closed and len({link.function for link in chain}) == 1 else []


def _is_worth_it(reduce: ops.Reduce) -> bool:
    layout, axis = reduce.layout, reduce.axis
    if layout is None or layout.shape[axis] != bits.padded(layout.shape[axis]):
        return False
    crosses_threads = sum(layout.thread) & bits.field(layout.shape, axis) != 0
    return crosses_threads and len(layout.without(axis).registers) <= _MOST_REGISTERS


class _Deferrer(Rewriter):
    def __init__(self, terms: dict[ops.For, list[_Term]]) -> None:
        super().__init__()
        self.terms = terms
        self.links = {term.link: term for each in terms.values() for term in each}
        self.partials: dict[Op, Value] = {}  # for each reduction, what the threads have so far

    def visit(self, op: Op) -> Replacement:
        match op:
            case ops.For() if op in self.terms:
                return self._loop(op, self.terms[op])
            case ops.Reduce((x,)) if op in self.partials:
                function, so_far = plain_function(op.combine), self.partials[op]
                assert function
                own = self._within_threads(op, self[x])
                self.partials[op] = self.emit(ops.Binary(function, so_far, own, layout=own.layout))
                return (op,)  # only its link uses it
            case ops.Binary(_, a, b) if op in self.links:
                is_first = isinstance(a, ops.Result) and a.source is self.links[op].reduce
                return self[b if is_first else a]
        return self.copy(op)

    def _loop(self, loop: ops.For, terms: list[_Term]) -> tuple[Value, ...]:
        init, params = list(self.all(loop.init)), list(loop.body.params)
        for _, link, reduce in terms:
            layout = _partial_layout(reduce)
            init.append(self.const(identity(link.function, link.number), link.number, layout.shape))
            params.append(Param(init[-1].block, layout=layout))
            self.partials[reduce] = params[-1]
        with self.inside(OpenRegion(tuple(params))) as body:
            following = self.inline(loop.body, loop.body.params)
            body.results = (*following, *(self.partials[term.reduce] for term in terms))
        new = self.emit(loop.clone(self.__getitem__, init=tuple(init), body=body.finish()))
        results: list[Value] = [
            self.emit(ops.Result(new, index, layout=carried.layout))
            for index, carried in enumerate(new.carried)
        ]
        for (index, link, reduce), own in zip(terms, results[len(loop.init) :], strict=True):
            total = self._reduced(reduce, own, reduce.axis)
            results[index] = self.emit(link.clone(a=results[index], b=total))
        return tuple(results[: len(loop.init)])

    def _within_threads(self, reduce: ops.Reduce, x: Value) -> Value:
        """Each run of register bits becomes an axis, and is reduced."""
        layout, axis = reduce.layout, reduce.axis
        assert layout
        along = reversed(bits.bits_of(bits.field(layout.shape, axis)))
        kinds = groupby(bit not in layout.thread for bit in along)
        runs = [(is_own, 1 << len(list(run))) for is_own, run in kinds]
        shape = (*x.shape[:axis], *(extent for _, extent in runs), *x.shape[axis + 1 :])
        x = self.emit(ops.Reshape(x, shape, layout=layout.reshaped(shape)))
        for place, (is_own, _) in reversed(list(enumerate(runs, axis))):
            if is_own:
                x = self._reduced(reduce, x, place)
        goal = _partial_layout(reduce)
        return self.emit(ops.Reshape(x, goal.shape, layout=goal))

    def _reduced(self, like: ops.Reduce, x: Value, axis: int) -> Value:
        assert x.layout
        combine = Duplicator(self).rebuild(like.combine)
        new = self.emit(like.clone(inputs=(x,), axis=axis, combine=combine, layout=x.layout))
        layout = x.layout.without(axis)
        return self.emit(ops.Result(new, 0, layout=layout if layout.shape else None))


def _partial_layout(reduce: ops.Reduce) -> Layout:
    layout = reduce.layout
    assert layout
    while bit := bits.lowest_bit(layout.register_mask & bits.field(layout.shape, reduce.axis)):
        layout = layout.halved(reduce.axis, bit)
    return layout
