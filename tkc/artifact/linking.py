"""One C library from several artifacts, with one copy of the runtime and one prefix."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tkc.artifact.c import c_files
from tkc.artifact.c.spelling import identifier, is_identifier
from tkc.artifact.manifest import Artifact
from tkc.artifact.marks import recognizer
from tkc.artifact.reader import read_artifact
from tkc.support.errors import ArtifactError
from tkc.support.files import check_output, write_files
from tkc.support.targets import BINARY_KINDS, vendor


def link(manifests: Sequence[Path], name: str, folder: Path) -> Path:
    """Write `NAME.h` and `NAME.c`, and give the path of the latter."""
    if not is_identifier(name):
        raise ArtifactError(f"the library's name `{name}` is not a C identifier")
    if not manifests:
        raise ArtifactError(f"the library `{name}` has no manifest to link")
    artifacts = {path: read_artifact(path) for path in manifests}
    for path, artifact in artifacts.items():
        for binary in artifact.manifest.binaries:
            if not binary.file(kind := BINARY_KINDS[vendor(binary.target)]):
                raise ArtifactError(f"cannot link `{path}`: compile it with `--emit {kind}`")
    _check_names(artifacts, name)
    files = {folder / file: data for file, data in c_files([*artifacts.values()], name).items()}
    for output in files:
        check_output(output, recognizer(output.name), manifests)
    write_files(files)
    return folder / f"{name}.c"


def _check_names(artifacts: dict[Path, Artifact], library: str) -> None:
    """A function's name must not depend on which sources it is linked with, or in what order."""
    owners: dict[str, tuple[Path, str]] = {}
    for path, artifact in artifacts.items():
        for each in *artifact.manifest.kernels, *artifact.manifest.ops:
            for function in f"{library}_{each.name}", f"{library}_{each.name}_plan":
                first, name = owners.setdefault(identifier(function), (path, each.name))
                if first != path:
                    raise ArtifactError(
                        f"`{name}` of `{first}` and `{each.name}` of `{path}` would both have the "
                        f"function `{identifier(function)}`; rename one, or leave it out with "
                        "`--kernel`"
                    )
