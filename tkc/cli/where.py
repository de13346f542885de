"""`tkc where`: the files that tkc installs for other tools."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import click

from tkc.support.errors import ArtifactError
from tkc.version import VERSION

_SHARED = {"make": "tkc.mk", "cmake": "cmake"}


@click.command("where")
@click.argument("what", type=click.Choice([*_SHARED, "schema"]))
def where_command(what: str) -> None:
    """Print the path of the Make fragment, the CMake package or the manifest's JSON Schema."""
    share = Path(__file__).resolve().parent.parent / "share"
    click.echo(share / _SHARED[what] if what in _SHARED else _saved_schema())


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
