"""Layouts in shared memory, against the hardware's formulas and against counting banks."""

import itertools
from collections import Counter

import pytest
from layout.random_layouts import any_layout, any_shape, elements, generators, lanes

from tkc.backends.nvidia import atoms
from tkc.layout import bits, exchange, shared
from tkc.layout.distributed import Threads, blocked
from tkc.layout.matrices import Side

POWERS = [2, 4, 8, 16, 32, 64]


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("row_bytes", [16, 32, 64, 128, 256, 384])
def test_slabs_are_what_tma_writes(size, row_bytes):
    shape, width = (16, row_bytes // size), min(row_bytes, 128)
    plain, turned = shared.slabs(shape, size, 1), shared.slabs(shape[::-1], size, 0)
    assert turned == plain.permuted((1, 0))
    assert (plain.major_axis, turned.major_axis) == (1, 0)
    for row, column in elements(shape):
        slab, byte = divmod(column * size, width)
        address = (slab * shape[0] + row) * width + byte
        address ^= (address >> 7 & width // 16 - 1) << 4
        assert plain.offset(bits.position_of(shape, (row, column))) == address


def transits(count):
    """Pairs of layouts, with the shared layout that is chosen to get from one to the other."""
    for rng in generators(count):
        shape, size = any_shape(rng, POWERS, most=4096), rng.choice([1, 2, 2, 4, 8])
        # Only a warp of 32 has instructions for matrices.
        threads = Threads(rng.choice([32, 32, 64]), 4)
        moves = shared.MatrixMoves(reads=threads.warp_size == 32, writes=threads.warp_size == 32)
        usual = [blocked(shape, threads, rng.randrange(len(shape)), rng.choice([1, 2, 4, 8]))]
        if moves.reads and len(shape) > 1:
            usual.append(atoms.MmaSync().result_layout(shape, threads, chained=True))
        source, goal = (rng.choice([*usual, any_layout(rng, shape, threads)]) for _ in range(2))
        yield source, goal, exchange.transit_layout(source, goal, size, (), moves)


def accesses(count):
    for source, goal, transit in transits(count):
        for layout, matrices in itertools.product(
            (source, goal), {False, len(lanes(source)) == 32}
        ):
            yield layout, transit, shared.plan_access(layout, transit, matrices=matrices)


def test_every_element_has_its_own_bytes():
    for _, _, shared_layout in transits(200):
        offsets = sorted(map(shared_layout.offset, range(bits.volume(shared_layout.shape))))
        assert offsets == list(range(0, shared_layout.bytes, shared_layout.size))


def delivered(access, address, size, lane):
    """The offsets that the hardware gives `lane`, in order, when lane `l` supplies `address(l)`."""
    count = 1 << len(access.moved)
    if access.instruction == "vector":
        assert address(lane) % (count * size) == 0
        return [address(lane) + i * size for i in range(count)]
    assert all(address(each) % 16 == 0 for each in range(32))
    matrices = range(0, 8 * count * size // 4, 8)
    if access.instruction == "matrix":
        words = [address(first + lane // 4) + lane % 4 * 4 for first in matrices]
        return [word + byte for word in words for byte in range(0, 4, size)]
    rows = [first + 2 * (lane % 4) + i for first in matrices for i in (0, 1)]
    return [address(row) + lane // 4 * 2 for row in rows]


def test_an_access_gives_each_lane_its_own_elements():
    seen = Counter()
    for layout, shared_layout, access in accesses(200):
        seen[access.instruction, len(lanes(layout))] += 1
        last = layout.register_mask & ~sum(access.moved) | sum(layout.warp)
        for base in (0, last):
            supplied = [base | bits.apply(access.addressed, lane) for lane in lanes(layout)]
            addresses = list(map(shared_layout.offset, supplied))
            for lane in lanes(layout):
                mine = [base | layout.position(r, lane) for r in bits.span(access.moved)]
                got = delivered(access, addresses.__getitem__, shared_layout.size, lane)
                assert got == list(map(shared_layout.offset, mine))
    assert len(seen) == 4


def counted_conflicts(access, shared_layout):
    width = 16 if access.instruction != "vector" else shared_layout.size << len(access.moved)
    phase = range(128 // max(width, 4))
    starts = [shared_layout.offset(bits.apply(access.addressed, lane)) for lane in phase]
    words = {(start + byte) // 4 for start in starts for byte in range(width)}
    return max(Counter(word % 32 for word in words).values())


def test_conflicts_are_the_most_words_in_one_bank():
    seen = set()
    for layout, shared_layout, _ in accesses(100):
        for each in (shared_layout, shared.row_major(layout.shape, shared_layout.size)):
            access = shared.plan_access(layout, each, matrices=len(lanes(layout)) == 32)
            seen.add(counted := counted_conflicts(access, each))
            assert shared.conflicts(access, each) == counted
    assert {1, 2, 4, 8} <= seen


@pytest.mark.parametrize(
    ("warp_size", "size"), [(32, 1), (32, 2), (32, 4), (32, 8), (64, 4), (64, 8)]
)
def test_a_transposition_has_no_conflicts(warp_size, size):
    reads = warp_size == 32  # without matrices, elements narrower than a word may conflict
    source, goal = (blocked((128, 128), Threads(warp_size, 4), axis, 16 // size) for axis in (0, 1))
    shared_layout = exchange.transit_layout(
        source, goal, size, (), shared.MatrixMoves(reads, False)
    )
    for layout, matrices in ((source, False), (goal, reads)):
        access = shared.plan_access(layout, shared_layout, matrices=matrices)
        assert counted_conflicts(access, shared_layout) == 1


@pytest.mark.parametrize("side", Side)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("extent", [16, 32, 64, 128])
def test_operands_come_from_slabs_by_ldmatrix_with_no_conflicts(side, axis, extent):
    shape = (extent, extent)
    accumulator = atoms.MmaSync().result_layout(shape, Threads(32, 1))
    layout = atoms.MmaSync().operand_layout(accumulator, shape, 2, side)
    shared_layout = shared.slabs(shape, 2, axis)
    access = shared.plan_access(layout, shared_layout, matrices=True)
    assert access.instruction == ("matrix" if axis == side.depth_axis(2) else "matrix.trans")
    assert len(access.moved) == 3
    assert counted_conflicts(access, shared_layout) == 1


def test_staggered_lanes_write_a_dots_sums_to_a_swizzled_box_with_no_conflict():
    layout = atoms.MmaSync().result_layout((16, 32), Threads(32, 1))
    box = shared.slabs(layout.shape, 4, 1)
    access = shared.plan_access(layout, box, matrices=False)

    def passes(lane_bit, register):
        positions = (layout.position(register * (lane >> lane_bit & 1), lane) for lane in range(16))
        return max(Counter(box.offset(x) // 4 % 32 for x in positions).values())

    assert passes(0, 0) == 2
    assert passes(*shared.stagger(access, box, bits.bits_of(layout.register_mask))) == 1
    assert shared.stagger(access, box, ()) is None
