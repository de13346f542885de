"""The algebra on positions, against arithmetic on coordinates."""

import math

from layout.random_layouts import any_shape, coordinates, elements, generators

from tkc.layout import bits


def test_positions_and_coordinates_are_inverse():
    for rng in generators(100):
        shape = any_shape(rng)
        inside = [p for p in range(bits.volume(shape)) if bits.is_inside(shape, p)]
        assert inside == [bits.position_of(shape, each) for each in elements(shape)]
        for position, where in zip(inside, elements(shape), strict=True):
            assert coordinates(shape, position) == where
            assert tuple(bits.coordinate(shape, i, position) for i in range(len(shape))) == where


def test_rank_counts_the_span():
    for rng in generators(300):
        vectors = [rng.randrange(64) for _ in range(rng.randrange(8))]
        every = bits.span(vectors)
        assert every == [bits.apply(vectors, index) for index in range(1 << len(vectors))]
        assert 1 << bits.rank(vectors) == len(set(every))


def test_remove_closes_the_gap():
    for position in range(64):
        for index in range(6):
            digits = f"{position:06b}"
            assert bits.remove(position, 32 >> index) == int(
                digits[:index] + digits[index + 1 :], 2
            )


def test_permutation_and_projection_move_each_element():
    for rng in generators(100):
        shape = any_shape(rng, most=256)
        order = tuple(rng.sample(range(len(shape)), len(shape)))
        permuted = tuple(shape[axis] for axis in order)
        thin = tuple(rng.choice([1, n]) for n in shape)
        for where in elements(shape):
            position = bits.position_of(shape, where)
            moved = bits.apply(bits.permutation(shape, order), position)
            assert coordinates(permuted, moved) == tuple(where[axis] for axis in order)
            source = bits.apply(bits.projection(shape, thin), position)
            assert coordinates(thin, source) == tuple(map(int.__mod__, where, thin))


def test_a_reshape_is_free_exactly_when_no_element_moves():
    def positions(shape):
        return [bits.position_of(shape, each) for each in elements(shape)]

    for count in (12, 24, 30, 32, 40, 72):
        factors = [n for n in range(1, count + 1) if count % n == 0]
        shapes = [
            (a, b, count // (a * b)) for a in factors for b in factors if count % (a * b) == 0
        ]
        assert {math.prod(shape) for shape in shapes} == {count}
        placed = {shape: (bits.volume(shape), positions(shape)) for shape in shapes}
        for old in shapes:
            for new in shapes:
                assert bits.reshape_keeps_positions(old, new) == (placed[old] == placed[new])
