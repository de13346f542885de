"""The simulator as a device, so that it takes the same calls as a GPU and checks them alike."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tkc.artifact.manifest import Artifact, Binary
from tkc.host_memory import HostMemory, Span
from tkc.runtime.device import EncodedMap, HostDevice, Launch, naming_origin
from tkc.simulator import Module, encode_tensor_map
from tkc.support.errors import ArtifactError
from tkc.support.targets import vendor


class SimulatorDevice(HostDevice):
    """Runs the PTX of the first of `binaries` that has any."""

    def __init__(self, artifact: Artifact, binaries: Sequence[Binary]) -> None:
        runnable = [(each.target, file) for each in binaries if (file := each.file("ptx"))]
        if not runnable:
            is_for_nvidia = any(vendor(each.target) == "nvidia" for each in binaries)
            advice = "add `ptx` to `--emit`" if is_for_nvidia else "name one of NVIDIA's targets"
            raise ArtifactError(
                f"the simulator runs PTX, and `{artifact.manifest.source.file}` was compiled "
                f"without it; {advice}"
            )
        target, file = runnable[0]
        super().__init__(target)
        self._ptx = artifact.files[file]

    @functools.cached_property
    def _module(self) -> Module:
        return Module(self._ptx.decode(errors="replace"))

    def run_sequence(self, launches: Sequence[Launch]) -> None:
        unfinished: dict[Span, None] = {}
        for launch in launches:
            with naming_origin(launch):
                self.run(launch, list(unfinished) if launch.overlaps else ())
            unfinished |= dict.fromkeys(launch.spans())

    def run(self, launch: Launch, unfinished: Sequence[Span] = ()) -> None:
        memory = HostMemory(launch.spans())
        entry, params = launch.entry, launch.packed(_encode)
        self._module.launch(
            entry.symbol,
            launch.grid,
            entry.block,
            entry.shared_bytes,
            params,
            memory,
            unfinished=unfinished,
        )


def _encode(values: EncodedMap) -> bytes:
    spec = values.spec
    return encode_tensor_map(
        spec.element, values.base, values.dims, values.strides, spec.box, spec.swizzle
    )
