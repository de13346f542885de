"""Reuse the results of jobs from earlier builds.

A job's result depends on its arguments and on the compiler, so its key is a hash of both. A variant
is therefore known by its block IR, whichever files, helpers and options made that, and a target's
images by the code of all its variants. A whole file's build is kept too, with all that the front
end read for it, since the front end takes a twentieth of a build.

Places in the source are left out of a key unless they reach the result, so that an edit does not
cost the kernels that it merely moves. A unit's symbols are provisional, so they move freely too.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import lark

import tkc.version
from tkc.driver.backend import Toolchain
from tkc.driver.pool import Pool
from tkc.driver.variant import Job
from tkc.driver.workers import Executor, run_jobs, tool_versions
from tkc.frontend import Program
from tkc.frontend.inputs import Inputs
from tkc.ir import ops
from tkc.support.diagnostics import SourceSpan
from tkc.support.store import Store, open_store

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_PACKAGE = Path(tkc.version.__file__).parent
_COMPILER = ("**/*.py", "std/*.tk", "*.lark")  # the library is only a source like any other
_LOCATED = (ops.Assert, ops.InlineAsm)  # one prints its line, and the other is blamed by `link`


class Cache:
    def __init__(self, store: Store, compiler: str, modules: Sequence[Path]) -> None:
        self._store, self._compiler, self._modules = store, compiler, modules

    def run_jobs(
        self,
        function: Callable[[_Job], _Result],
        jobs: Sequence[_Job],
        executor: Executor | None,
        label: str,
        tools: Toolchain,
    ) -> Iterator[_Result]:
        """As `workers.run_jobs`. The type of a job must tell which function it is for."""
        try:
            keys = [_key(self._compiler, job) for job in jobs]
        except RecursionError:
            return run_jobs(function, jobs, executor, label, tools)
        found = [cast("_Result | None", self._store.get(key)) for key in keys]
        missing = [job for job, result in zip(jobs, found, strict=True) if result is None]
        made = run_jobs(function, missing, executor, label, tools)

        def results() -> Iterator[_Result]:
            for key, result in zip(keys, found, strict=True):
                if result is None:
                    result = next(made)
                    self._keep(key, result, executor)
                yield result
            yield from made  # there are no more, but its progress bar has yet to go

        return results()

    def find_build(self, request: object) -> Any:
        """What `keep_build` was given, or `None`."""
        found = self._store.get(_key(self._compiler, request))
        if found is None:
            return None
        inputs, build = cast("tuple[list[Inputs], object]", found)
        return build if all(each.are_unchanged() for each in inputs) else None

    def keep_build(
        self, request: object, programs: Iterable[Program], build: object, executor: Executor | None
    ) -> None:
        if all(inputs := [program.inputs for program in programs]):
            self._keep(_key(self._compiler, request), (inputs, build), executor)

    def _keep(self, key: str, result: object, executor: Executor | None) -> None:
        # Of another machine's compiler, only the version is known.
        is_local = executor is None or isinstance(executor, Pool)
        if is_local and _are_as_loaded(self._modules):
            self._store.put(key, result)


def open_cache(tools: Toolchain) -> Cache | None:
    """There is none if it is turned off, or if there is no telling which compiler is running."""
    if not (store := open_store()):
        return None
    modules = sorted(path for pattern in _COMPILER for path in _PACKAGE.glob(pattern))
    digest = hashlib.sha256(f"{sys.version} {lark.__version__} {tool_versions(tools)}".encode())
    try:
        for path in *modules, *([tools.ptxas] if tools.ptxas else []):
            digest.update(os.fsencode(path.name) + hashlib.sha256(path.read_bytes()).digest())
        # These are pinned, and too large to read each time.
        sizes = [path.stat().st_size for path in (*_llvm_files(), *tools.files())]
    except OSError:
        return None
    if not (Path(__file__) in modules and _are_as_loaded(modules)):
        return None
    return Cache(store, f"{digest.hexdigest()} {sizes}", modules)


def _llvm_files() -> list[Path]:
    import llvmlite

    return sorted(Path(llvmlite.__file__).parent.glob("binding/libllvmlite*"))


def _are_as_loaded(modules: Sequence[Path]) -> bool:
    """If tkc is upgraded under a running program, its files no longer describe that program."""
    try:
        return all(path.stat().st_ctime < tkc.version.LOADED_AT for path in modules)
    except OSError:
        return False


def _key(compiler: str, job: object) -> str:
    """A pickle would not do: it tells equal values apart by where they were made."""
    has_lines = isinstance(job, Job) and job.lineinfo
    numbers = itertools.count()
    texts: dict[int, str] = {}  # by identity. An op is spelled out once, and then has a number.

    def spell(value: Any) -> str:
        kind = type(value)
        if value is None or kind in (str, int, bool):
            return repr(value)
        if kind in (tuple, list):
            return f"({','.join(map(spell, value))})"
        if kind is SourceSpan:
            return repr(vars(value)) if has_lines else "span"
        if is_dataclass(kind):
            return texts.get(id(value)) or spell_record(value)
        if kind is frozenset:
            return f"{{{','.join(sorted(map(spell, value)))}}}"
        if isinstance(value, Mapping):
            return f"[{spell(tuple(value.items()))}]"
        return repr(pickle.dumps(value))  # which keeps a float's every bit

    def spell_record(value: Any) -> str:
        kind: Any = type(value)
        parts = [spell(getattr(value, name)) for name in _field_names(kind)]
        if isinstance(value, _LOCATED) and value.span:
            parts.append(repr(vars(value.span)))
        text = f"{kind.__module__}.{kind.__qualname__}({','.join(parts)})"
        has_identity = kind.__eq__ is object.__eq__
        texts[id(value)] = f"%{next(numbers)}" if has_identity else text
        return text

    return hashlib.sha256(f"{compiler} {spell(job)}".encode(errors="surrogatepass")).hexdigest()


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(each.name for each in fields(kind) if each.init)  # the rest follow from these
