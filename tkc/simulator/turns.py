"""Run the warps of a cluster in a shuffled order.

Vector clocks find a race in any order. But some mistakes need a warp to fall far behind, as when
it sleeps through a whole phase of an mbarrier. So a random part of the warps has the turn, and
keeps it until none of them can go on.
"""

from __future__ import annotations

import numpy as np

from tkc.simulator.datatypes import WARP, Mask
from tkc.simulator.lanes import Lanes


def draw_turn(random: np.random.Generator, live: Lanes, waiting: Lanes) -> Mask:
    """The threads that may run: some of the `waiting` warps, and not all that are `live`."""
    chosen = random.random(len(live.mask) // WARP) < 0.5
    first = waiting.warps[random.integers(len(waiting.warps))]
    chosen[first] = True
    if others := [warp for warp in live.warps if warp != first]:
        chosen[others[random.integers(len(others))]] = False
    return chosen.repeat(WARP)
