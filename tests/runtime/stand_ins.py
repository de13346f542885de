"""Stand-ins for a compiler, a GPU driver and PyTorch, so that the loader can be tested alone."""

import ctypes
import itertools
import math
import re
import struct
import sys
import threading
import traceback
import types

import numpy as np
from cuda.bindings import driver as real

from tkc.artifact.expressions import parse
from tkc.artifact.manifest import (
    Argument,
    Binary,
    Dimension,
    Entry,
    Generic,
    Image,
    KernelSpec,
    Manifest,
    Parameter,
    Source,
    sha256,
)
from tkc.artifact.writer import manifest_text
from tkc.runtime.device import HostDevice
from tkc.support.files import write_files


def expressions(*texts):
    return tuple(parse(str(text)) for text in texts)


def tensor(name, element, *extents, **flags):
    return Parameter(name, "tensor", element, expressions(*extents), **flags)


def entry(symbol="k_0", sm=80, when=(), guard=(), grid=(1, 1, 1), args=(), **rest):
    """`guard` is added to `when`. An argument may be text, such as "ptr x.ptr"."""
    pairs = [a.split(" ", 1) if isinstance(a, str) else a for a in args]
    return Entry(
        symbol=symbol,
        target=f"sm_{sm}",
        when=expressions(*when, *guard),
        guard=expressions(*guard),
        grid=grid and expressions(*grid),
        args=tuple(Argument(a[0], parse(a[1])) if isinstance(a, list) else a for a in pairs),
        **rest,
    )


def kernel(*params, entries=None, dimensions="", generics=None, name="k", **rest):
    return KernelSpec(
        name=name,
        params=params,
        generics=tuple(Generic(*item) for item in (generics or {}).items()),
        dimensions=tuple(Dimension(*word.split(":")) for word in dimensions.split()),
        entries=tuple(entries or [entry()]),
        **rest,
    )


def save(folder, *kernels, targets=("80",), emit=("cubin", "ptx"), ptx=None, ptxas="12.9.86"):
    """Write an artifact. Unless `ptx` is given, each file holds only its own name."""
    files, binaries = {}, []
    for target in targets:
        sm, images = int(target.rstrip("a")), []
        for kind in emit:
            name = f"k.sm_{sm}.{kind}"
            files[name] = (ptx if kind == "ptx" and ptx else name).encode()
            images.append(Image(kind, name, sha256(files[name])))
        binaries.append(Binary(target=f"sm_{sm}", arch=f"sm_{target}", images=tuple(images)))
    manifest = Manifest(
        compiler={"tkc": "0.1.3", "ptxas": ptxas},
        source=Source("k.tk", sha256(b"")),
        binaries=tuple(binaries),
        kernels=kernels,
    )
    files["k.yaml"] = manifest_text(manifest).encode()
    write_files({folder / name: data for name, data in files.items()})
    return folder / "k.yaml"


class Recorder(HostDevice):
    def __init__(self):
        super().__init__("sm_80")
        self.launches = []

    def run(self, launch):
        self.launches.append(launch)


def memory_at(address, count, dtype):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


