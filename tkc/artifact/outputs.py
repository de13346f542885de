"""All that one compile leaves behind: its artifact, and the C launcher and depfile if asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from tkc.artifact.marks import recognizer
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import ArtifactError, CompileError
from tkc.support.files import check_output, write_files
from tkc.support.targets import BINARY_KINDS

# The rest is imported late, so that LLVM's process is forked from a small one.
if TYPE_CHECKING:
    from tkc.artifact.manifest import Manifest


class Outputs:
    """What the user asked for, checked before anything is compiled."""

    def __init__(
        self,
        folder: Path,
        kinds: frozenset[str],
        c_prefix: str | None,
        depfile: str | PathLike[str] | None,
    ) -> None:
        if c_prefix is not None and "c" not in kinds:
            raise CompileError(Diagnostic("a C prefix has no use without `--emit c`"))
        if c_prefix is not None and not (c_prefix.isascii() and c_prefix.isidentifier()):
            raise CompileError(Diagnostic(f"the C prefix `{c_prefix}` is not a C identifier"))
        self._folder, self._kinds, self._c_prefix, self._depfile = folder, kinds, c_prefix, depfile

    @property
    def needed(self) -> frozenset[str]:
        """What the compiler must emit. C embeds the binaries, even if they are not to be files."""
        return self._kinds - {"c"} | {*BINARY_KINDS.values()} if "c" in self._kinds else self._kinds

    def write(
        self,
        manifest: Manifest,
        files: Mapping[str, bytes],
        sources: Sequence[Path],
        text: bytes | None = None,
    ) -> Path:
        """Give the path of the manifest. `sources` are the files that the compile read.

        `text` is the manifest's `loadable_text`, if the caller has it.
        """
        from tkc.artifact.manifest import Artifact

        stem = Path(manifest.source.file).stem
        path = self._folder / f"{stem}.yaml"
        artifact = Artifact(manifest, files)
        images = (image for binary in manifest.binaries for image in binary.images)
        if embedded := {image.file for image in images if image.kind not in self._kinds}:
            files = {name: data for name, data in files.items() if name not in embedded}
            binaries = (
                replace(binary, images=tuple(x for x in binary.images if x.file not in embedded))
                for binary in manifest.binaries
            )
            manifest = replace(manifest, binaries=tuple(binaries))
        if embedded or text is None:
            text = loadable_text(manifest)
        if "c" in self._kinds:
            from tkc.artifact.c import c_files

            files = {**files, **c_files([artifact], stem, self._c_prefix)}
        beside = {self._folder / name: data for name, data in files.items()}
        outputs = [path, *beside]
        for output in outputs:
            check_output(output, recognizer(output.name), sources)
        # The manifest goes last and holds the hashes, so what a killed compile leaves cannot load.
        write_files({**self._dependencies(outputs, sources), **beside, path: text})
        return path

    def _dependencies(self, outputs: Sequence[Path], sources: Sequence[Path]) -> dict[Path, bytes]:
        if self._depfile is None:
            return {}
        from tkc.artifact.depfile import dependency_rules, is_depfile

        path = Path(self._depfile)
        if path in outputs:
            raise ArtifactError(f"cannot write `{path}` both as the depfile and as an output")
        check_output(path, is_depfile, sources)
        return {path: dependency_rules(outputs, sources)}


def loadable_text(manifest: Manifest) -> bytes:
    """The loader has limits. What is past one is refused now, and not where it is deployed."""
    from tkc.artifact.reader import parse_manifest
    from tkc.artifact.writer import manifest_text

    text = manifest_text(manifest).encode()
    try:
        parse_manifest(text)
    except ArtifactError as error:
        message = f"the manifest of `{manifest.source.file}` would not load: {error}"
        raise CompileError(Diagnostic(message)) from None
    return text
