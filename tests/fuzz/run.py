"""Compare random kernels on the interpreter with the simulator, a GPU or both.

    python tests/fuzz/run.py --seeds 0:5000 --sm 90 --device sim,cuda -j 16 --seconds 300

Each failure is printed with its source, and the last line counts the outcomes. With `--shrink`, a
failure is first cut down to the lines that it needs.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

sys.path += map(str, Path(__file__).resolve().parents[1:3])

from fuzz.compare import TOO_SLOW, Outcome, compare
from fuzz.generator import generate
from fuzz.shrink import shrink


class Worker:
    """A process that compares kernels. A hang, a crash or a GPU fault costs only that process."""

    def __init__(self, options):
        self.options = options
        self.process = self.pipe = None

    def compare(self, case):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, self.options), daemon=True)
            self.process.start()
            theirs.close()
        self.pipe.send(case)
        try:
            outcome = self._answer(late=TOO_SLOW) or self._answer(late="hung")
        except EOFError:
            self.stop()
            return Outcome("crashed")
        if outcome.failed and "cuda" in self.options.device:
            self.stop()
        return outcome

    def _answer(self, late):
        """An outcome, or `None` once the kernel is compiled: a hang must not pass for slowness."""
        if self.pipe.poll(self.options.timeout):
            return self.pipe.recv()
        self.stop()
        return Outcome(late)

    def stop(self):
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)  # its `ptxas` too
            self.process.kill()
            self.process.join()
        self.process = None


def _serve(pipe, options):
    os.setpgid(0, 0)
    while True:
        pipe.send(compare(pipe.recv(), options.sm, options.device, lambda: pipe.send(None)))


def _work(seeds, deadline, options):
    worker, counts = Worker(options), Counter()
    for seed in seeds:
        if time.monotonic() > deadline:
            break
        case = generate(seed)
        outcome = worker.compare(case)
        counts[outcome.kind] += 1
        if outcome.kind == TOO_SLOW:
            print(f"== seed {seed}: {TOO_SLOW}", flush=True)
        elif outcome.failed:
            if options.shrink:
                case, outcome = _shrunk(worker, case, outcome, deadline)
            print(f"== seed {seed}: {outcome.kind}\n{outcome.detail}\n{case.source}", flush=True)
    worker.stop()
    return counts


def _shrunk(worker, case, outcome, deadline):
    def still_fails(candidate):
        return time.monotonic() < deadline and worker.compare(candidate).kind == outcome.kind

    smallest = shrink(case, still_fails)
    again = worker.compare(smallest)
    return (smallest, again) if again.failed else (case, outcome)


def _seeds(text):
    """`A:B` or `A:B:STEP` as in `range`, or a list with commas."""
    if ":" in text:
        return range(*map(int, text.split(":")))
    return [int(seed) for seed in text.split(",")]


def _devices(text):
    if not set(devices := text.split(",")) <= {"sim", "cuda"}:
        raise argparse.ArgumentTypeError(f"unknown device in `{text}`")
    return devices


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=_seeds, default="0:100", help="A:B, A:B:STEP or A,B,C")
    parser.add_argument("--sm", type=int, default=80)
    parser.add_argument("--device", type=_devices, default="sim", help="sim, cuda or sim,cuda")
    parser.add_argument("-j", "--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none after this")
    parser.add_argument("--timeout", type=float, default=120, help="to compile, and again to run")
    parser.add_argument("--shrink", action="store_true")
    options = parser.parse_args()

    seeds, deadline = iter(options.seeds), time.monotonic() + options.seconds
    with ThreadPoolExecutor(options.jobs) as threads:
        jobs = [threads.submit(_work, seeds, deadline, options) for _ in range(options.jobs)]
    counts = sum((job.result() for job in jobs), Counter())
    listed = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    devices = " and ".join(options.device)
    print(f"{counts.total()} kernels for sm_{options.sm} on {devices}: {listed}")
    return any(Outcome(kind).failed for kind in counts)


if __name__ == "__main__":
    sys.exit(main())
