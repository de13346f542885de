"""The arguments of a kernel or an op from `NAME=VALUE` words, and its outputs as text or files.

What the user gives in full comes first: numbers, files, and generators with a shape. Those fix the
generics and the dimensions, which give a shape to the other tensors. Workspaces come last, since
their shapes depend on the chosen entry. All checking is left to the launcher.
"""

from __future__ import annotations

import ast
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tkc.artifact.expressions import deducible, evaluate, leaves
from tkc.artifact.manifest import ELEMENT_BYTES, FLOAT_TYPES, Parameter, sha256
from tkc.runtime.elements import element_name, numpy_dtype
from tkc.runtime.kernels import Kernel, Kernels
from tkc.runtime.operations import Op, named_results
from tkc.support.errors import LaunchError
from tkc.support.files import check_output, write_files

_GENERATORS = ("zeros", "ones", "arange", "rand", "randn", "randint")
# A .npy file cannot name these types, so they are kept as `f32`, which holds them exactly.
_SAVED_AS_F32 = ("bf16", "f8e4m3", "f8e5m2")
_SAVED_HASHES = ".tkc-run"
_SAVED_HEADING = "# The SHA-256 of each array that `tkc run` has saved here, and so may replace."


def pick_kernel(kernels: Kernels, name: str | None) -> Kernel | Op:
    names = list(kernels)
    if name in names or (name is None and len(names) == 1):
        kernel: Kernel | Op = kernels[name or names[0]]
        return kernel
    ops = [each for each in names if isinstance(kernels[each], Op)]
    noun = "kernel or op" if ops else "kernel"
    message = f"name the {noun} to run" if name is None else f"there is no {noun} `{name}`"
    groups = {"kernels": [each for each in names if each not in ops], "ops": ops}
    listed = (f"the {kind} are {', '.join(group)}" for kind, group in groups.items() if group)
    raise LaunchError(f"{message}; {', and '.join(listed) or 'there are none'}")


def make_arguments(
    kernel: Kernel | Op, texts: Mapping[str, str], grid: tuple[int, ...] | None, seed: int
) -> dict[str, Any]:
    return _Arguments(kernel, texts, seed).make(grid)


