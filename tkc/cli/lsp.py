"""`tkc lsp`: the language server."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import click

from tkc.cli.options import sm_option, source_options
from tkc.support.errors import Error
from tkc.support.options import Options


@click.command("lsp")
@sm_option("The target to check and explain for. Default: 80.")
@source_options
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some clients add it
def lsp_command(
    sm: tuple[str, ...],
    num_warps: int | None,
    num_stages: int | None,
    defines: dict[str, str],
    include: tuple[Path, ...],
) -> None:
    """Serve an editor, by the Language Server Protocol on standard input and output."""
    if find_spec("pygls") is None:
        raise Error("`tkc lsp` needs the extra `lsp`: run `pip install pygls`")

    from tkc.backends.nvidia.hardware import parse_sm
    from tkc.driver import Settings
    from tkc.tools.lsp.server import serve

    if len(sm) > 1:
        raise click.UsageError("`tkc lsp` takes one target")
    targets = tuple(map(parse_sm, sm)) or (80,)
    options = Options(num_warps=num_warps, num_stages=num_stages)
    serve(Settings(targets=targets, options=options, defines=defines, include=include))
