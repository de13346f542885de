"""Hooks that see each launch of a Triton kernel, whether a library makes it or TorchInductor does.

They also hold each autotuner to its pick. One that has none tunes as it always does, and its choice
becomes the pick. These are private parts of Triton 3.6 and PyTorch 2.11.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner, JITFunction

from benchmarks.replay.picks import Picks
from benchmarks.replay.records import Launch
from tkc.tools.recording.calls import Call, generated_call, hook, jit_call, spelled, tensors_among
from tkc.tools.recording.memory import Memory


@dataclass(frozen=True)
class Observed:
    """A launch that is about to be made."""

    launch: Launch
    arguments: list[Any]  # those that are not constants
    grid: tuple[int, ...]
    run: Callable[[], object]  # makes it, with Triton
    compiled: Callable[[], CompiledKernel]


def reachable(arguments: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors that a kernel can reach, through tables of addresses too."""
    for tensor in tensors_among(arguments):
        yield tensor
        yield from getattr(tensor, "pointees", ())


class Recorder:
    """Hooks Triton for the rest of this process's life."""

    def __init__(self, library: str, picks: Picks) -> None:
        self.picks = picks
        self._library = library
        self._observe: Callable[[Observed], None] | None = None
        hook(JITFunction, "run", self._launch)
        hook(Autotuner, "run", self._autotune)
        if library == "inductor":  # which is slow to import
            self._hook_inductor()

    @contextmanager
    def observing(self, observe: Callable[[Observed], None] | None) -> Iterator[None]:
        """`observe` is called before each launch."""
        with mock.patch.object(self, "_observe", observe):
            yield

    @contextmanager
    def _tuning(self, arguments: Iterable[Any]) -> Iterator[None]:
        """An autotuner's trials are not recorded, and leave no trace in memory."""
        memory = Memory(reachable(arguments))
        with self.observing(None):
            yield
        memory.restore()

    def _launch(self, original: Any, kernel: JITFunction, /, *args: Any, **named: Any) -> Any:
        grid, warmup = named.pop("grid"), named.pop("warmup")
        run = partial(original, kernel, *args, **named)
        if self._observe and not warmup:
            call = jit_call(kernel, grid, args, named)
            make = partial(run, grid=call.grid, warmup=False)
            self._announce(call, make, partial(make, warmup=True))
        return run(grid=grid, warmup=warmup)

    def _autotune(self, original: Any, tuner: Autotuner, /, *args: Any, **named: Any) -> Any:
        if len(tuner.configs) == 1:
            return original(tuner, *args, **named)
        bound = dict(zip(tuner.arg_names, args, strict=False)) | named
        key = _tuning_key(tuner, bound)
        configs = {_spelled(config): config for config in tuner.configs}
        if self.picks.get(key) not in configs:
            with self._tuning(bound.values()):
                original(tuner, *args, **named)
            self.picks[key] = _spelled(tuner.best_config)
        with mock.patch.object(tuner, "configs", [configs[self.picks[key]]]):
            return original(tuner, *args, **named)

    def _hook_inductor(self) -> None:
        from torch._inductor import config
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        config.compile_threads = 1  # a kernel that another process compiles comes without its text
        config.use_static_cuda_launcher = False  # which would drop Triton's compiled kernel
        config.autotune_local_cache = False
        hook(CachingAutotuner, "run", self._launch_generated)

    def _launch_generated(self, original: Any, tuner: Any, /, *args: Any, **named: Any) -> Any:
        run = partial(original, tuner, *args, **named)
        if self._observe and not named.get("benchmark_run"):
            config = self._settle(tuner, args)
            compiled = next(each.kernel for each in tuner.compile_results if each.config == config)
            self._announce(generated_call(tuner, args), run, lambda: compiled)
        return run()

    def _settle(self, tuner: Any, args: tuple[Any, ...]) -> triton.Config:
        """Leave one of Inductor's tuners with one configuration."""
        if not tuner.launchers:
            tuner.precompile()
        if len(tuner.launchers) > 1:
            key = _digest(tuner.fn.src)  # its name is long, and need not be unique
            launchers = {_spelled(launcher.config): launcher for launcher in tuner.launchers}
            if self.picks.get(key) not in launchers:
                with self._tuning(args):
                    tuner.autotune_to_one_config(*args)
                self.picks[key] = _spelled(tuner.launchers[0].config)
            tuner.launchers = [launchers[self.picks[key]]]
        return tuner.launchers[0].config

    def _announce(
        self, call: Call, run: Callable[[], object], compiled: Callable[[], CompiledKernel]
    ) -> None:
        kernel, warps, stages = call.kernel, call.num_warps, call.num_stages
        signature = ", ".join(each.item for each in call.arguments)
        digest = _digest(f"{kernel.src}{signature}{warps}{stages}")
        path = Path(inspect.getfile(kernel.fn))
        launch = Launch(self._library, kernel.__name__, digest, path, signature, warps, stages)
        passed = [each.value for each in call.arguments if not each.is_constant]
        self._observe(Observed(launch, passed, call.grid, run, compiled))


def _tuning_key(tuner: Autotuner, bound: Mapping[str, Any]) -> str:
    keys = [bound[name] for name in tuner.keys if name in bound]
    values = ", ".join(spelled(x) for x in keys if not torch.is_tensor(x))
    return f"{tuner.base_fn.__name__}({values})"


def _spelled(config: triton.Config) -> str:
    settings = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return " ".join(f"{name}={value}" for name, value in settings.items())


def _digest(text: str) -> str:
    return hashlib.sha1(text.encode()).hexdigest()[:6]
