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
from benchmarks.replay.memory import WITH_PRODUCTS, WITHOUT_PRODUCTS, Memory, excess
from benchmarks.replay.picks import Picks
from benchmarks.replay.recording import Call, Recorder, tensors_among
from benchmarks.replay.records import Launch, Outcome, Resources
from benchmarks.replay.workloads import Workload
from benchmarks.timing import head_start, race
from tkc.runtime.kernels import Kernel

ROUNDS, CALLS = 4, 6


class Contest:
    """One launch, on the contents that its tensors had when the workload came to it."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.memory = Memory(tensors_among(call.arguments))
        self.runs = {"triton": call.run}
        has_products = "tt.dot" in call.compiled().asm["ttir"]
        self.tolerances = WITH_PRODUCTS if has_products else WITHOUT_PRODUCTS

    def check(self, build: str, kernel: Kernel) -> Outcome:
        """Compare a build's answer with Triton's. If they agree, it is entered for the race."""
        memory, call = self.memory, self.call
        values = [x.detach() if torch.is_tensor(x) else x for x in call.arguments]
        run = partial(kernel, *values, grid=call.grid)
        symbol = kernel.plan(*values, grid=call.grid).symbol
        entry = next(entry for entry in kernel.spec.entries if entry.symbol == symbol)
        used = entry.registers, entry.spill_bytes, entry.shared_bytes
        outcome = Outcome(resources=Resources(entry.num_warps, entry.num_stages, *used))

        passed = zip(kernel.spec.params, call.arguments, strict=True)
        expected = memory.reference(call.run, tensors_among(x for p, x in passed if p.written))
        noise = memory.errors(memory.answer(call.run), expected, self.tolerances)
        errors = memory.errors(memory.answer(run), expected, self.tolerances)
        outcome.error = excess(errors, noise)
        if not expected:
            outcome.failure = "Triton's launch changes nothing, so there is nothing to compare"
        elif outcome.error > 1:
            outcome.failure = f"differs from Triton by {outcome.error:.3g} times what is allowed"
        else:
            self.runs[build] = run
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
        self._contest = None

        def keep(call: Call) -> None:
            if self._contest is None and call.launch.label == launch.label:
                self._contest = Contest(call)

        with self._recorder.observing(keep):
            self._workload()
        if self._contest is None:
            raise LookupError("the workload did not make this launch again")
        kernel = self._contest.call.compiled()
        used = kernel.n_regs, 4 * kernel.n_spills, kernel.metadata.shared
        return Resources(launch.num_warps, launch.num_stages, *used)

    def check(self, build: str, manifest: Path) -> Outcome:
        kernels = tkc.load(manifest)
        (name,) = kernels
        try:
            return self._contest.check(build, kernels[name])
        except tkc.LaunchError as error:
            return Outcome(failure=str(error))

    def time_contenders(self) -> dict[str, float]:
        self._contest.memory.restore()
        return race(self._contest.runs, ROUNDS, CALLS, head_start)


_replay = Replay()


def ask(method: str, *args: object) -> Any:
    try:
        return getattr(_replay, method)(*args)
    except Exception as error:  # its traceback would not reach the other process
        raise RuntimeError(f"{error!r}\n{traceback.format_exc()}") from None
