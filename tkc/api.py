"""The ways in: compile a file, link or load what was compiled, or interpret or check a file.

Each imports what it needs when it is called. So a program that only loads never imports the
compiler, and the compiler never imports NumPy or the CUDA driver.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import ArtifactError, CompileError, CompileWarning
from tkc.support.options import Options, option_violation
from tkc.support.targets import DEFAULT_TARGET, in_order, parse_target, target_name

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from tkc.artifact.outputs import Outputs
    from tkc.driver import Build, Settings
    from tkc.runtime.kernels import Kernels

StrPath = str | os.PathLike[str]
TargetName = int | str  # such as "gfx942", "sm_90" or 90

IMAGE_KINDS = ("ptx", "cubin", "spv", "hsaco")
OUTPUT_KINDS = ("ir", "llvm", *IMAGE_KINDS, "c")


def compile(
    path: StrPath,
    *,
    target: TargetName | Iterable[TargetName] | None = None,
    sm: TargetName | Iterable[TargetName] | None = None,
    out_dir: StrPath = ".",
    num_warps: int | None = None,
    num_stages: int | None = None,
    defines: Mapping[str, object] | None = None,
    kernels: str | Iterable[str] = (),
    include: StrPath | Iterable[StrPath] = (),
    variants: StrPath | Iterable[StrPath] = (),
    emit: str | Iterable[str] = IMAGE_KINDS,
    portable: bool = False,
    fast_only: bool = False,
    lineinfo: bool = False,
    debug: bool = False,
    ptxas: StrPath | None = None,
    c_prefix: str | None = None,
    depfile: StrPath | None = None,
    cache: bool = True,
    jobs: int | None = 1,
    executor: Executor | None = None,
) -> Path:
    """Compile a `.tk` file into `out_dir`, and return the path of its manifest.

    The keywords are the options of `tkc compile`. An error raises `CompileError` and writes
    nothing. Warnings are reported as `CompileWarning`. The work is shared among `jobs` processes,
    or handed to `executor` if there is one. `jobs=None` takes as many as the command would.
    """
    from tkc.artifact.outputs import Outputs
    from tkc.driver import Settings, compile_file
    from tkc.driver.workers import open_executor

    source = Path(path)
    # A worker has a working folder of its own.
    ptxas_path = None if ptxas is None else Path(ptxas).absolute()
    outputs = Outputs(Path(out_dir), _output_kinds(emit), c_prefix, depfile)
    settings = Settings(
        targets=target_names(target, sm),
        portable=portable,
        options=_options(num_warps=num_warps, num_stages=num_stages),
        defines=dict(defines or {}),
        kernels=_names(kernels),
        include=_paths(include),
        variants=_paths(variants),
        emit=outputs.needed,
        fast_only=fast_only,
        lineinfo=lineinfo,
        debug=debug,
        ptxas=ptxas_path,
        cache=cache,
    )
    with open_executor(1 if executor else jobs) as pool:
        build = compile_file(source, settings, executor or pool)
    return write_build(build, outputs, settings)


def write_build(build: Build, outputs: Outputs, settings: Settings) -> Path:
    """Report its warnings, and write its files."""
    for diagnostic in build.warnings:
        warnings.warn(diagnostic.render(), CompileWarning, stacklevel=3)
    inputs = (*build.sources, settings.ptxas) if settings.ptxas else build.sources
    return outputs.write(build.manifest, build.files, inputs, build.manifest_text)


def link(manifests: StrPath | Iterable[StrPath], *, name: str, out_dir: StrPath = ".") -> Path:
    """Make one C library of compiled files, as `tkc link` does, and return the path of `NAME.c`."""
    from tkc.artifact import linking

    return linking.link(_paths(manifests), name, Path(out_dir))


def load(
    manifest: StrPath,
    *,
    device: str | None = None,
    target: TargetName | None = None,
    sm: TargetName | None = None,
    overlap: bool = True,
) -> Kernels:
    """Load compiled kernels onto a device: "cuda", "hip", "opencl" or "sim".

    By default it is the first of this machine's that the manifest has a target for, and never the
    simulator. `target` picks one of several. Without `overlap`, each launch of an op starts only
    when the one before it has ended.
    """
    from tkc.artifact.reader import read_artifact
    from tkc.devices import check_device, open_default, open_device
    from tkc.runtime.kernels import Kernels

    if device is not None:
        check_device(device)
    artifact = read_artifact(Path(manifest))
    binaries = list(artifact.manifest.binaries)
    if (wanted := _either(target, sm)) is not None:
        found = ", ".join(binary.target for binary in binaries)
        if not (binaries := [x for x in binaries if x.target == target_name(wanted)]):
            message = f"`{manifest}` has no target {wanted!r}; it was compiled for {found}"
            raise ArtifactError(message)
    if device is None:
        opened = open_default(artifact, binaries)
    else:
        opened = open_device(device, artifact, binaries)
    held = artifact.manifest
    return Kernels(held.kernels, opened, held.ops, held.callees, overlap)


def copy_runtime(folder: StrPath) -> None:
    """Make `folder` a package with all of tkc's names, of which those that compile raise an error.

    It needs only what its `requirements.txt` lists. An earlier copy there is replaced.
    """
    from tkc.driver.runtime_copy import is_copy, runtime_files
    from tkc.support.files import check_output, write_files

    files = {Path(folder, name): data for name, data in runtime_files().items()}
    for path in files:
        check_output(path, is_copy)
    write_files(files)
    for package in {path.parent for path in files}:
        for path in package.glob("*.py"):
            if path not in files and is_copy(path.read_bytes()):
                path.unlink()


def interpret(
    path: StrPath,
    *,
    defines: Mapping[str, object] | None = None,
    include: StrPath | Iterable[StrPath] = (),
    target: TargetName | None = None,
    sm: TargetName | None = None,
) -> Kernels:
    """The kernels of a `.tk` file, run on the block IR in NumPy. Nothing is written."""
    from tkc.interpreter.device import interpret as interpret_file

    name = _one_target(target, sm)
    return interpret_file(
        Path(path), defines=defines or {}, include=_paths(include), target=name, check=False
    )


def check(
    path: StrPath,
    *,
    defines: Mapping[str, object] | None = None,
    include: StrPath | Iterable[StrPath] = (),
    target: TargetName | None = None,
    sm: TargetName | None = None,
) -> Kernels:
    """As `interpret`, with every check of `tkc check`. A call raises `KernelFault` at a bug."""
    from tkc.interpreter.device import interpret as interpret_file

    name = _one_target(target, sm)
    return interpret_file(
        Path(path), defines=defines or {}, include=_paths(include), target=name, check=True
    )


def target_names(*keywords: TargetName | Iterable[TargetName] | None) -> tuple[str, ...]:
    """All that `target` and `sm` name. If neither is given, it is the default."""
    given = [[x] if isinstance(x, int | str) else x for x in keywords if x is not None]
    names = in_order(_target(each) for listed in given for each in listed)
    if given and not names:
        raise CompileError(Diagnostic("the list of targets is empty"))
    return names or (DEFAULT_TARGET,)


def _either(target: TargetName | None, sm: TargetName | None) -> TargetName | None:
    if target is not None and sm is not None:
        raise TypeError("it takes one target, so pass `target` or `sm`, and not both")
    return sm if target is None else target


def _one_target(target: TargetName | None, sm: TargetName | None) -> str:
    name = _either(target, sm)
    return DEFAULT_TARGET if name is None else _target(name)


def _target(name: TargetName) -> str:
    try:
        return parse_target(_native_target() if name == "native" else name)
    except ValueError as error:
        raise CompileError(Diagnostic(str(error))) from None


def _native_target() -> str:
    from tkc.devices import find_processor, first_present

    if not (device := first_present()):
        message = "the target `native` needs a GPU to ask, and there is none"
        raise CompileError(Diagnostic(message, help="name the target, as in `--sm 90`"))
    return find_processor(device).arch


def _options(**values: Any) -> Options:
    for name, value in values.items():
        if value is not None and (expected := option_violation(name, value)):
            raise CompileError(Diagnostic(f"`{name}` must be {expected}, but is `{value!r}`"))
    return Options(**values)


def _output_kinds(emit: str | Iterable[str]) -> frozenset[str]:
    for kind in (kinds := _names(emit)):
        if kind not in OUTPUT_KINDS:
            choices = f"choose from {', '.join(OUTPUT_KINDS)}"
            raise CompileError(Diagnostic(f"cannot emit `{kind}`", help=choices))
    return frozenset(kinds)


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _paths(paths: StrPath | Iterable[StrPath]) -> tuple[Path, ...]:
    return (Path(paths),) if isinstance(paths, str | os.PathLike) else tuple(map(Path, paths))
