"""Triton's interpreter, which stands in for a GPU, with what it lacks for common kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton import knobs
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from tkc.tools.recording.calls import hook

_Method = Callable[..., Any]

_FLOAT8 = {"fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e5": ml_dtypes.float8_e5m2}
_SAME_IN_NUMPY = "ceil cos exp exp2 expm1 floor log log10 log1p log2 rint sin sqrt tan tanh trunc"
_LIBDEVICE: dict[str, _Method] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f"fast_{name}f": getattr(np, name) for name in ("exp", "log", "log2", "tanh")},
    "erf": np.vectorize(math.erf),
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def is_interpreting() -> bool:
    return bool(knobs.runtime.interpret)


def mend_interpreter() -> None:
    hook(interpreter, "_patch_lang_tensor", _patch_tensor)
    hook(interpreter, "_implicit_cvt", _argument)
    hook(interpreter, "_get_np_dtype", _numpy_type)
    hook(interpreter.ReduceOps, "sum", _sum)
    hook(InterpreterBuilder, "create_fp_to_fp", _convert_float)
    hook(InterpreterBuilder, "create_atomic_rmw", _atomic)
    hook(InterpreterBuilder, "create_atomic_cas", _atomic)
    InterpreterBuilder.cast_impl = lambda _, x, to: _handle(x.data, to.scalar)
    InterpreterBuilder.get_bf16 = lambda _, value: _handle(np.array([value]), tl.bfloat16)
    if is_interpreting():  # the compiler replaces these, and the interpreter does not
        for name in _LIBDEVICE.keys() & vars(libdevice).keys():
            setattr(libdevice, name, _elementwise(getattr(libdevice, name), _LIBDEVICE[name]))


def _patch_tensor(original: _Method, tensor: type, scope: Any) -> None:
    """A scalar is an array of one element, which NumPy 2.4 no longer takes for a number."""
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))


def _argument(original: _Method, value: Any) -> Any:
    """It would refuse a `bool`, and take a float for a constant."""
    if not isinstance(value, bool | float):
        return original(value)
    dtype = tl.int1 if isinstance(value, bool) else tl.float32
    return tl.tensor(_handle(np.array([value]), dtype), dtype)


def _numpy_type(original: _Method, dtype: Any) -> Any:
    """It would compute on the bits of a `bf16`, as an integer."""
    return np.dtype(ml_dtypes.bfloat16) if dtype.scalar == tl.bfloat16 else original(dtype)


def _sum(original: _Method, reduction: Any, x: Any) -> Any:
    """NumPy adds `bf16`s one by one, which loses far more than a GPU's tree does."""
    if x.dtype != tl.bfloat16:
        return original(reduction, x)
    total = np.sum(x.handle.data, reduction.axis, np.float32, keepdims=reduction.keep_dims)
    return reduction.to_tensor(total, x.dtype)


def _convert_float(original: _Method, builder: Any, x: Any, to: Any, rounding: Any) -> Any:
    """It would round ties away from zero, and not saturate."""
    if (narrow := _FLOAT8.get(to.scalar.name)) and rounding.name == "RTNE":
        limit = float(ml_dtypes.finfo(narrow).max)  # type: ignore[no-untyped-call]
        data = np.clip(x.data.astype(np.float32), -limit, limit).astype(narrow)
        return TensorHandle(data.view(np.uint8), to.scalar)
    if narrow := _FLOAT8.get(x.dtype.scalar.name):
        return _handle(x.data.view(narrow), to.scalar)
    return original(builder, x, to, rounding)


def _atomic(original: _Method, *operands: Any) -> Any:
    """It would read past the end of an operand that is broadcast."""
    return original(*(x.clone() if isinstance(x, TensorHandle) else x for x in operands))


def _elementwise(declared: _Method, function: _Method) -> _Method:
    @wraps(declared)
    def apply(*operands: Any) -> Any:
        tensors = [interpreter.interpreter_semantic.to_tensor(each) for each in operands]
        result = function(*(each.handle.data for each in tensors))
        shape = max((each.type for each in tensors), key=lambda each: each.is_block())
        element = tensors[0].dtype
        kind = shape.with_element_ty(element) if shape.is_block() else element
        return tl.tensor(_handle(result, element), kind)

    return apply


def _handle(data: Any, dtype: Any) -> Any:
    return TensorHandle(data.astype(interpreter._get_np_dtype(dtype)), dtype)


def cause_of(error: BaseException) -> str:
    """Triton wraps an error once for each function that it leaves."""
    while error.__cause__:
        error = error.__cause__
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
