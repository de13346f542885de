"""One workload's process, which alone touches the GPU. `contests` drives it through `ask`."""

import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton

import tkc
from benchmarks.replay.picks import Picks
from benchmarks.replay.recording import Observed, Recorder, reachable
from benchmarks.replay.records import Launch, Outcome, Resources
from benchmarks.replay.workloads import Workload
from tkc.runtime.kernels import Kernel
from tkc.tools.recording.calls import as_tkc_takes
from tkc.tools.recording.contest import Contest


class Replayed:
    """One launch, on the contents that its tensors had when the workload came to it."""

    def __init__(self, call: Observed) -> None:
        self.call = call
        has_products = "tt.dot" in call.compiled().asm["ttir"]
        self.contest = Contest(call.run, reachable(call.arguments), has_products)

    def check(self, build: str, kernel: Kernel) -> Outcome:
        """Compare a build's answer with Triton's. If they agree, it is entered for the race."""
        call, values = self.call, list(as_tkc_takes(self.call.arguments))
        run = partial(kernel, *values, grid=call.grid)
        symbol = kernel.plan(*values, grid=call.grid).symbol
        entry = next(entry for entry in kernel.spec.entries if entry.symbol == symbol)
        used = entry.registers, entry.spill_bytes, entry.shared_bytes
        outcome = Outcome(resources=Resources(entry.num_warps, entry.num_stages, *used))

        passed = zip(kernel.spec.params, call.arguments, strict=True)
        comparison = self.contest.compare(build, run, reachable(x for p, x in passed if p.written))
        outcome.error = comparison.error
        if not comparison.has_answer:
            outcome.failure = "Triton's launch changes nothing, so there is nothing to compare"
        elif outcome.error > 1:
            outcome.failure = f"differs from Triton by {outcome.error:.3g} times what is allowed"
        return outcome


class Replay:
    """Its methods are called in the order that they stand in."""

    def start(
        self, workload: Workload, folders: Sequence[Path], picks: Picks, scratch: Path
    ) -> None:
        sys.path[:0] = map(str, folders)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch)  # a cached kernel has lost its text
        torch.autograd.set_multithreading_enabled(False)  # Triton's allocator is for one thread
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        torch.manual_seed(0)
        self._recorder = Recorder(workload.library, picks)
        name, function = workload.name.split(".")
        module = importlib.import_module(f"benchmarks.replay.workloads.{name}")
        self._workload = getattr(module, function)

    def record(self) -> tuple[list[Launch], Picks]:
        """Run the workload, and so have Triton compile it. A launch may come more than once."""
        launches = []
        with self._recorder.observing(lambda call: launches.append(call.launch)):
            self._workload()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # the other workloads share the GPU
        return launches, self._recorder.picks

    def describe_machine(self) -> tuple[int, str]:
        """The GPU's target, and a line that says what ran."""
        major, minor = torch.cuda.get_device_capability()
        tools = f"tkc {tkc.__version__}, Triton {triton.__version__}, PyTorch {torch.__version__}"
        return major * 10 + minor, f"{torch.cuda.get_device_name()}; {tools}"

    def open_contest(self, launch: Launch) -> Resources:
        """Run the workload again, on new data, and keep the tensors that it passes to `launch`."""
        self._replayed = None

        def keep(call: Observed) -> None:
            if self._replayed is None and call.launch.label == launch.label:
                self._replayed = Replayed(call)

        with self._recorder.observing(keep):
            self._workload()
        if self._replayed is None:
            raise LookupError("the workload did not make this launch again")
        kernel = self._replayed.call.compiled()
        used = kernel.n_regs, 4 * kernel.n_spills, kernel.metadata.shared
        return Resources(launch.num_warps, launch.num_stages, *used)

    def check(self, build: str, manifest: Path) -> Outcome:
        kernels = tkc.load(manifest)
        (name,) = kernels
        try:
            return self._replayed.check(build, kernels[name])
        except tkc.LaunchError as error:
            return Outcome(failure=str(error))

    def time_contenders(self) -> dict[str, float]:
        return self._replayed.contest.race()


_replay = Replay()


def ask(method: str, *args: object) -> Any:
    try:
        return getattr(_replay, method)(*args)
    except Exception as error:  # its traceback would not reach the other process
        raise RuntimeError(f"{error!r}\n{traceback.format_exc()}") from None
