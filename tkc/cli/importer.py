"""`tkc import`: Triton kernels to `.tk`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tkc.cli.options import PATH, comma_list, repeated, schedule_options

_GIGABYTE = 10**9


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.allow_interspersed_args = "--run" not in args  # what follows a program is its own
        return super().parse_args(ctx, args)


@click.command("import", cls=_Command)
@click.argument("file", type=PATH, metavar="FILE.py")
@click.argument("arguments", nargs=-1, metavar="[ARGS]...")
@click.option("--run", is_flag=True, help="Run FILE.py with ARGS, and import what it launches.")
@click.option(
    "-o",
    "--out-path",
    type=PATH,
    metavar="FILE.tk",
    help="Where to write. Default: print it, or with --run FILE.tk.",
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
@click.option(
    "--max-saved",
    type=click.FloatRange(0, 1e6),
    default=16,
    show_default=True,
    metavar="GB",
    help="With --run, the most disk to take for the tensors that kernels are checked on.",
)
def import_command(
    file: Path,
    arguments: tuple[str, ...],
    run: bool,
    out_path: Path | None,
    names: tuple[str, ...],
    max_saved: float,
    **wishes: Any,
) -> int:
    """Translate the Triton kernels of a Python file to .tk.

    The file is only read, unless --run is given. That records the program's launches, imports
    exactly those, and checks each against Triton. Options must then come before the file.

    A kernel that cannot be translated is reported, the others are still written, and the exit
    status is 1. An output is replaced only if it is as this command wrote it.
    """
    if not run and arguments:
        raise click.UsageError(f"`{arguments[0]}` is unexpected, with no `--run` before the file")
    if not run:
        return _import_source(file, out_path, names, wishes)
    if given := [name for name, value in wishes.items() if value is not None]:
        raise click.UsageError(f"`--run` records what `--{given[0].replace('_', '-')}` would say")
    out_path = out_path or Path(f"{file.stem}.tk")
    return _import_by_running(file, arguments, out_path, names, int(max_saved * _GIGABYTE))


def _import_source(
    file: Path, out_path: Path | None, names: tuple[str, ...], wishes: dict[str, Any]
) -> int:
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


def _import_by_running(
    file: Path, arguments: tuple[str, ...], out_path: Path, names: tuple[str, ...], budget: int
) -> int:
    from tkc.support.files import check_output, write_file
    from tkc.support.isolation import how_it_ended
    from tkc.tools.importer.seal import is_intact, sealed
    from tkc.tools.recording.checks import judge
    from tkc.tools.recording.records import Outcome, read_missed, read_recording
    from tkc.tools.recording.script import recording_folder, run_script
    from tkc.tools.recording.table import report
    from tkc.tools.recording.variants import import_launches

    file.stat()  # a missing one is an error here
    check_output(out_path, is_intact, [file])
    with recording_folder() as folder:
        status = run_script(file, arguments, folder, budget)
        launches = [x for x in read_recording(folder) if not names or x.launch.kernel in names]
        problems = [f"cannot record a launch of {each}" for each in read_missed(folder)]
        if status:
            problems.append(f"`{file}` may have more kernels to launch: {how_it_ended(status)}")
        launched = {each.launch.kernel for each in launches}
        problems += [f"`{file}` launched no `{name}`" for name in names if name not in launched]
        if not (launches or names):
            problems.append(f"`{file}` launched no Triton kernel")
        for problem in problems:
            click.echo(f"error: {problem}", err=True)
        if not launches:
            return 1
        imported = import_launches(launches, folder)
        for diagnostic in imported.warnings:
            click.echo(diagnostic.render(), err=True)
        if imported.text:
            write_file(out_path, sealed(imported.text), is_intact, [file])
            click.echo(f"wrote `{out_path}`; now checking it", err=True)
        rows = judge(launches, imported.variants, folder)
        click.echo("\n".join(report(rows)))
    is_sound = all(row.verdict.outcome in (Outcome.SAME, Outcome.UNCHECKED) for row in rows)
    return 0 if is_sound and not problems else 1
