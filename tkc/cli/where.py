"""`tkc where`: the files that tkc installs for other tools."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import click

from tkc.support.errors import ArtifactError
from tkc.version import VERSION

_SHARED = {"make": "tkc.mk", "cmake": "cmake"}


@click.command("where")
@click.argument("what", type=click.Choice([*_SHARED, "schema", "opencl"]))
def where_command(what: str) -> None:
    """Print the path of the Make fragment, the CMake package, the manifest's JSON Schema, or the
    library through which OpenCL runs on this CPU."""
    if what == "schema":
        click.echo(_saved_schema())
    elif what == "opencl":
        from tkc.runtime.opencl.processors import open_processor

        click.echo(open_processor("cpu").library.name)
    else:
        click.echo(Path(__file__).resolve().parent.parent / "share" / _SHARED[what])


def _saved_schema() -> Path:
    import json
    import tempfile

    from tkc.artifact.schema import manifest_schema
    from tkc.support.files import cache_folder, write_files

    text = json.dumps(manifest_schema(), indent=2).encode() + b"\n"
    path = cache_folder() / f"manifest-{VERSION}.schema.json"
    with suppress(ArtifactError):  # the cache may be read-only
        if path.is_absolute():
            write_files({path: text})
            return path
    path = Path(tempfile.mkdtemp(), path.name)
    write_files({path: text})
    return path
