"""What host code may use from beyond its package: Python's operators, and a few pure functions.

Everything else out there is an `External`, which is only a dotted name. The machine is taken to
have Triton 3.6 and an NVIDIA GPU.
"""

from __future__ import annotations

import ast
import builtins
import itertools
import math
import operator
import re
from collections.abc import Callable, Sized
from typing import Any

import ml_dtypes
import numpy as np

from tkc.support.arithmetic import OPERATORS
from tkc.support.records import record
from tkc.tools.importer.sources import Source

_MAX_SIZE = 1 << 16  # of a sequence, or of an integer in bits
# Gluon's functions are Triton's, on blocks that have layouts. Each layout becomes `None`.
_GLUON = "triton.experimental.gluon.language"
LAYOUTS = tuple(
    f"tl.{kind}Layout" for kind in ("Auto", "Blocked", "Coalesced", "DistributedLinear", "Slice")
)
_QUESTION = re.compile(r"_*is_(\w+)", re.IGNORECASE)
_PLATFORMS = {
    **dict.fromkeys(("cuda", "nvidia"), True),
    **dict.fromkeys(("hip", "rocm", "amd", "xpu", "intel", "npu", "ascend", "mps"), False),
}


class Unknown(Exception):
    """The value depends on something that only running the file would tell."""


@record
class External:
    """Something outside the package, such as `tl.load`, `libdevice.tanh` or `torch.int32`."""

    name: str


@record
class Configuration:
    """A `triton.Config`."""

    settings: dict[str, Any]
    pre_hook: object


@record
class PerTarget:
    """A value that depends on the GPU: each choice, after the targets that it is for."""

    choices: tuple[tuple[tuple[int, ...], Any], ...]


def external(dotted: str) -> External:
    """Triton offers most functions under several paths. Each gets one name here."""
    dotted = dotted.replace(_GLUON, "triton.language")
    *path, last = dotted.split(".")
    if path[:2] == ["triton", "language"] and "PropagateNan" not in path:
        if "libdevice" in path:
            return External(f"libdevice.{last}")
        if last not in ("extra", "cuda", "libdevice", "math", "core", "standard", "PropagateNan"):
            return External(f"tl.{last.removeprefix('_experimental_')}")
    return External(dotted)


def about_platform(node: ast.expr) -> bool:
    """The answer to `is_hip()`, `IS_NVIDIA` or `device == "xpu"`, however it is computed."""
    match node:
        case ast.Call(callee, [], []):
            return about_platform(callee)
        case ast.Name(name) | ast.Attribute(_, name):
            if (asked := _QUESTION.fullmatch(name)) and asked[1].lower() in _PLATFORMS:
                return _PLATFORMS[asked[1].lower()]
        case ast.Compare(_, [ast.Eq() | ast.NotEq() as relation], [ast.Constant(str(name))]):
            if name in _PLATFORMS:
                return _PLATFORMS[name] == isinstance(relation, ast.Eq)
    raise Unknown


def apply(symbol: ast.AST, *operands: Any) -> Any:
    match symbol, operands:
        case ast.Is() | ast.IsNot(), (External("triton"), None):
            return isinstance(symbol, ast.IsNot)
        case ast.Pow(), (int(base), int(n)) if base.bit_length() * n > _MAX_SIZE:
            raise Unknown
        case ast.LShift(), (int(), int(n)) if n > _MAX_SIZE:
            raise Unknown
        case ast.Mult(), (int(n), Sized() as items) | (Sized() as items, int(n)):
            if n * len(items) > _MAX_SIZE:
                raise Unknown
    return small(_OPERATORS[type(symbol)](*map(data, operands)))


def data(value: Any) -> Any:
    """`value`, if an operator or a test can be applied to it."""
    if isinstance(value, External | Source):
        raise Unknown
    return value


def small(value: Any) -> Any:
    """`value`, unless it shows that the code is running away."""
    is_long = isinstance(value, Sized) and len(value) > _MAX_SIZE
    if is_long or (isinstance(value, int) and value.bit_length() > _MAX_SIZE):
        raise Unknown
    return value


def listed(items: Any) -> Any:
    return small(list(itertools.islice(items, _MAX_SIZE + 1)))


def _configuration(
    kwargs: dict[str, Any], num_warps: int = 4, num_stages: int = 3, *_: Any, **others: Any
) -> Configuration:
    options = {"num_warps": num_warps, "num_stages": max(num_stages, 1)}
    return Configuration(kwargs | options, others.get("pre_hook"))


def _version(text: str) -> tuple[int, ...]:
    return (*map(int, text.split(".")), 0, 0)[:3]


def _limits(dtype: object) -> dict[str, Any]:
    """`torch.finfo` and `torch.iinfo`."""
    if not isinstance(dtype, External):
        raise Unknown
    name = dtype.name.removeprefix("torch.")
    if re.fullmatch(r"u?int(8|16|32|64)", name):
        whole = np.iinfo(name)
        return {"bits": whole.bits, "min": whole.min, "max": whole.max}
    name = "float32" if name == "float" else name  # to NumPy, that is a double
    info = ml_dtypes.finfo(name)  # type: ignore[no-untyped-call]
    fields = {field: float(getattr(info, field)) for field in ("min", "max", "eps", "tiny")}
    return fields | {"bits": info.bits, "smallest_normal": fields["tiny"]}


VALUES: dict[str, Any] = {
    "torch.version.hip": None,
    "target.backend": "cuda",
    "triton.__version__": "3.6.0",
    **{f"math.{name}": getattr(math, name) for name in ("pi", "e", "inf", "nan", "tau")},
}
_PURE_BUILTINS = "abs all any bool dict float int len list max min round sorted str sum tuple"
_PURE_MATH = "ceil exp floor log log2 log10 sqrt"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(builtins, name) for name in _PURE_BUILTINS.split()},
    **{f"math.{name}": getattr(math, name) for name in _PURE_MATH.split()},
    "range": lambda *bounds: listed(range(*bounds)),
    "zip": lambda *sequences: listed(zip(*sequences, strict=False)),
    "itertools.product": lambda *sequences: listed(itertools.product(*sequences)),
    "packaging.version.parse": _version,
    "packaging.version.Version": _version,
    "tl.constexpr": lambda value: value,
    **dict.fromkeys(LAYOUTS, lambda *_, **__: None),
    "triton.jit": lambda function: function,
    "triton.Config": _configuration,
    "triton.cdiv": lambda x, y: (x + y - 1) // y,
    "triton.next_power_of_2": lambda n: 1 << (n - 1).bit_length() if n > 0 else 0,
    "triton.runtime.driver.active.get_current_target": lambda: External("target"),
    "torch.cuda.is_available": lambda: True,
    "torch.finfo": _limits,
    "torch.iinfo": _limits,
}
METHODS: dict[type, str] = {
    int: "bit_length",
    str: "format join lower split strip upper",
    list: "append extend",
    dict: "get items keys update values",
}
_BINARY = OPERATORS | {
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}


def _operator_class(symbol: str) -> type[ast.AST]:
    nodes = ast.walk(ast.parse(f"a {symbol} b"))
    return next(type(node) for node in nodes if isinstance(node, ast.operator | ast.cmpop))


SYMBOLS = {_operator_class(symbol): symbol for symbol in _BINARY}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{node: _BINARY[symbol] for node, symbol in SYMBOLS.items()},
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
