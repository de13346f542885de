"""The matrix cores' layouts, against the formulas of AMD's Matrix Instruction Calculator."""

import itertools

import numpy as np
import pytest

from tkc.backends.amd.target import TARGETS
from tkc.ir.types import F16, F32, I8
from tkc.layout import bits
from tkc.layout.matrices import Side, at


def mfma(count, size, lane, item):
    return count * (lane // 16) + item


def wmma_of_rdna_4(count, size, lane, item):
    return 8 * (lane // 16) + item if size == 1 else 8 * (item // 4) + 4 * (lane // 16) + item % 4


# The `k` of a lane's item in A and in B, and the `i` of its item in D. The other is `lane % 16`.
FORMULAS = {
    "gfx942": (mfma, lambda lane, item: 4 * (lane // 16) + item),
    "gfx950": (mfma, lambda lane, item: 4 * (lane // 16) + item),
    "gfx1100": (lambda count, size, lane, item: item, lambda lane, item: 2 * item + lane // 16),
    "gfx1201": (wmma_of_rdna_4, lambda lane, item: 8 * (lane // 16) + item),
}


def execute(target, size, first, second):
    """What one instruction adds to each lane's sums, given each lane's operands."""
    depth_of, row_of = FORMULAS[target]
    lanes, count = first.shape
    a, b = np.zeros((2, 16, 64))
    for matrix, fragment in ((a, first), (b, second)):
        seen = {}
        for (lane, item), value in np.ndenumerate(fragment):
            place = lane % 16, depth_of(count, size, lane, item)
            assert seen.setdefault(place, value) == value  # RDNA 3 needs true copies
            matrix[place] = value
    d, items = a @ b.T, range(256 // lanes)
    return np.array([[d[row_of(lane, i), lane % 16] for i in items] for lane in range(lanes)])


def multiplied(target, atom, element, a, b, warps):
    """Every element that some lane holds of `a @ b`, by its position."""
    threads, shape = TARGETS[target].threads(warps), (len(a), b.shape[1])
    result = atom.result_layout(shape, threads)
    left, right = (
        atom.operand_layout(result, x.shape, element.size, side)
        for x, side in zip((a, b), Side, strict=True)
    )

    def fragment(matrix, layout, lanes, registers):
        padded = np.pad(matrix, [(0, bits.padded(n) - n) for n in matrix.shape]).ravel()
        return np.array([[padded[layout.position(r, t)] for r in registers] for t in lanes])

    run = [at(shape, 0, n) for n in range(atom.held)]
    for warp, first in itertools.product(range(warps), result.registers):
        if first & run[-1]:
            continue
        lanes = range(warp * threads.warp_size, (warp + 1) * threads.warp_size)
        row, column = (bits.coordinate(shape, axis, first) for axis in (0, 1))
        sums = 0
        for _, depths in atom.steps(left, element):
            x = fragment(a, left, lanes, [at(a.shape, row, k) for k in depths])
            y = fragment(b, right, lanes, [at(b.shape, k, column) for k in depths])
            sums += execute(target, element.size, y, x)
        for (lane, item), value in np.ndenumerate(sums):
            yield result.position(first | run[item], lanes[lane]), value


CASES = [(16, 16, 1, 1), (32, 24, 3, 2), (4, 2, 2, 1), (24, 32, 4, 4)]  # M, N, K / 32 bytes, warps


@pytest.mark.parametrize(("m", "n", "steps", "warps"), CASES)
@pytest.mark.parametrize("element", [F16, I8, F32], ids=str)
@pytest.mark.parametrize("target", TARGETS)
def test_the_fragments_make_the_product(rng, target, element, m, n, steps, warps):
    (usual,), depth = TARGETS[target].atoms, steps * 32 // element.size
    if usual.misfit((m, n), element, TARGETS[target].threads(warps)):
        assert element == F32 and target in ("gfx1100", "gfx1201")
        return
    a, b = rng.integers(-9, 10, (m, depth)), rng.integers(-9, 10, (depth, n))
    wanted = {(at((m, n), *place), x) for place, x in np.ndenumerate(a @ b)}
    for atom in usual.dealings(depth, element.size):
        held = multiplied(target, atom, element, a, b, warps)
        assert {each for each in held if bits.is_inside((m, n), each[0])} == wanted


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201"])
def test_a_result_is_the_next_left_operand_as_it_lies(target):
    (atom,), threads = TARGETS[target].atoms, TARGETS[target].threads(4)
    scores = atom.result_layout((128, 64), threads, chained=True)
    output = atom.result_layout((128, 128), threads, chained=True)
    assert atom.operand_layout(output, scores.shape, 2, Side.LEFT) == scores
