"""From assembly to a code object, by the LLVM tools that Zig's wheel holds in one program."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import yaml

from tkc.artifact.document import Loader
from tkc.backends import Code, Linked, Usage
from tkc.support.diagnostics import Diagnostic, Note
from tkc.support.errors import CompileError
from tkc.support.isolation import how_it_ended

# What the runtime is told about the kernels, as YAML.
_METADATA = re.compile(r"\t\.amdgpu_metadata\n(.*)\t\.end_amdgpu_metadata\n", re.DOTALL)


def zig() -> Path:
    return Path(str(resources.files("ziglang"))) / "zig"


def zig_version() -> str:
    return metadata.version("ziglang")


def link(parts: Sequence[Code]) -> Linked:
    """Each part is assembled alone, as its labels are its own. One note describes them all."""
    arch = parts[0].arch
    described = _metadata(part.text for part in parts)
    note = f".amdgpu_metadata\n---\n{json.dumps(described)}\n.end_amdgpu_metadata\n"
    first, *rest = (_METADATA.sub("", part.text) for part in parts)
    try:
        image = _build([first + note, *rest], arch)
    except OSError as error:
        advice = "if the temporary folder is full, make room or set `TMPDIR` to another"
        message = f"cannot link the code object for {arch}: {error}"
        raise CompileError(Diagnostic(message, help=advice)) from None
    return Linked(arch, {"hsaco": image}, _usage(described), {"ziglang": zig_version()})


def spills(assembly: str) -> dict[str, int]:
    """The bytes of each entry that spills any."""
    usage = _usage(_metadata([assembly]))
    return {symbol: used.spill_bytes for symbol, used in usage.items() if used.spill_bytes}


def _metadata(assemblies: Iterable[str]) -> dict[str, Any]:
    documents = [yaml.load(_METADATA.findall(x)[0], Loader) for x in assemblies]
    whole = {key: value for document in documents for key, value in document.items()}
    return whole | {"amdhsa.kernels": [x for each in documents for x in each["amdhsa.kernels"]]}


def _usage(described: dict[str, Any]) -> dict[str, Usage]:
    return {
        kernel[".name"]: Usage(kernel[".vgpr_count"], kernel[".private_segment_fixed_size"], ())
        for kernel in described["amdhsa.kernels"]
    }


def _build(texts: Sequence[str], arch: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        objects = [f"{index}.o" for index in range(len(texts))]
        machine = "-triple", "amdgcn-amd-amdhsa", "-target-cpu", arch
        for text, name in zip(texts, objects, strict=True):
            _run(folder, "-cc1as", *machine, "-filetype", "obj", "-o", name, "-", input=text)
        _run(folder, "ld.lld", "-shared", "--no-undefined", *objects, "-o", "linked")
        return Path(folder, "linked").read_bytes()


def _run(folder: str, tool: str, *arguments: str, input: str = "") -> None:
    command = [str(zig()), tool, *arguments]
    done = subprocess.run(command, input=input.encode(), cwd=folder, capture_output=True)
    if done.returncode:
        notes = tuple(map(Note, done.stderr.decode(errors="replace").splitlines()[:5]))
        message = f"`zig {tool}` failed: {how_it_ended(done.returncode)}"
        raise CompileError(Diagnostic(message, notes=notes))
