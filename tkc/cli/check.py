"""`tkc check`: look for bugs in a kernel or an op, with no GPU."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tkc import api
from tkc.cli.options import PATH, launch_options, source_options, targets_option
from tkc.support.targets import DEFAULT_TARGET


@click.command("check")
@click.argument("file", type=PATH)
@targets_option("The targets to check for. Default: sm_80.", [DEFAULT_TARGET])
@source_options
@launch_options
def check_command(
    file: Path,
    launch: tuple[str | None, dict[str, str]],
    targets: tuple[str, ...],
    grid: tuple[int, ...] | None,
    seed: int,
    **source: Any,
) -> None:
    """Run a kernel or an op on the CPU, and report the first bug that it shows.

    It finds accesses out of bounds, races between programs, broken promises, failed assertions,
    overflows that reach an address, deadlocks, and reads of an op's `empty` memory. The values are
    those of `tkc run`. With none, it checks only the source.

    \b
      tkc check matmul.tk
      tkc check matmul.tk matmul M=200 N=136 K=72
    """
    from tkc.cli.data import make_arguments, pick_kernel

    if file.suffix in (".yaml", ".yml"):
        raise click.UsageError("`tkc check` takes a .tk file, not a manifest")
    name, texts = launch
    for target in targets:
        kernels = api.check(
            file, defines=source["defines"], include=source["include"], target=target
        )
        if texts or grid:
            kernel = pick_kernel(kernels, name)
            kernel(**make_arguments(kernel, texts, grid, seed), grid=grid)
        elif name is not None:
            pick_kernel(kernels, name)
