"""What the compiler did to each line of a file, and why.

What happened is read from each entry's final IR, where every op has its span and its layout. Why it
happened comes from the remarks that the deciding passes left in the kernel. What would change it is
found by trial: the variant is changed, and compiled again.

    variants                  one variant's entries, put together and compared
    transfers, on_chip        what happened: in global memory; between threads and in dots
    overview, flight          roles, channels and spills; what is running at each wait
    losses                    what did not happen, and why
    misses, promises          the changes that would bring it about
    sources, report, wording  the source's text; the findings as data; the phrases that they share
    text                      the findings for a terminal
    page, pictures, markup    the findings for a browser
"""

from __future__ import annotations

from pathlib import Path

from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.target import target_for
from tkc.driver import Settings, compile_file, translate_file
from tkc.driver.entries import schedule
from tkc.tools.explain.misses import Case
from tkc.tools.explain.report import Report
from tkc.tools.explain.sources import Sources
from tkc.tools.explain.variants import explain_variant


def explain(path: Path, settings: Settings) -> Report:
    """Compile `path` as `settings` say, write nothing, and report on every entry."""
    build, sources, reports = compile_file(path, settings), Sources(), []
    # Only `ptxas` knows the registers. The manifest has them, in the order of the loops below.
    assembled = {kernel.name: iter(kernel.entries) for kernel in build.manifest.kernels}
    fast_only = settings.fast_only
    for target in (target_for(sm, settings.portable) for sm in settings.targets):
        for kernel in translate_file(path, target.sm, settings).kernels:
            for variant in kernel.variants:
                found = schedule(variant, Nvidia(), target, kernel.span, fast_only=fast_only)
                pairs = list(zip(found, assembled[kernel.spec.name], strict=False))
                case = Case(variant, target, kernel.span, settings.ptxas)
                reports.append(explain_variant(kernel.spec.name, case, pairs, sources))
    return Report(str(path), tuple(reports), build.warnings, build.sources)
