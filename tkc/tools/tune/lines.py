"""From the winners to `variant` lines.

A measurement says little about sizes far from it. So a line holds for its own target, generics and
optionals, and for sizes from half of its own to twice. Where two cases are nearer than that, the
sizes between them are divided at the geometric mean. Lines therefore never compete, and any other
launch takes the variants of the kernel's own file.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tkc.tools.tune.search import Finding, Report


def variant_file(report: Report) -> str:
    lines = [f"# Tuned on {report.processor}. Pass this file to `tkc compile --variants`."]
    for finding in report.findings:
        lines += ["", f"# {finding.summary}"]
        if finding.seconds < finding.baseline_seconds:
            settings = ", ".join(f"{name}={text}" for name, text in finding.settings.items())
            peers = [each for each in report.findings if each.facts == finding.facts]
            conditions = [f"SM == {report.sm}", *finding.facts, *_bounds(finding, peers)]
            lines.append(f"variant {report.kernel}({settings}) if {' and '.join(conditions)}")
    return "\n".join(lines) + "\n"


def _bounds(finding: Finding, peers: Sequence[Finding]) -> Iterator[str]:
    for name, size in finding.sizes.items():
        others = [each.sizes[name] for each in peers if name in each.sizes]
        low = max([-(-size // 2), *(math.isqrt(x * size) + 1 for x in others if x < size)])
        high = min([2 * size, *(math.isqrt(x * size) for x in others if x > size)])
        yield f"{name} >= {low} and {name} <= {high}"
