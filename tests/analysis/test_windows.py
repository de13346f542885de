"""A window's tile must have the addresses and the mask of its access, however the indices wrap."""

import random
from collections import Counter

import numpy as np
import pytest

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.windows import Window, window_of
from tkc.interpreter import debugging, run_kernel
from tkc.ir import ops
from tkc.ir.builder import Builder
from tkc.ir.core import Argument, Kernel
from tkc.ir.text import print_ir
from tkc.ir.types import BOOL, F16, I32, I64, U32, Pointer
from tkc.passes.select.window_tiles import window_tile

ACCESSES_PER_BATCH = 500


class RandomAccess(random.Random):
    """Index arithmetic as people write it, on scalars that lie near the ends of their types."""

    def __init__(self, seed):
        super().__init__(seed)
        self.b, self.arguments = Builder(), []
        self.shape = tuple(self.choices([1, 2, 4, 4, 6, 8], k=self.choice([1, 2, 2, 2, 3])))
        self.element = self.choice([I32, I32, I32, I64, U32])
        pointer, mask = self._tile() if self.random() < 0.25 else self._pointers()
        for _ in range(self.randrange(3)):
            mask = self.b.binary("and", mask, self._clause())
        if self.random() < 0.2:
            order = tuple(self.sample(range(len(self.shape)), len(self.shape)))
            pointer, mask = (self.b.emit(ops.Permute(x, order)) for x in (pointer, mask))
        self.access = ops.Prefetch(pointer, mask)

    def kernel(self):
        return Kernel("random", tuple(self.arguments), self.b.current.finish())

    def inputs(self):
        return [self._input(argument) for argument in self.arguments]

    def _input(self, argument):
        if isinstance(argument.held, Pointer):
            return 1 << 40
        low, high = argument.low, argument.high
        low, high = argument.held.lowest if low is None else low, high or argument.held.highest
        number = self.choice([0, 0, 0, low, high, high // 3, high // 4]) + self.randint(-9, 9)
        number = min(max(number, low + argument.divisor), high)
        return number - number % argument.divisor

    def _scalar(self, element):
        bounds = self.choice([(None, None), (None, None), (0, None), (0, 100), (0, 2**29)])
        divisor = self.choice([1, 1, 2, 8, 8, 32])
        self.arguments.append(Argument(f"a{len(self.arguments)}", element, *bounds, divisor))
        return self.arguments[-1]

    def _base(self):
        self.arguments.append(Argument("base", Pointer(F16)))
        return self.arguments[-1]

    def _stride(self, element):
        if self.random() < 0.6:
            return self.b.const(self.choice([1, 1, 2, 3, 8, 24, 64, -1, 2**30]), element)
        stride = self._scalar(self.choice([I32, I64]))
        if self.random() < 0.3:
            stride = self.b.binary("mul", stride, self.choice([2, 3]))
        return self.b.cast(stride, element)

    def _index(self, axis):
        b, shape = self.b, (self.shape[axis],)
        index = b.cast(b.emit(ops.Arange(*shape)), self.element)
        index = b.binary("add", index, b.broadcast(self._scalar(self.element), shape))
        if self.random() < 0.1:
            index = b.binary("rem", index, self.choice([6, 8, 64]))
        if self.random() < 0.2:
            index = b.cast(index, self.choice([I32, I64]))
        return b.along(index, axis, self.shape)

    def _term(self, axis):
        b, index = self.b, self._index(axis)
        if self.random() < 0.1:
            return b.binary("shl", index, self.choice([1, 3, 29]))
        return b.binary("mul", index, b.broadcast(self._stride(index.element), self.shape))

    def _pointers(self):
        b, terms = self.b, [self._term(axis) for axis in range(len(self.shape))]
        pointer = b.broadcast(self._base(), self.shape)
        while terms:
            term = terms.pop()
            if terms and terms[-1].element == term.element and self.random() < 0.4:
                term = b.binary(self.choice(["add", "add", "sub"]), term, terms.pop())
            pointer = b.offset(pointer, term)
        return pointer, b.const(True, BOOL, self.shape)

    def _tile(self):
        sizes = list(self.shape)
        if self.random() < 0.3:
            sizes.insert(self.randint(0, len(sizes)), 0)
        extents, starts = (
            tuple(self._scalar(self.choice([I32, I32, I64])) for _ in sizes) for _ in range(2)
        )
        strides = tuple(self._stride(I64) for _ in sizes)
        tile = self.b.emit(ops.Tile(self._base(), extents, strides, starts, tuple(sizes)))
        return tile, self.b.emit(ops.InBounds(tile))

    def _clause(self):
        b, index = self.b, self._index(self.randrange(len(self.shape)))
        if self.random() < 0.1:
            index = b.broadcast(self._scalar(index.element), self.shape)
        limit = b.broadcast(self._scalar(index.element), self.shape)
        if self.random() < 0.3:
            return b.compare(self.choice(["gt", "ge", "lt", "le"]), limit, index)
        return b.compare(self.choice(["lt", "lt", "lt", "le", "ge", "ne"]), index, limit)


@pytest.mark.parametrize(
    "batch", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 20))]
)
def test_a_window_is_its_access(batch, monkeypatch):
    printed, seen = [], Counter()

    def record(op, values, pid):
        printed[:] = values
        return ()

    monkeypatch.setattr(debugging, "printed_lines", record)
    for seed in range(batch * ACCESSES_PER_BATCH, (batch + 1) * ACCESSES_PER_BATCH):
        made = RandomAccess(seed)
        window = window_of(made.access)
        if not isinstance(window, Window) or not window.steps:
            continue
        is_sound = window.flaw(AxisAnalysis(made.kernel())) is None
        tile = window_tile(made.b, window)
        shown = made.access.pointer, made.access.mask, tile, made.b.emit(ops.InBounds(tile))
        made.b.emit(ops.Print(("",) * 5, shown))
        kernel = made.kernel()
        for inputs in (made.inputs() for _ in range(8)):
            run_kernel(kernel, inputs)
            pointers, mask, addresses, inside = printed
            agrees = np.array_equal(mask, inside) and (pointers == addresses)[mask].all()
            assert agrees or not is_sound, f"seed {seed}, with {inputs}:\n{print_ir(kernel)}"
            seen[is_sound, agrees, bool(mask.any()), bool(mask.all())] += 1
    assert seen[True, True, True, False] > 20 and seen[True, True, True, True] > 100
    assert seen[False, False, True, True] > 20  # so the inputs do reach what the provisos forbid
