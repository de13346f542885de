"""The unit of work: from one variant's block IR to the code of its entries.

A `Job` and its `Unit` are plain data, so they can travel to another machine, and the scheduled IR
is dropped as soon as it has been lowered.

Entries are numbered through their kernel, and nobody knows how many the earlier variants have
until those are done. So a unit's entries have provisional symbols, which `binary` replaces.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from tkc.artifact.manifest import Entry
from tkc.backends import Code
from tkc.driver.backend import pick_backend, start_backend
from tkc.driver.entries import Scheduled, schedule
from tkc.frontend import Variant
from tkc.ir import channels, core
from tkc.ir.target import Target
from tkc.lower.kernel import Parameter
from tkc.lower.module import Module
from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record

_PROVISIONAL = "__tkc_entry_{}_"


@record
class Job:
    source_name: str
    emit: frozenset[str]
    fast_only: bool
    lineinfo: bool
    target: Target
    variant: Variant
    span: SourceSpan  # of the kernel's name


@record
class Unit:
    entries: tuple[Entry, ...]  # fastest first, and without what only linking tells
    code: Code
    block_ir: str  # empty unless it is to be emitted
    module: Module | None  # likewise


def compile_variant(job: Job) -> Unit:
    start_backend(job.target.name)
    backend = pick_backend(job.target.name)
    module = Module(backend.lowering, job.target, job.source_name, lineinfo=job.lineinfo)
    entries, kernels = [], []
    for index, each in enumerate(
        schedule(job.variant, backend, job.target, job.span, fast_only=job.fast_only)
    ):
        symbol = _PROVISIONAL.format(index)
        parameters = module.add(each.kernel, symbol, each.num_warps, each.num_threads)
        entries.append(_entry(job, each, symbol, parameters))
        kernels.append(replace(each.kernel, name=symbol))
    return Unit(
        entries=tuple(entries),
        code=backend.emit(module),
        block_ir=_block_ir(kernels) if "ir" in job.emit else "",
        module=module if "llvm" in job.emit else None,
    )


def with_symbols(text: str, symbols: Sequence[str]) -> str:
    """Some text of a unit, with the final symbol of each of its entries."""
    return re.sub(_PROVISIONAL.format(r"(\d+)"), lambda found: symbols[int(found[1])], text)


def _block_ir(kernels: Sequence[core.Kernel]) -> str:
    from tkc.ir.text import print_ir

    return "\n".join(map(print_ir, kernels))


def _entry(job: Job, scheduled: Scheduled, symbol: str, parameters: Sequence[Parameter]) -> Entry:
    return job.variant.entry(
        symbol=symbol,
        target=job.target.name,
        guard=scheduled.guard,
        block=job.target.block(scheduled.num_threads),
        num_warps=scheduled.num_warps,
        cluster=channels.cluster_size(scheduled.kernel),
        overlaps=scheduled.overlaps,
        num_stages=scheduled.num_stages,
        shared_bytes=scheduled.shared_bytes,
        args=tuple(each.passed for each in parameters),
    )
