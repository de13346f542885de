"""The registers that the warpgroups of a CTA hand to one another with `setmaxnreg`.

A CTA gets no more than it was launched with. So a warpgroup that asks for more than the others
give up waits for ever, on a GPU as here.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from tkc.simulator.datatypes import WARP, WARPGROUP
from tkc.simulator.fault import Fault
from tkc.simulator.geometry import Geometry

REGISTER_LIMITS = range(24, 257, 8)  # for each thread
_QUARTERS = 4  # of a multiprocessor; each takes its share of the warps
_REGISTERS_IN_QUARTER = 16384


def limit_at_entry(directives: Mapping[str, tuple[int, ...]]) -> int | None:
    """What `ptxas` gives each thread, or None where it cannot tell and ignores `setmaxnreg`."""
    unit, limits = REGISTER_LIMITS.step, []
    if "maxnreg" in directives:
        limits.append(-(-directives["maxnreg"][0] // unit) * unit)
    block = directives.get("reqntid") or directives.get("maxntid")
    if block and "minnctapersm" in directives:
        warps = -(-math.prod(block) // WARP) * directives["minnctapersm"][0]
        limits.append(_REGISTERS_IN_QUARTER // (-(-warps // _QUARTERS) * WARP) // unit * unit)
    return min(*limits, REGISTER_LIMITS[-1]) if limits else None


class RegisterPool:
    def __init__(self, geometry: Geometry, at_entry: int) -> None:
        self._ranks = geometry.ranks[::WARPGROUP].tolist()
        self._limits = [at_entry] * len(self._ranks)
        self._spare = [0] * geometry.ctas

    def resize(self, warpgroup: int, limit: int, *, increase: bool) -> bool:
        """Set a warpgroup's limit if its CTA has enough to spare, and say whether it had."""
        rank, held = self._ranks[warpgroup], self._limits[warpgroup]
        if limit != held and increase != (limit > held):
            action = "an increase" if increase else "a decrease"
            raise Fault(f"{action} from {held} registers to {limit}", warpgroup * WARPGROUP)
        if limit - held > self._spare[rank]:
            return False
        self._spare[rank] -= limit - held
        self._limits[warpgroup] = limit
        return True
