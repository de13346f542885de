"""`tkc link`: several artifacts to one C library."""

from __future__ import annotations

from pathlib import Path

import click

from tkc import api
from tkc.cli.options import PATH


@click.command("link")
@click.argument("manifests", nargs=-1, required=True, type=PATH, metavar="MANIFEST...")
@click.option("--name", required=True, metavar="NAME", help="Of the files, and of every function.")
@click.option(
    "-o", "out_dir", type=PATH, default=".", metavar="DIR", help="Output folder. Default: this one."
)
def link_command(manifests: tuple[Path, ...], name: str, out_dir: Path) -> None:
    """Make one C library, NAME.h and NAME.c, from what several files were compiled to."""
    api.link(manifests, name=name, out_dir=out_dir)
