"""An op as a custom call of XLA.

Tracing checks the call on its shapes, and leaves a custom call whose outputs are the results, the
new values of what the op writes, and the workspace. So XLA owns all the memory. When the program
runs, XLA calls back with the addresses and its stream, and the op is checked again and launched.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from tkc.artifact.host_steps import ALIGNMENT
from tkc.runtime.arrays import Description, Plain, describe
from tkc.runtime.binding import Binding, refusal
from tkc.runtime.device import Array
from tkc.runtime.elements import element_name, numpy_dtype
from tkc.runtime.sequencer import Sequencer
from tkc.runtime.xla import ffi
from tkc.support.errors import LaunchError
from tkc.support.targets import Vendor

_TARGET = "tkc_op"
_PLATFORMS: dict[str, Vendor | None] = {"cpu": None, "CUDA": "nvidia", "ROCM": "amd"}
_REMEMBERED_CALLS = 256

# A compiled program names an op by its key here, and may outlive every other reference to it.
_ops: dict[str, Sequencer] = {}
_lock = threading.Lock()


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def trace(op: Sequencer, given: Mapping[str, Any]) -> list[Any]:
    """The op's results, and then the new value of each array that it writes."""
    for parameter in op.spec.params:
        if parameter.kind == "scalar" and isinstance(given.get(parameter.name), jax.Array):
            raise LaunchError(
                f"`{parameter.name}` must be a Python number, but is an array of JAX; "
                "under `jax.jit`, make it a static argument"
            )
    described = {
        name: op.planned_argument(position, x.shape, element_name(x.dtype))
        if is_array(x)
        else _plain(name, x)
        for position, (name, x) in enumerate(given.items())
    }
    body, binding = op.choose(op.dispatcher.bind((), described))
    plan, names = op.plan(body, binding), list(binding.arrays)
    written = [p.name for p in op.spec.params if p.written and p.name in names]
    outputs = [_output(*each) for each in op.results(binding).values()]
    aliases = {names.index(name): position for position, name in enumerate(written, len(outputs))}
    outputs += [_output(given[name].shape, binding.arrays[name].element) for name in written]
    if not outputs:
        return []
    # XLA promises less alignment than a workspace needs.
    workspace = _output((plan.workspace_bytes + ALIGNMENT,), "u8")
    call = jax.ffi.ffi_call(
        _TARGET, [*outputs, workspace], vmap_method="sequential", input_output_aliases=aliases
    )
    return list(call(*(given[name] for name in names), call=_encode(op, binding))[:-1])


def _plain(name: str, value: Any) -> Description:
    if isinstance(described := describe(value, 0), Array):
        raise LaunchError(f"`{name}` must be an array of JAX, but is a `{type(value).__name__}`")
    return described


def _output(shape: tuple[int, ...], element: str) -> Any:
    dtype = numpy_dtype(element)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise LaunchError(f"it gives `{element}`, for which JAX needs the option `jax_enable_x64`")
    return jax.ShapeDtypeStruct(shape, dtype)


def _encode(op: Sequencer, binding: Binding) -> str:
    """All of a call but its arrays. It is in the program, so XLA's caches tell calls apart."""
    numbers = {
        p.name: binding.scope[p.name]
        for p in op.spec.params
        if p.name in binding.given and p.name not in binding.arrays
    }
    choices = [each.position(binding.generics[each.name]) for each in op.spec.generics]
    with _lock:
        _register_target()
        key = next((key for key, each in _ops.items() if each is op), f"{op.spec.name}#{len(_ops)}")
        _ops[key] = op
    return json.dumps([key, list(binding.arrays), numbers, choices])


def _decode(attribute: bytes) -> tuple[Sequencer, list[str], dict[str, Description]]:
    key, arrays, values, choices = json.loads(attribute)
    if key not in _ops:
        raise LaunchError(f"the op `{key}` was traced in another process")
    op = _ops[key]
    for generic, position in zip(op.spec.generics, choices, strict=True):
        values[generic.name] = generic.values[position]
    return op, arrays, {name: Plain(value, type(value)) for name, value in values.items()}


def _launch(call: ffi.Invocation) -> None:
    _prepare(call.attribute, call.inputs, call.outputs)(call.stream)


@functools.lru_cache(_REMEMBERED_CALLS)  # XLA gives the same addresses again and again
def _prepare(
    attribute: bytes, inputs: tuple[Array, ...], outputs: tuple[Array, ...]
) -> Callable[[int], None]:
    op, names, plain = _decode(attribute)
    arrays, count = dict(zip(names, inputs, strict=True)), len(op.spec.results)
    written = [p.name for p in op.spec.params if p.written and p.name in arrays]
    arrays |= zip(written, outputs[count:-1], strict=True)
    results = {each.name: array for each, array in zip(op.spec.results, outputs, strict=False)}
    try:
        body, binding = op.choose(op.dispatcher.bind((), {**plain, **arrays}))
        if op.results(binding) != {name: (x.shape, x.element) for name, x in results.items()}:
            raise LaunchError("its results are not those that were traced")
        return op.prepare(body, binding, results, functools.partial(_workspace, outputs[-1]))
    except LaunchError as error:
        raise refusal(op.spec, error) from None


def _workspace(room: Array, size: int) -> Array:
    padding = -room.address % ALIGNMENT
    if padding + size > room.shape[0]:
        raise LaunchError(f"it needs a workspace of {size} bytes, more than when it was traced")
    return room._replace(address=room.address + padding, shape=(size,))


@functools.cache  # which keeps the handlers alive
def _register_target() -> dict[str, Any]:
    handlers = {name: ffi.handler(_launch, vendor) for name, vendor in _PLATFORMS.items()}
    for platform, handler in handlers.items():
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform)
    atexit.register(_finish_programs)
    return handlers


def _finish_programs() -> None:
    """XLA would wait for ever for a handler that began after Python had ended.

    A CPU device runs its programs in order, on a thread of its own. So we wait for one more.
    """
    with contextlib.suppress(RuntimeError):  # JAX may have been told to leave the CPU out
        for device in jax.local_devices(backend="cpu"):
            (jax.device_put(np.float32(0), device) + 1).block_until_ready()
