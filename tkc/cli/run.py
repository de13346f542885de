"""`tkc run`: launch a kernel or an op from the shell."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tkc import api
from tkc.cli.options import PATH, launch_options, ptxas_option, source_options, target_option
from tkc.devices import ANY_GPU, DEVICES, GPU_DEVICES, devices_for, find_processor, first_present
from tkc.support.targets import target_name

if TYPE_CHECKING:
    from tkc.runtime.kernels import Kernels


@click.command("run")
@click.argument("file", type=PATH, metavar="MANIFEST|FILE")
@click.option(
    "--device",
    type=click.Choice([*DEVICES, "interpret"]),
    help="Default: one of this machine's that runs the target, else the simulator.",
)
@target_option(
    "The target to compile for, or to pick from a manifest. Default: the best for the device."
)
@source_options
@ptxas_option
@launch_options
@click.option(
    "-o",
    "out_dir",
    type=PATH,
    metavar="DIR",
    help="Save each output as DIR/NAME.npy; do not print.",
)
@click.option("--time", "timed", is_flag=True, help="Say how long it takes.")
def run_command(
    file: Path,
    launch: tuple[str | None, dict[str, str]],
    device: str | None,
    target: str | None,
    grid: tuple[int, ...] | None,
    seed: int,
    out_dir: Path | None,
    timed: bool,
    **source: Any,
) -> None:
    """Launch a kernel or an op, and print or save the arrays that it writes or returns.

    A VALUE is a number, a .npy file, or one of zeros, ones, arange, rand, randn and randint with
    an optional shape, as in randn:64x32. Give the dimensions, and the tensors that you leave out
    are generated:

    \b
      tkc run matmul.tk M=256 N=256 K=256 --time
      tkc run matmul.yaml a=a.npy b=ones:256x64 -o results
    """
    from tkc.cli import data
    from tkc.runtime import timing

    name, texts = launch
    device = device or _default_device(file, target)
    kernel = data.pick_kernel(_open(file, name, device, target, source), name)
    arguments = data.make_arguments(kernel, texts, grid, seed)

    start = time.perf_counter()
    returned = kernel(**arguments, grid=grid)
    seconds = time.perf_counter() - start

    results = data.outputs(kernel, arguments, returned)
    if out_dir is None:
        for parameter, array in results.items():
            click.echo(data.show_array(parameter, array))
    else:
        data.save_arrays(out_dir, results, [file, *data.array_files(texts)])
    if timed and device in ("sim", "interpret"):
        click.echo(f"{kernel.spec.name}: {seconds:.3f} s on the CPU, which says nothing of a GPU")
    elif timed:
        measure = timing.gpu_seconds if device in GPU_DEVICES else timing.call_seconds
        seconds = measure(kernel, timing.aligned_copies(arguments), grid)
        click.echo(f"{kernel.spec.name}: {seconds * 1e6:.1f} us")


def _default_device(file: Path, target: str | None) -> str:
    from tkc.artifact.reader import read_artifact

    candidates: Sequence[str] = ANY_GPU
    if target and target != "native":
        candidates = devices_for([target_name(target)])
    elif _is_manifest(file):
        candidates = devices_for(each.target for each in read_artifact(file).manifest.binaries)
    device = first_present(candidates)
    if not device and "cuda" in candidates:
        click.echo("running on the simulator, since there is no GPU", err=True)
        return "sim"
    device = device or candidates[0]  # which will say why it is missing
    click.echo(f"running on the {find_processor(device).name}, by `--device {device}`", err=True)
    return device


def _is_manifest(file: Path) -> bool:
    return file.suffix in (".yaml", ".yml")


def _open(
    file: Path, name: str | None, device: str, target: str | None, source: dict[str, Any]
) -> Kernels:
    import tempfile

    if device == "interpret":
        if _is_manifest(file):
            raise click.UsageError("the interpreter runs a .tk file, not a manifest")
        return api.interpret(
            file, defines=source["defines"], include=source["include"], target=target
        )
    own = find_processor(device).arch  # if there is none, say so before compiling
    chosen = None if target == "native" else target
    if _is_manifest(file):
        if any(source.values()):
            raise click.UsageError(
                "a manifest is already compiled, so it takes no compiler options"
            )
        return api.load(file, device=device, target=chosen)
    target = (target if device == "sim" else chosen) or own
    with tempfile.TemporaryDirectory() as folder:
        manifest = api.compile(file, target=target, out_dir=folder, kernels=name or (), **source)
        return api.load(manifest, device=device)
