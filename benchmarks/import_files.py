"""Count the files of a wheel that import, and then compile with no options, each step in time.

    python benchmarks/import_files.py --seed 3

It takes a random sample of the files that hold kernels, and runs `tkc import` and `tkc compile` on
each, with no cache. A step is judged by its CPU time, so other work on the machine matters
little. It needs no GPU, and neither Triton nor torch.
"""

import argparse
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from collection import unpack
from import_coverage import kernels_in

REQUIREMENT = "fla-core==0.6.0"
# The same code as with no options. One process keeps its CPU time countable.
COMPILE = ["compile", "k.tk", "-j", "1", "--no-cache"]
IMPORT_GOAL, COMPILE_GOAL = 39 / 40, 36 / 40


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def step(arguments: list[str], folder: str, limit: int) -> tuple[str, float]:
    """What went wrong, if anything, and the CPU seconds that it took."""
    start = cpu_seconds()
    result = subprocess.run(
        [sys.executable, "-m", "tkc", *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (limit + 1, limit + 1)),
    )
    if (seconds := cpu_seconds() - start) > limit:
        return "too slow", seconds
    errors = (line for line in result.stderr.splitlines() if "error" in line.lower())
    return next(errors, f"status {result.returncode}") if result.returncode else "", seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sources", type=Path, help=f"unpacked; default: fetch {REQUIREMENT}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--files", type=int, default=40, help="the size of the sample")
    parser.add_argument("--limit", type=int, default=120, help="CPU seconds for each step")
    parser.add_argument("--skip", default="triton_ascend", help="another vendor's folder")
    options = parser.parse_args()
    imported = compiled = 0
    with tempfile.TemporaryDirectory() as download:
        root = (options.sources or unpack(None, Path(download), REQUIREMENT)).resolve()
        paths = sorted({path for path, _ in kernels_in(root, options.skip)})
        print(f"{options.files} of {len(paths)} files, with the seed {options.seed}", flush=True)
        for path in random.Random(options.seed).sample(paths, options.files):
            with tempfile.TemporaryDirectory() as folder:
                problem, seconds = step(["import", str(path), "-o", "k.tk"], folder, options.limit)
                report = f"{path.relative_to(root)}: import {seconds:.1f} s"
                if not problem:
                    imported += 1
                    problem, seconds = step(COMPILE, folder, options.limit)
                    report += f", compile {seconds:.1f} s"
                    compiled += not problem
            print(report, problem or "ok", flush=True)
    print(f"of {options.files} files, {imported} import and {compiled} compile")
    return int(imported < IMPORT_GOAL * options.files or compiled < COMPILE_GOAL * options.files)


if __name__ == "__main__":
    sys.exit(main())
