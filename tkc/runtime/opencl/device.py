"""OpenCL as a device. It takes host arrays, so a call returns when its launches have ended."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tkc.artifact.host_steps import source_name
from tkc.artifact.images import best_image, images
from tkc.artifact.manifest import Artifact, Binary, Entry, Parameter
from tkc.artifact.steps import Refusal
from tkc.runtime.device import Array, Launch, LaunchesOn, Limits, Packed
from tkc.runtime.elements import pack
from tkc.runtime.opencl.entries import Launcher, Program
from tkc.runtime.opencl.processors import open_processor
from tkc.support.errors import ArtifactError

TARGET = "spirv"


class OpenClDevice:
    """The best processor, or the best of a `kind`: "gpu" or "cpu"."""

    def __init__(self, artifact: Artifact, binaries: Sequence[Binary], kind: str = "") -> None:
        self.processor = processor = open_processor(kind)
        manifest = artifact.manifest
        choices = [image for image in images(artifact) if image.binary in binaries]
        if not (image := best_image(choices, TARGET, processor.shared_bytes)):
            found = ", ".join(image.name for image in choices) or "no binary"
            facts = manifest.source.file, processor.name, TARGET
            raise ArtifactError(Refusal.NO_BINARY % facts + found)
        self._module = artifact.files[image.file]
        self._limits = Limits(TARGET, processor.shared_bytes, processor.num_sms)
        kernels = *manifest.kernels, *manifest.callees
        self._kernel_names = {id(entry): each.name for each in kernels for entry in each.entries}
        self._programs: dict[str, Program] = {}
        self._launchers: dict[tuple[str, ...], Launcher] = {}

    def current_gpu(self) -> None:
        return None

    def limits(self, gpu: int | None) -> Limits:
        return self._limits

    def packs_for(self, arrays: Iterable[Array]) -> bool:
        return self.processor.shares_memory

    def prepare(self, launch: Launch, gpu: int | None) -> Callable[[int], None]:
        if self.processor.shares_memory:
            return functools.partial(self.run, [self.pack(launch, gpu)])

        from tkc.runtime.host_copies import copy_back, on_copies

        def run_on_copies(stream: int) -> None:
            with self._queue() as queue, on_copies(launch, self.processor, queue) as moved:
                self.run([self.pack(moved, gpu)], stream)
                copy_back(launch.kernel.params, launch.arrays, moved.arrays, self.processor, queue)

        return run_on_copies

    def prepare_sequence(
        self,
        arrays: Mapping[str, Array],
        written: Sequence[Parameter],
        launches: LaunchesOn,
        gpu: int | None,
    ) -> Callable[[int], None]:
        if self.processor.shares_memory:
            return functools.partial(self.run, [self.pack(x, gpu) for x in launches(arrays)])

        from tkc.runtime.host_copies import copies, copy_back

        def run_on_copies(stream: int) -> None:
            with self._queue() as queue, copies(arrays, self.processor, queue) as moved:
                self.run([self.pack(x, gpu) for x in launches(moved)], stream)
                copy_back(written, arrays, moved, self.processor, queue)

        return run_on_copies

    def queuer(self, gpu: None, overlap: bool) -> Callable[[Sequence[Packed], int], None]:
        return self.run

    def run(self, launches: Sequence[Packed], stream: int) -> None:
        """None is made unless all can be built. Even after an error, none is left running."""
        for launcher, _ in launches:
            launcher.build()
        queue = self.processor.take_queue()
        try:
            for launcher, packed in launches:
                launcher.launch(packed, queue)
        finally:
            self.processor.finish_queue(queue)

    def pack(self, launch: Launch, gpu: int | None) -> Packed:
        entry = launch.entry
        params = [pack(x, arg.type) for arg, x in zip(entry.args, launch.values, strict=True)]
        launcher = self.launcher(entry, tuple(f"{len(param)}s" for param in params), gpu)
        return launcher, launcher.pack(*launch.grid, *entry.block, entry.shared_bytes, 0, *params)

    def launcher(self, entry: Entry, codes: tuple[str, ...], gpu: int | None) -> Launcher:
        if (key := (entry.symbol, *codes)) not in self._launchers:
            kernel = source_name(self._kernel_names[id(entry)])
            program = Program(self.processor, self._module, entry, kernel)
            program = self._programs.setdefault(entry.symbol, program)
            self._launchers.setdefault(key, Launcher(program, codes))
        return self._launchers[key]

    @contextlib.contextmanager
    def _queue(self) -> Iterator[int]:
        queue = self.processor.take_queue()
        try:
            yield queue
        finally:
            self.processor.finish_queue(queue)
