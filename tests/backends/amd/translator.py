"""tinygrad's emulator of AMD's machine code, as native functions.

It turns each form of instruction into C, from the pseudocode of AMD's manuals. That takes a tenth
of a second or more, so the results are kept in the checkout. `TINYGRAD` names that checkout.
"""

import ctypes
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from backends.amd import errata

import tkc

# What its C needs of Clang, for GCC. Operands overlap in the register file, whatever it declares.
_PRELUDE = """
#define __fp16 _Float16
#define __builtin_bit_cast(T, x) \\
    ({ __auto_type from = (x); T to; __builtin_memcpy(&to, &from, sizeof to); to; })
"""
_FLAGS = "-O2", "-march=x86-64-v3", "-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-w"
_LONGER_FORMS = {233, 234, 249, 250, 255}  # the source operands that call for another word
_TRAP = {"cdna": 0xBF920002, "rdna3": 0xBF900002, "rdna4": 0xBF900002}  # `s_trap 2`
# It has no caches, nor the instructions that write them back and invalidate them. These are the
# bits that tell those apart, their values, and the bytes of each.
_CACHE_CONTROL = {
    "cdna": (0xFDFC0000, (0xE0A00000, 0xE0A40000), 8),
    "rdna3": (0xFFFC0000, (0xE0AC0000, 0xE0B00000), 8),
    "rdna4": (0xFF3FC000, (0xEE0AC000, 0xEE0B0000, 0xEE13C000), 12),
}


def checkout():
    return Path(os.environ["TINYGRAD"])


@functools.cache
def emulator():
    """Its module, made to stop at C: we compile that, and need none of tinygrad's devices."""
    sys.modules.pop("test", None)  # Python has a package of this name too
    sys.path.insert(0, str(checkout()))
    from test.mockgpu.amd import emu
    from tinygrad.helpers import Target
    from tinygrad.renderer.cstyle import ClangRenderer

    sys.path.pop(0)
    renderer = ClangRenderer(Target(device="CPU", renderer="CLANG", arch="x86_64,native"))
    renderer.supports_float4, renderer.compiler.compile_cached = False, str.encode
    emu.Device, emu.get_runtime = {"CPU": SimpleNamespace(renderer=renderer)}, lambda *_: None
    return emu


def library(source):
    path = checkout() / "translated" / f"{hashlib.sha256(source.encode()).hexdigest()[:24]}.so"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        command = ["gcc", *_FLAGS, "-shared", "-fPIC", "-s", "-xc", "-", "-o", partial, "-lm"]
        subprocess.run(command, input=source.encode(), check=True)
        partial.replace(path)
    return path


@functools.cache
def _function(name):
    step = ctypes.CDLL(checkout() / "translated" / name).step
    return ctypes.cast(step, ctypes.c_void_p).value


class Lacking(tkc.KernelFault):
    """The emulator cannot translate an instruction."""


def translate(arch, code, mended):
    """The address of the function for the instruction that `code` starts with."""
    word = int.from_bytes(code, "little")
    if word & 0xFFFFFFFF == _TRAP[arch]:
        raise tkc.KernelFault("the kernel trapped")
    mask, opcodes, size = _CACHE_CONTROL[arch]
    if word & mask in opcodes:
        return _skip(size)
    try:
        form = _forms(arch, ()).of(code)
        name = form["name"]
    except Lacking:
        name = emulator()._op_name(decoded(code, arch))
        if not (mended and errata.concerning(arch, name, word)):
            raise
    if mended and (mends := errata.concerning(arch, name, word)):
        form = _forms(arch, mends).of(code)
    return _function(form["file"])


@functools.cache
def _skip(size):
    advance = f"*(unsigned long *)(buffers[0] + 256) += {size};"
    return _function(library(f"int step(unsigned **buffers) {{ {advance} return 0; }}").name)


class Forms:
    """A *form* is the instructions that one function serves, since they differ only in operands."""

    def __init__(self, arch, mends):
        self.arch, self.mends, self.lacking = arch, mends, {}
        digest = hashlib.sha256("".join(x.source for x in mends).encode()).hexdigest()[:8]
        self.index, self.lines_read = checkout() / "translated" / f"{arch}.{digest}.jsonl", 0
        self.known = defaultdict(dict)  # by an instruction's top bits, then by mask and sources

    def of(self, code):
        word = int.from_bytes(code, "little")
        if not (form := self._find(word)):
            self._read_index()  # other processes add to it
            if not (form := self._find(word)):
                form = self._make(code, word)
                with self.index.open("a") as index:
                    index.write(json.dumps(form) + "\n")
        return form

    def _find(self, word):
        for (mask, sources), forms in self.known[word >> 26 & 63].items():
            if found := forms.get(_key(word, mask, sources)):
                return found
        return None

    def _read_index(self):
        lines = self.index.read_text().split("\n")[:-1] if self.index.exists() else []
        for form in map(json.loads, lines[self.lines_read :]):
            word, mask, sources = form["word"], form["mask"], tuple(map(tuple, form["sources"]))
            forms = self.known[word >> 26 & 63].setdefault((mask, sources), {})
            forms[_key(word, mask, sources)] = form
        self.lines_read = len(lines)

    def _make(self, code, word):
        emu = emulator()
        inst = decoded(code, self.arch)
        name = emu._op_name(inst)
        if name in self.lacking:
            raise Lacking(self.lacking[name])
        emu._canonical_runner_cache.clear()
        try:
            with ExitStack() as patches:
                patches.enter_context(patch.object(emu, "decode_inst", lambda *_: inst))
                edits = [patches.enter_context(each.patch(emu, inst)) for each in self.mends]
                program, _ = emu._get_runner.__wrapped__(code, self.arch)
        except Exception as error:
            self.lacking[name] = f"the emulator lacks {name}: {error!r:.200}"
            raise Lacking(self.lacking[name]) from None
        buffers = ", ".join(f"buffers[{index}]" for index in program.arg.globals)
        is_barrier = name in ("S_BARRIER", "S_BARRIER_WAIT")
        call = f"{program.arg.function_name}({buffers}); return {is_barrier:d};"
        source = program.src[-1].arg.decode().replace(" restrict", "")
        for edit in filter(None, edits):
            source = edit(source)
        path = library(f"{_PRELUDE}static {source.strip()}\nint step(void **buffers) {{ {call} }}")
        fields = (x for key, x in type(inst)._fields if re.fullmatch(r"s?src[xy]?\d", key))
        sources = [(field.lo, field.mask) for field in fields]
        mask = emu._canonical_runner_cache[0][2]
        return {"name": name, "word": word, "mask": mask, "sources": sources, "file": path.name}


_forms = functools.cache(Forms)


def decoded(code, arch):
    try:
        return emulator().decode_inst(code, arch)
    except ValueError as error:
        raise Lacking(f"the emulator cannot decode {code.hex(' ', 4)}: {error}") from None


def _key(word, mask, sources):
    operands = (word >> start & field for start, field in sources)
    return word & mask, *(x if x in _LONGER_FORMS else 0 for x in operands)
