"""`tkc lsp`: the language server."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import click

from tkc import api
from tkc.cli.options import source_options, target_option
from tkc.support.errors import Error
from tkc.support.options import Options


@click.command("lsp")
@target_option("The target to check and explain for. Default: sm_80.")
@source_options
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some clients add it
def lsp_command(
    target: str | None,
    num_warps: int | None,
    num_stages: int | None,
    defines: dict[str, str],
    include: tuple[Path, ...],
) -> None:
    """Serve an editor, by the Language Server Protocol on standard input and output."""
    if find_spec("pygls") is None:
        raise Error("`tkc lsp` needs the extra `lsp`: run `pip install pygls`")

    from tkc.driver import Settings
    from tkc.tools.lsp.server import serve

    targets = api.target_names(target)
    options = Options(num_warps=num_warps, num_stages=num_stages)
    serve(Settings(targets=targets, options=options, defines=defines, include=include))
