"""Compare random kernels on the interpreter with the simulator, a GPU or OpenCL.

    python tests/fuzz/run.py --seeds 0:5000 --sm 90 --device sim,cuda -j 16 --seconds 300
    python tests/fuzz/run.py --schedules --seeds 0:5000 --sm 90,90,80 --device cuda -j 16
    python tests/fuzz/run.py --dense --seeds 0:5000 --sm 80,90 --device cuda -j 16
    python tests/fuzz/run.py --seeds 0:2000 --device opencl
    TINYGRAD=tinygrad python tests/fuzz/run.py --seeds 0:300 --target gfx942 --device emulator

Each failure is printed with its source, and the last line counts the outcomes. With `--shrink`, a
failure is first cut down to the lines that it needs. With `--schedules`, the kernels are small
loops of every shape. With `--dense`, each is 200 small expression trees, and a failure names the
smallest parts that go wrong. A dense kernel is compiled for every target; others take them in turn.
"""

import argparse
import gc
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

from devices import EMULATORS
from fuzz.clusters import generate_cluster
from fuzz.compare import TOO_SLOW, Outcome, compare
from fuzz.dense import TREES, WRONG, compare_dense, generate_dense
from fuzz.generator import generate
from fuzz.schedules import generate_schedule
from fuzz.shrink import shrink
from fuzz.sums import generate_sums
from simulator.watch import watch

from tkc.support.targets import in_order, parse_target

_GPU_SECONDS = 20  # after which a kernel has hung. The first must also start the driver.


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
            outcome = self._answer(self.options.timeout, late=TOO_SLOW)
            limit = _GPU_SECONDS if self.options.device == ["cuda"] else self.options.timeout
            outcome = outcome or self._answer(limit, late="hung")
        except EOFError:
            self.stop()
            return Outcome("crashed")
        # A fault leaves the GPU's context unusable, and on a CPU it may have written anywhere.
        if outcome.failed and outcome.kind != WRONG and self.options.device != ["sim"]:
            self.stop()
        return outcome

    def _answer(self, seconds, late):
        """An outcome, or `None` once the kernel is compiled: a hang must not pass for slowness."""
        if self.pipe.poll(seconds):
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
    watch(options.shuffle)
    gc.set_threshold(
        100_000
    )  # as the command line does: a compile makes many objects and few cycles
    while True:
        case, compiled = pipe.recv(), lambda: pipe.send(None)
        if options.dense:
            pipe.send(compare_dense(generate_dense(case), options.sm, options.device, compiled))
        else:
            pipe.send(compare(case, _target(case.seed, options), options.device, compiled))


def _target(seed, options):
    return options.sm[seed % len(options.sm)]


def _draw(seed, options):
    if options.sums:
        return generate_sums(seed)
    if options.clusters:
        return generate_cluster(seed)
    return generate_schedule(seed) if options.schedules else generate(seed)


def _work(seeds, deadline, options):
    worker, counts = Worker(options), Counter()
    for seed in seeds:
        if time.monotonic() > deadline:
            break
        case = seed if options.dense else _draw(seed, options)  # the worker grows its own trees
        outcome = worker.compare(case)
        counts[outcome.kind] += 1
        if outcome.kind == TOO_SLOW:
            print(f"== seed {seed}: {TOO_SLOW}", flush=True)
        elif outcome.failed and options.dense:
            print(f"== seed {seed}: {outcome.kind}\n{outcome.detail}", flush=True)
        elif outcome.failed:
            if options.shrink:
                case, outcome = _shrunk(worker, case, outcome, deadline)
            title = f"== seed {seed} for {_target(seed, options)}: {outcome.kind}"
            print(f"{title}\n{outcome.detail}\n{case.source}", flush=True)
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


def _targets(text):
    return [parse_target(name) for name in text.split(",")]


def _devices(text):
    if not set(devices := text.split(",")) <= {"sim", "cuda", "opencl", *EMULATORS}:
        raise argparse.ArgumentTypeError(f"unknown device in `{text}`")
    return devices


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=_seeds, default="0:100", help="A:B, A:B:STEP or A,B,C")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--schedules", action="store_true", help="small loops of every shape")
    kinds.add_argument("--clusters", action="store_true", help="those, with exchanges; from sm_90")
    kinds.add_argument("--sums", action="store_true", help="those, in tiles for tensor memory")
    kinds.add_argument("--dense", action="store_true", help="kernels of expression trees")
    parser.add_argument("--sm", "--target", type=_targets, help="one or several")
    parser.add_argument("--device", type=_devices, default="sim", help="as for pytest; or several")
    parser.add_argument("-j", "--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none after this")
    parser.add_argument("--timeout", type=float, default=120, help="to compile, and again to run")
    parser.add_argument("--shuffle", type=int, metavar="SEED", help="the simulator's warps")
    parser.add_argument("--shrink", action="store_true")
    options = parser.parse_args()
    options.sm = options.sm or ["spirv" if "opencl" in options.device else "sm_80"]

    seeds, deadline = iter(options.seeds), time.monotonic() + options.seconds
    with ThreadPoolExecutor(options.jobs) as threads:
        jobs = [threads.submit(_work, seeds, deadline, options) for _ in range(options.jobs)]
    counts = sum((job.result() for job in jobs), Counter())
    listed = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    devices = " and ".join(options.device)
    targets = " and ".join(in_order(options.sm))
    kernels = f"kernels of {TREES} trees" if options.dense else "kernels"
    print(f"{counts.total()} {kernels} for {targets} on {devices}: {listed}")
    return any(Outcome(kind).failed for kind in counts)


if __name__ == "__main__":
    sys.exit(main())
