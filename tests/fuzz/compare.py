"""Run a generated kernel on the interpreter and on other devices, and say how they differ."""

import random
import tempfile
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
from backends.nvidia.sass import operand_faults
from devices import EMULATOR, MENDED_EMULATOR, load
from reference import is_float

import tkc
from tkc.passes.schedule import search

SAME, TOO_LARGE, TOO_SLOW, INVALID = "same", "too large", "too slow to compile", "invalid"
MENDED = "same once the emulator is mended"


@dataclass(frozen=True)
class Outcome:
    kind: str  # a failure keeps its kind while it is shrunk
    detail: str = ""

    @property
    def failed(self):
        return self.kind not in (SAME, MENDED, TOO_LARGE, TOO_SLOW)


def any_schedule(seed):
    """Every candidate is legal, so most seeds take one at random and not the cheapest."""
    cheapest = search.cheapest

    def choose(schedules):
        rng = random.Random(f"schedule {seed}")
        with_teams = [each for each in schedules if each.producer and each.producer.dealing]
        skewed = [each for each in schedules if each.skews]
        relaying = [each for each in schedules if each.relayed]
        widening = [each for each in schedules if any(x.group.widens for x in each.channels)]
        for rare in (with_teams, widening, skewed, relaying):  # few kernels allow them
            if rare and rng.random() < 0.6:
                return rng.choice(rare)
        if rng.random() < 0.35:
            return cheapest(schedules)
        producer = rng.choice(list(dict.fromkeys(each.producer for each in schedules)))
        return rng.choice([each for each in schedules if each.producer == producer])

    return mock.patch.object(search, "cheapest", choose)


def compare(case, sm, devices, when_compiled=lambda: None):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", tkc.CompileWarning)
        path = Path(folder) / "fuzzed.tk"
        path.write_text(case.source)
        try:
            reference = tkc.interpret(path, sm=sm).fuzzed
            expected = {trial: _run(reference, case, trial) for trial in case.trials}
        except Exception as error:
            return Outcome(INVALID, describe(error))
        try:
            # Only with lines can the simulator tell a race between stores from a scatter.
            options = {"lineinfo": "sim" in devices, "fast_only": case.fast_only}
            with any_schedule(case.seed):
                manifest = tkc.compile(path, sm=sm, out_dir=folder, cache=False, **options)
            when_compiled()
            for device in devices:
                if device == EMULATOR:
                    return _emulated(manifest, case, expected)
                if wrong := _on_device(manifest, device, case, expected):
                    return wrong
            ptx = next(Path(folder).glob("*.ptx"), None)
            is_read = ptx and not case.fast_only and "wgmma" in ptx.read_text()  # that takes long
            if is_read and (faults := operand_faults(ptx.with_suffix(".cubin"))):
                return Outcome("wrong machine code", faults[0])
        except Exception as error:
            if isinstance(error, tkc.CompileError) and "bytes of shared memory" in str(error):
                return Outcome(TOO_LARGE)
            if isinstance(error, tkc.LaunchError) and case.fast_only:
                return compare(replace(case, fast_only=False), sm, devices)
            place = traceback.extract_tb(error.__traceback__)[-1]
            return Outcome(f"{type(error).__name__} in {place.name}", describe(error))
    return Outcome(SAME)


def _on_device(manifest, device, case, expected):
    """The outcome, if a result is wrong."""
    compiled = load(manifest, device).fuzzed
    for trial, wanted in expected.items():
        if difference := _difference(_run(compiled, case, trial), wanted):
            detail = f"on arrays that are {trial}, {difference}"
            return Outcome(f"wrong result on {device}", detail)
    return None


def _emulated(manifest, case, expected):
    """A kernel that is right only where the emulator's own faults are mended is counted apart."""
    with suppress(tkc.KernelFault):
        if not _on_device(manifest, EMULATOR, case, expected):
            return Outcome(SAME)
    return _on_device(manifest, MENDED_EMULATOR, case, expected) or Outcome(MENDED)


def _run(kernel, case, trial):
    """What a launch leaves in each array, and then in the memory around it too."""
    arguments, storage = case.arguments(trial)
    kernel(**arguments)
    arrays = {f"`{name}`": arguments[name] for name in storage}
    return arrays | {f"the memory around `{name}`": held for name, held in storage.items()}


def _difference(results, expected):
    for name, wanted in expected.items():
        got = results[name]
        if is_float(got.dtype):  # the sign of a zero may depend on the order of a sum
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        if len(wrong := np.argwhere(got != wanted)):
            first = tuple(wrong[0].tolist())
            where = f"{len(wrong)} elements of {name}, of shape {got.shape}, are wrong"
            return f"{where}; at {first}, {got[first]} for {wanted[first]}"
    return None


def describe(error):
    if isinstance(error, tkc.CompileError | tkc.KernelFault | tkc.LaunchError):
        return str(error)
    return "".join(traceback.format_exception(error, limit=-4))
