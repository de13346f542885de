"""Race tkc against Triton on the launches that other people's libraries make, on a Hopper GPU.

    python -m benchmarks.replay                     every workload
    python -m benchmarks.replay fla.gla inductor    those whose names contain either word

Each workload runs in a process of its own, and each distinct launch that it makes is recorded. The
kernel is imported with that launch's signature, and compiled twice: with Triton's warps and stages,
and with both left to tkc. Both builds are checked against Triton on the workload's own tensors, and
then the three are timed in turns. The exit status is 1 if anything failed.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from benchmarks.builds import Artifact
from benchmarks.replay.building import build_launch
from benchmarks.replay.contests import Lost, Worker
from benchmarks.replay.picks import read_picks, write_picks
from benchmarks.replay.records import Launch, Result
from benchmarks.replay.report import summary, write_csv
from benchmarks.replay.sources import fetch
from benchmarks.replay.workloads import WORKLOADS

SOURCES = Path(__file__).resolve().parents[2] / "build" / "replay-sources"
NICENESS = 10  # of the builds, which must not hold up a worker's launches

Builds = dict[Launch, Future[dict[str, Artifact]]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.replay",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--csv", type=Path, help="write every launch's figures to this file")
    parser.add_argument("--keep", type=Path, help="a folder for the imported and compiled files")
    parser.add_argument("--sources", type=Path, default=SOURCES, help="a folder for the downloads")
    parser.add_argument("--download", action="store_true", help="only fetch the sources")
    parser.add_argument("--tune", action="store_true", help="have the autotuners pick afresh")
    options = parser.parse_args()
    for word in options.words:
        if not any(word in workload.name for workload in WORKLOADS):
            names = ", ".join(workload.name for workload in WORKLOADS)
            parser.error(f"no workload's name contains `{word}`; they are {names}")
    if options.csv and not options.csv.parent.is_dir():
        parser.error(f"there is no folder `{options.csv.parent}`")
    return options


def record(
    workers: Sequence[Worker], builders: ProcessPoolExecutor, folder: Path, at_once: int
) -> dict[Worker, Builds]:
    """Record the workloads, and start to build what each launches. One that fails is left out."""
    recorded, labels = {}, set()
    with ThreadPoolExecutor(at_once) as threads:
        recordings = {worker: threads.submit(worker.record) for worker in workers}
        # In order, so that a launch that several workloads make always goes to the same one.
        for worker, recording in recordings.items():
            try:
                launches = recording.result()
                sm, machine = worker.describe_machine()
            except Lost as error:
                print(f"{worker.workload.name}: {error}", flush=True)
                continue
            if not recorded:
                print(machine, flush=True)
            builds = recorded[worker] = {}
            for launch in launches:
                if launch.label not in labels:
                    labels.add(launch.label)
                    builds[launch] = builders.submit(
                        build_launch, launch, sm, folder / launch.label
                    )
    return recorded


def hold_contests(recorded: dict[Worker, Builds]) -> list[Result]:
    """One at a time, while the later launches are still being built."""
    results = []
    for worker, builds in recorded.items():
        began = time.monotonic()
        results += [worker.contest(launch, built.result()) for launch, built in builds.items()]
        worker.close()
        seconds = time.monotonic() - began
        print(f"{worker.workload.name}: {len(builds)} launches in {seconds:.0f} s", file=sys.stderr)
    return results


def main() -> int:
    options = parse_arguments()
    workloads = [x for x in WORKLOADS if any(word in x.name for word in options.words)]
    try:
        folders = {
            x: [fetch(each, options.sources.resolve()) for each in x.needs] for x in workloads
        }
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot download the sources: {error}")
    if options.download:
        return 0

    picks = read_picks()
    # A forked builder would hold the workers' pipes open.
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as temporary,
        ProcessPoolExecutor(None, context, os.nice, (NICENESS,)) as builders,
    ):
        scratch = Path(temporary)
        workers = [
            Worker(x, folders[x], {} if options.tune else picks.get(x.name, {}), scratch)
            for x in workloads
        ]
        # An autotuner needs the GPU to itself.
        at_once = 1 if options.tune else len(workers)
        recorded = record(workers, builders, options.keep or scratch, at_once)
        if options.tune:
            write_picks(picks | {worker.workload.name: worker.picks for worker in recorded})
        results = hold_contests(recorded)

    if not results:
        return 1
    print(*summary(results), sep="\n")
    if options.csv:
        write_csv(results, options.csv)
    failed = any(outcome.failure for result in results for outcome in result.builds.values())
    return int(failed or len(recorded) < len(workers))


if __name__ == "__main__":
    sys.exit(main())
