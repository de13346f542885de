"""The minimum cut, against trying every choice."""

import itertools
import random

from tkc.passes.layouts.min_cut import Choices


def random_problem(rng):
    count = rng.randint(2, 7)
    singles = [(rng.randrange(9), rng.randrange(9)) for _ in range(count)]
    pairs = []
    for _ in range(rng.randrange(12)):
        neither, only_b, only_a, both = costs = tuple(rng.randrange(9) for _ in range(4))
        if neither + both <= only_a + only_b:
            pairs.append((*rng.sample(range(count), 2), costs))
    return singles, pairs


def total(singles, pairs, choice):
    alone = sum(costs[chosen] for costs, chosen in zip(singles, choice, strict=True))
    return alone + sum(costs[2 * choice[a] + choice[b]] for a, b, costs in pairs)


def test_the_choice_is_the_cheapest_and_ties_give_zero():
    for seed in range(400):
        singles, pairs = random_problem(random.Random(seed))
        choices = Choices()
        for variable, costs in enumerate(singles):
            choices.add_single(variable, *costs)
        for pair in pairs:
            choices.add_pair(*pair)
        ones = choices.solve()
        every = itertools.product((0, 1), repeat=len(singles))
        best = min(every, key=lambda choice: (total(singles, pairs, choice), sum(choice)))
        assert ones == {variable for variable, chosen in enumerate(best) if chosen}
