"""In the user's program: note each launch, and keep the arguments of each distinct one's first.

A launch is still made once, by Triton. An error here is noted, and never reaches the program.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import shutil
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner, JITFunction
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpretedFunction

from tkc.support.files import write_files
from tkc.tools.recording import calls, records
from tkc.tools.recording.arguments import save_call, save_storages, storages_among
from tkc.tools.recording.calls import Call, is_plain, tensors_among
from tkc.tools.recording.extraction import Extractor, as_compilable
from tkc.tools.recording.interpreting import cause_of, is_interpreting, mend_interpreter

_MAX_VARIANTS = 64  # of one kernel: a constant that changes at every step makes no end of them

_Method = Callable[..., Any]


class _Thread(threading.local):
    is_tuning = False


class Recorder:
    def __init__(self, folder: Path, budget: int) -> None:
        self._folder, self._budget = folder, budget
        self._extractor = Extractor(folder / records.SOURCES)
        self._thread = _Thread()
        self._tuned = WeakKeyDictionary[Any, frozenset[str]]()  # by a kernel's Python function
        self._variants = defaultdict[Any, set[Path]](set)  # by its code
        self._noted: dict[Hashable, Path | None] = {}
        self._has_failed: set[str] = set()  # in the interpreter

    def hook_triton(self) -> None:
        mend_interpreter()
        _hook(JITFunction, "run", self._launch)
        _hook(InterpretedFunction, "run", self._launch)
        _hook(Autotuner, "run", self._tune)
        _hook(Autotuner, "_bench", self._try_configuration)
        _hook(CompiledKernel, "__getitem__", self._with_grid)

    def hook_inductor(self, tuner: type) -> None:
        _hook(tuner, "run", self._launch_generated)

    def _launch(self, original: _Method, kernel: Any, /, *args: Any, **named: Any) -> Any:
        run: Callable[[], Any] = partial(original, kernel, *args, **named)
        grid, warmup = named.pop("grid"), named.pop("warmup")
        if warmup or self._thread.is_tuning:
            return run()
        if _has_meta_tensors([*args, *named.values()]):
            run = _nothing
        elif isinstance(kernel, InterpretedFunction):
            run = partial(self._interpret, kernel.fn.__name__, run)
        decode = partial(calls.jit_call, as_compilable(kernel), grid, args, named)
        return self._record_call(kernel, decode, run)

    def _with_grid(self, original: _Method, compiled: Any, grid: Any) -> _Method:
        launcher: _Method = original(compiled, grid)

        def launch(*args: Any, **named: Any) -> Any:
            describe = partial(calls.compiled_call, compiled, grid, args)
            return self._record_call(compiled.src.fn, describe, partial(launcher, *args, **named))

        return launch if hasattr(compiled.src, "fn") else launcher  # or it was made from IR

    def _launch_generated(self, original: _Method, tuner: Any, /, *args: Any, **named: Any) -> Any:
        run = partial(original, tuner, *args, **named)
        if tuner.triton_interpret:  # it goes through `_launch`
            self._tuned[tuner.fn.fn] = frozenset(tuner.configs[0].kwargs)
        if tuner.triton_interpret or named.get("benchmark_run"):
            return run()

        def describe() -> _Described:
            call = calls.generated_call(tuner, args)  # the first launch has chosen a configuration
            self._tuned[call.kernel.fn] = frozenset(tuner.launchers[0].config.kwargs)
            return self._describe(call)

        return self._record(tuner, tuner.fn.__name__, args, describe, run)

    def _tune(self, original: _Method, tuner: Any, /, *args: Any, **named: Any) -> Any:
        self._tuned[tuner.base_fn] = frozenset().union(*(each.kwargs for each in tuner.configs))
        if _has_meta_tensors([*args, *named.values()]):
            tuner.cache_results = False  # or the user's next run would take our made-up times
        return original(tuner, *args, **named)

    def _try_configuration(self, original: _Method, /, *args: Any, **named: Any) -> Any:
        if is_interpreting() or _has_meta_tensors([*args, *named.values()]):
            return [0.0]  # they all tie, so the first that was not pruned is taken
        self._thread.is_tuning = True
        try:
            return original(*args, **named)
        finally:
            self._thread.is_tuning = False

    def _interpret(self, name: str, run: Callable[[], object]) -> None:
        try:
            run()
        except InterpreterError as error:
            if name not in self._has_failed:
                self._has_failed.add(name)
                message = f"the program goes on without the results of `{name}`"
                cause = f"Triton's interpreter cannot run it: {cause_of(error)}"
                print(f"warning: {message}, since {cause}", file=sys.stderr)

    def _record_call(self, kernel: Any, decode: Callable[[], Call], run: Callable[[], Any]) -> Any:
        described = None
        with self._noting_failure(kernel.__name__):
            described = self._describe(decode())
        if described is None:
            return run()
        call, _, place = described
        values = [each.value for each in call.arguments]
        key = place, all(call.grid)
        return self._record(key, kernel.__name__, values, lambda: described, run)

    def _record(
        self,
        key: Hashable,
        name: str,
        values: Iterable[Any],
        describe: Callable[[], _Described],
        run: Callable[[], Any],
    ) -> Any:
        """Make a launch. Those with one `key` are alike, so only the first is described."""
        obstacle = _obstacle(values)
        if (key := (key, obstacle)) in self._noted:
            result = run()
        else:
            draft = self._folder / f"draft-{os.urandom(8).hex()}"
            try:
                obstacle = obstacle or self._save(values, draft)
                result = run()
                self._noted[key] = None
                with self._noting_failure(name):
                    self._noted[key] = self._note(*describe(), draft, obstacle)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        if place := self._noted[key]:
            with suppress(OSError), (place / records.CALLS).open("ab") as file:
                file.write(b".")
        return result

    def _describe(self, call: Call) -> _Described:
        # A constant that has no spelling, such as a helper, becomes a part of the kernel's source.
        fixed = {x.name: x.value for x in call.arguments if x.is_constant and not is_plain(x.value)}
        arguments = [each for each in call.arguments if each.name not in fixed]
        scalars = (x for x in arguments if x.is_passed and isinstance(x.value, int | float))
        launch = records.Launch(
            kernel=call.kernel.__name__,
            module=self._extractor.module_of(call.kernel, fixed),
            signature={each.name: each.item for each in arguments},
            constants=frozenset(each.name for each in arguments if not each.is_passed),
            tuned=self._tuned.get(call.kernel.fn, frozenset()),
            num_warps=call.num_warps,
            num_stages=call.num_stages,
            is_interpreted=is_interpreting(),
            grid=call.grid,
            scalars={each.name: calls.plain(each.value) for each in scalars},
            time=time.time_ns(),
        )
        identity = launch.module, launch.signature, launch.num_warps, launch.num_stages
        place = self._folder / records.LAUNCHES / _digest(repr(identity))
        variants = self._variants[call.kernel.fn.__code__]
        if place not in variants and len(variants) == _MAX_VARIANTS:
            raise OverflowError(f"it has more than {_MAX_VARIANTS} variants")
        variants.add(place)
        return replace(call, arguments=arguments), launch, place

    def _save(self, values: Iterable[Any], draft: Path) -> str | None:
        """Keep the tensors as they are before the launch, or say why not."""
        try:
            storages = storages_among(values)
            size = sum(each.nbytes() for each in storages.values())
            if size > self._budget - _saved_bytes(self._folder):
                return "its tensors did not fit within `--max-saved`"
            if size > shutil.disk_usage(self._folder).free // 2:
                return "its tensors did not fit in the temporary folder; `TMPDIR` chooses another"
            draft.mkdir()
            save_storages(storages, draft)
        except Exception as error:
            return f"its tensors could not be saved: {cause_of(error)}"
        return None

    def _note(
        self, call: Call, launch: records.Launch, place: Path, draft: Path, obstacle: str | None
    ) -> Path:
        place.mkdir(parents=True, exist_ok=True)
        (place / records.CALLS).touch()
        if obstacle := obstacle or _keep_arguments(call, draft, place):
            write_files({place / records.UNSAVED: obstacle.encode()})
        if not (place / records.LAUNCH).exists():
            write_files({place / records.LAUNCH: pickle.dumps(launch)})
        return place

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            path = self._folder / records.MISSED / _digest(name)
            with suppress(Exception):  # the disk is full
                if not path.exists():
                    write_files({path: f"`{name}`: {cause_of(error)}".encode()})


_Described = tuple[Call, records.Launch, Path]


@cache
def the_recorder() -> Recorder:
    folder, budget = os.environ[records.FOLDER_VARIABLE], os.environ[records.BUDGET_VARIABLE]
    return Recorder(Path(folder), int(budget))


def _hook(owner: type, method: str, replacement: _Method) -> None:
    def untraced(*args: Any, **named: Any) -> Any:
        # `torch.compile` would trace a launch that it meets outside a graph, and so the recorder.
        is_at_risk = "torch._dynamo" in sys.modules
        return (torch.compiler.disable(replacement) if is_at_risk else replacement)(*args, **named)

    calls.hook(owner, method, untraced)


def _nothing() -> None:
    """A launch on meta tensors."""


def _has_meta_tensors(values: Iterable[Any]) -> bool:
    return any(tensor.is_meta for tensor in tensors_among(values))


def _obstacle(values: Iterable[Any]) -> str | None:
    if _has_meta_tensors(values):
        return "it was launched on meta tensors, which have no values"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "it was launched only while a CUDA graph was captured"
    return None


def _keep_arguments(call: Call, draft: Path, place: Path) -> str | None:
    """Complete the draft, which has the tensors, and put it in place. Or else say why not."""
    if not all(call.grid):
        return "its grid was empty"
    try:
        save_call(call, draft)
    except Exception as error:
        return f"its arguments could not be saved: {cause_of(error)}"
    with suppress(OSError):  # it has some already
        draft.rename(place / records.ARGUMENTS)
    return None


def _saved_bytes(folder: Path) -> int:
    """By all the program's processes."""
    files = (folder / records.LAUNCHES).glob(f"*/{records.ARGUMENTS}/*")
    return sum(path.stat().st_size for path in files)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
