"""`tkc compile`: source to artifacts."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tkc import api
from tkc.cli.options import (
    PATH,
    comma_list,
    ptxas_option,
    repeated,
    settings_of,
    source_options,
    targets_option,
    worker_options,
)
from tkc.support.targets import DEFAULT_TARGET, TARGETS


def _output_kinds(values: tuple[str, ...]) -> tuple[str, ...]:
    for kind in (kinds := comma_list(values)):
        if kind not in api.OUTPUT_KINDS:
            raise ValueError(f"`{kind}` is not one of {', '.join(api.OUTPUT_KINDS)}")
    return kinds


@click.command("compile")
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@targets_option(
    f"Any of {', '.join(TARGETS)}, or native for this machine's GPU. 90 is short for sm_90. "
    f"Default: {DEFAULT_TARGET}.",
    [DEFAULT_TARGET],
)
@source_options
@click.option(
    "-o", "out_dir", type=PATH, default=".", metavar="DIR", help="Output folder. Default: this one."
)
@repeated(
    "--emit",
    parse=_output_kinds,
    default=api.IMAGE_KINDS,
    metavar="LIST",
    help=f"Any of {', '.join(api.OUTPUT_KINDS)}. Default: {','.join(api.IMAGE_KINDS)}.",
)
@repeated(
    "--kernel", "kernels", parse=comma_list, metavar="NAME", help="Compile only these kernels."
)
@click.option(
    "--variants", multiple=True, type=PATH, metavar="FILE", help="More variant lines, tried first."
)
@click.option("--c-prefix", metavar="NAME", help="Start C names with this, not the file's name.")
@click.option("--depfile", type=PATH, metavar="FILE", help="Write dependencies, for Make or Ninja.")
@click.option("--portable", is_flag=True, help="Use nothing that later GPUs lack.")
@click.option("--fast-only", is_flag=True, help="Leave out the general entries.")
@click.option("--lineinfo", is_flag=True, help="Record source lines for profilers.")
@click.option("--debug", is_flag=True, help="Make asserts active.")
@click.option("--cache/--no-cache", default=True, help="Reuse earlier results. Default: on.")
@ptxas_option
@worker_options
def compile_command(
    files: tuple[Path, ...],
    out_dir: Path,
    emit: tuple[str, ...],
    c_prefix: str | None,
    depfile: Path | None,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Compile each FILE to binaries and a manifest.

    It needs no GPU, no driver and no CUDA toolkit.
    """
    from tkc.artifact.outputs import Outputs
    from tkc.driver import compile_files
    from tkc.driver.workers import open_executor

    if len(files) > 1 and (c_prefix or depfile):
        raise click.UsageError("`--c-prefix` and `--depfile` need a single FILE")
    by_stem: dict[str, Path] = {}
    for file in files:
        if (first := by_stem.setdefault(file.stem, file)) != file:
            raise click.UsageError(f"`{first}` and `{file}` would both write `{file.stem}.yaml`")
    outputs = Outputs(out_dir, frozenset(emit), c_prefix, depfile)
    settings = settings_of(emit=outputs.needed, **options)
    with open_executor(jobs, scheduler) as executor:
        for build in compile_files(list(by_stem.values()), settings, executor):
            api.write_build(build, outputs, settings)
