"""Queue all the launches of an op in one call to the driver.

The driver takes microseconds over each launch, and hardly more over a whole CUDA graph. So once an
op has made one sequence of entries on one stream a few times, that becomes a graph. A later call
sets only the nodes whose grid or arguments differ, which does not disturb what is already queued.

The graph is built node by node. A capture, even of a stream of our own, would make any other
thread's wait for the device fail. On HIP the launches are made one by one.
"""

from __future__ import annotations

import contextlib
import ctypes
import struct
import threading
import weakref
from collections.abc import Sequence

from tkc.runtime.driver import CudaGpu
from tkc.runtime.gpus import Gpu, Packed
from tkc.support.errors import DeviceError

_FEWEST_LAUNCHES, _MOST_LAUNCHES = 3, 4096  # with fewer a graph saves nothing
_CALLS_BEFORE_A_GRAPH = 8  # building it costs about as much as these do
_MOST_SEQUENCES = 64  # for each op; then all are forgotten

# `CUDA_KERNEL_NODE_PARAMS`: the function, 7 sizes as in a launch's configuration, the parameters.
_NODE = struct.Struct("<Q28s4xQ24x")
# `CUgraphEdgeData` that lets a kernel start once the one before it says so, and an ordinary one.
_EDGES = {True: struct.pack("<BBB5x", 1, 0, 1), False: bytes(8)}
_Pointer = ctypes.c_void_p


class Graphs:
    """Makes the launches of one op on one GPU. Any number of threads may use it."""

    def __init__(self, gpu: Gpu, overlap: bool) -> None:
        self._gpu, self._overlap = gpu, overlap
        self._seen: dict[tuple[object, ...], _Graph | int] = {}

    def launch(self, launches: Sequence[Packed], stream: int) -> None:
        if graph := self._graph(launches, stream):
            graph.launch(launches, stream)
            return
        for position, (launcher, packed) in enumerate(launches):
            # The first comes after the caller's own work in the ordinary way.
            launcher.launch(packed, stream, self._overlap and position > 0)

    def _graph(self, launches: Sequence[Packed], stream: int) -> _Graph | None:
        is_worth_it = _FEWEST_LAUNCHES <= len(launches) <= _MOST_LAUNCHES
        if not (is_worth_it and isinstance(self._gpu, CudaGpu) and self._gpu.can_overlap):
            return None
        if not self._gpu.takes_graphs(stream):
            return None
        # The runs of one graph wait for each other, so each stream has its own.
        key = (stream, *[launcher for launcher, _ in launches])
        found = self._seen.get(key, 0)
        if isinstance(found, _Graph):
            return found
        if not found and len(self._seen) >= _MOST_SEQUENCES:
            self._seen.clear()
        if found < _CALLS_BEFORE_A_GRAPH:
            self._seen[key] = found + 1
            return None
        try:
            self._seen[key] = graph = _Graph(self._gpu, launches, self._overlap)
        except DeviceError:  # a graph takes memory, which the launches may well do without
            self._seen[key] = 0
            return None
        return graph


class _Graph:
    def __init__(self, gpu: CudaGpu, launches: Sequence[Packed], overlap: bool) -> None:
        self._call = call = gpu.driver.call_directly
        self._lock, self._launches = threading.Lock(), list(launches)
        self._graph, self._executable = _Pointer(), _Pointer()
        self._nodes = [_Pointer() for _ in launches]
        # The driver frees a graph that is still running only when it ends.
        weakref.finalize(self, _destroy, gpu, self._graph, self._executable).atexit = False
        with gpu.beside_captures():
            call("cuGraphCreate", ctypes.byref(self._graph), 0)
            for node, launch in zip(self._nodes, launches, strict=True):
                place = ctypes.byref(node), self._graph, None, ctypes.c_size_t(0)
                self._describe(launch, "cuGraphAddKernelNode", *place)
            for position, (launcher, _) in enumerate(launches[1:]):
                ends = map(ctypes.byref, self._nodes[position : position + 2])
                edge = _EDGES[overlap and launcher.can_overlap]
                call("cuGraphAddDependencies", self._graph, *ends, edge, ctypes.c_size_t(1))
            target = ctypes.byref(self._executable)
            call("cuGraphInstantiateWithFlags", target, self._graph, ctypes.c_uint64(0))

    def launch(self, launches: Sequence[Packed], stream: int) -> None:
        with self._lock:
            if launches != self._launches:
                self._update(launches)
            self._call("cuGraphLaunch", self._executable, _Pointer(stream))

    def _update(self, launches: Sequence[Packed]) -> None:
        for position, launch in enumerate(launches):
            if launch != self._launches[position]:
                node = self._executable, self._nodes[position]
                self._describe(launch, "cuGraphExecKernelNodeSetParams", *node)
                self._launches[position] = launch

    def _describe(self, launch: Packed, function: str, *leading: object) -> None:
        """Call a function whose last argument describes a kernel's node."""
        launcher, packed = launch
        memory, _, parameters = frame = launcher.take_frame()
        memory.raw = packed
        self._call(function, *leading, _NODE.pack(launcher.function, packed, parameters))
        launcher.idle.append(frame)


def _destroy(gpu: CudaGpu, graph: _Pointer, executable: _Pointer) -> None:
    with contextlib.suppress(DeviceError), gpu.beside_captures():  # after a fault, all calls fail
        if executable:
            gpu.driver.call_directly("cuGraphExecDestroy", executable)
        if graph:
            gpu.driver.call_directly("cuGraphDestroy", graph)
