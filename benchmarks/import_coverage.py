"""Count the Triton kernels of a wheel that import, and compile for sm_80 and sm_90.

    python benchmarks/import_coverage.py -j 16

It needs no GPU, and neither Triton nor torch. No signature is given, so every type is guessed. A
kernel counts only if every variant of it reaches a cubin for both targets. That is thousands of
entries, so `--variants` offers a sample.
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from collection import add_wheel_option, unpack

import tkc
from tkc.frontend import translate
from tkc.tools.importer import import_file
from tkc.tools.importer.functions import jit_functions, kernels_among
from tkc.tools.importer.host import Host

TARGETS = (80, 90)
GOAL = 0.95


def kernels_in(packages: Path, skipped: str) -> Iterator[tuple[Path, str]]:
    for path in sorted(packages.rglob("*.py")):
        if skipped not in path.parts and "triton" in path.read_text(encoding="utf-8"):
            functions = jit_functions(host := Host(), host.package.read(path))
            yield from ((path, kernel.name) for kernel in kernels_among(functions))


def samples(source: Path, sm: int, count: int) -> Iterator[dict[str, object]]:
    """Defines that pick `count` variants, evenly spread. All go through the front end."""
    (kernel,) = translate(source, target=f"sm_{sm}").kernels
    optionals = {each.name: "present" for each in kernel.spec.params if each.optional}
    last = len(kernel.variants) - 1
    for position in sorted({last * step // max(count - 1, 1) for step in range(count)}):
        variant = kernel.variants[position]
        options = {name: getattr(variant.options, name) for name in ("num_warps", "num_stages")}
        chosen = {name: value for name, value in options.items() if value}
        constants = {name: x for name, x in variant.constants.items() if isinstance(x, int)}
        yield optionals | dict.fromkeys(variant.absent) | variant.generics | constants | chosen


def attempt(path: Path, name: str, sm: int, count: int | None) -> tuple[str, float]:
    """What went wrong, if anything, and the seconds that it took."""
    start, problem = time.perf_counter(), ""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        try:
            imported = import_file(path, [name])
            if imported.left_out:
                raise tkc.CompileError(imported.diagnostics[-1])
            (source := Path(folder, "kernel.tk")).write_text(imported.text, encoding="utf-8")
            for defines in samples(source, sm, count) if count else [{}]:
                tkc.compile(source, sm=sm, out_dir=folder, defines=defines, cache=False)
        except Exception as error:  # a bug in tkc is a failure to count, like any other
            problem = f"{type(error).__name__}: {error}"
    return problem, time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_wheel_option(parser)
    parser.add_argument("-j", type=int, default=1, help="processes")
    parser.add_argument("--skip", default="_ascend", help="a folder of another vendor's kernels")
    parser.add_argument("--only", default="", help="only the kernels with this in `file:name`")
    parser.add_argument(
        "--variants", type=int, metavar="N", help="only N of each kernel's variants"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.j) as pool:
        found = kernels_in(unpack(options.wheel, Path(folder)), options.skip)
        kernels = [each for each in found if options.only in f"{each[0].name}:{each[1]}"]
        # Kernels with many configurations take longest, so they start first.
        kernels.sort(key=lambda each: "autotune" not in each[0].read_text(encoding="utf-8"))
        jobs = {
            pool.submit(attempt, *each, sm, options.variants): (each, sm)
            for each in kernels
            for sm in TARGETS
        }
        failed = set()
        for job in as_completed(jobs):
            ((path, name), sm), (problem, seconds) = jobs[job], job.result()
            print(f"{path.name}:{name} sm_{sm} {seconds:.1f} s {problem or 'ok'}", flush=True)
            if problem:
                failed.add((path, name))
    passed = len(kernels) - len(failed)
    print(f"{passed} of {len(kernels)} kernels import and compile ({passed / len(kernels):.1%})")
    return int(passed < GOAL * len(kernels))


if __name__ == "__main__":
    sys.exit(main())
