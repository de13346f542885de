"""Race imported kernels against their Triton originals, on a GPU.

    python benchmarks/import_speed.py

The collection's own operators are run, forward and backward, and each launch that they make is
recorded. Its kernel is imported with the signature, constants and `num_warps` of that launch, and
both then run on copies of the same arguments. tkc gets no alignment hints.
"""

import argparse
import importlib
import inspect
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton.language as tl
from collection import add_wheel_option, unpack
from timing import race
from triton.runtime.jit import JITFunction

import tkc
from tkc.tools.importer import Wishes, import_file

ROWS, HIDDEN, INTERMEDIATE, VOCABULARY = 16384, 4096, 14336, 128256
_TYPES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.int64: "i64", torch.int32: "i32"}
# Of the largest magnitude in a tensor: one `bf16` rounding, and a reordered `f32` sum.
_TOLERANCES = {torch.bfloat16: 2**-7, torch.float32: 1e-4}


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    options: dict[str, int]


def workloads() -> Iterator[tuple[str, str, Callable[[], tuple[Any, ...]]]]:
    """The module and class of each operator, and its arguments: the sizes of Llama 3 8B."""

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16).requires_grad_()

    def rows() -> torch.Tensor:
        return random(ROWS, HIDDEN)

    def gated() -> tuple[Any, ...]:
        return random(ROWS // 4, INTERMEDIATE), random(ROWS // 4, INTERMEDIATE)

    def rope() -> tuple[Any, ...]:
        q, k = (random(4, ROWS // 4, heads, 128).transpose(1, 2) for heads in (32, 8))
        return q, k, random(1, ROWS // 4, 128).detach(), random(1, ROWS // 4, 128).detach()

    def logits() -> tuple[Any, ...]:
        return random(2048, VOCABULARY), torch.randint(VOCABULARY, (2048,), device="cuda"), None

    yield "rms_norm", "RMSNorm", lambda: (rows(), random(HIDDEN), 1e-6)
    yield "layer_norm", "LayerNorm", lambda: (rows(), random(HIDDEN), random(HIDDEN), 1e-6)
    yield "rope", "Rope", rope
    yield "swiglu", "SiLUMul", gated
    yield "geglu", "GELUMul", gated
    yield "cross_entropy", "CrossEntropy", logits
    yield "softmax", "Softmax", lambda: (rows(),)
    yield "fused_add_rms_norm", "FusedAddRMSNorm", lambda: (rows(), rows(), random(HIDDEN), 1e-6)


def copied(arguments: dict[str, Any]) -> dict[str, Any]:
    """Tensors that share memory still do."""
    storages: dict[int, Any] = {}

    def copy(x: torch.Tensor) -> torch.Tensor:
        storage = x.untyped_storage()
        if storage.data_ptr() not in storages:
            storages[storage.data_ptr()] = storage.clone()
        return x.new_empty(0).set_(
            storages[storage.data_ptr()], x.storage_offset(), x.shape, x.stride()
        )

    return {name: copy(x.detach()) if torch.is_tensor(x) else x for name, x in arguments.items()}


def launches_of(operator: Any, inputs: tuple[Any, ...]) -> list[Launch]:
    launches, run = [], JITFunction.run

    def record(kernel: Any, *values: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
        options = {n: keywords[n] for n in ("num_warps", "num_stages") if n in keywords}
        passed = {name: x for name, x in keywords.items() if name in kernel.arg_names}
        bound = inspect.signature(kernel.fn).bind(*values, **passed)
        bound.apply_defaults()
        launches.append(Launch(kernel, tuple(grid), copied(bound.arguments), options))
        return run(kernel, *values, grid=grid, warmup=warmup, **keywords)

    with mock.patch.object(JITFunction, "run", record):
        results = operator.apply(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        outputs = [x for x in results if x is not None and x.requires_grad]
        gradients = [torch.randn_like(x) if x.dim() else torch.ones_like(x) for x in outputs]
        torch.autograd.backward(outputs, gradients)
    return launches


def signature_of(launch: Launch) -> tuple[str, list[str]]:
    """The signature, and the parameters that it leaves to be passed."""
    items, passed = [], []
    for parameter, (name, x) in zip(launch.kernel.params, launch.arguments.items(), strict=True):
        if parameter.is_constexpr or x is None:
            x = getattr(x, "value", x)
            items.append(
                f"tl.{x!r}".replace("triton.language.", "") if isinstance(x, tl.dtype) else repr(x)
            )
        else:
            scalar = "fp32" if isinstance(x, float) else "i32"
            items.append(f"*{_TYPES[x.dtype]}" if torch.is_tensor(x) else scalar)
            passed.append(name)
    return ", ".join(items), passed


def error_of(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """The largest difference, as a share of what is allowed."""
    if torch.equal(*(x.reshape(-1).view(torch.uint8) for x in (ours, theirs))):
        return 0.0
    allowed = _TOLERANCES.get(ours.dtype, 0) * theirs.abs().max().float()
    error = (ours.float() - theirs.float()).abs().max() / allowed
    return float(error.nan_to_num(float("inf")))


def compare(launch: Launch, folder: Path) -> tuple[float, float, float]:
    """The error, and the seconds of Triton and of tkc."""
    name, (signature, passed) = launch.kernel.__name__, signature_of(launch)
    wishes = Wishes(signature, num_warps=launch.options.get("num_warps", 4))
    imported = import_file(Path(inspect.getfile(launch.kernel.fn)), [name], wishes)
    if imported.left_out:
        raise tkc.CompileError(*imported.diagnostics)
    (source := folder / f"{name}.tk").write_text(imported.text, encoding="utf-8")
    kernel = tkc.load(tkc.compile(source, sm="native", out_dir=folder))[name]
    theirs, ours = copied(launch.arguments), copied(launch.arguments)
    values = [ours[each] for each in passed]
    runs = {
        "triton": lambda: launch.kernel[launch.grid](**(theirs | launch.options)),
        "tkc": lambda: kernel(*values, grid=launch.grid),
    }
    for run in runs.values():
        run()
    error = max(error_of(x, theirs[n]) for n, x in ours.items() if torch.is_tensor(x))
    seconds = race(runs)
    return error, seconds["triton"], seconds["tkc"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_wheel_option(parser)
    parser.add_argument("--keep", type=Path, help="a folder for the imported and compiled files")
    parser.add_argument("--only", default="", help="only the operators with this in their module")
    options = parser.parse_args()
    torch.manual_seed(0)
    ratios, failures = [], 0
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Kernel | Error / allowed | Triton, µs | tkc, µs | Speed |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        sys.path.insert(0, str(unpack(options.wheel, Path(folder))))
        (kept := options.keep or Path(folder)).mkdir(parents=True, exist_ok=True)
        for module, name, inputs in (each for each in workloads() if options.only in each[0]):
            try:
                operators = importlib.import_module(f"liger_kernel.ops.{module}")
                for launch in launches_of(getattr(operators, f"Liger{name}Function"), inputs()):
                    error, theirs, ours = compare(launch, kept)
                    ratios.append(theirs / ours)
                    failures += error > 1
                    times = f"{theirs * 1e6:.1f} | {ours * 1e6:.1f} | {ratios[-1]:.2f}x"
                    print(f"| `{launch.kernel.__name__}` | {error:.2f} | {times} |", flush=True)
            except Exception as error:  # the other operators are still worth their figures
                failures += 1
                print(f"| {module} | failed: {error!r} |", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"\ngeometric mean {mean:.3f}x, least {min(ratios):.3f}x, {failures} failed")
    return int(failures > 0 or mean < 1 or min(ratios) < 0.9)


if __name__ == "__main__":
    sys.exit(main())
