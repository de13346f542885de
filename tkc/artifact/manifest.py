"""The manifest: the whole contract between a compiled kernel and whoever launches it.

A *kernel* is what the caller sees: a name and parameters. An *entry* is one function in a binary,
compiled for one target, one value of each generic, one set of absent optionals and one variant.
A launcher binds the caller's arguments to the parameters, takes the first entry whose conditions
hold, and evaluates that entry's grid and arguments. Nothing else reaches the GPU.

An *op* is called as a kernel is, but each of its entries is a *body*: steps that call kernels.

These classes state the format. Each field is a key of the file, in order, and `reader`, `writer`
and `schema` all work from its annotation. So the annotations here are not postponed.
"""

import functools
import hashlib
import math
from collections.abc import Collection, Mapping
from dataclasses import field, fields
from typing import Annotated, Any, Literal, get_args, get_origin

from tkc.artifact.expressions import NUM_SMS, Expression, deducible, leaves
from tkc.artifact.host_steps import Steps
from tkc.support.records import record
from tkc.support.targets import NAME_PATTERN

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
FLUSHED_F32 = "f32ftz"  # of a tensor map whose sums take subnormals for zeros
MAP_ELEMENT_BYTES = ELEMENT_BYTES | {FLUSHED_F32: 4}
# Each `CUtensorMapDataType`. For a type of one byte it is 0, and `i16` moves as `u16`.
_MAP_TYPES = {
    "i16": 1, "u16": 1, "u32": 2, "i32": 3, "u64": 4, "i64": 5,
    "f16": 6, "f32": 7, "f64": 8, "bf16": 9, FLUSHED_F32: 10,
}  # fmt: skip
_SWIZZLES = (0, 32, 64, 128)  # in the order of `CUtensorMapSwizzle`

# The value of a generic or a tunable. A type or a helper is given by its name, such as "f16".
Setting = bool | int | float | str | None | tuple["Setting", ...]
ImageKind = Literal["cubin", "ptx", "spv", "hsaco"]
Default = bool | int | float | None


@record(eq=False)
class Key:
    """What a field's type leaves unsaid about its key."""

    about: str = ""
    # An optional key is always written, and a sparse one only if it does not have its default.
    presence: Literal["required", "optional", "sparse"] = "required"
    kinds: Collection[str] = ()  # of the parameters that have it, if not all do
    choices: Collection[object] = ()
    least: int = 0  # of each integer; all are below 2^31
    items: tuple[int, int] | tuple[()] = ()  # the least and the most
    by_name: bool = False  # a mapping from each record's name to its other field, or fields
    is_prose: bool = False  # it may hold a NUL
    schema: Mapping[str, object] = field(default_factory=dict)  # more keywords for the JSON Schema


@functools.cache
def keys(cls: type) -> dict[str, tuple[Any, Key]]:
    """The type and the `Key` of each field of a record."""
    return {
        each.name: get_args(each.type) if get_origin(each.type) is Annotated else (each.type, Key())
        for each in fields(cls)
    }


_ARRAYS = ("pointer", "tensor")
_TARGET = {"pattern": f"^({NAME_PATTERN})$"}
_HASH = {"pattern": "^[0-9a-f]{64}$"}
_INSIDE = {"not": {"type": "string", "pattern": r"^/|(^|/)\.\.(/|$)"}}
_Expressions = tuple[Expression, ...]
_Grid = tuple[Expression, Expression, Expression]


@record
class Parameter:
    """Something that the caller passes. Tunables are not parameters."""

    name: str
    kind: Literal["scalar", "pointer", "tensor"]
    type: Annotated[str, Key("An element type, or the generic or constant that holds one.")]
    # Generics and tunables stay names here, and the file's constants are folded in.
    extents: Annotated[_Expressions, Key(kinds=["tensor"], items=(1, 8))] = ()
    written: Annotated[bool, Key(kinds=_ARRAYS)] = False
    default: Annotated[Default, Key("Without one, a scalar must be passed.", "sparse")] = None
    strided: Annotated[bool, Key("The last axis may have any stride.", "sparse")] = False
    optional: Annotated[bool, Key("It may be None.", "sparse", kinds=_ARRAYS)] = False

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

    def position(self, value: Setting) -> int:
        return [same(each, value) for each in self.values].index(True)


@record
class Dimension:
    """A name that is read from an extent where it stands alone, or plus or minus a constant."""

    name: str
    type: Literal["i32", "i64"] = "i32"


@record
class Argument:
    """One parameter of an entry, as its code declares it.

    A `ptr` takes 8 bytes and an element type its own size, so a `bool` is one byte. The value of
    a float is always the name of a scalar parameter.
    """

    type: Annotated[str, Key(choices=["ptr", *ELEMENT_BYTES])]
    value: Expression

    @property
    def formulas(self) -> _Expressions:
        return (self.value,)


@record
class TensorMap:
    """An argument that is a 128-byte `CUtensorMap`. Axes go innermost first, as in CUDA."""

    type: Literal["tensor_map"] = field(default="tensor_map", kw_only=True)
    element: Annotated[str, Key(choices=MAP_ELEMENT_BYTES)]
    base: Expression
    dims: Annotated[_Expressions, Key("In elements.", items=(1, 5))]
    strides: Annotated[_Expressions, Key("In bytes, less the innermost axis.", items=(0, 4))]
    box: Annotated[tuple[int, ...], Key(least=1, items=(1, 5))]
    swizzle: Annotated[int, Key("In bytes.", choices=_SWIZZLES)]

    @property
    def formulas(self) -> _Expressions:
        return self.base, *self.dims, *self.strides

    @property
    def modes(self) -> tuple[int, int, int, int, int]:
        """For `cuTensorMapEncodeTiled`: the type, interleave, swizzle, L2 promotion and fill."""
        plain, of_128_bytes, zeros = 0, 2, 0
        swizzle = _SWIZZLES.index(self.swizzle)
        return _MAP_TYPES.get(self.element, 0), plain, swizzle, of_128_bytes, zeros


