"""Dirty what an op allocates. Reused memory may still hold the right answer from an earlier run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tkc.artifact.manifest import Parameter
from tkc.host_memory import host_bytes
from tkc.runtime.device import Array, Device, Launch, LaunchesOn, Limits
from tkc.support.records import record

DIRT = 0xFF  # in any float type, a NaN


@record(eq=False)
class DirtyingDevice:
    """`device`, with every byte set in an op's arrays other than its `parameters`."""

    device: Device
    parameters: Collection[str]

    def current_gpu(self) -> int | None:
        return self.device.current_gpu()

    def limits(self, gpu: int | None) -> Limits:
        return self.device.limits(gpu)

    def packs_for(self, arrays: Iterable[Array]) -> bool:
        return False

    def prepare(self, launch: Launch, gpu: int | None) -> Callable[[int], None]:
        return self.device.prepare(launch, gpu)

    def prepare_sequence(
        self,
        arrays: Mapping[str, Array],
        written: Sequence[Parameter],
        launches: LaunchesOn,
        gpu: int | None,
    ) -> Callable[[int], None]:
        for name, array in arrays.items():
            if name not in self.parameters and array.span:
                host_bytes(array.span)[...] = DIRT
        return self.device.prepare_sequence(arrays, written, launches, gpu)
