"""`tkc import`: Triton kernels to `.tk`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tkc.cli.options import PATH, comma_list, repeated, schedule_options


@click.command("import")
@click.argument("file", type=PATH, metavar="FILE.py")
@click.option(
    "-o", "--out-path", type=PATH, metavar="FILE.tk", help="Where to write. Default: print it."
)
@repeated(
    "--kernel-name",
    "-n",
    "names",
    parse=comma_list,
    metavar="NAME",
    help="Import only these kernels.",
)
@click.option(
    "--signature", "-s", metavar="LIST", help='Types and constants, as in "*fp32:16, i32, 1024".'
)
@click.option("--grid", "-g", metavar="X,Y,Z", help="The grid, in terms of the parameters.")
@schedule_options(["-w"], ["-ns"])
def import_command(file: Path, out_path: Path | None, names: tuple[str, ...], **wishes: Any) -> int:
    """Translate the Triton kernels of a Python file to .tk.

    The file is never run. A kernel that cannot be translated is reported, the others are still
    written, and the exit status is 1. An output is replaced only if it is as this command wrote it.
    """
    from tkc.support.files import check_output, write_file
    from tkc.tools.importer import Wishes, import_file
    from tkc.tools.importer.seal import is_intact, sealed

    if out_path:
        check_output(out_path, is_intact, [file])
    imported = import_file(file, names, Wishes(**wishes))
    for diagnostic in imported.diagnostics:
        click.echo(diagnostic.render(), err=True)
    if imported.kernels and out_path:
        write_file(out_path, sealed(imported.text), is_intact, imported.sources)
    elif imported.kernels:
        click.echo(imported.text, nl=False)
    return 1 if imported.left_out else 0
