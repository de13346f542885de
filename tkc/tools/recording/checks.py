"""Compile each imported kernel, and have the checker compare each of its launches with Triton's.

A kernel is compiled from a file of its own, so that one which fails does not stop the others.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from tkc import api
from tkc.driver.pool import Pool
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError, Error
from tkc.support.isolation import Died, Isolated
from tkc.tools.recording.records import Entrant, Outcome, Recorded, Verdict
from tkc.tools.recording.table import Row
from tkc.tools.recording.variants import Variant

_TRITON_SECONDS = 600  # to load a launch's tensors, compile it and make it
# A kernel is taken to hang after these seconds, and this many times those of Triton's launch.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 30, 100


class _Lost(Exception):
    """A call failed, and may have spoilt the GPU's context. So the checker has been stopped."""


def judge(
    launches: Sequence[Recorded], variants: Sequence[Variant | Diagnostic], folder: Path
) -> list[Row]:
    """The rows of one kernel stand together."""
    rows: dict[Path, Row] = {}
    imported: dict[bool, list[tuple[Recorded, Variant]]] = {}
    for recorded, variant in zip(launches, variants, strict=True):
        if isinstance(variant, Diagnostic):
            verdict = Verdict(Outcome.LEFT_OUT, variant.render())
            rows[recorded.folder] = Row(recorded.launch.kernel, recorded, verdict)
        else:
            imported.setdefault(recorded.launch.is_interpreted, []).append((recorded, variant))
    for is_interpreted, pairs in imported.items():
        verdicts = list(_Checks(folder, is_interpreted).run(pairs))
        for (recorded, variant), verdict in zip(pairs, verdicts, strict=True):
            rows[recorded.folder] = Row(variant.kernel, recorded, verdict)
    modules = [each.launch.module for each in launches]
    together = sorted(launches, key=lambda each: modules.index(each.launch.module))
    return [rows[each.folder] for each in together]


class _Checks:
    """Of the launches that a program made on the GPU, or else of those that it interpreted."""

    def __init__(self, folder: Path, is_interpreted: bool) -> None:
        self._folder, self._is_interpreted = folder, is_interpreted
        self._process: Isolated | None = None

    def run(self, launches: Sequence[tuple[Recorded, Variant]]) -> Iterator[Verdict]:
        saved = [recorded for recorded, _ in launches if not recorded.why_unsaved]
        is_compiling_ahead = bool(saved) and not self._is_interpreted
        try:
            if is_compiling_ahead:
                self._send("compile_ahead", saved)
            builds = self._build({variant.text for _, variant in launches})
            if is_compiling_ahead:
                with suppress(_Lost):
                    self._receive(None)
            for recorded, variant in launches:
                yield self._check(recorded, variant, builds[variant.text])
        finally:
            self._stop()

    def _build(self, texts: set[str]) -> dict[str, Path | str]:
        """What each kernel's text is loaded from, or why it does not compile."""
        builds: dict[str, Path | str] = {}
        folder = self._folder / ("interpreted" if self._is_interpreted else "compiled")
        with closing(Pool(None)) as pool:
            tasks = {
                text: pool.submit(build, text, folder / str(n), self._is_interpreted)
                for n, text in enumerate(texts)
            }
            for text, task in tasks.items():
                try:
                    builds[text] = task.result()
                except CompileError as error:
                    builds[text] = error.diagnostics[0].message
                except Error as error:
                    builds[text] = str(error)
                except Exception as error:
                    builds[text] = f"a bug in tkc: {error!r}"
        return builds

    def _check(self, recorded: Recorded, variant: Variant, built: Path | str) -> Verdict:
        if isinstance(built, str):
            return Verdict(Outcome.UNCOMPILED, built)
        if reason := recorded.why_unsaved:
            return Verdict(Outcome.UNCHECKED, reason)
        try:
            opened = self._call(_TRITON_SECONDS, "open_launch", recorded, variant.has_products)
        except _Lost as error:
            cause = "as when a tensor holds addresses"
            return Verdict(Outcome.UNCHECKED, f"Triton cannot make it again, {cause}: {error}")
        if isinstance(opened, Verdict):
            return opened
        patience = _PATIENCE_SECONDS + _PATIENCE_FACTOR * opened
        entrant = Entrant(built, variant.kernel, variant.passed, variant.generics)
        try:
            verdict: Verdict = self._call(patience, "compare", entrant)
        except _Lost as error:
            return Verdict(Outcome.FAILS, str(error))
        if verdict.outcome != Outcome.SAME or self._is_interpreted:
            return verdict
        try:
            return replace(verdict, seconds=self._call(patience, "race"))
        except _Lost as error:
            return replace(verdict, reason=f"it cannot be repeated, to be timed: {error}")

    def _call(self, timeout: float, function: str, *arguments: object) -> Any:
        self._send(function, *arguments)
        return self._receive(timeout)

    def _send(self, function: str, *arguments: object) -> None:
        if self._process is None:
            # Triton reads this as it is imported.
            with mock.patch.dict(os.environ, TRITON_INTERPRET=str(int(self._is_interpreted))):
                self._process = Isolated("tkc.tools.recording.checker")
        self._process.send("ask", self._folder, function, *arguments)

    def _receive(self, timeout: float | None) -> Any:
        assert self._process
        try:
            return self._process.receive(timeout)
        except TimeoutError:
            cause = f"it had not ended after {timeout:.0f} s"
        except (Died, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
        self._stop()
        raise _Lost(cause)

    def _stop(self) -> None:
        if self._process:
            self._process.close()
        self._process = None


def build(text: str, folder: Path, is_interpreted: bool) -> Path:
    """With no GPU it is compiled all the same, for the default target, to show that it can be."""
    folder.mkdir(parents=True)
    (source := folder / "kernel.tk").write_text(text, encoding="utf-8")
    with warnings.catch_warnings(action="ignore"):
        if not is_interpreted:
            return api.compile(source, target="native", out_dir=folder)
        api.compile(source, out_dir=folder)
    return source
