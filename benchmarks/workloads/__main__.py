"""Race the kernel library against cuBLAS, cuDNN, PyTorch and Triton, on a Hopper GPU.

    python -m benchmarks.workloads                   every workload
    python -m benchmarks.workloads int4 mla          those whose titles contain either word
    python -m benchmarks.workloads --family dense    those of one module
    python -m benchmarks.workloads --dry             check tiny sizes on the simulator

A line gives each run's microseconds, in brackets the quickest peer's time over it, and for work
that memory bounds, its share of copy bandwidth. The exit status is 1 if any run failed.
"""

import argparse
import dataclasses
import importlib
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.builds import Artifact, Build, compile_build
from benchmarks.workloads import FAMILIES
from benchmarks.workloads.report import line, summary
from benchmarks.workloads.workers import Course, run_workloads
from benchmarks.workloads.workload import Workload

SM = 90
LOCK = Path(tempfile.gettempdir()) / f"tkc-workloads-{os.getuid()}.lock"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.workloads",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument(
        "--family",
        action="append",
        help=f"one of {', '.join(FAMILIES)}, or the dotted name of any module with `WORKLOADS`",
    )
    parser.add_argument("--dry", action="store_true", help="check on the simulator; time nothing")
    parser.add_argument("--fast-only", action="store_true", help="compile less; may refuse a shape")
    parser.add_argument("--json", type=Path, help="write every time to this file")
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count(), help="builds at once")
    return parser.parse_args()


def select(families: Sequence[str], words: Sequence[str]) -> list[Workload]:
    names = (f"{__package__}.{name}" if name in FAMILIES else name for name in families)
    workloads = (each for name in names for each in importlib.import_module(name).WORKLOADS)
    return [each for each in workloads if any(word in each.title for word in words)]


def build_all(
    workloads: Sequence[Workload], folder: Path, jobs: int, fast_only: bool = False
) -> dict[Build, Artifact]:
    builds = list(dict.fromkeys(x for workload in workloads for x in workload.builds.values()))
    with ThreadPoolExecutor(jobs) as pool:
        folders = (folder / str(number) for number in range(len(builds)))
        wanted = (dataclasses.replace(build, fast_only=fast_only) for build in builds)
        artifacts = pool.map(lambda build, into: compile_build(build, SM, into), wanted, folders)
        return dict(zip(builds, artifacts, strict=True))


def main() -> int:
    options = parse_arguments()
    if not (workloads := select(options.family or FAMILIES, options.words)):
        sys.exit("no workload's title contains any of those words")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        artifacts = build_all(workloads, Path(folder), options.jobs, options.fast_only)
        course = Course(artifacts, options.dry, LOCK)
        for result in run_workloads(workloads, course):
            print(line(result), flush=True)
            results.append(result)
    if not options.dry:
        print(*summary(workloads, results), sep="\n")
    if options.json:
        options.json.write_text(json.dumps([dataclasses.asdict(x) for x in results], indent=1))
    return int(any(result.failures for result in results))


if __name__ == "__main__":
    sys.exit(main())
