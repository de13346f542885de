"""The GPU as a device: choose a binary for each GPU, and turn a launch into driver calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from tkc.artifact.images import best_image, images
from tkc.artifact.manifest import Artifact, Binary, Entry, Parameter
from tkc.artifact.steps import Refusal
from tkc.runtime.device import Array, Device, Launch, LaunchesOn, Limits
from tkc.runtime.gpus import Driver, Gpu, Launcher, Packed
from tkc.support.errors import ArtifactError, DeviceError

_TIMING_SECONDS, _MOST_REPEATS, _MOST_COLD_REPEATS = 0.1, 1000, 25


class GpuDevice:
    """Every GPU of one driver. A launch goes to the one that holds its arrays."""

    def __init__(self, driver: Driver, artifact: Artifact, binaries: Sequence[Binary]) -> None:
        self.driver = driver
        self._source = artifact.manifest.source.file
        self._choices = [image for image in images(artifact) if image.binary in binaries]
        self._images: dict[Gpu, bytes] = {}
        self._limits: dict[Gpu, Limits] = {}
        for gpu in self.driver.gpus:
            if image := best_image(self._choices, gpu.arch, gpu.shared_bytes, self.driver.version):
                self._images[gpu] = artifact.files[image.file]
                self._limits[gpu] = Limits(image.binary.target, gpu.shared_bytes, gpu.num_sms)
        if not self._images:
            raise self._no_binary(self._gpu(None))

    def current_gpu(self) -> int:
        return self.driver.current_gpu()

    def limits(self, gpu: int | None) -> Limits:
        if (processor := self._gpu(gpu)) not in self._limits:
            raise self._no_binary(processor)
        return self._limits[processor]

    def packs_for(self, arrays: Iterable[Array]) -> bool:
        return all(array.gpu is not None for array in arrays)

    def prepare(self, launch: Launch, gpu: int | None) -> Callable[[int], None]:
        processor = self._gpu(gpu)
        if self.packs_for(launch.arrays.values()):
            return self._runner(launch, processor)

        from tkc.runtime.host_copies import copy_back, on_copies  # which need NumPy

        def run_on_copies(stream: int) -> None:
            with on_copies(launch, processor, stream) as moved:
                self._runner(moved, processor)(stream)
                copy_back(launch.kernel.params, launch.arrays, moved.arrays, processor, stream)

        return run_on_copies

    def prepare_sequence(
        self,
        arrays: Mapping[str, Array],
        written: Sequence[Parameter],
        launches: LaunchesOn,
        gpu: int | None,
    ) -> Callable[[int], None]:
        processor = self._gpu(gpu)
        if self.packs_for(arrays.values()):
            return self._sequence(launches(arrays), processor)

        from tkc.runtime.host_copies import copies, copy_back

        def run_on_copies(stream: int) -> None:
            with copies(arrays, processor, stream) as moved:
                self._sequence(launches(moved), processor)(stream)
                copy_back(written, arrays, moved, processor, stream)

        return run_on_copies

    def _sequence(self, launches: Sequence[Launch], gpu: Gpu) -> Callable[[int], None]:
        runners = [self._runner(launch, gpu) for launch in launches]

        def run(stream: int) -> None:
            for runner in runners:
                runner(stream)

        return run

    def seconds(self, launch: Launch, gpu: int | None, cold: bool) -> float:
        """The time of `launch` on the GPU. Host arrays are copied once, and do not change."""
        from tkc.runtime.host_copies import on_copies

        processor = self._gpu(gpu)
        with on_copies(launch, processor, 0) as moved:
            return _seconds(self._runner(moved, processor), processor, cold)

    def sequence_seconds(
        self, arrays: Mapping[str, Array], launches: LaunchesOn, gpu: int | None, cold: bool
    ) -> float:
        """Likewise for an op."""
        from tkc.runtime.host_copies import copies

        processor = self._gpu(gpu)
        with copies(arrays, processor, 0) as moved:
            return _seconds(self._sequence(launches(moved), processor), processor, cold)

    def launcher(self, entry: Entry, codes: tuple[str, ...], gpu: int) -> Launcher:
        processor = self._gpu(gpu)
        return processor.launcher(
            self._images[processor], entry.symbol, entry.shared_bytes, codes, entry.overlaps
        )

    def queuer(self, gpu: int, overlap: bool) -> Callable[[Sequence[Packed], int], None]:
        from tkc.runtime.graphs import Graphs

        return Graphs(self._gpu(gpu), overlap).launch

    def _gpu(self, ordinal: int | None) -> Gpu:
        return self.driver.gpu(self.current_gpu() if ordinal is None else ordinal)

    def pack(self, launch: Launch, gpu: int) -> Packed:
        encoder, entry = self._gpu(gpu).encoder, launch.entry
        params = launch.packed(lambda x: encoder(x.spec)(x.base, *x.dims, *x.strides))
        launcher = self.launcher(entry, tuple(f"{len(param)}s" for param in params), gpu)
        return launcher, launcher.pack(*launch.grid, *entry.block, entry.shared_bytes, 0, *params)

    def _runner(self, launch: Launch, gpu: Gpu) -> Callable[[int], None]:
        launcher, packed = self.pack(launch, gpu.ordinal)
        return lambda stream: launcher.launch(packed, stream, launch.overlaps)

    def _no_binary(self, gpu: Gpu) -> ArtifactError | DeviceError:
        if too_new := [image for image in self._choices if image.runs_on(gpu.arch)]:
            image, version = min(too_new, key=lambda x: x.least_driver), self.driver.version
            has, needs = _release(version), _release(image.least_driver)
            return DeviceError(
                Refusal.OLD_DRIVER % (*has, image.name, self._source, *needs, has[0])
            )
        found = ", ".join(image.name for image in self._choices) or "no binary"
        return ArtifactError(Refusal.NO_BINARY % (self._source, gpu.name, gpu.arch) + found)


def driver_of(device: Device) -> Driver | None:
    """None if it takes only arrays in host memory."""
    return device.driver if isinstance(device, GpuDevice) else None


def _seconds(run: Callable[[int], None], gpu: Gpu, cold: bool) -> float:
    repeats = int(_TIMING_SECONDS / max(gpu.seconds(run, 1), 1e-6))
    if cold:
        return gpu.seconds(run, min(repeats + 3, _MOST_COLD_REPEATS), cold=True)
    return gpu.seconds(run, min(repeats + 1, _MOST_REPEATS))


def _release(version: int) -> tuple[int, int]:
    return divmod(version // 10, 100)
