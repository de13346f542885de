"""`tkc where`: the files that tkc installs for other tools."""

from __future__ import annotations

from pathlib import Path

import click

_SHARED = {"make": "tkc.mk", "cmake": "cmake", "schema": "manifest.schema.json"}


@click.command("where")
@click.argument("what", type=click.Choice(list(_SHARED)))
def where_command(what: str) -> None:
    """Print the path of the Make fragment, the CMake package or the manifest's JSON Schema."""
    click.echo(Path(__file__).resolve().parent.parent / "share" / _SHARED[what])
