"""`tkc tune`: time candidates, and write `variant` lines."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

from tkc.cli.options import (
    PATH,
    assignments,
    ptxas_option,
    repeated,
    settings_of,
    source_options,
    target_option,
    worker_options,
)
from tkc.devices import DEVICES, devices_for


def _space(values: tuple[str, ...]) -> dict[str, list[str]]:
    words = assignments(word for value in values for word in value.split())
    space = {name: list(dict.fromkeys(text.split(","))) for name, text in words.items()}
    if not space or not all(all(choices) for choices in space.values()):
        raise ValueError("it takes words such as BM=64,128, with no space after a comma")
    return space


def _cases(values: tuple[str, ...]) -> dict[str, dict[str, str]]:
    import shlex

    return {" ".join(value.split()): assignments(shlex.split(value)) for value in values}


@click.command("tune")
@click.argument("file", type=PATH)
@click.argument("kernel", required=False)
@repeated(
    "--space",
    parse=_space,
    required=True,
    metavar="'NAME=A,B...'",
    help="Tunables and options, with the values to try. Every combination is a candidate.",
)
@repeated(
    "--case",
    "cases",
    parse=_cases,
    required=True,
    metavar="'NAME=VALUE...'",
    help="Arguments to tune for, as `tkc run` takes them. Repeatable.",
)
@click.option("-o", "out", type=PATH, metavar="FILE", help="Default: STEM.variants.tk, here.")
@source_options
@target_option("Default: the GPU's.")
@ptxas_option
@worker_options
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=20,
    metavar="SECONDS",
    help="Give up on a candidate that runs for this long. Default: 20.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    metavar="X",
    help="The relative error that a float result may have. Default: by its type.",
)
@click.option(
    "--device",
    type=click.Choice(DEVICES),
    help="Default: the target's, or else cuda. The simulator only rehearses a search.",
)
def tune_command(
    file: Path,
    kernel: str | None,
    space: dict[str, list[str]],
    cases: dict[str, dict[str, str]],
    out: Path | None,
    jobs: int | None,
    scheduler: str | None,
    timeout: float,
    tolerance: float | None,
    device: str | None,
    target: str | None,
    **source: Any,
) -> None:
    """Time the candidates of a kernel or an op on the GPU, and write the best as variant lines.

    An interrupted search resumes when the same command is run again.

    \b
      tkc tune matmul.tk matmul --case "M=4096 N=4096 K=4096" \\
          --space "BM=64,128 BN=128,256 num_warps=4,8"
      tkc compile matmul.tk --sm 90 --variants matmul.variants.tk
    """
    from tkc.cli.data import make_arguments
    from tkc.driver.workers import open_executor
    from tkc.tools.tune import Case, Request, tune

    settings = settings_of(
        (target,) if target else (), kernels=(kernel,) if kernel else (), **source
    )
    request = Request(
        path=file,
        settings=settings,
        space=space,
        cases={
            case: Case(partial(make_arguments, texts=texts, grid=None, seed=0), frozenset(texts))
            for case, texts in cases.items()
        },
        device=device or next(iter(devices_for(settings.targets)), "cuda"),
        timeout=timeout,
        tolerance=tolerance,
        out=out or Path(f"{file.stem}.variants.tk"),
    )
    with open_executor(jobs, scheduler) as executor:
        tune(request, executor, click.echo)