class FakeDriver:
    """Answers as `cuda.bindings.driver` does, and records launches. GPU memory is host memory.

    It keeps the rules that a caller can get wrong: most calls need a current context, a function
    belongs to one context, more than 48 KiB of shared memory must be asked for, a device's handle
    need not be its ordinal, and a tensor map has limits.
    """

    OK = real.CUresult.CUDA_SUCCESS

    def __init__(self, sms=(90,), shared_bytes=227 * 1024, version=12000):
        self.sms, self.shared_bytes, self.version = sms, shared_bytes, version
        self.handles = [9 - ordinal for ordinal in range(len(sms))]
        self.thread = threading.local()
        self.sizes = []  # of the parameters, or those by symbol; a real driver reads the binary
        self.body = lambda launch: None
        self.status = self.OK
        self.launches, self.loaded, self.maps, self.waits, self.retained = [], [], [], [], []
        self.allocations, self.owners, self.functions, self.callbacks = {}, {}, [], {}
        self.events, self.capturing, self.on_wait = [], set(), lambda: None
        self.graphs, self.graph_launches, self.updates = {}, 0, 0
        self.graph_handles = itertools.count(1)
        self.orders = []  # a stream, another that waits for it, and the launches made by then

    def __getattr__(self, name):
        assert name.startswith("CU"), f"unexpected call to {name}"
        return getattr(real, name)

    @property
    def stack(self):
        return vars(self.thread).setdefault("stack", [])

    @property
    def gpu(self):
        assert self.stack, "no context is current"
        return int(self.stack[-1]) - 1000

    def cuInit(self, flags):
        return (self.OK if self.sms else real.CUresult.CUDA_ERROR_NO_DEVICE,)

    def cuDriverGetVersion(self):
        return self.OK, self.version

    def cuGetErrorName(self, status):
        return self.OK, status.name.encode()

    def cuGetErrorString(self, status):
        return self.OK, b"it went wrong"

    def cuDeviceGetCount(self):
        return self.OK, len(self.sms)

    def cuDeviceGet(self, ordinal):
        return self.OK, real.CUdevice(self.handles[ordinal])

    def cuDeviceGetName(self, length, device):
        return self.OK, b"Fake GPU\0".ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        sm = self.sms[self.handles.index(int(device))]
        return self.OK, {
            "COMPUTE_CAPABILITY_MAJOR": sm // 10,
            "COMPUTE_CAPABILITY_MINOR": sm % 10,
            "MULTIPROCESSOR_COUNT": 132,
            "L2_CACHE_SIZE": 1024,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": self.shared_bytes,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        self.retained.append(ordinal := self.handles.index(int(device)))
        return self.OK, real.CUcontext(1000 + ordinal)

    def cuCtxPushCurrent(self, context):
        self.stack.append(context)
        return (self.OK,)

    def cuCtxPopCurrent(self):
        return self.OK, self.stack.pop()

    def cuCtxGetCurrent(self):
        return self.OK, real.CUcontext(len(self.stack))

    def cuCtxGetDevice(self):
        if not self.stack:
            return real.CUresult.CUDA_ERROR_INVALID_CONTEXT, None
        return self.OK, real.CUdevice(self.handles[self.gpu])

    def cuPointerGetAttribute(self, attribute, address):
        return self.OK, self.owners[address]

    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        self.loaded.append((self.gpu, image[:-1].decode()))
        return self.OK, self.loaded[-1]

    def cuModuleGetFunction(self, module, symbol):
        assert module[0] == self.gpu
        function = {"gpu": self.gpu, "symbol": symbol.decode(), "shared": 48 * 1024}
        self.functions.append(function)
        return self.OK, real.CUfunction(1 + self.functions.index(function))

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute.name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
        self.functions[int(function) - 1]["shared"] = value
        return (self.OK,)

    def _launch(self, configuration, handle, params, extra):
        fields = struct.unpack("@7IPPI", ctypes.string_at(configuration, 52))
        *sizes, stream, attributes, count = fields
        function = self.functions[handle - 1]
        if not self.stack:
            return int(real.CUresult.CUDA_ERROR_INVALID_CONTEXT)
        if function["gpu"] != self.gpu:
            return int(real.CUresult.CUDA_ERROR_INVALID_HANDLE)
        assert not extra
        assert not count or (count, *memory_at(attributes, 3, np.int32)[::2]) == (1, 6, 1)
        return self._run(self._record(handle, sizes, params), stream, overlaps=bool(count))

    def _record(self, handle, sizes, params):
        function = self.functions[handle - 1]
        assert sizes[6] <= function["shared"]
        lengths = self.sizes[function["symbol"]] if isinstance(self.sizes, dict) else self.sizes
        addresses = memory_at(params, len(lengths), np.uint64).tolist()
        return {
            "gpu": self.gpu,
            "symbol": function["symbol"],
            "grid": tuple(sizes[:3]),
            "block": tuple(sizes[3:6]),
            "shared": sizes[6],
            "addresses": addresses,
            "params": list(map(ctypes.string_at, addresses, lengths)),
        }

    def _run(self, record, stream, overlaps):
        self.launches.append(types.SimpleNamespace(**record, stream=stream, overlaps=overlaps))
        self.body(self.launches[-1])
        return int(self.status)

    def _current_context(self, result):
        memory_at(result, 1, np.uint64)[0] = int(self.stack[-1]) if self.stack else 0

    def _is_capturing(self, stream, result):
        memory_at(result, 1, np.int32)[0] = stream in self.capturing

    def _new_graph(self, result, source, flags=0):
        """A graph is a list of nodes, each with whether it may overlap the one before it."""
        handle = memory_at(result, 1, np.uint64)[0] = next(self.graph_handles)
        self.graphs[handle] = [list(node) for node in self.graphs.get(source, [])]

    def _node(self, description):
        handle, *sizes, params = struct.unpack("@P7IP", ctypes.string_at(description, 48))
        return self._record(handle, sizes, params)

    def _add_node(self, result, graph, dependencies, count, description):
        assert not count
        self.graphs[graph].append([self._node(description), None])
        memory_at(result, 1, np.uint64)[0] = len(self.graphs[graph])

    def _add_edge(self, graph, before, after, data, count):
        first, second = (int(memory_at(each, 1, np.uint64)[0]) for each in (before, after))
        assert (second - first, count) == (1, 1)
        self.graphs[graph][second - 1][1] = ctypes.string_at(data, 3) == b"\1\0\1"

    def _set_node(self, graph, node, description):
        self.graphs[graph][node - 1][0] = self._node(description)
        self.updates += 1

    def _launch_graph(self, graph, stream):
        assert stream not in self.capturing and None not in [x for _, x in self.graphs[graph][1:]]
        self.graph_launches += 1
        for record, overlaps in self.graphs[graph]:
            self._run(record, stream or 0, bool(overlaps))

    def _destroy_graph(self, graph):
        del self.graphs[graph]

    def cuGetProcAddress(self, name, version, flags):
        pointer, number = ctypes.c_void_p, ctypes.c_int
        function, kinds = {
            b"cuLaunchKernelEx": (self._launch, [pointer] * 4),
            b"cuCtxGetCurrent": (self._current_context, [pointer]),
            b"cuStreamIsCapturing": (self._is_capturing, [pointer] * 2),
            b"cuGraphCreate": (self._new_graph, [pointer, number]),
            b"cuGraphAddKernelNode": (self._add_node, [pointer] * 5),
            b"cuGraphAddDependencies": (self._add_edge, [pointer] * 5),
            b"cuGraphInstantiateWithFlags": (self._new_graph, [pointer] * 3),
            b"cuGraphExecKernelNodeSetParams": (self._set_node, [pointer] * 3),
            b"cuGraphLaunch": (self._launch_graph, [pointer] * 2),
            b"cuGraphDestroy": (self._destroy_graph, [pointer]),
            b"cuGraphExecDestroy": (self._destroy_graph, [pointer]),
            b"cuEventElapsedTime": (self._elapsed, [pointer] * 3),
            b"cuTensorMapEncodeTiled": (
                self._encode,
                [pointer, number, number, *[pointer] * 5, *[number] * 4],
            ),
        }[name]

        def call(*arguments):
            try:
                return function(*arguments) or 0
            except Exception:  # it cannot pass through C, so it must become a status
                traceback.print_exc()
                return int(real.CUresult.CUDA_ERROR_ASSERT)

        callback = self.callbacks.setdefault(name, ctypes.CFUNCTYPE(number, *kinds)(call))
        return self.OK, ctypes.cast(callback, pointer).value, 0

    def _encode(self, encoded, element, rank, base, dims, strides, box, steps, *modes):
        if not self.stack:
            return int(real.CUresult.CUDA_ERROR_INVALID_CONTEXT)
        lists = [
            (dims, rank, "u8"),
            (strides, rank - 1, "u8"),
            (box, rank, "u4"),
            (steps, rank, "u4"),
        ]
        self.maps.append([element, base, *(memory_at(*each).tolist() for each in lists), *modes])
        ctypes.memset(encoded, len(self.maps), 128)
        dims, strides = self.maps[-1][2:4]
        fits = all(0 < n <= 2**32 for n in dims) and all(n % 16 == 0 and n < 2**40 for n in strides)
        return int(encoded % 128 != 0 or base % 16 != 0 or not fits)

    def cuMemAlloc(self, size):
        assert size > 0 and self.stack
        block = np.full(size + 256, 0xAB, np.uint8)
        address = block.ctypes.data + -block.ctypes.data % 256
        self.allocations[address] = (block, size)
        return self.OK, real.CUdeviceptr(address)

    def cuMemFree(self, memory):
        del self.allocations[int(memory)]
        return (self.OK,)

    def _copy(self, target, source, size, on_gpu):
        assert self.stack
        assert any(a <= on_gpu <= a + n - size for a, (_, n) in self.allocations.items())
        ctypes.memmove(target, source, size)
        return (self.OK,)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        return self._copy(target, source, size, on_gpu=target)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        return self._copy(target, source, size, on_gpu=source)

    def cuMemsetD8Async(self, target, value, size, stream):
        return self._copy(target, bytes([value]) * size, size, on_gpu=target)

    def cuStreamSynchronize(self, stream):
        assert stream, "0 may mean the thread's own stream"
        self.waits.append((self.gpu, stream))
        self.on_wait()
        return (self.OK,)

    def cuStreamIsCapturing(self, stream):
        assert stream and self.stack
        return self.OK, real.CUstreamCaptureStatus(stream in self.capturing)

    def cuStreamWaitEvent(self, stream, event, flags):
        assert stream, "0 may mean the thread's own stream"
        first, launches = self.events[int(event) - 1]
        self.orders.append((first, stream, launches))
        return (self.OK,)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return self.OK, mode

    def cuEventCreate(self, flags):
        self.events.append(None)
        return self.OK, real.CUevent(len(self.events))

    def cuEventRecord(self, event, stream):
        assert stream, "0 may mean the thread's own stream"
        self.events[int(event) - 1] = stream, len(self.launches)
        return (self.OK,)

    def cuEventElapsedTime(self, start, end):
        """As the bindings of CUDA 13 answer on a driver from before 12.8."""
        raise RuntimeError('Function "cuEventElapsedTime_v2" not found')

    def _elapsed(self, result, start, end):
        """Each launch takes two milliseconds."""
        (_, before), (_, after) = self.events[start - 1], self.events[end - 1]
        memory_at(result, 1, np.float32)[0] = 2.0 * (after - before)
        return 0

    def cuEventSynchronize(self, event):
        self.on_wait()
        return (self.OK,)

    def cuEventDestroy(self, event):
        return (self.OK,)


class Device(str):
    @property
    def index(self):
        return int(self.partition(":")[2])


class Tensor:
    """What the loader reads of a `torch.Tensor`."""

    def __init__(self, *shape, address=0x7000, dtype="float32", gpu=0, strides=None):
        self.shape, self.address, self.gpu = shape, address, gpu
        self.dtype = sys.intern(f"torch.{dtype}")
        self.strides = strides or np.empty(shape, np.uint8).strides
        self.requires_grad, self._version = False, 0
        self.is_cuda, self.is_cpu = gpu >= 0, gpu < 0
        self.device = Device(f"cuda:{gpu}") if self.is_cuda else "cpu"

    def stride(self):
        return self.strides

    def data_ptr(self):
        return self.address

    def numel(self):
        return math.prod(self.shape)

    def get_device(self):
        return self.gpu

    def storage_offset(self):
        return 0

    def element_size(self):
        return int(re.search(r"\d+", self.dtype)[0]) // 8

    @property
    def nbytes(self):
        return self.numel() * self.element_size()

    def is_contiguous(self):
        return self.strides == np.empty(self.shape, np.uint8).strides

    def is_floating_point(self):
        return "float" in self.dtype

    def is_neg(self):
        return False


def increment_versions(tensors):
    for each in tensors:
        each._version += 1


TORCH = types.SimpleNamespace(
    Tensor=Tensor,
    version=types.SimpleNamespace(hip=None),
    is_grad_enabled=lambda: True,
    autograd=types.SimpleNamespace(
        forward_ad=types.SimpleNamespace(_current_level=-1),
        graph=types.SimpleNamespace(increment_version=lambda each: increment_versions([each])),
    ),
    _C=types.SimpleNamespace(
        _cuda_getCurrentRawStream=lambda gpu: 700 + gpu, _increment_version=increment_versions
    ),
)
