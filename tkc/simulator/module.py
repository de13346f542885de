"""A PTX module, and the launch of one of its entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import mod

import numpy as np

from tkc.host_memory import HostMemory, Span
from tkc.simulator.cluster import Cluster, Launch
from tkc.simulator.fault import Fault
from tkc.simulator.geometry import Dim3, Geometry
from tkc.simulator.linker import Linker
from tkc.simulator.program import Program
from tkc.simulator.register_pool import limit_at_entry
from tkc.simulator.scheduler import run_grid
from tkc.simulator.spaces import ReadOnlySpace
from tkc.simulator.syntax import Function, parse_module
from tkc.simulator.variables import ModuleData
from tkc.support.errors import KernelFault, LaunchError

_MOST_THREADS = 1024
_LARGEST_BLOCK, _LARGEST_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
_MOST_CTAS_IN_CLUSTER = 8  # more needs an attribute that the loader does not set


class Module:
    """An entry is decoded when it is first launched, and only then.

    With a seed in `shuffle`, warps run in a random order. `forms` gathers the name of each form of
    `tcgen05` that has run: descriptors are values in registers, so the text does not tell.
    """

    def __init__(self, ptx: str, shuffle: int | None = None) -> None:
        self.forms: set[str] = set()
        self._random = None if shuffle is None else np.random.default_rng(shuffle)
        self._source = parse_module(ptx)
        self._programs: dict[str, Program] = {}
        try:
            self._data = ModuleData(self._source.variables)
        except Fault as fault:
            raise KernelFault(f"cannot initialise a variable: {fault}") from None

    def launch(
        self,
        symbol: str,
        grid: Dim3,
        block: Dim3,
        shared_bytes: int,
        params: Sequence[bytes],
        memory: HostMemory,
        cluster: Dim3 = (1, 1, 1),
        unfinished: Sequence[Span] = (),
    ) -> None:
        """Run an entry to its end. `params` holds the little-endian bytes of each parameter.

        `unfinished` are the arrays of the launches that this one overlaps.

        Raises `LaunchError` for a launch that the driver would refuse, and `KernelFault` for
        anything that the kernel does wrong or that the simulator does not support.
        """
        entry = self._source.entries.get(symbol)
        if entry is None:
            raise LaunchError(f"the PTX has no entry `{symbol}`")
        geometry = _geometry(entry, grid, block, cluster)
        if symbol not in self._programs:
            self._programs[symbol] = Linker(self._source, self._data).link(entry)
        program = self._programs[symbol]
        launch = Launch(
            geometry,
            HostMemory([*memory.spans, *self._data.spans]) if self._data.spans else memory,
            _parameters(entry, program, params),
            self._data.constants,
            program.dynamic_shared_base + shared_bytes,
            program.local_size,
            limit_at_entry(entry.directives),
            program.has_bulk_copies,
            unfinished,
            self.forms,
        )
        template = program.registers.template(geometry.width)
        clusters = (
            Cluster(launch, each, program.start_registers(template, geometry, each, shared_bytes))
            for each in geometry.clusters()
        )
        with np.errstate(all="ignore"):  # inactive lanes compute on whatever they hold
            run_grid(program.ops, clusters, self._random)


def _geometry(entry: Function, grid: Dim3, block: Dim3, cluster: Dim3) -> Geometry:
    def required(directive: str, default: Dim3) -> Dim3:
        x, y, z, *_ = (*entry.directives.get(directive, default), 1, 1)
        return x, y, z

    most = min(_MOST_THREADS, math.prod(required("maxntid", block)))
    fits = all(1 <= n <= limit for n, limit in zip(block, _LARGEST_BLOCK, strict=True))
    if not fits or math.prod(block) > most or required("reqntid", block) != tuple(block):
        raise LaunchError(f"`{entry.name}` cannot run in blocks of {block} threads")
    shape = required("reqnctapercluster", cluster)
    is_as_required = tuple(cluster) in (shape, (1, 1, 1))
    is_portable = 1 <= math.prod(shape) <= _MOST_CTAS_IN_CLUSTER
    fits = all(ctas <= limit for ctas, limit in zip(grid, _LARGEST_GRID, strict=True))
    if not (is_as_required and is_portable and fits) or any(map(mod, grid, shape)):
        raise LaunchError(f"`{entry.name}` cannot run a grid of {grid} in clusters of {cluster}")
    return Geometry(grid, block, shape)


def _parameters(entry: Function, program: Program, params: Sequence[bytes]) -> ReadOnlySpace:
    expected, given = [each.size for each in entry.parameters], [len(each) for each in params]
    if given != expected:
        raise LaunchError(f"`{entry.name}` takes parameters of {expected} bytes, not {given}")
    contents = b""
    for offset, param in zip(program.parameter_offsets, params, strict=True):
        contents = contents.ljust(offset, b"\0") + param
    return ReadOnlySpace("param", contents)
