"""Keep each `autotune` configuration off the targets whose shared memory it would not fit.

Triton's autotuner passes over such a configuration, so lists often have some. A `variant` that
does not fit is an error, so its line needs a condition on `SM`.
"""

from __future__ import annotations

from dataclasses import replace

from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.hardware import SUPPORTED
from tkc.backends.nvidia.target import NvidiaTarget, target_for
from tkc.driver.entries import schedule
from tkc.support.errors import CompileError
from tkc.tools.importer.draft import Draft
from tkc.tools.importer.trials import Case, Trials
from tkc.tools.importer.tuning import Settings

_TRIED = (80, 90)


def fitted(draft: Draft, trials: Trials) -> Draft:
    if not draft.bodies.usage.multiplies_matrices or len(draft.configurations) < 2:
        return draft
    tried = {sm: _needs(draft, trials, target_for(f"sm_{sm}")) for sm in _TRIED}
    # Another target is judged by the one that is tried whose instructions it uses.
    needs = {sm: tried.get(sm, tried[_TRIED[0]]) for sm in SUPPORTED}
    targets = tuple(
        tuple(sm for sm in SUPPORTED if needs[sm][position] <= target_for(f"sm_{sm}").shared_limit)
        for position in range(len(draft.configurations))
    )
    return replace(draft, targets=targets) if any(targets) else draft


def fits_everywhere(draft: Draft, case: Case, trials: Trials) -> bool:
    """Whether a case, with a value for each tunable that has several, fits the smallest target."""
    target = target_for(f"sm_{_TRIED[0]}")
    try:
        kernel = trials.one_case(draft, case, target.sm)
        entries = schedule(kernel.variants[0], Nvidia(), target, kernel.span, fast_only=True)
    except CompileError:
        return False
    least = min(target_for(f"sm_{sm}").shared_limit for sm in SUPPORTED)
    return all(entry.shared_bytes <= least for entry in entries)


def _needs(draft: Draft, trials: Trials, target: NvidiaTarget) -> list[float]:
    """At most how many bytes each configuration takes."""
    least = min(target_for(f"sm_{sm}").shared_limit for sm in SUPPORTED)
    enough = least if target.sm == _TRIED[0] else target.shared_limit
    measured: dict[int, float] = {}
    configurations = draft.configurations
    for position in sorted(range(len(configurations)), key=lambda n: _size(configurations[n])):
        ours = configurations[position]
        # Scheduling is slow, so a configuration borrows the figure of a larger one that is safe.
        bounds = [
            x for n, x in measured.items() if x <= enough and _within(ours, configurations[n])
        ]
        measured[position] = min(bounds) if bounds else _measure(draft, ours, trials, target)
    return [measured[position] for position in range(len(configurations))]


def _measure(draft: Draft, settings: Settings, trials: Trials, target: NvidiaTarget) -> float:
    try:
        kernel = trials.first_case(draft, settings, target.sm)
        entries = schedule(kernel.variants[0], Nvidia(), target, kernel.span, fast_only=True)
    except CompileError:
        return float("inf")
    return max(entry.shared_bytes for entry in entries)


def _size(settings: Settings) -> list[int]:
    """Sorts the largest first."""
    return [-int(value) for value in settings.values() if value.isdigit()]


def _within(a: Settings, b: Settings) -> bool:
    def is_less(name: str) -> bool:
        are_sizes = name != "num_warps" and a[name].isdigit() and b[name].isdigit()
        return are_sizes and int(a[name]) < int(b[name])

    return a.keys() == b.keys() and all(a[name] == b[name] or is_less(name) for name in a)
