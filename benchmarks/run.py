"""Race the kernels in `examples/` against Triton and PyTorch on this machine's GPU.

    python benchmarks/run.py                      every case
    python benchmarks/run.py softmax "4096^3"     the cases whose titles contain either word
    python benchmarks/run.py 2048^3 --no-triton --try "matmul: BM=128 BN=128 num_warps=4"

The contenders of a case take turns in one process, and each result is checked before it is timed.
The exit status is 1 if any of tkc's kernels fails to compile or gives a wrong result.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import torch
import triton
from builds import Artifact, Build, Trial, compile_build
from measure import Contender, measure
from results import HEADER, Result, family_means, format_means, format_result
from suite import BENCHMARKS

from tkc.support.targets import parse_target
from tkc.version import VERSION

# Only workers touch the GPU. That makes forking safe, which saves each of them importing PyTorch,
# and a kernel that faults or hangs takes only its own process with it.
PROCESSES = multiprocessing.get_context("fork")
WARM_SECONDS = 120
CASE_SECONDS = 90

Machine = dict[str, str | int]
Lineup = tuple[Build, dict[str, Build]]  # the headline, and the trials by label


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD", help="run the cases with any of these")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--sm", type=parse_target, help="tkc's target (default: the GPU's own)")
    parser.add_argument(
        "--try",
        dest="trials",
        action="append",
        default=[],
        metavar="'WORD: NAME=VALUE...'",
        help="add a tkc contender to the cases with WORD, outside the headline figures; NAME is a "
        "tunable, an option, `file` or `kernel`",
    )
    parser.add_argument("--no-triton", action="store_true", help="race against PyTorch alone")
    arguments = parser.parse_args()

    for word in arguments.words:
        if not any(word in title for title in BENCHMARKS):
            parser.error(f"no case has `{word}`; the cases are:\n  " + "\n  ".join(BENCHMARKS))
    words = arguments.words or [""]
    arguments.titles = [title for title in BENCHMARKS if any(word in title for word in words)]
    try:
        arguments.trials = [Trial.parse(text) for text in arguments.trials]
    except ValueError as error:
        parser.error(f"--try: {error}")
    for trial in arguments.trials:
        if not any(trial.word in title for title in arguments.titles):
            parser.error(f"--try: no chosen case has `{trial.word}`")
    return arguments


def lineup(title: str, trials: list[Trial]) -> Lineup:
    build = BENCHMARKS[title].build
    return build, {trial.label: trial.apply(build) for trial in trials if trial.word in title}


def describe_machine() -> Machine:
    major, minor = torch.cuda.get_device_capability()
    return {
        "gpu": torch.cuda.get_device_name(),
        "sm": 10 * major + minor,
        "tkc": VERSION,
        "triton": triton.__version__,
        "torch": str(torch.__version__),
    }


def warm_triton(title: str, share: int, shares: int) -> None:
    """Launch some of a case's candidates, which leaves them compiled in Triton's disk cache."""
    for run in list(BENCHMARKS[title].make_case().triton.values())[share::shares]:
        with suppress(triton.OutOfResources):
            run()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def prepare(
    builds: list[Build], triton_titles: list[str], sm: str | None, folder: Path
) -> tuple[Machine, dict[Build, Artifact]]:
    """Compile both sides on every core, before anything is timed."""
    cores = min(len(os.sched_getaffinity(0)), 16)  # each worker holds one case on the GPU
    shares = min(max(cores // max(len(triton_titles), 1), 1), 4)
    with PROCESSES.Pool(cores) as pool:
        described = pool.apply_async(describe_machine)
        warming = [
            (title, pool.apply_async(warm_triton, (title, share, shares)))
            for title in reversed(triton_titles)  # the last cases take longest to compile
            for share in range(shares)
        ]
        machine = described.get(WARM_SECONDS)
        machine["target"] = sm or f"sm_{machine['sm']}"
        jobs = [(build, machine["target"], folder / str(i)) for i, build in enumerate(builds)]
        artifacts = pool.starmap(compile_build, jobs, chunksize=1)
        deadline = time.monotonic() + WARM_SECONDS
        for title, job in warming:
            try:
                job.get(max(deadline - time.monotonic(), 0))
            except Exception as error:  # the race compiles whatever is missing, or reports why not
                print(f"could not compile Triton's {title} ahead: {error!r}", file=sys.stderr)
    return machine, dict(zip(builds, artifacts, strict=True))


def run_cases(
    lineups: dict[str, Lineup], artifacts: dict[Build, Artifact], with_triton: bool
) -> Iterator[Result]:
    def contender(build: Build) -> Contender:
        return Contender(artifacts[build], build.kernel)

    pending = list(lineups.items())
    while pending:
        with PROCESSES.Pool(1) as worker:
            while pending:
                title, (headline, trials) = pending.pop(0)
                extras = {label: contender(build) for label, build in trials.items()}
                job = worker.apply_async(measure, (title, contender(headline), extras, with_triton))
                try:
                    result = job.get(CASE_SECONDS)
                except multiprocessing.TimeoutError:
                    result = Result(title, BENCHMARKS[title].family, BENCHMARKS[title].unit)
                    result.failure = f"no answer in {CASE_SECONDS} s: it hung or crashed"
                yield result
                if result.failure:  # a fault leaves the CUDA context unusable
                    break


def main() -> int:
    arguments = parse_arguments()
    with_triton = not arguments.no_triton
    lineups = {title: lineup(title, arguments.trials) for title in arguments.titles}
    builds = [build for first, trials in lineups.values() for build in (first, *trials.values())]
    results = []
    with tempfile.TemporaryDirectory() as folder:
        triton_titles = arguments.titles if with_triton else []
        machine, artifacts = prepare(
            list(dict.fromkeys(builds)), triton_titles, arguments.sm, Path(folder)
        )
        for artifact in artifacts.values():
            if artifact.manifest and artifact.messages:
                print(artifact.messages, file=sys.stderr)
        title = "{gpu} | tkc {tkc} for {target} | triton {triton} | torch {torch}"
        print(title.format_map(machine), HEADER, sep="\n", flush=True)
        for result in run_cases(lineups, artifacts, with_triton):
            results.append(result)
            print(format_result(result), flush=True)
            if (
                arguments.json
            ):  # after each case, so that a run that is cut short leaves its figures
                write_json(arguments.json, machine, results)
    print(format_means(family_means(results)))
    return int(any(result.failed for result in results))


def write_json(path: Path, machine: Machine, results: list[Result]) -> None:
    document = {
        "machine": machine,
        "cases": [asdict(result) for result in results],
        "geometric_means": family_means(results),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    sys.exit(main())
