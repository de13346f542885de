"""Read a manifest and its files, trusting none of it.

Whatever is wrong is found here and named by its place, such as `kernels.add.entries[0].block`, so
the launcher may assume that every type is known and every name in an expression is bound.
Unknown keys are ignored: a new key that affects a launch comes with a new `format`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NoReturn, TypeVar

from tkc.artifact.document import CUT, MAX_BYTES, likely_cause, load_document
from tkc.artifact.expressions import NUM_SMS, Constant, Expression, Name, leaves, parse
from tkc.artifact.manifest import (
    ELEMENT_BYTES,
    FLOAT_TYPES,
    FORMAT,
    Argument,
    Artifact,
    Binary,
    Dimension,
    Entry,
    Generic,
    KernelSpec,
    Manifest,
    Parameter,
    Setting,
    TensorMap,
    same,
    sha256,
)
from tkc.artifact.steps import GRID
from tkc.support.errors import ArtifactError
from tkc.support.records import record

_T = TypeVar("_T")
_FIRST_RELEASE = (0, 1, 3)
_KINDS: tuple[Literal["scalar", "pointer", "tensor"], ...] = ("scalar", "pointer", "tensor")
_WIDTHS: tuple[Literal["i32", "i64"], ...] = ("i32", "i64")


def read_artifact(path: Path) -> Artifact:
    """The manifest at `path`, and each file that it names, checked against its hash."""
    data = _read(path, MAX_BYTES + 1)
    try:
        manifest = parse_manifest(data)
    except ArtifactError as error:
        raise ArtifactError(f"cannot load `{path}`: {error}{likely_cause(data)}") from None
    files = {}
    for binary in manifest.binaries:
        for name, digest in (binary.cubin, binary.cubin_sha256), (binary.ptx, binary.ptx_sha256):
            if name is not None:
                files[name] = _verified(path.parent / name, digest, path)
    return Artifact(manifest, files)


def _read(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except FileNotFoundError:
        raise ArtifactError(f"`{path}` is missing") from None
    except OSError as error:
        raise ArtifactError(f"cannot read `{path}`: {error.strerror}") from None


def _verified(path: Path, digest: str | None, manifest_path: Path) -> bytes:
    data = _read(path)
    if sha256(data) == digest:
        return data
    # Git may have checked a PTX file out with Windows line ends.
    if sha256(restored := data.replace(b"\r\n", b"\n")) == digest:
        return restored
    cause = "it is damaged, edited or from another build"
    if data.startswith(b"version ") and b"git-lfs" in data[:100]:
        cause = "it is a Git LFS pointer; run `git lfs pull`"
    elif path.suffix == ".cubin" and 0 < data.count(b"\n") == data.count(b"\r\n"):
        cause = "its line ends were converted to CRLF; add `*.cubin binary` to `.gitattributes`"
    raise ArtifactError(f"`{path}` does not match its hash in `{manifest_path}`: {cause}")


def parse_manifest(data: bytes) -> Manifest:
    document = load_document(data)
    if not isinstance(document, dict) or "format" not in document:
        raise ArtifactError("it is not a tkc manifest: it has no `format`")
    root = _Node(document, "")
    if document["format"] is not None and (found := root["format"].integer(least=1)) > FORMAT:
        raise ArtifactError(
            f"it has format {found}, but this tkc reads up to {FORMAT}: upgrade tkc from its "
            "repository (the `tkc` on PyPI is another project)"
        )
    if document.get("end") is not True:
        raise ArtifactError(CUT)
    _check_compiler(root["compiler"]["tkc"])
    return _manifest(root)


def _check_compiler(node: _Node) -> None:
    if not (found := re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", node.text())):
        node.refuse("a version, such as 0.1.3")
    if tuple(map(int, found.groups())) < _FIRST_RELEASE:
        raise ArtifactError(
            f"it was compiled by tkc {node.value}, which is known to generate wrong code: "
            "compile it again"
        )


@record
class _Node:
    """Part of the document, and its place. Each method checks one expectation."""

    value: Any
    place: str

    def refuse(self, expected: str) -> NoReturn:
        found = f"`{self.value}`" if not isinstance(self.value, dict | list) else "a collection"
        raise ArtifactError(f"`{self.place}` should be {expected}, but is {found}")

    def __getitem__(self, key: str) -> _Node:
        child = self.get(key)
        if key not in self.value:
            raise ArtifactError(f"`{child.place}` is missing")
        return child

    def get(self, key: str, default: object = None) -> _Node:
        found = self._typed(dict, "a mapping").get(key, default)
        return _Node(found, f"{self.place}.{key}" if self.place else key)

    def items(self) -> list[tuple[str, _Node]]:
        keys = self._typed(dict, "a mapping")
        return [(_Node(key, f"a key of {self.place}").text(), self[key]) for key in keys]

    def elements(self, count: int | None = None) -> list[_Node]:
        values = self._typed(list, "a list")
        if count not in (None, len(values)):
            raise ArtifactError(f"`{self.place}` should have {count} items, but has {len(values)}")
        return [_Node(value, f"{self.place}[{index}]") for index, value in enumerate(values)]

    def prose(self) -> str:
        return self._typed(str, "text")

    def text(self) -> str:
        if "\0" in (text := self.prose()):
            self.refuse("text with no NUL")
        return text

    def flag(self) -> bool:
        return self._typed(bool, "true or false")

    def integer(self, least: int = 0) -> int:
        if type(self.value) is not int or not least <= self.value < 1 << 31:
            self.refuse(f"an integer from {least} to 2^31 - 1")
        return self.value

    def one_of(self, choices: Collection[_T]) -> _T:
        matches = [choice for choice in choices if same(choice, self.value)]
        if not matches:
            self.refuse(f"one of [{', '.join(map(str, choices))}]")
        return matches[0]

    def constant(self, depth: int = 0) -> Setting:
        if isinstance(self.value, list) and depth < 8:
            return tuple(element.constant(depth + 1) for element in self.elements())
        if not isinstance(self.value, bool | int | float | str | None):
            self.refuse("a constant")
        return self.value

    def expression(self) -> Expression:
        if isinstance(self.value, int):
            return Constant(self.value)
        try:
            return parse(self._typed(str, "a launch expression"))
        except ValueError:
            self.refuse("a launch expression")

    def expressions(self, count: int | None = None) -> tuple[Expression, ...]:
        return tuple(element.expression() for element in self.elements(count))

    def _typed(self, kind: type[_T], expected: str) -> _T:
        if not isinstance(self.value, kind):
            self.refuse(expected)
        return self.value


def _manifest(root: _Node) -> Manifest:
    root["format"].one_of([FORMAT])
    binaries = tuple(_binary(node) for node in root["binaries"].elements())
    targets = [binary.sm for binary in binaries]
    _check_distinct(root["binaries"], targets)
    return Manifest(
        compiler={tool: str(version.constant()) for tool, version in root["compiler"].items()},
        source_file=root["source"]["file"].text(),
        source_sha256=root["source"]["sha256"].text(),
        binaries=binaries,
        kernels=tuple(_kernel(name, node, targets) for name, node in root["kernels"].items()),
    )


def _binary(node: _Node) -> Binary:
    files: dict[str, str] = {}
    for key in "cubin", "ptx":
        if node.get(key).value is not None:
            path = PurePosixPath(node[key].text())
            if path.is_absolute() or ".." in path.parts:
                node[key].refuse("a path inside the manifest's folder")
            files |= {key: node[key].text(), f"{key}_sha256": node[f"{key}_sha256"].text()}
    return Binary(sm=node["sm"].integer(), arch=node["arch"].text(), **files)


def _kernel(name: str, node: _Node, targets: list[int]) -> KernelSpec:
    params = tuple(_parameter(parameter) for parameter in node["params"].elements())
    generics = tuple(
        Generic(generic, tuple(value.constant() for value in values.elements()))
        for generic, values in node.get("generics", {}).items()
    )
    dimensions = tuple(
        Dimension(dimension, width.one_of(_WIDTHS))
        for dimension, width in node.get("dimensions", {}).items()
    )
    _check_distinct(node, [item.name for items in (params, generics, dimensions) for item in items])
    nodes = node["entries"].elements()
    if not nodes:
        raise ArtifactError(f"`{node.place}` has no entries")
    kernel = KernelSpec(
        name=name,
        doc=node.get("doc", "").prose(),
        params=params,
        generics=generics,
        dimensions=dimensions,
        entries=tuple(_entry(entry, params, generics, targets) for entry in nodes),
        may_overlap=node.get("may_overlap", True).flag(),
    )
    for entry, entry_node in zip(kernel.entries, nodes, strict=True):
        _check_names(kernel, entry, entry_node.place)
    return kernel


def _parameter(node: _Node) -> Parameter:
    kind, default = node["kind"].one_of(_KINDS), node.get("default")
    if not isinstance(default.value, int | float | None):
        default.refuse("a number")
    return Parameter(
        name=node["name"].text(),
        kind=kind,
        type=node["type"].text(),
        extents=node["extents"].expressions() if kind == "tensor" else (),
        strided=node.get("strided", False).flag(),
        optional=kind != "scalar" and node.get("optional", False).flag(),
        default=default.value,
        written=kind != "scalar" and node["written"].flag(),
    )


def _entry(
    node: _Node, params: Iterable[Parameter], generics: Iterable[Generic], targets: list[int]
) -> Entry:
    optionals = [parameter.name for parameter in params if parameter.optional]
    values = {}
    for generic in generics:
        chosen = node["generics"][generic.name]
        values[generic.name] = _Node(chosen.constant(), chosen.place).one_of(generic.values)
    grid = None
    if node["grid"].value is not None:
        x, y, z = node["grid"].expressions(3)
        grid = x, y, z
    width, height, depth = (extent.integer(least=1) for extent in node["block"].elements(3))
    return Entry(
        symbol=node["symbol"].text(),
        sm=node["sm"].one_of(targets),
        generics=values,
        absent=tuple(name.one_of(optionals) for name in node.get("absent", []).elements()),
        constants={name: value.constant() for name, value in node["constants"].items()},
        when=node["when"].expressions(),
        guard=node.get("guard", []).expressions(),
        grid=grid,
        block=(width, height, depth),
        num_warps=node["num_warps"].integer(least=1),
        cluster=node.get("cluster", 1).integer(least=1),
        num_stages=node["num_stages"].integer(),
        shared_bytes=node["shared_bytes"].integer(),
        registers=node["registers"].integer(),
        spill_bytes=node["spill_bytes"].integer(),
        args=tuple(_argument(argument) for argument in node["args"].elements()),
    )


def _argument(node: _Node) -> Argument | TensorMap:
    kind = node["type"].one_of(["ptr", "tensor_map", *ELEMENT_BYTES])
    if kind != "tensor_map":
        return Argument(kind, node["value"].expression())
    dims = node["dims"].expressions()
    if not 1 <= len(dims) <= 5:
        raise ArtifactError(f"`{node['dims'].place}` should have 1 to 5 items, but has {len(dims)}")
    return TensorMap(
        element=node["element"].one_of(ELEMENT_BYTES),
        base=node["base"].expression(),
        dims=dims,
        strides=node["strides"].expressions(len(dims) - 1),
        box=tuple(extent.integer(least=1) for extent in node["box"].elements(len(dims))),
        swizzle=node["swizzle"].one_of([0, 32, 64, 128]),
    )


def _check_distinct(node: _Node, names: Iterable[object]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ArtifactError(f"`{node.place}` names `{name}` twice")
        seen.add(name)


def _check_names(kernel: KernelSpec, entry: Entry, place: str) -> None:
    """Check that launching `entry` can read only what will be bound, and of the right type."""
    constants = {**entry.generics, **entry.constants}
    types = {}
    for parameter in kernel.params:
        element = constants.get(parameter.type, parameter.type)
        if not isinstance(element, str) or element not in ELEMENT_BYTES:
            raise ArtifactError(f"`{place}` gives `{parameter.name}` the unknown type `{element}`")
        types[parameter.name] = element

    formulas = [extent for parameter in kernel.params for extent in parameter.extents]
    formulas += entry.grid or ()
    for argument in entry.args:
        if isinstance(argument, TensorMap):
            formulas += [argument.base, *argument.dims, *argument.strides]
        elif argument.type not in FLOAT_TYPES:
            formulas.append(argument.value)
        elif not any(
            p.kind == "scalar" and (Name(p.name), types[p.name]) == (argument.value, argument.type)
            for p in kernel.params
        ):
            raise ArtifactError(
                f"`{place}` passes `{argument.value}`, which is not a scalar `{argument.type}`"
            )

    integers = _integer_leaves(kernel, constants, types)
    callers_grid = () if entry.grid else GRID  # only conditions may read it
    read = [str(leaf) for formula in formulas for leaf in leaves(formula)]
    read += (str(x) for each in entry.when for x in leaves(each) if str(x) not in callers_grid)
    for name in read:
        if name not in integers:
            raise ArtifactError(f"`{place}` reads `{name}`, which is not a known integer")


def _integer_leaves(
    kernel: KernelSpec, constants: Mapping[str, Setting], types: Mapping[str, str]
) -> set[str]:
    known = {NUM_SMS.name, *(dimension.name for dimension in kernel.dimensions)}
    known |= {name for name, value in constants.items() if isinstance(value, int)}
    for parameter in kernel.params:
        name = parameter.name
        if parameter.kind != "scalar":
            known |= {name, f"{name}.ptr", f"{name} is None"}
        elif types[name] not in FLOAT_TYPES:
            known.add(name)
        for axis in range(len(parameter.extents)):
            known |= {f"{name}.shape[{axis}]", f"{name}.strides[{axis}]"}
    return known
