"""`tkc copy-runtime`: what a program needs of tkc to load artifacts."""

from __future__ import annotations

from pathlib import Path

import click

from tkc import api
from tkc.cli.options import PATH


@click.command("copy-runtime")
@click.argument("folder", type=PATH)
def copy_runtime_command(folder: Path) -> None:
    """Make FOLDER a package that loads and launches, and has no compiler."""
    api.copy_runtime(folder)
