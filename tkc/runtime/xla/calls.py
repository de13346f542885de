"""An op as a custom call of XLA.

Tracing checks the call on its shapes, and leaves a custom call whose outputs are the results, the
new values of what the op writes, and the workspace. So XLA owns all the memory. When the program
runs, XLA calls back with the addresses and its stream, and the op is checked again and launched.
"""

from __future__ import annotations

import functools
import json
import threading
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tkc.artifact.host_steps import ALIGNMENT
from tkc.runtime import operations
from tkc.runtime.arrays import Description, Plain, describe
from tkc.runtime.binding import Binding
from tkc.runtime.device import Array
from tkc.runtime.elements import element_name, numpy_dtype
from tkc.runtime.kernels import refusal
from tkc.runtime.operations import Op
from tkc.runtime.xla import ffi
from tkc.support.errors import LaunchError

_TARGET = "tkc_op"
_REMEMBERED_CALLS = 1024

# A compiled program names an op by its key here, and may outlive every other reference to it.
_ops: dict[str, Op] = {}
_lock = threading.Lock()


def call_directly(op: Op, given: Mapping[str, Any], stream: Any, grid: Any) -> Any:
    """What `op(...)` does with JAX's arrays."""
    if stream is not None or grid is not None:
        raise LaunchError("on JAX's arrays it takes neither `stream=` nor `grid=`")
    return operations.returned(trace(op, given))


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def trace(op: Op, given: Mapping[str, Any]) -> list[Any]:
    """The op's results, and then the new value of each array that it writes."""
    for parameter in op.spec.params:
        if parameter.kind == "scalar" and isinstance(given.get(parameter.name), jax.Array):
            raise LaunchError(
                f"`{parameter.name}` must be a Python number, but is an array of JAX; "
                "under `jax.jit`, make it a static argument"
            )
    described = {
        name: operations.planned_array(op, position, element_name(x.dtype), x.shape)
        if is_array(x)
        else _plain(name, x)
        for position, (name, x) in enumerate(given.items())
    }
    binding, plan = operations.plan_described(op, described)
    names = list(binding.arrays)
    written = [p.name for p in op.spec.params if p.written and p.name in names]
    elements = [str(binding.generics.get(each.type, each.type)) for each in op.spec.results]
    outputs = [*map(_output, plan.results, elements)]
    outputs += [_output(given[name].shape, binding.arrays[name].element) for name in written]
    if not outputs:
        return []
    # XLA promises less alignment than a workspace needs.
    workspace = _output((plan.workspace_bytes + ALIGNMENT,), "u8")
    call = jax.ffi.ffi_call(
        _TARGET,
        [*outputs, workspace],
        vmap_method="sequential",
        input_output_aliases={names.index(x): n for n, x in enumerate(written, len(elements))},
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


def _encode(op: Op, binding: Binding) -> str:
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


@functools.lru_cache(_REMEMBERED_CALLS)
def _decode(attribute: bytes) -> tuple[Op, list[str], dict[str, Description]]:
    key, arrays, values, choices = json.loads(attribute)
    if key not in _ops:
        raise LaunchError(f"the op `{key}` was traced in another process")
    op = _ops[key]
    for generic, position in zip(op.spec.generics, choices, strict=True):
        values[generic.name] = generic.values[position]
    return op, arrays, {name: Plain(value, type(value)) for name, value in values.items()}


def _launch(call: ffi.Invocation) -> None:
    op, names, plain = _decode(call.attribute)
    arrays = dict(zip(names, call.inputs, strict=True))
    count, room = len(op.spec.results), call.outputs[-1]
    written = [p.name for p in op.spec.params if p.written and p.name in arrays]
    arrays |= zip(written, call.outputs[count:-1], strict=True)
    padding = -room.address % ALIGNMENT
    workspace = room._replace(address=room.address + padding, shape=(room.shape[0] - padding,))
    try:
        operations.launch_described(
            op, plain | arrays, call.outputs[:count], workspace, call.stream
        )
    except LaunchError as error:
        raise refusal(op.spec, error) from None


@functools.cache  # which keeps the handlers alive
def _register_target() -> dict[str, Any]:
    handlers = {name: ffi.handler(_launch, on_gpu=name == "CUDA") for name in ("cpu", "CUDA")}
    for platform, handler in handlers.items():
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform)
    return handlers
