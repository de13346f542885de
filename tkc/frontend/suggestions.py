"""Advice for the names that people bring with them from Triton, NumPy and Python."""

from __future__ import annotations

_RENAMED = {
    **{f"int{bits}": f"i{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"{word}{bits}": f"f{bits}" for word in ("float", "fp") for bits in (16, 32, 64)},
    "int1": "bool",
    "half": "f16",
    "double": "f64",
    "bfloat16": "bf16",
    **dict.fromkeys(("fp4", "e2m1"), "f4e2m1"),
    "float8e4nv": "f8e4m3",
    "float8e5": "f8e5m2",
    "constexpr": "const",
    "true": "True",
    "false": "False",
    "debug_barrier": "barrier",
    "device_print": "print",
    "device_assert": "assert",
    "astype": "to",
    "view": "reshape",
    "transpose": "trans",
    "unsqueeze": "expand_dims",
    "concatenate": "cat",
    "matmul": "dot",
    "clip": "clamp",
    "stride": "strides",
    "keepdims": "keep_dims",
    "keepdim": "keep_dims",
    "dim": "axis",
}
_TILES = "declare a tensor parameter, or call `tensor(ptr, shape, strides)`, and slice it"
_ADVICE = {
    **dict.fromkeys(("make_block_ptr", "make_tensor_descriptor", "advance"), _TILES),
    **dict.fromkeys(("boundary_check", "padding_option"), "a tile of a tensor is always in bounds"),
    "allow_tf32": 'write `input_precision="tf32"`',
    "return_indices": "call `argmax` or `argmin`",
    "num_stages": "open the kernel with `options(num_stages=...)`",
    "ones": "write `full(shape, 1, dtype)`",
    "mean": "divide `sum(x)` by the number of elements",
    "ndim": "write `len(x.shape)`",
}

# Modules whose functions are builtins here.
MODULES = ("tl", "triton", "libdevice", "math", "np", "numpy", "torch")


def advice_for(name: str) -> str | None:
    if name in _RENAMED:
        return f"in `.tk` it is called `{_RENAMED[name]}`"
    return _ADVICE.get(name)


def advice_for_member(module: str, name: str) -> str:
    """For `tl.load`, `tl.float32` and the like."""
    direct = f"builtins need no prefix: write `{_RENAMED.get(name, name)}`, without `{module}.`"
    return _ADVICE.get(name, direct)
