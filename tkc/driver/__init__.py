"""The driver: a source file in, and the bytes of its artifacts out. It writes none of them.

    translate       once for each target, here
    variant         one job for each variant: schedule it, lower it, and have the back end emit it
    binary          one job for each target: have the back end link the variants' code

A job's result depends on its arguments alone, and results are taken in order. So the bytes are the
same whether `workers` runs the jobs here, in other processes or on other machines, or
`cache` has their results from an earlier build.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tkc.driver.backend import Toolchain, pick_backend, start_backend
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError
from tkc.support.options import Options
from tkc.support.records import record
from tkc.support.targets import DEFAULT_TARGET
from tkc.version import VERSION

if TYPE_CHECKING:
    from tkc.artifact.manifest import Manifest, Signature
    from tkc.backends import Code, Linked
    from tkc.driver.binary import TargetBuild
    from tkc.driver.cache import Cache
    from tkc.driver.variant import Job
    from tkc.driver.workers import Executor
    from tkc.frontend import Program


_Spec = TypeVar("_Spec", bound="Signature")

_FILES_IN_FLIGHT = 16  # each holds its IR and its code
_OPS_WORTH_A_WORKER = 250  # fewer take less time than it needs to load LLVM


@record(kw_only=True)
class Settings:
    targets: tuple[str, ...] = (DEFAULT_TARGET,)
    portable: bool = False
    options: Options = field(default_factory=Options)
    defines: Mapping[str, object] = field(default_factory=dict)
    kernels: tuple[str, ...] = ()
    include: tuple[Path, ...] = ()
    variants: tuple[Path, ...] = ()
    emit: frozenset[str] = frozenset({"ptx", "cubin", "spv", "hsaco"})
    fast_only: bool = False
    lineinfo: bool = False
    debug: bool = False
    ptxas: Path | None = None  # None: the one that tkc installs
    cache: bool = False

    @property
    def toolchain(self) -> Toolchain:
        return Toolchain(self.targets, self.ptxas)


@record
class Build:
    manifest: Manifest
    files: dict[str, bytes]  # by name, the manifest's own apart
    warnings: tuple[Diagnostic, ...]
    sources: tuple[Path, ...]
    manifest_text: bytes | None = None  # if it has been written out already


@record
class Request:
    """What decides a build, besides the files that the front end goes on to read."""

    path: str
    place: str  # where its links lead
    source: bytes
    settings: Settings


def compile_file(path: Path, settings: Settings, executor: Executor | None = None) -> Build:
    (build,) = compile_files([path], settings, executor)
    return build


def compile_files(
    paths: Sequence[Path], settings: Settings, executor: Executor | None = None
) -> Iterator[Build]:
    """Their builds in order, up to the first that fails.

    A target is assembled on one core, so a pool goes on to the next files meanwhile.
    """
    from tkc.driver.pool import Pool

    if executor is None or isinstance(executor, Pool):
        for target in settings.targets:
            start_backend(target)
    reuse = _open_cache(settings) if len(paths) > 1 else None
    started = deque[Callable[[], Build]]()
    for path in paths:
        try:
            if reuse and os.path.isfile(path):
                started.append(_start_unless_kept(path, settings, executor, reuse))
            else:
                started.append(_start_file(path, settings, executor))
        except Exception:
            yield from (finish() for finish in started)
            raise
        if len(started) == (_FILES_IN_FLIGHT if isinstance(executor, Pool) else 1):
            yield started.popleft()()
    yield from (finish() for finish in started)


def _start_file(path: Path, settings: Settings, executor: Executor | None) -> Callable[[], Build]:
    programs = _translate_all(path, settings)
    kernels = (kernel for each in programs.values() for kernel in (*each.kernels, *each.callees))
    # A lone variant is compiled because it has changed, so a search would only cost time.
    reuse = _open_cache(settings) if sum(len(each.variants) for each in kernels) > 1 else None
    return _start(path.name, path.read_bytes(), programs, settings, executor, reuse)


def _start_unless_kept(
    path: Path, settings: Settings, executor: Executor | None, reuse: Cache
) -> Callable[[], Build]:
    from tkc.artifact.outputs import loadable_text
    from tkc.syntax.lexer import read_bytes

    request = Request(str(path), os.path.realpath(path), read_bytes(path), settings)
    if kept := reuse.find_build(request):
        return lambda: kept
    programs = _translate_all(path, settings)
    finish = _start(path.name, request.source, programs, settings, executor, reuse)

    def finish_and_keep() -> Build:
        # Writing a manifest and proving that it loads would be most of the cost of a later build,
        # even of one whose imports have changed in ways that do not touch it.
        build = finish()
        (text,) = reuse.run_jobs(loadable_text, [build.manifest], None, "", settings.toolchain)
        build = replace(build, manifest_text=text)
        reuse.keep_build(request, programs.values(), build, executor)
        return build

    return finish_and_keep


def _translate_all(path: Path, settings: Settings) -> dict[str, Program]:
    if re.search(r"[\ud800-\udfff]", path.name):  # how Python holds bytes that are not UTF-8
        raise CompileError(Diagnostic(f"the name of the file {path.name!a} is not UTF-8"))
    return {target: translate_file(path, target, settings) for target in settings.targets}


def _open_cache(settings: Settings) -> Cache | None:
    if not settings.cache:
        return None
    from tkc.driver.cache import open_cache

    return open_cache(settings.toolchain)


def translate_file(path: Path, target: str, settings: Settings) -> Program:
    from tkc.frontend import translate

    return translate(
        path,
        target=target,
        options=settings.options,
        defines=settings.defines,
        kernels=settings.kernels,
        include=settings.include,
        variants=settings.variants,
        debug=settings.debug,
    )


def compile_programs(
    name: str,
    source: bytes,
    programs: Mapping[str, Program],
    settings: Settings,
    executor: Executor | None = None,
) -> Build:
    """The rest of the way, from what the front end made of the file `name` for each target."""
    return _start(name, source, programs, settings, executor, None)()


def _start(
    name: str,
    source: bytes,
    programs: Mapping[str, Program],
    settings: Settings,
    executor: Executor | None,
    reuse: Cache | None,
) -> Callable[[], Build]:
    """Compile the variants, and queue the targets. The function that it gives waits for those."""
    from tkc.driver.binary import TargetBuild
    from tkc.driver.variant import Job, compile_variant
    from tkc.driver.workers import run_jobs

    run, tools = reuse.run_jobs if reuse else run_jobs, settings.toolchain
    targets = {x: pick_backend(x).target(x, settings.portable) for x in programs}
    job = partial(Job, name, settings.emit, settings.fast_only, settings.lineinfo)
    jobs = [
        job(targets[target], variant, kernel.span)
        for target, program in programs.items()
        for kernel in (*program.kernels, *program.callees)
        for variant in kernel.variants
    ]
    sharer = None if _is_quicker_here(jobs, executor) else executor
    units = iter(list(run(compile_variant, jobs, sharer, f"compiling {name}", tools)))
    builds = [
        TargetBuild(name, targets[target], (*each.kernels, *each.callees), units)
        for target, each in programs.items()
    ]
    code = [(target, build.code()) for target, build in zip(programs, builds, strict=True)]
    linking = run(partial(_link, tools), code, executor, f"assembling {name}", tools)
    return lambda: _finish(name, source, programs, builds, list(linking), settings.emit)


def _link(tools: Toolchain, job: tuple[str, Sequence[Code]]) -> Linked:
    target, parts = job
    return pick_backend(target).link(parts, tools.assembler(target))


def _is_quicker_here(jobs: Sequence[Job], executor: Executor | None) -> bool:
    from tkc.driver.pool import Pool

    if not (isinstance(executor, Pool) and executor.is_automatic):
        return False
    return sum(1 for job in jobs for _ in job.variant.kernel.body.walk()) < _OPS_WORTH_A_WORKER


def _finish(
    name: str,
    source: bytes,
    programs: Mapping[str, Program],
    builds: Sequence[TargetBuild],
    linked: Sequence[Linked],
    emit: frozenset[str],
) -> Build:
    from tkc.artifact.manifest import Manifest, Source, sha256

    outputs = [b.finish(each, emit) for b, each in zip(builds, linked, strict=True)]
    kernels = _merged(spec for output in outputs for spec in output.kernels)
    private = {each.spec.name for program in programs.values() for each in program.callees}
    tools = {tool: version for each in linked for tool, version in each.tools.items()}
    manifest = Manifest(
        compiler={"tkc": VERSION, **tools},
        source=Source(name, sha256(source)),
        binaries=tuple(output.binary for output in outputs),
        kernels=tuple(each for each in kernels if each.name not in private),
        ops=_merged(op.spec for program in programs.values() for op in program.ops),
        callees=tuple(each for each in kernels if each.name in private),
    )
    warnings = [warning for program in programs.values() for warning in program.warnings]
    warnings += (warning for output in outputs for warning in output.warnings)
    return Build(
        manifest,
        {file: data for output in outputs for file, data in output.files.items()},
        tuple(dict.fromkeys(warnings)),
        tuple(dict.fromkeys(path for program in programs.values() for path in program.sources)),
    )


def _merged(specs: Iterable[_Spec]) -> tuple[_Spec, ...]:
    """Each kernel or op once, for all targets. A branch on `SM` may write on only one of them."""
    by_name: dict[str, _Spec] = {}
    for spec in specs:
        if earlier := by_name.get(spec.name):
            pairs = zip(earlier.params, spec.params, strict=True)
            params = tuple(replace(x, written=x.written or y.written) for x, y in pairs)
            entries, may_overlap = (
                earlier.entries + spec.entries,
                earlier.may_overlap or spec.may_overlap,
            )
            spec = replace(spec, params=params, entries=entries, may_overlap=may_overlap)
        by_name[spec.name] = spec
    return tuple(by_name.values())
