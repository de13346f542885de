"""Choose where each dot takes its operands from, and make the moves to shared memory explicit.

An operand is written to shared memory once, where it is defined, if its atom cannot take it in
registers or if it would pass through there anyway. A transposition or a slice of it is then
another view. What stays in registers is the left operand that an earlier dot or some arithmetic
left there, and tiny matrices that no two threads share.

    x = load(p)                         x = load(p)
    ...                     ->          write_shared(view(buffer), x)
    dot(a, x.T)                         dot(a, view(buffer, order=(1, 0)))

The scheduler then sees every such move, and may let an asynchronous copy do the load and the write.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.dependence import has_runs_to_choose, in_loops, is_widened, sources
from tkc.analysis.vectorization import width
from tkc.ir import ops, transfers
from tkc.ir.core import Kernel, Op, Param, Region, Value
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.target import Target
from tkc.ir.transfers import view_of
from tkc.ir.types import I32
from tkc.layout import shared
from tkc.layout.matrices import Side, needed_by
from tkc.layout.parts import Part
from tkc.layout.shared import WORD, SharedLayout
from tkc.passes.canonical.dead_code import remove_dead_code

_FOR_BLOCKS = 0.625  # of the registers; the rest go to addresses and to operands on their way


def select_spaces(kernel: Kernel, target: Target, num_warps: int) -> Kernel:
    if not any(isinstance(op, ops.Dot) for op in kernel.body.walk()):
        return kernel
    if any(isinstance(op, ops.Dot) and has_runs_to_choose(op) for op in kernel.body.walk()):
        from tkc.passes.select.deal_depth import deal_depth  # few kernels need it

        kernel = deal_depth(kernel, target, num_warps)
    selector = _Selector(kernel, target, num_warps)
    selected = remove_dead_code(selector.run(kernel))
    return replace(selected, remarks=(*kernel.remarks, *selector.remarks))


def _unpermuted(value: Value) -> tuple[Value, tuple[int, ...]]:
    if isinstance(value, ops.Permute):
        return value.x, value.order
    return value, tuple(range(len(value.shape)))


def _unsliced(value: Value) -> Value:
    return value.x if isinstance(value, ops.Slice) else value


def _before_widening(value: Value) -> Value:
    """The narrower block that `value` is made from, element by element; or else itself."""
    source = value
    while isinstance(source, ops.Elementwise):
        source = source.operands[0]
    return source if source.element.size < value.element.size else value


def _bytes(block: Value) -> int:
    return block.block.numel * block.element.size


class _Choice(NamedTuple):
    """The block that is written to shared memory for an operand, and the part that is read."""

    source: Value
    shared_layout: SharedLayout
    part: Part | None = None


class _Selector(Rewriter):
    def __init__(self, kernel: Kernel, target: Target, num_warps: int) -> None:
        super().__init__()
        self.body, self.known, self.target = kernel.body, AxisAnalysis(kernel), target
        self.threads = target.threads(num_warps)
        self.wanted: dict[Value, list[SharedLayout]] = {}
        self.choice: dict[tuple[Op, Side], _Choice] = {}
        self.buffers: dict[tuple[Value, SharedLayout], Value] = {}
        self.remarks: list[Remark] = []
        dots = (op for op in kernel.body.walk() if isinstance(op, ops.Dot))
        self.readers = Counter(_unsliced(_unpermuted(x)[0]) for op in dots for x in (op.a, op.b))
        for region in kernel.body.nested():
            own = [op for op in region.ops if isinstance(op, ops.Dot)]
            kept = self._kept_in_registers(own, region)
            for dot in own:
                for side in Side:
                    self._choose(dot, side, kept, region)

    def _kept_in_registers(self, dots: list[ops.Dot], region: Region) -> set[Value]:
        """Loaded outside a loop, what must reach registers is better converted once and kept.

        No operand may take half the registers. Nor may all of them crowd out the dots' results, if
        shared memory has room for them beside two stages of the others.
        """
        registers = self.target.thread_registers(self.threads.num_warps)
        words: dict[tuple[Value, Side], int] = {}  # of a thread
        loads: set[Value] = set()
        for dot, side in product(dots, Side):
            if isinstance(load := _unsliced(_unpermuted(dot.operands[side])[0]), ops.Load):
                loads.add(load)
                if load not in region.ops and not dot.atom.reads_in_place:
                    words[load, side] = self._operand_words(dot, side)
        sums = sum(_bytes(x) for x in dots if x.acc not in dots) // (WORD * self.threads.count)
        needed = sum(_bytes(load) * (2 if load in region.ops else 1) for load in loads)
        is_crowded = sums + sum(words.values()) > registers * _FOR_BLOCKS
        if is_crowded and needed <= self.target.shared_limit:
            return set()
        return {load for (load, _), count in words.items() if 2 * count <= registers}

    def _operand_words(self, dot: ops.Dot, side: Side) -> int:
        operand, result = dot.operands[side], dot.atom.result_layout(dot.shape, self.threads)
        layout = dot.atom.operand_layout(result, operand.shape, operand.element.size, side)
        return len(layout.registers) * operand.element.size // WORD

    def _choose(self, dot: ops.Dot, side: Side, kept: Container[Value], region: Region) -> None:
        source, order = _unpermuted(dot.operands[side])
        atom, rank = dot.atom, len(order)
        if atom.spaces[side] == "registers":
            return
        whole = _unsliced(source)
        gains = isinstance(whole, ops.Load) and (atom.reads_in_place or whole not in kept)
        is_in_the_way = not gains and self._is_in_the_way(dot, side)
        gains |= is_in_the_way
        if atom.spaces[side] == "either" and not (gains or self._must_leave(dot, side, region)):
            return
        axis = rank - 1
        if isinstance(loaded := _before_widening(whole), ops.Load):
            axis = width(loaded, self.known, self.target).axis
        if is_in_the_way:
            self._remark(dot, "warps that widen its right operand leave no registers for the left")
        elif not isinstance(whole, ops.Load):
            operand = f"its {side.name.lower()} operand, which is computed,"
            self._remark(dot, f"the instruction reads {operand} only from shared memory")
        depth_axis = order[side.depth_axis(rank)]
        shared_layout = atom.shared_layout(whole.shape, source.element.size, axis, depth_axis, side)
        if not atom.can_read(shared_layout.permuted(order), side):
            self._remark(dot, f"its {side.name.lower()} operand must be transposed on the way")
            shared_layout = shared.slabs(whole.shape, source.element.size, depth_axis)
        choice = _Choice(source, shared_layout)
        if isinstance(source, ops.Slice):
            choice = self._for_slice(dot, side, source, shared_layout)
        self.choice[dot, side] = choice
        self.wanted.setdefault(choice.source, []).append(choice.shared_layout)

    def _for_slice(self, dot: ops.Dot, side: Side, op: ops.Slice, whole: SharedLayout) -> _Choice:
        """A view, if the whole block may well be in shared memory. Or else a buffer of its own."""
        order, part = _unpermuted(dot.operands[side])[1], op.part
        if isinstance(op.x, ops.Load) or self.readers[op.x] > 1:
            is_regular = part.pads_within(whole.shape) and whole.can_view(part)
            if is_regular and dot.atom.can_read(whole.of_part(part).permuted(order), side):
                return _Choice(op.x, whole, part)
            rule = "its slice starts at no multiple of its length, of 8 rows, or of 128 bytes"
            self._remark(dot, rule)
        own = shared.slabs(op.shape, whole.size, whole.major_axis)
        if not dot.atom.can_read(own.permuted(order), side):
            own = shared.slabs(op.shape, whole.size, order[side.depth_axis(len(order))])
        return _Choice(op, own)

    def _remark(self, dot: ops.Dot, rule: str) -> None:
        self.remarks.append(Remark(dot.span, rule, None, "space"))

    def _must_leave(self, dot: ops.Dot, side: Side, region: Region) -> bool:
        """Whether the atom has no use for this operand in registers."""
        if not dot.atom.uses_tensor_memory:
            return self._must_cross_warps(dot, side)
        # From there it goes to tensor memory before each dot, but to shared memory only once.
        is_new = dot.a in region.ops or dot.a in region.params
        return not (is_new and dot.atom.takes_from_registers(dot))

    def _is_in_the_way(self, dot: ops.Dot, side: Side) -> bool:
        """Whether it would be held, and copied, all through a loop in which widening needs room."""
        if side is not Side.LEFT or not dot.atom.reads_in_place or not is_widened(dot.b):
            return False
        loops = in_loops(self.body)
        loop = loops.get(dot)
        dots = sum(isinstance(op, ops.Dot) and own is loop for op, own in loops.items())
        return dots > 1 and loops.get(dot.a) is not loop

    def _must_cross_warps(self, dot: ops.Dot, side: Side) -> bool:
        """Whether several warps need each element, which one of them has computed."""
        operand = dot.operands[side]
        if not dot.atom.reads_in_place or all(isinstance(x, ops.Load) for x in sources([operand])):
            return False
        result = dot.atom.result_layout(dot.shape, self.threads)
        return not all(needed_by(result, operand.shape, side).warp)

    def visit_params(self, params: tuple[Param, ...]) -> None:
        for param in params:
            self._share(param, self[param])

    def visit(self, op: Op) -> Replacement:
        if isinstance(op, ops.Dot):
            a, b = (self._operand(op, side) for side in Side)
            new: Value = self.emit(op.clone(self.__getitem__, a=a, b=b))
        else:
            new = self.copy(op)
        self._share(op, new)
        return new

    def _share(self, old: Value, new: Value) -> None:
        for shared_layout in dict.fromkeys(self.wanted.get(old, ())):
            buffer = self.emit(transfers.Alloc(new.element, shared_layout))
            self.emit(transfers.WriteShared(view_of(self, buffer), new))
            self.buffers[old, shared_layout] = buffer

    def _operand(self, dot: ops.Dot, side: Side) -> Value:
        operand = dot.operands[side]
        if (dot, side) not in self.choice:
            return self[operand]
        source, shared_layout, part = self.choice[dot, side]
        buffer, order = self.buffers[source, shared_layout], _unpermuted(operand)[1]
        return self.emit(transfers.View(buffer, self.const(0, I32), order, part))
