"""The manifest: the whole contract between a compiled kernel and whoever launches it.

A *kernel* is what the caller sees: a name and parameters. An *entry* is one function in a binary,
compiled for one target, one value of each generic, one set of absent optionals and one variant.
A launcher binds the caller's arguments to the parameters, takes the first entry whose conditions
hold, and evaluates that entry's grid and arguments. Nothing else reaches the GPU.

These classes are the manifest in memory. `reader` and `writer` hold its form on disk.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from tkc.artifact.expressions import NUM_SMS, Expression, deducible, leaves
from tkc.support.records import record

FORMAT = 1

ELEMENT_BYTES = {
    "bool": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "u8": 1, "u16": 2, "u32": 4, "u64": 8,
    "f8e4m3": 1, "f8e5m2": 1, "f16": 2, "bf16": 2, "f32": 4, "f64": 8,
}  # fmt: skip
FLOAT_TYPES = frozenset({"f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"})
# NumPy, ml_dtypes, PyTorch, CuPy and JAX agree on these names.
FOREIGN_NAMES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
}

# The value of a generic or a tunable. A type or a helper is given by its name, such as "f16".
Setting = bool | int | float | str | None | tuple["Setting", ...]


@record
class Parameter:
    """Something that the caller passes. Tunables are not parameters."""

    name: str
    kind: Literal["scalar", "pointer", "tensor"]
    type: str  # an element type, or the name of the generic or tunable that holds one
    # Generics and tunables stay names here, and the file's constants are folded in.
    extents: tuple[Expression, ...] = ()
    strided: bool = False
    optional: bool = False
    default: bool | int | float | None = None  # None: the caller must pass this scalar
    written: bool = False

    @property
    def declaration(self) -> str:
        type = f"*{self.type}" if self.kind == "pointer" else self.type
        if self.extents:
            type += f"[{', '.join(map(str, self.extents))}]"
        if self.strided:
            type = f"strided {type}"
        if self.optional:
            type += " | None"
        default = "" if self.default is None else f" = {self.default}"
        return f"{self.name}: {type}{default}"


@record
class Generic:
    name: str
    values: tuple[Setting, ...]


@record
class Dimension:
    """A name that is read from an extent where it stands alone, or plus or minus a constant."""

    name: str
    type: Literal["i32", "i64"] = "i32"


@record
class Argument:
    """One parameter of an entry, as its PTX declares it.

    A `ptr` takes 8 bytes and an element type its own size, so a `bool` is one byte. The value of
    a float is always the name of a scalar parameter.
    """

    type: str  # "ptr" or an element type
    value: Expression


@record
class TensorMap:
    """An argument that is a 128-byte `CUtensorMap`. Axes go innermost first, as in CUDA."""

    element: str
    base: Expression
    dims: tuple[Expression, ...]  # in elements
    strides: tuple[Expression, ...]  # in bytes, for every axis but the innermost
    box: tuple[int, ...]
    swizzle: int  # in bytes: 0, 32, 64 or 128


@record(kw_only=True)
class Entry:
    symbol: str
    sm: int
    generics: Mapping[str, Setting] = field(default_factory=dict)
    absent: tuple[str, ...] = ()  # the optional parameters that are None; the others are present
    constants: Mapping[str, Setting] = field(default_factory=dict)  # the tunables
    when: tuple[Expression, ...] = ()  # all must hold; they are tried in order
    guard: tuple[Expression, ...] = ()  # those of `when` that the compiler added, for messages
    grid: tuple[Expression, Expression, Expression] | None = None  # None: the caller passes it
    block: tuple[int, int, int] = (128, 1, 1)
    cluster: int = 1  # blocks along x; the binary declares it, so a plain launch is right
    num_warps: int = 4
    num_stages: int = 1
    shared_bytes: int = 0
    registers: int = 0
    spill_bytes: int = 0
    args: tuple[Argument | TensorMap, ...] = ()


@record(kw_only=True)
class KernelSpec:
    name: str
    doc: str = ""
    params: tuple[Parameter, ...] = ()
    generics: tuple[Generic, ...] = ()
    dimensions: tuple[Dimension, ...] = ()
    entries: tuple[Entry, ...] = ()  # in dispatch order, for all targets
    may_overlap: bool = True  # False: it has no `barrier()`, so its arrays must not overlap in part

    @property
    def workspaces(self) -> list[str]:
        """The tensors whose extents read a tunable or `NUM_SMS`, and so depend on the entry."""
        late = {NUM_SMS.name, *(name for entry in self.entries for name in entry.constants)}
        return [
            parameter.name
            for parameter in self.params
            if any(str(leaf) in late for extent in parameter.extents for leaf in leaves(extent))
        ]

    def users(self, generic: str) -> list[Parameter]:
        """The parameters from whose type or extents `generic` can be deduced."""
        return [
            p
            for p in self.params
            if generic in (p.type, *(name for name, _ in filter(None, map(deducible, p.extents))))
        ]

    @property
    def signature(self) -> str:
        """As the source declares it, less the tunables."""
        generics = ", ".join(
            f"{generic.name}: ({', '.join(map(str, generic.values))})" for generic in self.generics
        )
        brackets = f"[{generics}]" if generics else ""
        return f"{self.name}{brackets}({', '.join(p.declaration for p in self.params)})"


@record(kw_only=True)
class Binary:
    """The files of one target. Each has a name and a hash only if it was emitted."""

    sm: int
    arch: str  # "sm_90", or "sm_90a" for code that runs on no other GPU
    cubin: str | None = None
    cubin_sha256: str | None = None
    ptx: str | None = None
    ptx_sha256: str | None = None

    @property
    def portable(self) -> bool:
        return not self.arch.endswith("a")


@record(kw_only=True)
class Manifest:
    compiler: Mapping[str, str]  # each tool's version: {"tkc": "0.1.3", "ptxas": "12.9.86"}
    source_file: str  # the name alone, so that the folder leaves no trace
    source_sha256: str
    binaries: tuple[Binary, ...]
    kernels: tuple[KernelSpec, ...]


@record
class Artifact:
    """A manifest, and the verified contents of the files that it names."""

    manifest: Manifest
    files: Mapping[str, bytes]


def integer_range(element: str) -> range:
    bits = 1 if element == "bool" else 8 * ELEMENT_BYTES[element]
    return range(-1 << bits - 1, 1 << bits - 1) if element[0] == "i" else range(1 << bits)


def same(a: object, b: object) -> bool:
    """Whether two constants are equal. It tells `1` from `True`."""
    return type(a) is type(b) and a == b


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
