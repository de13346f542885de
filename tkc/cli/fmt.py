"""`tkc fmt`: lay sources out in the one style."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from tkc.cli.options import PATH
from tkc.support.errors import ArtifactError, CompileError

_STANDARD_INPUT = Path("-")


@click.command("fmt")
@click.argument("paths", type=PATH, nargs=-1, required=True, metavar="PATH...")
@click.option("--check", is_flag=True, help="Write nothing, and fail if a file would change.")
@click.option("--diff", is_flag=True, help="As --check, and print the changes.")
def fmt_command(paths: tuple[Path, ...], check: bool, diff: bool) -> int:
    """Format .tk files in place, in the style of Python's formatters.

    A folder stands for the .tk files below it, and `-` formats standard input to standard output.
    A file that does not parse is reported and left alone, and the exit status is 1.
    """
    from tkc.syntax.lexer import read_bytes
    from tkc.tools.fmt.files import format_bytes, sources_in

    status = 0
    for path in sources_in(paths):
        is_piped = path == _STANDARD_INPUT
        try:
            saved = sys.stdin.buffer.read() if is_piped else read_bytes(path)
            formatted = format_bytes(saved, path)
            if check or diff:
                if formatted.is_changed:
                    click.echo("\n".join(formatted.diff()) if diff else f"would format {path}")
                    status = 1
            elif is_piped:
                click.echo(formatted.data, nl=False)
            elif formatted.is_changed:
                formatted.write()
                click.echo(f"formatted {path}")
        except (CompileError, ArtifactError) as error:
            click.echo(error if isinstance(error, CompileError) else f"error: {error}", err=True)
            status = 1
    return status
