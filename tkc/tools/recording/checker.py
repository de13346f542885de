"""The process that makes recorded launches again, with Triton and with tkc. `checks` drives it.

A fault spoils a GPU's context, and a wild pointer in Triton's interpreter ends a process. Either
way only this one is lost.
"""

from __future__ import annotations

import importlib
import math
import re
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import triton
from triton._utils import find_paths_if, get_iterable_path
from triton.backends.compiler import BaseBackend
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from tkc import api
from tkc.driver.pool import usable_cores
from tkc.support.errors import Error
from tkc.tools.recording.arguments import load_call, with_tensors
from tkc.tools.recording.calls import Call, as_tkc_takes, tensors_among
from tkc.tools.recording.contest import TRITON, Comparison, Contest
from tkc.tools.recording.interpreting import cause_of, is_interpreting, mend_interpreter
from tkc.tools.recording.records import ARGUMENTS, SOURCES, Entrant, Outcome, Recorded, Verdict

_TKC = "tkc"
_DISTURBANCES = 8  # of the tensors of a launch that changes nothing


class _Launch:
    def __init__(self, recorded: Recorded, has_products: bool) -> None:
        device = "cpu" if is_interpreting() else "cuda"
        self.call = call = with_tensors(_load(recorded), recorded.folder / ARGUMENTS, device)
        values = [each.value for each in call.arguments]
        kernel = call.kernel if is_interpreting() else compile_call(call)
        self.triton = partial(kernel[(*call.grid, 1, 1)[:3]], *values)
        self.contest = Contest(self.triton, tensors_among(values), has_products)

    def compare(self, entrant: Entrant) -> Verdict:
        kernels = (api.interpret if is_interpreting() else api.load)(entrant.path)
        kernel, by_name = kernels[entrant.kernel], {x.name: x.value for x in self.call.arguments}
        values = list(as_tkc_takes(by_name[name] for name in entrant.passed))
        run = partial(kernel, *values, grid=self.call.grid, **entrant.generics)
        passed = list(zip(kernel.spec.params, values, strict=True))
        outputs = list(tensors_among(value for parameter, value in passed if parameter.written))
        comparison = self.contest.compare(_TKC, run, outputs)
        attempts = 0
        while not (comparison.has_answer or comparison.errors) and attempts < _DISTURBANCES:
            attempts += 1
            self.contest.memory.disturb(outputs)
            comparison = self.contest.compare(_TKC, run, outputs)
        names = {x.untyped_storage().data_ptr(): p.name for p, x in passed if torch.is_tensor(x)}
        verdict = _verdict(comparison, names)
        if attempts and verdict.outcome == Outcome.SAME:
            return replace(verdict, reason="on random data, since it changed nothing in its own")
        return verdict


_open: list[_Launch] = []  # at most one, which is all the memory that is held


def ask(folder: Path, function: str, *arguments: object) -> Any:
    """Any error is a `RuntimeError`, since the caller could not unpickle one of PyTorch's."""
    _set_up(folder)
    try:
        return globals()[function](*arguments)
    except Exception as error:
        raise RuntimeError(cause_of(error)) from None


@cache
def _set_up(folder: Path) -> None:
    sys.path.append(str(folder / SOURCES))
    triton.knobs.cache.dir = str(folder / "cache")
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    torch.manual_seed(0)
    mend_interpreter()


def compile_ahead(launches: Sequence[Recorded]) -> None:
    """Fill Triton's cache, on all cores. A failure shows again in `open_launch`."""
    calls = []
    for recorded in launches:
        with suppress(Exception):
            calls.append(_load(recorded))
    with ThreadPoolExecutor(usable_cores()) as threads:
        for call in calls:
            threads.submit(lambda each: compile_call(each)._init_handles(), call)


def open_launch(recorded: Recorded, has_products: bool) -> float | Verdict:
    """Make it once with Triton, and give the seconds that this took."""
    _open.clear()
    try:
        launch, began = _Launch(recorded, has_products), time.monotonic()
        launch.triton()
        _synchronize()
    except Exception as error:
        _synchronize()  # which raises again if the context is spoilt
        who = "Triton's interpreter" if is_interpreting() else "Triton"
        return Verdict(Outcome.UNCHECKED, f"{who} cannot make it again: {cause_of(error)}")
    _open.append(launch)
    return time.monotonic() - began


def compare(entrant: Entrant) -> Verdict:
    try:
        return _open[0].compare(entrant)
    except torch.OutOfMemoryError:
        return Verdict(Outcome.UNCHECKED, "there is no memory for the copies of its tensors")
    except Error as error:
        _synchronize()
        # Its place is in a temporary file.
        message = re.sub(r"^.*?:\d+:\d+: error: ", "", str(error).partition("\n")[0])
        return Verdict(Outcome.FAILS, message)


def race() -> tuple[float, float]:
    """Triton's seconds, and tkc's."""
    seconds = _open[0].contest.race()
    return seconds[TRITON], seconds[_TKC]


def _load(recorded: Recorded) -> Call:
    kernel = getattr(importlib.import_module(recorded.launch.module), recorded.launch.kernel)
    return load_call(recorded.folder / ARGUMENTS, kernel)


def compile_call(call: Call) -> Any:
    """For the signature and the options that the program's launch had."""
    kinds, values, hints = zip(*((x.kind, x.value, x.hint) for x in call.arguments), strict=True)
    constant = find_paths_if(kinds, lambda _, kind: kind == "constexpr")
    hinted = find_paths_if(hints, lambda _, hint: isinstance(hint, str))
    source = (GluonASTSource if call.kernel.is_gluon() else ASTSource)(
        call.kernel,
        dict(zip(call.kernel.arg_names, kinds, strict=True)),
        {path: get_iterable_path(values, path) for path in constant},
        {path: BaseBackend.parse_attr(get_iterable_path(hints, path)) for path in hinted},
    )
    return triton.compile(source, options=dict(call.options))


def _synchronize() -> None:
    if not is_interpreting():
        torch.cuda.synchronize()


def _verdict(comparison: Comparison, names: Mapping[int, str]) -> Verdict:
    if comparison.error > 1:
        worst = max(comparison.errors, key=comparison.errors.__getitem__)
        reason = f"`{names[worst]}` differs"
        if math.isfinite(comparison.error):
            reason += f", by {comparison.error:,.1f} times what is allowed"
        return Verdict(Outcome.DIFFERS, reason)
    if not comparison.has_answer:
        return Verdict(Outcome.UNCHECKED, "it changes no tensor, so there is nothing to compare")
    return Verdict(Outcome.SAME)
