"""What the compiler did to each line of a file, and why.

What happened is read from each entry's final IR, where every op has its span and its layout. Why it
happened comes from the remarks that the deciding passes left in the kernel. What would change it is
found by trial: the variant is changed, and compiled again.

    variants                  one variant's entries, put together and compared
    launches                  an op's launches, workspace and copies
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

from tkc.artifact.host_steps import source_name
from tkc.driver import Settings, compile_file, translate_file
from tkc.driver.backend import pick_backend
from tkc.driver.entries import schedule
from tkc.tools.explain.launches import Callee, Compiled, explain_op
from tkc.tools.explain.misses import Case
from tkc.tools.explain.report import OpReport, Report, VariantReport
from tkc.tools.explain.sources import Sources
from tkc.tools.explain.variants import explain_variant


def explain(path: Path, settings: Settings) -> Report:
    """Compile `path` as `settings` say, write nothing, and report on every entry and op."""
    build, sources = compile_file(path, settings), Sources()
    # Only the assembler knows the registers. The manifest has them, in the order of these loops.
    specs = (*build.manifest.kernels, *build.manifest.callees)
    assembled = {kernel.name: iter(kernel.entries) for kernel in specs}
    reports: dict[object, VariantReport] = {}
    ops: list[OpReport] = []
    for target_name in settings.targets:
        backend = pick_backend(target_name)
        target = backend.target(target_name, settings.portable)
        program, compiled = translate_file(path, target.name, settings), {}
        for kernel in (*program.kernels, *program.callees):
            name, variants = source_name(kernel.spec.name), list[Compiled]()
            compiled[kernel.spec.name] = callee = Callee(kernel, variants)
            for variant in kernel.variants:
                found = schedule(
                    variant, backend, target, kernel.span, fast_only=settings.fast_only
                )
                pairs = list(zip(found, assembled[kernel.spec.name], strict=False))
                early = next((each for each in found if each.overlaps), found[0])
                variants.append(Compiled(variant, early.kernel, pairs[0][1]))
                # An op's copy of a variant differs only in how it overlaps, which the op shows.
                key = target.name, kernel.span, variant.description, variant.options, variant.when
                if not callee.is_standard and key not in reports:
                    case = Case(variant, target, kernel.body_span, settings.toolchain)
                    reports[key] = explain_variant(name, case, pairs, sources)
        ops += (report for op in program.ops for report in explain_op(op, compiled, sources))
    return Report(str(path), tuple(reports.values()), tuple(ops), build.warnings, build.sources)
