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
import triton.language as tl
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner, JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks.replay.memory import Memory
from benchmarks.replay.picks import Picks
from benchmarks.replay.records import Launch


@dataclass(frozen=True)
class Call:
    """A launch that is about to be made."""

    launch: Launch
    arguments: list[Any]  # those that are not constants, as the imported kernel takes them
    grid: tuple[int, ...]
    run: Callable[[], object]  # makes it, with Triton
    compiled: Callable[[], CompiledKernel]


def tensors_among(arguments: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors that a kernel can reach, through descriptors and tables of addresses too."""
    for argument in arguments:
        if isinstance(argument, TensorDescriptor):
            yield argument.base
        elif torch.is_tensor(argument):
            yield argument
            yield from getattr(argument, "pointees", ())


class Recorder:
    """Hooks Triton for the rest of this process's life."""

    def __init__(self, library: str, picks: Picks) -> None:
        self.picks = picks
        self._library = library
        self._observe: Callable[[Call], None] | None = None
        _hook(JITFunction, self._launch)
        _hook(Autotuner, self._autotune)
        if library == "inductor":  # which is slow to import
            self._hook_inductor()

    @contextmanager
    def observing(self, observe: Callable[[Call], None] | None) -> Iterator[None]:
        """`observe` is called before each launch."""
        with mock.patch.object(self, "_observe", observe):
            yield

    @contextmanager
    def _tuning(self, arguments: Iterable[Any]) -> Iterator[None]:
        """An autotuner's trials are not recorded, and leave no trace in memory."""
        memory = Memory(tensors_among(arguments))
        with self.observing(None):
            yield
        memory.restore()

    def _launch(self, original: Any, kernel: JITFunction, /, *args: Any, **named: Any) -> Any:
        grid, warmup = named.pop("grid"), named.pop("warmup")
        run = partial(original, kernel, *args, **named)
        if self._observe and not warmup:
            *_, bind = kernel.device_caches[torch.cuda.current_device()]
            bound, kinds, _ = bind(*args, **named)
            items, arguments = _signature(kernel, bound.values(), kinds)
            grid = tuple(map(int, grid(bound) if callable(grid) else grid))
            warps, stages = named.get("num_warps") or 4, named.get("num_stages") or 3
            launch = self._describe(kernel, items, warps, stages)
            make = partial(run, grid=grid, warmup=False)
            self._observe(Call(launch, arguments, grid, make, partial(make, warmup=True)))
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
        _hook(CachingAutotuner, self._launch_generated)

    def _launch_generated(self, original: Any, tuner: Any, /, *args: Any, **named: Any) -> Any:
        run = partial(original, tuner, *args, **named)
        if self._observe and not named.get("benchmark_run"):
            config = self._settle(tuner, args)
            values, grid = tuner._interpret_args_grid(args, config)
            items, arguments = _generated_signature(tuner, config, values)
            launch = self._describe(tuner.fn, items, config.num_warps, config.num_stages)
            compiled = next(each.kernel for each in tuner.compile_results if each.config == config)
            self._observe(Call(launch, arguments, tuple(map(int, grid)), run, lambda: compiled))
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

    def _describe(self, kernel: JITFunction, items: list[str], warps: int, stages: int) -> Launch:
        signature, path = ", ".join(items), Path(inspect.getfile(kernel.fn))
        digest = _digest(f"{kernel.src}{signature}{warps}{stages}")
        return Launch(self._library, kernel.__name__, digest, path, signature, warps, stages)


def _hook(owner: type, hook: Callable[..., Any]) -> None:
    """Send calls of `owner.run` to `hook`, with the original method as the first argument."""
    original = owner.run
    owner.run = lambda *args, **named: hook(original, *args, **named)


def _signature(
    kernel: JITFunction, values: Iterable[Any], kinds: Iterable[tuple[str, Any]]
) -> tuple[list[str], list[Any]]:
    """The items of a signature that knows what Triton does, and the arguments left to pass."""
    items, arguments = [], []
    for parameter, value, (kind, hint) in zip(kernel.params, values, kinds, strict=True):
        if kind != "constexpr":
            items.append(f"{kind}:16" if hint == "D" else kind)
            arguments.append(_as_tkc_takes(value))
        elif parameter.is_constexpr or value is None:
            items.append(_constant(value))
        else:
            items.append("i32:1")
    return items, arguments


def _generated_signature(
    tuner: Any, config: triton.Config, values: Iterable[Any]
) -> tuple[list[str], list[Any]]:
    """The same, for a kernel of Inductor's."""
    meta, values = tuner.triton_meta, iter(values)
    constants, (hints,) = meta["constants"] | config.all_kwargs(), meta["configs"]
    items, arguments = [], []
    for index, parameter in enumerate(tuner.fn.params):
        value = None if parameter.is_constexpr else next(values)
        if parameter.name in constants:
            items.append(_constant(constants[parameter.name]))
        else:
            kind = meta["signature"][parameter.name]
            items.append(f"{kind}:16" if hints.get((index,)) else kind)
            arguments.append(value)
    return items, arguments


def _as_tkc_takes(argument: Any) -> Any:
    if isinstance(argument, TensorDescriptor):
        return argument.base.as_strided(argument.shape, argument.strides)
    return argument


def _constant(value: Any) -> str:
    value = getattr(value, "value", value)
    if isinstance(value, tl.dtype):
        return repr(value).replace("triton.language.", "tl.")
    return repr(value)


def _tuning_key(tuner: Autotuner, bound: Mapping[str, Any]) -> str:
    keys = [bound[name] for name in tuner.keys if name in bound]
    values = ", ".join(_constant(x) for x in keys if not torch.is_tensor(x))
    return f"{tuner.base_fn.__name__}({values})"


def _spelled(config: triton.Config) -> str:
    settings = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return " ".join(f"{name}={value}" for name, value in settings.items())


def _digest(text: str) -> str:
    return hashlib.sha1(text.encode()).hexdigest()[:6]
