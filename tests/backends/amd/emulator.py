"""tinygrad's emulator of AMD's GPUs, as a device of the tests and the fuzzer.

    git clone https://github.com/tinygrad/tinygrad && git -C tinygrad checkout a9069c17
    TINYGRAD=tinygrad pytest tests/builtins --device emulator --gfx 942

Every instruction means what that emulator says, as does a wave's first state. This file does what
HIP's runtime would: it loads a code object, fills in the arguments that its metadata asks for, and
starts the waves. The device `mended-emulator` also applies `errata`.

There are no caches and no latencies here, so a missing wait or fence goes unseen.
"""

import ctypes
import functools
import itertools
import mmap
import re
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from backends.amd import translator
from backends.amd.code_object import CodeObject

import tkc
from tkc.artifact.reader import read_artifact
from tkc.runtime.device import HostDevice
from tkc.runtime.kernels import Kernels

ARCHITECTURES = {"gfx942": "cdna", "gfx950": "cdna", "gfx1100": "rdna3", "gfx1201": "rdna4"}
_ENDED, _AT_BARRIER, _UNTRANSLATED, _STILL_RUNNING, _BAD_ADDRESS = range(5)
_ONLY_THE_ARGUMENTS = 1 << 3  # among the code properties that ask for registers, the low 7
_WATCHED_LDS = 1 << 19  # bytes, far more than there are
_PRINTF_BYTES = 1 << 20
_STALE = 0xA5  # the bytes of what nobody has written
_SLICE = 200_000  # instructions, after which a program lets the others run
# For one program, by whether the emulator is mended. If not, many a loop on an atomic never ends.
_MOST_SLICES = {False: 10, True: 500}
_spare_lds = []


class _Buffer:
    """What the emulator asks of one of tinygrad's."""

    def __init__(self, device, words, dtype):
        self.words = np.zeros(words, np.uint32)
        self._buf = SimpleNamespace(va_addr=self.words.ctypes.data)

    def ensure_allocated(self):
        return self

    def as_memoryview(self, **_):
        return memoryview(self.words).cast("B")


@functools.cache
def _native():
    native = ctypes.CDLL(translator.library(Path(__file__).with_name("wave.c").read_text()))
    native.run.argtypes = [ctypes.c_uint64] * 5
    return native


def _new_lds():
    """Any address may be read: by padding, and in this emulator by a lane that is not active."""
    whole = mmap.mmap(-1, (1 << 32) + _WATCHED_LDS, mmap.MAP_PRIVATE)
    return np.frombuffer(whole, np.uint8, _WATCHED_LDS)


