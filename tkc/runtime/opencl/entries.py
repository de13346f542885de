"""Build one entry of a SPIR-V module for a device, and launch it.

A driver compiles every entry point of a module, at up to seconds for each, and a program launches
few. So each entry is built when it is first launched, from a module that names no other, and what
the driver makes of it is kept in the user's cache.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_size_t, c_uint32, c_void_p

from tkc.artifact.manifest import Entry, sha256
from tkc.runtime.opencl.api import Cl, Library, failure
from tkc.runtime.opencl.processors import Processor
from tkc.support.errors import DeviceError, KernelFault
from tkc.support.store import open_store

_HEADER_WORDS = 5
_ENTRY_POINT, _EXECUTION_MODE = 15, 16  # SPIR-V's opcodes
_PREAMBLE = {10, 11, 14, _ENTRY_POINT, _EXECUTION_MODE, 17}  # extensions, capabilities and the like
_BUILD_OPTIONS = b"-cl-fp32-correctly-rounded-divide-sqrt"  # for `div_rn` and `sqrt_rn`
_SIZES = "<3Q3Q"  # the work-items in all, and in a work-group


def only_entry(module: bytes, symbol: str) -> bytes:
    """`module` without its other entry points. The driver then drops their functions as unused."""
    words, name = memoryview(module).cast("I"), symbol.encode() + b"\0"
    kept, start, function = [words[:_HEADER_WORDS]], _HEADER_WORDS, None
    while (opcode := words[start] & 0xFFFF) in _PREAMBLE:
        instruction = words[start : start + (words[start] >> 16)]
        start += len(instruction)
        if opcode == _ENTRY_POINT:
            if not instruction[3:].tobytes().startswith(name):
                continue
            function = instruction[2]
        if opcode != _EXECUTION_MODE or instruction[1] == function:
            kept.append(instruction)
    return b"".join([*kept, words[start:]])


class Program:
    """One entry on one device. The driver's objects go when this does."""

    def __init__(self, processor: Processor, module: bytes, entry: Entry, kernel: str) -> None:
        self.processor, self.entry, self.kernel = processor, entry, kernel
        self._module, self._library = module, processor.library
        self._lock, self._handle, self._kernels = threading.Lock(), c_void_p(), list[int]()
        weakref.finalize(self, _release, self._library, self._handle, self._kernels).atexit = False

    def new_kernel(self) -> int:
        """A kernel object holds its arguments, so two threads cannot launch with the same one."""
        self._check_threads(self.processor.most_threads)
        with self._lock:
            if not self._handle:
                self._handle.value = self._load()
        kernel = self._library.create("clCreateKernel", self._handle, self.entry.symbol.encode())
        self._kernels.append(kernel)
        query = kernel, self.processor.handle, Cl.KERNEL_WORK_GROUP_SIZE
        self._check_threads(self._library.number("clGetKernelWorkGroupInfo", *query))
        return kernel

    def _check_threads(self, most: int) -> None:
        if (threads := math.prod(self.entry.block)) > most:
            raise DeviceError(
                f"`{self.kernel}` has {threads} threads in a program, but the "
                f"{self.processor.name} allows it {most}; compile it with fewer `num_warps`"
            )

    def _load(self) -> int:
        module, store = only_entry(self._module, self.entry.symbol), open_store()
        driver = f"{self.processor.name} {self.processor.driver_version}".encode()
        key = sha256(driver + _BUILD_OPTIONS + module)
        if store and isinstance(binary := store.get(key), bytes):
            # The driver refuses what it made for another processor of the same name.
            with contextlib.suppress(DeviceError):
                return self._build(self._from_binary(binary))
        source = self.processor.context, module, len(module)
        program = self._build(self._library.create("clCreateProgramWithIL", *source))
        if store:
            store.put(key, self._binary_of(program))
        return program

    def _from_binary(self, binary: bytes) -> int:
        lists = c_void_p(self.processor.handle), c_size_t(len(binary)), ctypes.c_char_p(binary)
        source = self.processor.context, 1, *map(ctypes.byref, lists), None
        return self._library.create("clCreateProgramWithBinary", *source)

    def _build(self, program: int) -> int:
        try:
            self._library.call("clBuildProgram", program, 0, None, _BUILD_OPTIONS, None, None)
        except DeviceError as error:
            query = program, self.processor.handle, Cl.PROGRAM_BUILD_LOG
            log = self._library.text("clGetProgramBuildInfo", *query)
            self._library.call("clReleaseProgram", program)
            problem = f"the {self.processor.name} cannot build `{self.kernel}`: {error}"
            raise DeviceError(f"{problem}\n{log}".strip()) from None
        return program

    def _binary_of(self, program: int) -> bytes:
        size = self._library.number("clGetProgramInfo", program, Cl.PROGRAM_BINARY_SIZES)
        binary = ctypes.create_string_buffer(size)
        places = (c_void_p * 1)(ctypes.addressof(binary))
        query = Cl.PROGRAM_BINARIES, ctypes.sizeof(places), places, None
        self._library.call("clGetProgramInfo", program, *query)
        return binary.raw


