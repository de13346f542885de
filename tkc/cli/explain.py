"""`tkc explain`: what the compiler did to each line, and why."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tkc.cli.compile import compile_command
from tkc.cli.options import PATH, settings_of

# Those of `compile`'s options that decide what code there is.
_CHOOSING = (
    "targets", "portable", "num_warps", "num_stages", "defines", "kernels", "include", "variants",
    "fast_only", "debug", "ptxas",
)  # fmt: skip


@click.command(
    "explain", params=[each for each in compile_command.params if each.name in _CHOOSING]
)
@click.argument("file", type=PATH)
@click.option("--all", "every_entry", is_flag=True, help="Show the slower entries in full too.")
@click.option("--html", type=PATH, metavar="PAGE", help="Write one page with pictures instead.")
def explain_command(file: Path, every_entry: bool, html: Path | None, **settings: Any) -> None:
    """Show what the compiler does to each line of FILE.

    Each fast path that it misses comes with its cause and a fix. It needs no GPU.
    """
    from tkc.tools.explain import explain

    report = explain(file, settings_of(**settings))
    for warning in report.warnings:
        click.echo(warning.render(), err=True)
    if html:
        from tkc.support.files import write_file
        from tkc.tools.explain.page import is_page, render_page

        write_file(html, render_page(report).encode(errors="replace"), is_page, report.sources)
    else:
        from tkc.tools.explain.text import render_text

        click.echo(render_text(report, every_entry=every_entry))
