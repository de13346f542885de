"""Boxes that are said to be apart share no address."""

import random
from collections import Counter
from itertools import combinations

import numpy as np

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.footprints import Footprints, tile_moves_apart
from tkc.interpreter import debugging, run_kernel
from tkc.ir import ops
from tkc.ir.builder import Builder
from tkc.ir.core import Argument, Kernel
from tkc.ir.types import F16, I32, I64, Block, Pointer

SHAPE = (3, 4)


def random_loop(draw):
    """Two boxes in each of five iterations. A rate of 2**30 in `i32` comes round in the fifth."""
    b, base = Builder(), Argument("base", Pointer(F16))
    stride, step = draw.choice([4, 5, 8, 12]), draw.choice([1, 1, 2, -1])
    element, rate = draw.choice([I32, I64]), draw.choice([0, 4, 12, 20, 24, 36, 48, -36, 2**30])
    bounds = [b.const(n, I32) for n in (0, 5 * step, step)]
    with b.region(Block((), I32)) as body:
        moved = b.binary("mul", b.cast(body.params[0], element), rate)
        rows = b.binary("mul", b.coordinate(0, SHAPE), stride)
        within = b.binary("add", rows, b.coordinate(1, SHAPE))
        corners = (b.offset(base, b.binary("add", moved, n)) for n in draw.sample(range(-4, 24), 2))
        pointers = tuple(b.offset(b.broadcast(corner, SHAPE), within) for corner in corners)
        b.emit(ops.Print(("",) * 3, pointers))
    loop = b.emit(ops.For(*bounds, (), body.finish()))
    kernel = Kernel("random", (base,), b.current.finish())
    return kernel, loop, Footprints(pointers, {0: stride, 1: 1}, AxisAnalysis(kernel))


def test_what_is_said_to_be_apart_is(monkeypatch):
    iterations, seen = [], Counter()
    monkeypatch.setattr(debugging, "printed_lines", lambda _, x, pid: iterations.append(x) or ())
    for seed in range(400):
        kernel, loop, footprints = random_loop(random.Random(seed))
        iterations.clear()
        run_kernel(kernel, [1 << 40])
        within = not any(np.isin(*pair).any() for pair in iterations)
        across = not any(np.isin(*pair).any() for pair in combinations(iterations, 2))
        assert within or not footprints.are_apart(), seed
        assert across or not footprints.move_apart(loop), seed
        seen.update([("within", footprints.are_apart()), ("across", footprints.move_apart(loop))])
    assert len(seen) == 4 and min(seen.values()) > 50


def random_tiles(draw):
    """A tile of four elements in each of five iterations, whose start may come round in `i32`."""
    b, base = Builder(), Argument("base", Pointer(F16))
    step, rate = draw.choice([1, 2, 4, -4]), draw.choice([0, 1, 2, 3, -4, 2**29, 2**30 + 1])
    bounds = [b.const(n, I32) for n in (0, 5 * step, step)]
    with b.region(Block((), I32)) as body:
        start = b.binary("mul", body.params[0], rate)
        if draw.random() < 0.2:
            start = b.binary(draw.choice(["sub", "min"]), start, body.params[0])
        geometry = (b.const(2**31 - 1, I32),), (b.const(1, I64),), (start,), (4,)
        tile = b.emit(ops.Tile(base, *geometry, of_parameter=True))
        b.emit(ops.Print(("",) * 2, (tile,)))
    loop = b.emit(ops.For(*bounds, (), body.finish()))
    return Kernel("random", (base,), b.current.finish()), loop, tile


def test_a_tile_that_is_said_to_move_apart_does(monkeypatch):
    iterations, seen = [], Counter()
    monkeypatch.setattr(debugging, "printed_lines", lambda _, x, pid: iterations.append(x) or ())
    for seed in range(150):
        kernel, loop, tile = random_tiles(random.Random(seed))
        iterations.clear()
        run_kernel(kernel, [1 << 40])
        is_said = tile_moves_apart(tile, loop, AxisAnalysis(kernel))
        assert not (is_said and any(np.isin(*x).any() for x in combinations(iterations, 2))), seed
        seen[is_said] += 1
    assert min(seen[True], seen[False]) > 30