class Emulator(HostDevice):
    def __init__(self, target, image, mended):
        super().__init__(target)
        self.arch, self.mended, self.object = ARCHITECTURES[target], mended, CodeObject(image)
        self.memory = np.frombuffer(bytes(self.object.memory) + bytes(16), np.uint8)
        self.table = np.zeros(len(self.memory) // 4, np.uint64)

    def run(self, launch):
        kernel = self.object.kernels[launch.entry.symbol]
        assert kernel[".reqd_workgroup_size"] == list(launch.entry.block)
        self.dispatch(launch.entry.symbol, launch.grid, launch.packed(None))

    def dispatch(self, symbol, grid, given):
        """`given` has the bytes of each argument that is not hidden."""
        kernel = self.object.kernels[symbol]
        printed = np.zeros(_PRINTF_BYTES // 4, np.uint32)
        printed[1] = _PRINTF_BYTES - 8
        arguments = _arguments(kernel, grid, list(given), printed.ctypes.data)
        places = itertools.product(*map(range, grid[::-1]))
        programs = (self._program(kernel, place[::-1], arguments) for place in places)
        _native().catch_faults()
        try:
            # Each runs to its end, unless it takes long: it may be waiting for a later one.
            for _ in range(_MOST_SLICES[self.mended]):
                programs = [program for program in programs if next(program, False)]
        finally:
            _native().release_faults()
        if programs:
            raise tkc.KernelFault("a program does not end")
        sys.stdout.write("".join(_lines(printed[2:].tobytes()[: printed[0]])))

    def _waves(self, kernel, program, arguments, lds):
        emu, lanes = translator.emulator(), kernel[".wavefront_size"]
        emu.Buffer, stack = _Buffer, kernel[".private_segment_fixed_size"]
        entry, rsrc2, properties = self.object.descriptor(kernel[".name"])
        assert properties & 0x7F in (0, _ONLY_THE_ARGUMENTS) and lanes == emu._wave_size(self.arch)
        threads, waves = kernel[".reqd_workgroup_size"][0], []
        for first in range(0, threads, lanes):
            place = self.memory.ctypes.data + entry, first, threads, threads, 1, 1
            given = arguments.ctypes.data, rsrc2, stack, self.arch, *program, None, lanes
            state, scratch = emu._init_wave(*place, *given), np.zeros(stack * lanes, np.uint8)
            state.vgpr_buf.words[lanes:].view(np.uint8)[:] = _STALE
            scalars, vectors, sums = (
                x._buf.va_addr for x in (state.sgpr_buf, state.vgpr_buf, state.accvgpr_buf)
            )
            buffers = scalars, vectors, 0, lds.ctypes.data, scratch.ctypes.data, sums
            waves.append((state, (ctypes.c_uint64 * 6)(*buffers), scratch))
        return waves

    def _program(self, kernel, place, arguments):
        """Run one work-group, with a pause whenever it has had its slice."""
        lds = _spare_lds.pop() if _spare_lds else _new_lds()
        lds[:] = _STALE
        waves = self._waves(kernel, place, arguments, lds)
        running, waiting = waves[:: -1 if sum(place) % 2 else 1], []  # no order is promised
        steps = ctypes.c_long(_SLICE)
        while running:
            state, buffers, _ = wave = running.pop(0)
            outcome = self._advance(state, buffers, steps)
            if outcome == _AT_BARRIER:
                waiting.append(wave)
            elif outcome == _STILL_RUNNING:
                running.append(wave)
                steps.value = _SLICE
                yield True
            if not running:
                if 0 < len(waiting) < len(waves):
                    raise tkc.KernelFault("some waves ended while others wait at a barrier")
                running, waiting = waiting, []
        if (lds[kernel[".group_segment_fixed_size"] :] != _STALE).any():
            raise tkc.KernelFault("a write is past the end of the kernel's LDS")
        _spare_lds.append(lds)

    def _advance(self, state, buffers, steps):
        base = self.memory.ctypes.data
        where = self.table.ctypes.data, base, len(self.table)
        arguments = ctypes.addressof(buffers), *where, ctypes.addressof(steps)
        while (outcome := _native().run(*arguments)) == _UNTRANSLATED:
            offset = state.pc - base
            code = self.memory.data[offset : offset + 16].tobytes()
            self.table[offset // 4] = translator.translate(self.arch, code, self.mended)
        if outcome == _BAD_ADDRESS:
            code = self.memory.data[state.pc - base :][:16].tobytes()
            raise tkc.KernelFault(f"a bad address in {translator.decoded(code, self.arch)!r}")
        return outcome


def _arguments(kernel, grid, given, printf_buffer):
    hidden = {f"hidden_block_count_{axis}": n for axis, n in zip("xyz", grid, strict=True)}
    hidden["hidden_printf_buffer"] = printf_buffer
    segment = np.full(kernel[".kernarg_segment_size"] + 64, _STALE, np.uint8)
    for argument in kernel.get(".args", ()):
        kind, offset, size = argument[".value_kind"], argument[".offset"], argument[".size"]
        if kind in hidden:
            segment.data[offset : offset + size] = hidden[kind].to_bytes(size, "little")
        elif not kind.startswith("hidden_"):
            segment.data[offset : offset + size] = given.pop(0)
    assert not given
    return segment


def _lines(records):
    while records:
        size = struct.unpack_from("<I", records)[0] >> 2
        text = records[4 : records.index(0, 4)]
        start = 4 + len(text) // 8 * 8 + 8
        codes = [{"%g": "d", "%lld": "q"}.get(x, "Q") for x in _directives(text.decode())]
        values = struct.unpack("<" + "".join(codes), records[start:size])
        yield re.sub("%%|%ll", lambda x: x[0].removesuffix("ll"), text.decode()) % values
        records = records[size:]


def _directives(text):
    return [x for x in re.findall("%%|%g|%ll[dux]", text) if x != "%%"]


def load(manifest, mended):
    """As `tkc.load`, for a manifest of one target."""
    artifact = read_artifact(Path(manifest))
    (binary,), described = artifact.manifest.binaries, artifact.manifest
    image = artifact.files[binary.file("hsaco")]
    emulator = Emulator(binary.target, image, mended)
    return Kernels(described.kernels, emulator, described.ops, described.callees)
