"""Count the files of a wheel that import, and then compile with no options, each step in time.

    python benchmarks/import_files.py --seed 3 --lanes 4

It takes a random sample of the files that hold kernels, and runs `tkc import` and `tkc compile` on
each, with an empty cache. A step has two cores and a minute. It needs no GPU, and neither Triton
nor torch.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from collection import unpack
from commands import run_tkc
from import_coverage import kernels_in

REQUIREMENT = "fla-core==0.6.0"
CORES, SECONDS = 2, 60
IMPORT_GOAL, COMPILE_GOAL = 39 / 40, 36 / 40


def take_cores(free: "multiprocessing.SimpleQueue[list[int]]") -> None:
    os.sched_setaffinity(0, free.get())


def attempt(root: Path, path: Path) -> int:
    """How many of the two steps succeed."""
    times, problem = [], ""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"XDG_CACHE_HOME": folder}
        for step in ("import", path, "-o", "k.tk"), ("compile", "k.tk"):
            timed = run_tkc(*step, cwd=folder, env=environment, timeout=SECONDS)
            times.append(f"{step[0]} {timed.seconds:.1f} s ({timed.cpu_seconds:.1f} CPU s)")
            if problem := timed.problem:
                break
    print(f"{path.relative_to(root)}: {', '.join(times)}", problem or "ok", flush=True)
    return len(times) - bool(problem)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sources", type=Path, help=f"unpacked; default: fetch {REQUIREMENT}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--files", type=int, default=40, help="the size of the sample")
    parser.add_argument("--lanes", type=int, default=1, help="files at once, on two cores each")
    parser.add_argument("--skip", default="triton_ascend", help="another vendor's folder")
    options = parser.parse_args()
    cores, free = sorted(os.sched_getaffinity(0)), multiprocessing.SimpleQueue()
    if not 0 < options.lanes * CORES <= len(cores):
        parser.error(f"each lane needs {CORES} cores, and there are {len(cores)}")
    for lane in range(options.lanes):
        free.put(cores[lane * CORES : (lane + 1) * CORES])
    with (
        tempfile.TemporaryDirectory() as download,
        ProcessPoolExecutor(options.lanes, initializer=take_cores, initargs=(free,)) as lanes,
    ):
        root = (options.sources or unpack(None, Path(download), REQUIREMENT)).resolve()
        paths = sorted({path for path, _ in kernels_in(root, options.skip)})
        print(f"{options.files} of {len(paths)} files, with the seed {options.seed}", flush=True)
        sample = random.Random(options.seed).sample(paths, options.files)
        steps = list(lanes.map(partial(attempt, root), sample))
    imported, compiled = (sum(each >= needed for each in steps) for needed in (1, 2))
    print(f"of {options.files} files, {imported} import and {compiled} compile")
    return int(imported < IMPORT_GOAL * options.files or compiled < COMPILE_GOAL * options.files)


if __name__ == "__main__":
    sys.exit(main())