def _release(library: Library, program: c_void_p, kernels: Sequence[int]) -> None:
    for kernel in kernels:
        library.call("clReleaseKernel", kernel)
    if program:
        library.call("clReleaseProgram", program)


class Launcher:
    """Launches one entry, whose parameters `struct` packs as `codes` say."""

    def __init__(self, program: Program, codes: tuple[str, ...]) -> None:
        self.program, self._places, layout = program, list[range](), _SIZES
        for code in codes:
            layout += f"{-struct.calcsize(layout) % 8}x"
            start, layout = struct.calcsize(layout), layout + code
            self._places.append(range(start, struct.calcsize(layout)))
        self._fields = struct.Struct(layout)
        self._idle: list[_Frame] = []

    def build(self) -> None:
        """The first launch does so otherwise."""
        if not self._idle:
            self._idle.append(self._new_frame())

    def pack(self, x: int, y: int, z: int, *fields: object) -> bytes:
        """It takes what a CUDA launch does: grid, block, shared bytes, stream and parameters."""
        block = self.program.entry.block
        return self._fields.pack(x * block[0], y * block[1], z * block[2], *block, *fields[5:])

    def launch(self, packed: bytes, queue: int) -> None:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            frame.launch(packed, queue)
        finally:
            self._idle.append(frame)

    def _new_frame(self) -> _Frame:
        return _Frame(self.program, self._fields.size, self._places)


class _Frame:
    """A kernel object, memory for a launch's fields, and calls that are bound to both."""

    def __init__(self, program: Program, size: int, places: Sequence[range]) -> None:
        self._program, library = program, program.processor.library
        self._kernel = kernel = c_void_p(program.new_kernel())
        self._memory = memory = ctypes.create_string_buffer(size)
        self._packed, self._queue = b"", c_void_p()
        set_value, set_pointer = map(library.direct, ("clSetKernelArg", "clSetKernelArgSVMPointer"))
        self._setters: list[Callable[[], int]] = []
        for index, (argument, place) in enumerate(zip(program.entry.args, places, strict=True)):
            if argument.type == "ptr":
                address = c_void_p.from_buffer(memory, place.start)
                self._setters.append(functools.partial(set_pointer, kernel, index, address))
            else:
                value = c_size_t(len(place)), ctypes.byref(memory, place.start)
                self._setters.append(functools.partial(set_value, kernel, index, *value))
        sizes = ctypes.byref(memory), ctypes.byref(memory, struct.calcsize(_SIZES) // 2)
        arguments = self._queue, kernel, 3, None, *sizes, 0, None, None
        self._enqueue = functools.partial(library.direct("clEnqueueNDRangeKernel"), *arguments)
        self._asserts = library.number("clGetKernelInfo", kernel, Cl.KERNEL_NUM_ARGS) > len(places)

    def launch(self, packed: bytes, queue: int) -> None:
        # To a device with memory of its own, the same address may be another allocation by now.
        if packed != self._packed or not self._program.processor.shares_memory:
            self._packed, self._memory.raw = b"", packed
            for setter in self._setters:
                if status := setter():
                    raise failure("clSetKernelArg", status)
            self._packed = packed
        self._queue.value = queue
        if self._asserts:
            with self._watching_asserts(queue):
                status = self._enqueue()
        else:
            status = self._enqueue()
        if status:
            raise failure("clEnqueueNDRangeKernel", status)

    @contextlib.contextmanager
    def _watching_asserts(self, queue: int) -> Iterator[None]:
        """An entry with an `assert` takes one more argument, a word that it sets if one fails.

        It is read at once, since the launches of an op that follow may rely on what failed.
        """
        processor, failed = self._program.processor, c_uint32()
        home, size = ctypes.addressof(failed), ctypes.sizeof(failed)
        with processor.allocation(size) as word:
            processor.upload(word, home, size, queue)
            argument = self._kernel, len(self._setters), word
            processor.library.call("clSetKernelArgSVMPointer", *argument)
            try:
                yield
            finally:
                processor.download(home, word, size, queue)
        if failed:
            raise KernelFault(f"an `assert` of `{self._program.kernel}` failed, as printed above")
