"""Read a manifest and its files, trusting none of it.

Whatever is wrong is found here and named by its place, such as `kernels.add.entries[0].block`, so
the launcher may assume that every type is known and every name in an expression is bound.
Unknown keys are ignored: a new key that affects a launch comes with a new `format`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath
from types import UnionType
from typing import Any, Literal, NoReturn, get_args, get_origin

from tkc.artifact.document import CUT, MAX_BYTES, likely_cause, load_document
from tkc.artifact.expressions import GRID, NUM_SMS, Constant, Expression, Name, leaves, parse
from tkc.artifact.host_steps import Operand, Step
from tkc.artifact.manifest import (
    ELEMENT_BYTES,
    FLOAT_TYPES,
    Argument,
    Artifact,
    Body,
    Choice,
    Default,
    Entry,
    KernelSpec,
    Key,
    Manifest,
    OpSpec,
    Parameter,
    Setting,
    Signature,
    TensorMap,
    keys,
    sha256,
)
from tkc.support.errors import ArtifactError
from tkc.support.targets import NAME_PATTERN

_FIRST_RELEASE = (0, 1, 3)


def read_artifact(path: Path) -> Artifact:
    """The manifest at `path`, and each file that it names, checked against its hash."""
    data = _read(path, MAX_BYTES + 1)
    try:
        manifest = parse_manifest(data)
    except ArtifactError as error:
        raise ArtifactError(f"cannot load `{path}`: {error}{likely_cause(data)}") from None
    images = (image for binary in manifest.binaries for image in binary.images)
    files = {x.file: _verified(path.parent / x.file, x.sha256, path) for x in images}
    return Artifact(manifest, files)


def _read(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except FileNotFoundError:
        raise ArtifactError(f"`{path}` is missing") from None
    except OSError as error:
        raise ArtifactError(f"cannot read `{path}`: {error.strerror}") from None


def _verified(path: Path, digest: str, manifest_path: Path) -> bytes:
    data = _read(path)
    if sha256(data) == digest:
        return data
    # Git may have checked a PTX file out with Windows line ends.
    if sha256(restored := data.replace(b"\r\n", b"\n")) == digest:
        return restored
    cause = "it is damaged, edited or from another build"
    if data.startswith(b"version ") and b"git-lfs" in data[:100]:
        cause = "it is a Git LFS pointer; run `git lfs pull`"
    elif path.suffix != ".ptx" and 0 < data.count(b"\n") == data.count(b"\r\n"):
        advice = f"add `*{path.suffix} binary` to `.gitattributes`"
        cause = f"its line ends were converted to CRLF; {advice}"
    raise ArtifactError(f"`{path}` does not match its hash in `{manifest_path}`: {cause}")


def parse_manifest(data: bytes) -> Manifest:
    document = load_document(data)
    if not isinstance(document, dict) or "format" not in document:
        raise ArtifactError("it is not a tkc manifest: it has no `format`")
    root = _Node(document, "")
    if document["format"] is not None and root["format"].integer(least=1) > Manifest.format:
        raise ArtifactError(
            f"it has format {document['format']}, but this tkc reads up to {Manifest.format}: "
            "upgrade tkc from its repository (the `tkc` on PyPI is another project)"
        )
    if document.get("end") is not True:
        raise ArtifactError(CUT)
    _check_compiler(root["compiler"]["tkc"])
    if document["format"] == 1:
        from tkc.artifact.migration import from_format_1

        from_format_1(document)
    manifest: Manifest = root.record(Manifest)
    _check_references(manifest, root)
    return manifest


def _check_compiler(node: _Node) -> None:
    if not (found := re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", node.text())):
        node.refuse("a version, such as 0.1.3")
    if tuple(map(int, found.groups())) < _FIRST_RELEASE:
        raise ArtifactError(
            f"it was compiled by tkc {node.value}, which is known to generate wrong code: "
            "compile it again"
        )


class _Node:
    """Part of the document, and its place. Each method checks one expectation."""

    def __init__(self, value: Any, place: str) -> None:
        self.value, self.place = value, place

    def refuse(self, expected: str) -> NoReturn:
        found = f"`{self.value}`" if not isinstance(self.value, dict | list) else "a collection"
        raise ArtifactError(f"`{self.place}` should be {expected}, but is {found}")

    def __getitem__(self, key: str) -> _Node:
        place = f"{self.place}.{key}" if self.place else key
        if key not in self.typed(dict, "a mapping"):
            raise ArtifactError(f"`{place}` is missing")
        return _Node(self.value[key], place)

    def items(self) -> list[tuple[str, _Node]]:
        names = self.typed(dict, "a mapping")
        return [(_Node(name, f"a key of {self.place}").text(), self[name]) for name in names]

    def elements(self, least: int = 0, most: int = 1 << 31) -> list[_Node]:
        values = self.typed(list, "a list")
        if not least <= len(values) <= most:
            count = least if least == most else f"{least} to {most}"
            raise ArtifactError(f"`{self.place}` should have {count} items, but has {len(values)}")
        return [_Node(value, f"{self.place}[{index}]") for index, value in enumerate(values)]

    def typed(self, kind: Any, expected: str) -> Any:
        if not isinstance(self.value, kind):
            self.refuse(expected)
        return self.value

    def text(self) -> str:
        if "\0" in self.typed(str, "text"):
            self.refuse("text with no NUL")
        return str(self.value)

    def integer(self, least: int) -> int:
        if type(self.value) is not int or not least <= self.value < 1 << 31:
            self.refuse(f"an integer from {least} to 2^31 - 1")
        return self.value

    def one_of(self, choices: Collection[object]) -> Any:
        if type(self.value) not in [type(choice) for choice in choices if choice == self.value]:
            self.refuse(f"one of [{', '.join(map(str, choices))}]")
        return self.value

    def constant(self, depth: int = 0) -> Any:
        if isinstance(self.value, list) and depth < 8:
            return tuple(element.constant(depth + 1) for element in self.elements())
        return self.typed(Default | str, "a constant")

    def expression(self) -> Expression:
        if isinstance(self.value, int):
            return Constant(self.value)
        try:
            return parse(self.typed(str, "a launch expression"))
        except ValueError:
            self.refuse("a launch expression")

    def record(self, cls: type, **values: object) -> Any:
        """`values` are the fields that are already known."""
        present = self.typed(dict, "a mapping")
        for name, (hint, key) in keys(cls).items():
            is_read = key.presence == "required" or name in present
            if is_read and name not in values and (not key.kinds or values["kind"] in key.kinds):
                values[name] = self[name].decode(hint, key)
        return cls(**values)

    def variant(self, union: Any) -> Any:
        """The record of `union` that its `kind` names."""
        classes = {cls.kind: cls for cls in get_args(union)}
        return self.record(classes[self["kind"].one_of(classes)])

    def named(self, cls: type, name: str) -> Any:
        _, only, *others = keys(cls).values()
        return self.record(cls, name=name) if others else cls(name, self.decode(*only))

    def decode(self, hint: Any, key: Key) -> Any:
        """The value of a field of the type `hint`, or of a part of one."""
        if key.choices:
            return self.one_of(key.choices)
        if reader := _READERS.get(hint):
            return reader(self, key)
        kind, parts = get_origin(hint), get_args(hint)
        if kind is Literal:
            return self.one_of(parts)
        if kind is UnionType:  # with None
            return None if self.value is None else self.decode(parts[0], key)
        if kind is Mapping:
            return {name: node.decode(parts[1], key) for name, node in self.items()}
        if kind is tuple and key.by_name:
            return tuple(node.named(parts[0], name) for name, node in self.items())
        if kind is tuple:
            bounds = key.items if parts[-1] is ... else (len(parts), len(parts))
            return tuple(node.decode(parts[0], key) for node in self.elements(*bounds))
        return self.record(hint)


_READERS: dict[object, Callable[[_Node, Key], object]] = {
    bool: lambda node, _: node.typed(bool, "true or false"),
    int: lambda node, key: node.integer(key.least),
    str: lambda node, key: node.typed(str, "text") if key.is_prose else node.text(),
    float: lambda node, _: node.typed(float, "a float"),
    Default: lambda node, _: node.typed(Default, "a number"),
    Setting: lambda node, _: node.constant(),
    Expression: lambda node, _: node.expression(),
    Expression | None: lambda node, _: node.expression(),  # None is never written
    Argument | TensorMap: lambda node, _: _argument(node),
    Operand: lambda node, _: node.variant(Operand),
    **dict.fromkeys((Step, "Step"), lambda node, _: node.variant(Step)),
}


def _argument(node: _Node) -> Any:
    kind = node["type"].one_of(["ptr", TensorMap.type, *ELEMENT_BYTES])
    if kind != TensorMap.type:
        return node.record(Argument, type=kind)
    described = node.record(TensorMap, type=kind)
    rank = len(described.dims)
    node["strides"].elements(rank - 1, rank - 1)
    node["box"].elements(rank, rank)
    return described


def _check_references(manifest: Manifest, root: _Node) -> None:
    """Check what no field can state alone."""
    targets = [binary.target for binary in manifest.binaries]
    _check_distinct(root["binaries"], targets)
    for binary, node in zip(manifest.binaries, root["binaries"].elements(), strict=True):
        if not re.fullmatch(NAME_PATTERN, binary.target):
            node["target"].refuse("a target, such as sm_90")
        _check_distinct(node["images"], [image.kind for image in binary.images])
        for image, image_node in zip(binary.images, node["images"].elements(), strict=True):
            path = PurePosixPath(image.file)
            if path.is_absolute() or ".." in path.parts:
                image_node["file"].refuse("a path inside the manifest's folder")
    _check_distinct(root["kernels"], [each.name for each in (*manifest.kernels, *manifest.ops)])
    for section, kernels in ("kernels", manifest.kernels), ("callees", manifest.callees):
        for kernel in kernels:
            places = _check_signature(kernel, root[section][kernel.name], targets)
            for entry, place in zip(kernel.entries, places, strict=True):
                _check_entry(kernel, entry, place)
    callees = {each.name: each for each in manifest.callees}
    for op in manifest.ops:
        places = _check_signature(op, root["ops"][op.name], targets)
        for body, place in zip(op.entries, places, strict=True):
            _check_body(op, body, callees, place)


def _check_signature(kernel: Signature, node: _Node, targets: Collection[str]) -> list[str]:
    """Give the place of each entry."""
    results = kernel.results if isinstance(kernel, OpSpec) else ()
    named = kernel.params, results, kernel.generics, kernel.dimensions
    _check_distinct(node, [item.name for items in named for item in items])
    if not kernel.entries:
        raise ArtifactError(f"`{node.place}` has no entries")
    for entry, entry_node in zip(kernel.entries, node["entries"].elements(), strict=True):
        entry_node["target"].one_of(targets)
        _check_case(kernel, entry, entry_node)
    return [each.place for each in node["entries"].elements()]


def _check_case(kernel: Signature, entry: Choice, node: _Node) -> None:
    for generic in kernel.generics:
        chosen = node["generics"][generic.name]
        _Node(chosen.constant(), chosen.place).one_of(generic.values)
    for name in node["absent"].elements() if entry.absent else ():
        name.one_of([parameter.name for parameter in kernel.params if parameter.optional])


def _check_distinct(node: _Node, names: Iterable[object]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ArtifactError(f"`{node.place}` names `{name}` twice")


def _settled(kernel: Signature, entry: Choice) -> dict[str, Setting]:
    return {each.name: entry.generics[each.name] for each in kernel.generics} | {**entry.constants}


def _types(
    parameters: Iterable[Parameter], constants: Mapping[str, Setting], place: str
) -> dict[str, str]:
    types = {}
    for parameter in parameters:
        element = constants.get(parameter.type, parameter.type)
        if not isinstance(element, str) or element not in ELEMENT_BYTES:
            raise ArtifactError(f"`{place}` gives `{parameter.name}` the unknown type `{element}`")
        types[parameter.name] = element
    return types


def _check_body(op: OpSpec, body: Body, callees: Mapping[str, KernelSpec], place: str) -> None:
    from tkc.artifact.references import check_steps

    constants, arrays = _settled(op, body), (*op.params, *op.results)
    if any(each.kind != "tensor" or each.optional for each in op.results):
        raise ArtifactError(f"`{place}` has a result that is not a tensor")
    integers = _integer_leaves(op, constants, _types(arrays, constants, place))
    formulas = [*body.when, *(extent for each in arrays for extent in each.extents)]
    for name in (str(leaf) for formula in formulas for leaf in leaves(formula)):
        if name not in integers:
            raise ArtifactError(f"`{place}` reads `{name}`, which is not a known integer")
    check_steps(op, body, integers, callees, place)


def _check_entry(kernel: KernelSpec, entry: Entry, place: str) -> None:
    """Check that launching `entry` can read only what will be bound, and of the right type."""
    constants = _settled(kernel, entry)
    types = _types(kernel.params, constants, place)
    formulas = [extent for parameter in kernel.params for extent in parameter.extents]
    formulas += entry.grid or ()
    for argument in entry.args:
        if isinstance(argument, TensorMap) or argument.type not in FLOAT_TYPES:
            formulas += argument.formulas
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
    ranked_by = set(map(str, leaves(entry.cost))) if entry.cost else set()
    for name in (*read, *sorted(ranked_by)):
        is_too_early = name in ranked_by and name in entry.constants  # no entry is chosen yet
        if name not in integers or is_too_early:
            raise ArtifactError(f"`{place}` reads `{name}`, which is not a known integer")


def _integer_leaves(
    kernel: Signature, constants: Mapping[str, Setting], types: Mapping[str, str]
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
