"""`tkc fingerprint`: what a build system compares to learn that the compiler has changed.

Neither the version nor the times of files would do. Two commits may share a version, and some
installers give files the time at which they were first downloaded.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import click

from tkc.cli.options import ptxas_option
from tkc.version import VERSION


@click.command("fingerprint")
@ptxas_option
def fingerprint_command(ptxas: Path | None) -> None:
    """Print a line that changes whenever tkc or its tools do."""
    from importlib import metadata

    import llvmlite

    from tkc.backends.nvidia.toolkit import RELEASE, find_ptxas

    assembler = find_ptxas(ptxas).version if ptxas else RELEASE
    tools = f"llvmlite {llvmlite.__version__}, ptxas {assembler}"
    with suppress(metadata.PackageNotFoundError):  # the extra `amd`
        tools += f", ziglang {metadata.version('ziglang')}"
    click.echo(f"tkc {VERSION} {_package_hash()}, {tools}")


def _package_hash() -> str:
    import hashlib

    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(package.rglob("*")):
        if path.is_file() and path.parent.name != "__pycache__":
            digest.update(bytes(path.relative_to(package)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]