@record(kw_only=True)
class Choice:
    """When an entry serves a call. Its `constants` are the values of the tunables."""

    symbol: str
    target: str
    generics: Annotated[Mapping[str, Setting], Key(presence="sparse")] = field(default_factory=dict)
    absent: Annotated[tuple[str, ...], Key("The optional parameters that are None.", "sparse")] = ()
    constants: Mapping[str, Setting] = field(default_factory=dict)
    when: Annotated[_Expressions, Key("All must hold. They are tried in order.")] = ()


@record(kw_only=True)
class Entry(Choice):
    """One function in a binary."""

    guard: Annotated[_Expressions, Key("Those of `when` that the compiler added.", "sparse")] = ()
    cost: Annotated[Expression | None, Key("The cheapest is tried first.", "sparse")] = None
    grid: Annotated[_Grid | None, Key("Null if the caller passes it.")] = None
    block: Annotated[tuple[int, int, int], Key(least=1)] = (128, 1, 1)
    num_warps: Annotated[int, Key(least=1)] = 4
    cluster: Annotated[int, Key("Blocks along x. The binary declares it.", "optional", least=1)] = 1
    overlaps: Annotated[bool, Key("It waits for earlier launches by itself.", "sparse")] = False
    num_stages: int = 1
    shared_bytes: Annotated[int, Key("Its shared memory. Only CUDA is told at launch.")] = 0
    registers: int = 0
    spill_bytes: int = 0
    args: tuple[Argument | TensorMap, ...] = ()

    @property
    def threads(self) -> int:
        return math.prod(self.block)


@record(kw_only=True)
class Body(Choice):
    """What an op does for some of its calls."""

    steps: Steps = ()


@record(kw_only=True)
class Signature:
    """What the caller sees, and the entries that serve it: in dispatch order, for all targets.

    Unless it `may_overlap`, it has no `barrier()`, so its arrays must not overlap in part.
    What is `narrowed` has values that only a `-D` compiles. Only refusals read it.
    """

    name: str
    doc: Annotated[str, Key(presence="sparse", is_prose=True)] = ""
    params: tuple[Parameter, ...] = ()
    generics: Annotated[tuple[Generic, ...], Key("Their values.", "sparse", by_name=True)] = ()
    dimensions: Annotated[tuple[Dimension, ...], Key("Their types.", "sparse", by_name=True)] = ()
    may_overlap: Annotated[bool, Key("True if left out.", "optional")] = True
    narrowed: Annotated[
        Mapping[str, str], Key("What a tunable must equal, or else empty.", "sparse")
    ] = field(default_factory=dict)
    entries: tuple[Choice, ...] = ()

    @functools.cached_property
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
class KernelSpec(Signature):
    """A kernel: its signature, and its entries in dispatch order, for all targets."""

    entries: Annotated[tuple[Entry, ...], Key(schema={"minItems": 1})] = ()


@record(kw_only=True)
class OpSpec(Signature):
    """An op. Its results are dense, and share no memory with each other or with a parameter."""

    entries: Annotated[tuple[Body, ...], Key(schema={"minItems": 1})] = ()
    results: Annotated[tuple[Parameter, ...], Key(presence="sparse")] = ()

    @property
    def signature(self) -> str:
        types = ", ".join(each.declaration.partition(": ")[2] for each in self.results)
        results = f"({types})" if len(self.results) > 1 else types
        return f"{super().signature} -> {results}" if results else super().signature


@record
class Image:
    """A file of code."""

    kind: ImageKind
    file: Annotated[str, Key("Inside the manifest's folder.", schema=_INSIDE)]
    sha256: Annotated[str, Key(schema=_HASH)]


@record(kw_only=True)
class Binary:
    """The images of one target: those that were emitted."""

    target: Annotated[str, Key(schema=_TARGET)]
    arch: Annotated[str, Key("With an `a`, an `sm_` runs on no other GPU.", schema=_TARGET)]
    images: tuple[Image, ...] = ()

    def file(self, kind: str) -> str | None:
        return next((image.file for image in self.images if image.kind == kind), None)

    @property
    def portable(self) -> bool:
        return not self.arch.endswith("a")


@record
class Source:
    """The file that was compiled: its name alone, so that the folder leaves no trace."""

    file: str
    sha256: Annotated[str, Key(schema=_HASH)]


@record(kw_only=True)
class Manifest:
    """How to launch the kernels and ops of one .tk file. Unknown keys are ignored."""

    format: Literal[2] = 2
    compiler: Annotated[Mapping[str, Setting], Key("Versions.", schema={"required": ["tkc"]})]
    source: Source
    binaries: tuple[Binary, ...]
    kernels: Annotated[tuple[KernelSpec, ...], Key(by_name=True)]
    ops: Annotated[tuple[OpSpec, ...], Key("", "sparse", by_name=True)] = ()
    callees: Annotated[tuple[KernelSpec, ...], Key("For ops alone.", "sparse", by_name=True)] = ()
    end: Annotated[Literal[True], Key("Always last, so that a cut file is noticed.")] = True

    @property
    def functions(self) -> list[Entry]:
        """All that the binaries hold."""
        return [entry for kernel in (*self.kernels, *self.callees) for entry in kernel.entries]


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
