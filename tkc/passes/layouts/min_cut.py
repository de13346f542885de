"""Choose 0 or 1 for each of many variables, at the least sum of single and pairwise costs.

If agreeing never costs a pair more than disagreeing, this is a minimum cut between two terminals
(Kolmogorov and Zabih, "What energy functions can be minimized via graph cuts?"). A pair that breaks
the condition is approximated, so the caller should check the true cost.
"""

from __future__ import annotations

from collections import defaultdict, deque

_ZERO, _ONE = -1, -2  # the terminals


class Choices:
    def __init__(self) -> None:
        self._extra: defaultdict[int, float] = defaultdict(float)  # of choosing 1 over 0
        self._capacity: defaultdict[int, defaultdict[int, float]] = defaultdict(
            lambda: defaultdict(float)
        )

    def add_single(self, variable: int, zero: float, one: float) -> None:
        self._extra[variable] += one - zero

    def add_pair(self, a: int, b: int, costs: tuple[float, float, float, float]) -> None:
        """`costs` are for `(a, b)` = 00, 01, 10 and 11."""
        neither, only_b, only_a, both = costs
        # Shared evenly, so that a chain of like nodes needs no flow from the terminals.
        coupling = max(only_a + only_b - neither - both, 0) / 2
        self._extra[a] += (only_a - neither + both - only_b) / 2
        self._extra[b] += (only_b - neither + both - only_a) / 2
        self._capacity[a][b] += coupling
        self._capacity[b][a] += coupling

    def solve(self) -> set[int]:
        """The variables that should be 1. Ties give 0."""
        capacity = self._capacity
        for variable, extra in self._extra.items():
            if extra > 0:
                capacity[variable][_ZERO] += extra
            elif extra < 0:
                capacity[_ONE][variable] -= extra
        while _ZERO in (came_from := self._reachable()):
            path = [_ZERO]
            while path[-1] != _ONE:
                path.append(came_from[path[-1]])
            steps = list(zip(path[1:], path, strict=False))
            flow = min(capacity[a][b] for a, b in steps)
            for a, b in steps:
                capacity[a][b] -= flow
                capacity[b][a] += flow
        return set(came_from) - {_ONE}

    def _reachable(self) -> dict[int, int]:
        came_from, queue = {_ONE: _ONE}, deque([_ONE])
        while queue and _ZERO not in came_from:
            here = queue.popleft()
            for there, room in self._capacity[here].items():
                if room > 1e-9 and there not in came_from:
                    came_from[there] = here
                    queue.append(there)
        return came_from
