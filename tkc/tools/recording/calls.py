"""A launch of a Triton kernel in one form, whether a library makes it or TorchInductor does."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any

import torch
import triton.language as tl
from triton.backends.compiler import BaseBackend
from triton.runtime.jit import TensorWrapper, create_function_from_signature
from triton.tools.tensor_descriptor import TensorDescriptor

from tkc.support.records import record

_CONSTANT = "constexpr"


@record(eq=False)
class Argument:
    """With what Triton's compiler is told of it. For a tuple, both of those are tuples."""

    name: str
    value: Any
    kind: Any  # such as `*fp16`, `i32` or `constexpr`
    hint: Any = None  # `D` for a multiple of 16
    is_one: bool = False  # a constant only because it is 1

    @property
    def is_constant(self) -> bool:
        return bool(self.kind == _CONSTANT)

    @property
    def is_passed(self) -> bool:
        """Whether it is a run-time argument of the kernel as it is written."""
        return self.is_one or not self.is_constant

    @property
    def item(self) -> str:
        """As in `--signature`."""
        if self.is_constant:
            return "i32:1" if self.is_one else spelled(self.value)
        if isinstance(self.kind, tuple):
            return f"({', '.join(map(str, self.kind))})".replace(_CONSTANT, "i32")
        if isinstance(self.value, TensorDescriptor) and self.value.padding != "zero":
            return f"{self.kind} padded with {self.value.padding}"
        return f"{self.kind}:16" if self.hint == "D" else str(self.kind)


@record(eq=False)
class Call:
    kernel: Any  # a `JITFunction`
    arguments: list[Argument]
    grid: tuple[int, ...]
    options: Mapping[str, Any]  # for Triton's compiler

    @property
    def num_warps(self) -> int:
        return int(self.options.get("num_warps") or 4)

    @property
    def num_stages(self) -> int:
        stages = self.options.get("num_stages")
        return 3 if stages is None else max(int(stages), 1)


def hook(owner: Any, method: str, replacement: Callable[..., Any]) -> None:
    """Send calls of a method to `replacement`, with the original as the first argument."""
    original = getattr(owner, method)
    setattr(owner, method, lambda *args, **named: replacement(original, *args, **named))


def jit_call(kernel: Any, grid: Any, args: Iterable[Any], named: Mapping[str, Any]) -> Call:
    """Of `kernel[grid](*args, **named)`."""
    bound, kinds, options = _binder(kernel.fn, *kernel.params)(*args, **named)
    described = zip(kernel.params, bound.values(), kinds, strict=True)
    arguments = [_argument(parameter, value, *kind) for parameter, value, kind in described]
    options |= {name: named[name] for name in ("num_warps", "num_stages") if name in named}
    extents = grid(bound) if callable(grid) else grid
    return Call(kernel, arguments, tuple(map(int, extents)), options)


@lru_cache(maxsize=4096)
def _binder(function: Callable[..., None], *parameters: Any) -> Any:
    """Triton's own, which needs no GPU this way."""
    return create_function_from_signature(inspect.signature(function), parameters, BaseBackend)


def compiled_call(compiled: Any, grid: Any, args: Iterable[Any]) -> Call:
    """Of `compiled[grid](*args)`, where `warmup` or `triton.compile` made `compiled`."""
    source, names = compiled.src, ("num_warps", "num_stages", "num_ctas", "enable_fp_fusion")
    whole = {path[0]: value for path, value in source.constants.items() if len(path) == 1}
    constants = {source.fn.arg_names[index]: value for index, value in whole.items()}
    arguments = _declared(source.fn, args, source.signature, constants, source.attrs)
    options = {name: getattr(compiled.metadata, name) for name in names}
    return Call(source.fn, arguments, tuple(map(int, grid)), options)


def generated_call(tuner: Any, args: tuple[Any, ...]) -> Call:
    """Of `tuner.run(*args)`, for one of Inductor's tuners that has settled on a configuration."""
    config = tuner.launchers[0].config
    passed, grid = tuner._interpret_args_grid(args, config)
    if tuner.fn.fn is None:  # it was compiled in another process, or came from the cache
        tuner.fn = tuner._reload_kernel().fn
    meta, rest = tuner._create_compile_meta(config), iter(passed)
    values = [None if each.is_constexpr else next(rest) for each in tuner.fn.params]
    (hints,) = meta["configs"]
    arguments = _declared(tuner.fn, values, meta["signature"], meta["constants"], hints)
    options = tuner._create_compile_options(config, meta)
    return Call(tuner.fn, arguments, tuple(map(int, grid)), options)


def _declared(
    kernel: Any,
    values: Iterable[Any],
    signature: Mapping[str, Any],
    constants: Mapping[str, Any],
    hints: Mapping[tuple[int, ...], Any],
) -> list[Argument]:
    """The arguments of a kernel that was compiled for a given signature."""
    arguments = []
    for index, (parameter, value) in enumerate(zip(kernel.params, values, strict=True)):
        if (name := parameter.name) in constants:
            arguments.append(_argument(parameter, constants[name], _CONSTANT, None))
        else:
            hint = "D" if hints.get((index,)) else None
            arguments.append(_argument(parameter, value, signature[name], hint))
    return arguments


def _argument(parameter: Any, value: Any, kind: Any, hint: Any) -> Argument:
    if kind != _CONSTANT:
        return Argument(parameter.name, value, kind, hint)
    is_one = not parameter.is_constexpr and type(value) is int and value == 1
    return Argument(parameter.name, value, kind, is_one=is_one)


def plain(value: Any) -> Any:
    """A constant in Python's own types, and Triton's `dtype`. Raises `TypeError` for any other."""
    if isinstance(value, tl.constexpr | Enum):
        return plain(value.value)
    if value is None or isinstance(value, tl.dtype):
        return value
    if type(value) in (tuple, list):
        return tuple(map(plain, value))
    for kind in bool, int, float, str:
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"a `{type(value).__name__}` is no number, string or type")


def is_plain(value: Any) -> bool:
    try:
        plain(value)
    except TypeError:
        return False
    return True


def spelled(constant: Any) -> str:
    return repr(plain(constant)).replace("triton.language.", "tl.")


def tensors_among(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors that a kernel can reach, through descriptors and tuples too."""
    for value in values:
        if isinstance(value, TensorDescriptor | TensorWrapper):
            yield value.base
        elif isinstance(value, tuple):
            yield from tensors_among(value)
        elif torch.is_tensor(value):
            yield value


def as_tkc_takes(values: Iterable[Any]) -> Iterator[Any]:
    """A descriptor is a tensor there, and a tuple is its items."""
    for value in values:
        if isinstance(value, TensorDescriptor):
            yield value.base.detach().as_strided(value.shape, value.strides)
        elif isinstance(value, tuple):
            yield from as_tkc_takes(value)
        else:
            yield value.detach() if torch.is_tensor(value) else value
