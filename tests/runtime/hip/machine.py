"""A machine with the stand-in for HIP, and artifacts that it can run.

No emulator of AMD's machine code is at hand in a test. So the code objects that the stand-in runs
are PTX under another name, and the simulator runs them: all that the launchers do is then real.
"""

import ctypes
import functools
import re
import traceback
from ctypes import POINTER, c_char, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np
from artifact.c_harness import run

import tkc
from tkc.artifact.manifest import ELEMENT_BYTES
from tkc.artifact.reader import read_artifact
from tkc.host_memory import HostMemory, Span, host_bytes
from tkc.simulator import Module

STAND_IN = Path(__file__).with_name("stand_in.c")
SOURCE = """
kernel scale[T: (f16, f32)](x: T[n], out: T[n], factor: f32 = 2.0, shift: i8 = 0):
    grid(cdiv(n, 128))
    i = program_id(0) * 128
    store(out[i : i + 128], load(x[i : i + 128]) * factor + shift)

kernel count(p: *i32):
    store(p + program_id(0), program_id(0))

kernel partial_sums(x: f32[n], sums: f32[NUM_SMS]):
    grid(NUM_SMS)
    found = zeros((128,), f32)
    for i in range(program_id(0) * 128, n, num_programs(0) * 128):
        found += load(x[i : i + 128])
    store(sums[program_id(0)], sum(found))

kernel add_up(x: f32[n], out: f32[1]):
    grid(1)
    store(out[0], sum(load(x[:128])))

op total(x: f32[n]) -> f32[1]:
    doubled, sums, out = empty((n,), f32), empty((NUM_SMS,), f32), empty((1,), f32)
    scale(x, doubled)
    partial_sums(doubled, sums)
    add_up(sums, out)
    return out
"""
# What stands for each of AMD's targets. The last is left as it is.
_DISGUISES = {"sm_86": "gfx942", "sm_89": "gfx1100", "sm_80": "sm_80"}


def compile_disguised(folder, *targets):
    """`SOURCE` for some of gfx942, gfx1100 and sm_80."""
    (source := folder / "k.tk").write_text(SOURCE)
    real = [name for name, disguise in _DISGUISES.items() if disguise in targets]
    manifest = tkc.compile(source, target=real, out_dir=folder, emit="ptx")
    text = manifest.read_text()
    for name in set(real) - {"sm_80"}:
        disguise = _DISGUISES[name]
        (folder / f"k.{name}.ptx").rename(folder / f"k.{disguise}.hsaco")
        text = text.replace(f"ptx, file: k.{name}.ptx", f"hsaco, file: k.{disguise}.hsaco")
        text = text.replace(name, disguise)
    manifest.write_text(text)
    return manifest


def build_stand_in(library, *flags):
    run("gcc", "-shared", "-fPIC", *flags, STAND_IN, "-o", library)
    return library


class _Allocation(ctypes.Structure):
    _fields_ = (("start", c_void_p), ("size", c_size_t), ("gpu", c_size_t))


class _State(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("gpu_count", "capturing", "launch_result", "last_error")),
        *((name, c_int) for name in ("modules", "events", "launches")),
        ("archs", c_char * 64 * 2),
        ("log", c_char * 4096),
        ("allocations", _Allocation * 64),
    )


class Launch(NamedTuple):
    gpu: int
    target: str
    symbol: str
    stream: int


_OnLaunch = ctypes.CFUNCTYPE(
    None, c_int, c_void_p, c_char_p, POINTER(c_uint), c_void_p, POINTER(c_void_p)
)


class Machine:
    """The stand-in at `path`, with a GPU of each of `archs`. It runs the code of `manifest`."""

    def __init__(self, path, manifest, *archs):
        self.library, self.artifact = ctypes.CDLL(str(path)), read_artifact(manifest)
        self.state = _State.in_dll(self.library, "state")
        self.state.gpu_count = len(archs)
        for room, arch in zip(self.state.archs, archs, strict=False):
            room.value = f"{arch}:sramecc+:xnack-".encode()
        self.archs, self.launches, self.failures, self.lent = archs, [], [], set()
        self._callback = _OnLaunch(self._launch)
        address = ctypes.cast(self._callback, c_void_p).value
        c_void_p.in_dll(self.library, "on_launch").value = address

    @property
    def current_gpu(self):
        self.library.hipGetDevice(ctypes.byref(ordinal := c_int()))
        return ordinal.value

    @property
    def allocations(self):
        return {each.start: each.size for each in self.state.allocations if each.start}

    def take_log(self):
        log, self.state.log = self.state.log.decode(), b""
        return re.findall("[^,]+", log)

    def on_gpu(self, values, gpu=0):
        """A copy of `values` in a GPU's memory."""
        outer, memory = self.current_gpu, c_void_p()
        self.library.hipSetDevice(gpu)
        self.library.hipMalloc(ctypes.byref(memory), c_size_t(values.nbytes))
        self.library.hipSetDevice(outer)
        self.lent.add(memory.value)
        room = host_bytes(range(memory.value, memory.value + values.nbytes))
        copy = np.ndarray(values.shape, values.dtype, room)
        copy[...] = values
        return copy

    def _launch(self, gpu, image, symbol, numbers, stream, arguments):
        try:
            launch = Launch(gpu, self.archs[gpu], symbol.decode(), stream or 0)
            self.launches.append(launch)
            (binary,) = (x for x in self.artifact.manifest.binaries if x.target == launch.target)
            code = self.artifact.files[binary.file("hsaco")]
            assert ctypes.string_at(image, len(code)) == code, "it is another GPU's code object"
            entries = {(x.target, x.symbol): x for x in self.artifact.manifest.functions}
            entry = entries[launch.target, launch.symbol]
            assert (*entry.block, 0) == tuple(numbers[3:7])
            sizes = (ELEMENT_BYTES.get(each.type, 8) for each in entry.args)
            values = [ctypes.string_at(arguments[i], size) for i, size in enumerate(sizes)]
            self.execute(code, entry, tuple(numbers[:3]), values)
        except Exception:  # it cannot pass through C
            self.failures.append(traceback.format_exc())

    def execute(self, code, entry, grid, values):
        spans = [Span("an allocation", *each, True) for each in self.allocations.items()]
        launch = entry.symbol, grid, entry.block, entry.shared_bytes, values
        _module(code).launch(*launch, HostMemory(spans))


@functools.cache
def _module(code):
    return Module(code.decode())