class _Arguments:
    def __init__(self, kernel: Kernel | Op, texts: Mapping[str, str], seed: int) -> None:
        self.kernel, self.spec, self.texts = kernel, kernel.spec, texts
        self.generics = [generic.name for generic in self.spec.generics]
        self.random = np.random.default_rng(seed)
        self.values: dict[str, Any] = {}  # what the kernel is called with
        self.scope: dict[str, Any] = {}  # what is known of the names in types and extents

    def make(self, grid: tuple[int, ...] | None) -> dict[str, Any]:
        self._read_constants()
        arrays = [p for p in self.spec.params if p.kind != "scalar"]
        for parameter in arrays:
            text = self.texts.get(parameter.name, "")
            if text == "None" or (not text and parameter.optional):
                self.values[parameter.name] = None
            elif text.endswith(".npy"):
                self._add(parameter, self._load(parameter, Path(text)))
        for parameter in arrays:
            if parameter.name not in self.values and (shape := self._given_shape(parameter)):
                self._generate(parameter, shape)

        remaining = [p for p in arrays if p.name not in self.values]
        workspaces = [p for p in remaining if p.name in self.spec.workspaces]
        for parameter in remaining:
            if parameter not in workspaces:
                self._generate(parameter, self._implied_shape(parameter))
        if workspaces:
            if isinstance(self.kernel, Op):
                name = workspaces[0].name
                example = "x".join("64" for _ in workspaces[0].extents)
                raise LaunchError(f"`{name}` needs a shape, as in `{name}=zeros:{example}`")
            stand_ins = {p.name: self._empty(p) for p in workspaces if p.optional}
            plan = self.kernel.plan(**self.values, **stand_ins, grid=grid)
            self.scope |= plan.constants
            for parameter in workspaces:
                self._generate(parameter, plan.workspaces[parameter.name])
        return self.values

    def _read_constants(self) -> None:
        dimensions = [dimension.name for dimension in self.spec.dimensions]
        scalars = {p.name: p.default for p in self.spec.params if p.kind == "scalar"}
        self.scope |= {name: default for name, default in scalars.items() if default is not None}
        known = [*(p.name for p in self.spec.params), *self.generics, *dimensions]
        for name, text in self.texts.items():
            if name not in known:
                tunable = any(name in entry.constants for entry in self.spec.entries)
                hint = f"set the tunable with `-D {name}={text}`" if tunable else ""
                raise LaunchError(
                    f"`{self.spec.name}` has no parameter or dimension `{name}`; "
                    + (hint or f"it has {', '.join(known) or 'none'}")
                )
            if name in dimensions:
                if not text.isdecimal():
                    raise LaunchError(f"`{name}` must be an extent, such as 256, but is `{text}`")
                self.scope[name] = int(text)
            elif name in scalars or name in self.generics:
                self.values[name] = self.scope[name] = _literal(text)

    def _add(self, parameter: Parameter, array: NDArray[Any]) -> None:
        self.values[parameter.name] = array
        if parameter.type in self.generics:
            self.scope.setdefault(parameter.type, element_name(array.dtype))
        if len(parameter.extents) != array.ndim:
            return
        for axis, (extent, found) in enumerate(zip(parameter.extents, array.shape, strict=True)):
            self.scope[f"{parameter.name}.shape[{axis}]"] = found
            if source := deducible(extent):
                name, value = source[0], found - source[1]
                if self.scope.setdefault(name, value) != value and name in self.texts:
                    raise LaunchError(
                        f"`{parameter.name}` has the shape {list(array.shape)}, "
                        f"which does not agree with `{name}={self.texts[name]}`"
                    )

    def _element(self, parameter: Parameter) -> str:
        """The type to give an array. If nothing has decided it, the kernel's first choice."""
        entry = self.spec.entries[0]
        element = {**entry.generics, **entry.constants, **self.scope}.get(
            parameter.type, parameter.type
        )
        if element not in ELEMENT_BYTES:
            raise LaunchError(f"`{parameter.type}` must be an element type, but is `{element}`")
        return str(element)

    def _load(self, parameter: Parameter, path: Path) -> NDArray[Any]:
        try:
            with path.open("rb") as file:
                array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            cause = getattr(error, "strerror", None) or error
            raise LaunchError(f"cannot read `{path}` for `{parameter.name}`: {cause}") from None
        element = self.scope.get(parameter.type, parameter.type)
        if element in _SAVED_AS_F32 and array.dtype == np.float32:
            array = array.astype(numpy_dtype(element))
        elif element in _SAVED_AS_F32 and array.dtype == f"V{ELEMENT_BYTES[element]}":
            array = array.view(numpy_dtype(element))  # what `np.save` makes of these types
        return array.copy(order="C") if np.isfortran(array) and not parameter.strided else array

    def _given_shape(self, parameter: Parameter) -> tuple[int, ...] | None:
        text = self.texts.get(parameter.name, _GENERATORS[0])
        generator, colon, shape = text.partition(":")
        extents = shape.split("x") if colon else []
        if generator not in _GENERATORS or not all(extent.isdecimal() for extent in extents):
            raise LaunchError(
                f"`{parameter.name}` must be a .npy file or a generator, such as `randn:64x32`, "
                f"but is `{text}`; the generators are {', '.join(_GENERATORS)}"
            )
        return tuple(map(int, extents)) if colon else None

    def _implied_shape(self, parameter: Parameter) -> tuple[int, ...]:
        name = parameter.name
        if parameter.kind == "pointer":
            raise LaunchError(f"`{name}` needs a file or a shape, as in `{name}=zeros:1024`")
        needed = dict.fromkeys(str(leaf) for e in parameter.extents for leaf in leaves(e))
        if unknown := [leaf for leaf in needed if not isinstance(self.scope.get(leaf), int)]:
            example = " ".join(f"{leaf}=64" for leaf in unknown)
            raise LaunchError(f"`{name}` has no shape yet; give it a value, or add `{example}`")
        return tuple(max(evaluate(extent, self.scope), 0) for extent in parameter.extents)

    def _empty(self, parameter: Parameter) -> NDArray[Any]:
        return np.empty((0,) * len(parameter.extents), numpy_dtype(self._element(parameter)))

    def _generate(self, parameter: Parameter, shape: tuple[int, ...]) -> None:
        element = self._element(parameter)
        default = "zeros" if parameter.written else "randn" if element in FLOAT_TYPES else "randint"
        try:
            data = self._data(self.texts.get(parameter.name, default).partition(":")[0], shape)
        except (MemoryError, ValueError, OverflowError):
            raise LaunchError(f"`{parameter.name}` of shape {list(shape)} is too big") from None
        self._add(parameter, data.astype(numpy_dtype(element)))

    def _data(self, generator: str, shape: tuple[int, ...]) -> NDArray[Any]:
        match generator:
            case "arange":
                return np.arange(math.prod(shape)).reshape(shape)
            case "rand":
                return self.random.random(shape, np.float32)
            case "randn":
                return self.random.standard_normal(shape, np.float32)
            case "randint":
                return self.random.integers(0, 10, shape, np.int8)
            case _:
                return np.full(shape, generator == "ones", np.int8)


def _literal(text: str) -> object:
    """A number, `True`, `None` or a tuple. Anything else stays text, as the name of a type does."""
    for read in ast.literal_eval, float:  # `float` knows `inf` and `nan`
        try:
            return read(text)
        except (ValueError, SyntaxError, TypeError):
            continue
    return text


def outputs(kernel: Kernel | Op, arguments: Mapping[str, Any], returned: Any) -> dict[str, Any]:
    """The arrays that a call has written, and then its results."""
    written = (p.name for p in kernel.spec.params if p.written)
    arrays = {name: arguments[name] for name in written if arguments.get(name) is not None}
    return arrays | named_results(kernel.spec, returned)


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.float32) if element_name(array.dtype) in _SAVED_AS_F32 else array


def show_array(name: str, array: NDArray[Any]) -> str:
    heading = f"{name}: {element_name(array.dtype)}{list(array.shape)}"
    return f"{heading}\n{np.array2string(_plain(array), 100, precision=4, threshold=256)}"


def array_files(texts: Mapping[str, str]) -> list[Path]:
    return [Path(text) for text in texts.values() if text.endswith(".npy")]


def save_arrays(folder: Path, arrays: Mapping[str, NDArray[Any]], inputs: Sequence[Path]) -> None:
    """Save each as `NAME.npy`. That format has no room for a mark, so a list of hashes is kept."""
    if not arrays:
        return
    files = {folder / f"{name}.npy": _npy(array) for name, array in arrays.items()}
    listing = folder / _SAVED_HASHES
    check_output(listing, lambda data: data.startswith(_SAVED_HEADING.encode()))
    hashes = set(listing.read_text().splitlines()[1:]) if listing.exists() else set()
    hashes.update(map(sha256, files.values()))
    for path in files:
        check_output(path, lambda data: sha256(data) in hashes, inputs)
    # The list goes first, so that it covers every array even if the command is killed.
    write_files({listing: "\n".join([_SAVED_HEADING, *sorted(hashes), ""]).encode(), **files})


def _npy(array: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    np.save(file, _plain(array))
    return file.getvalue()
