"""What a call owes to the frameworks that lent it their arrays.

A launch returns before its kernel has run, and a framework knows nothing of it. So an array's own
stream must come both before and after the kernel, and a DLPack export must outlive the kernel, or
its producer may reuse the memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tkc.runtime.gpus import LEGACY_STREAM, Driver


class Loans:
    def __init__(self, driver: Driver | None = None, streams: Iterable[int] = ()) -> None:
        self.driver = driver  # that of the launch, unless it runs on the CPU
        self.streams = list(streams)  # on which the arrays' frameworks use them
        self.exports: list[object] = []  # DLPack's capsules

    def run(self, launch: Callable[[int], None], gpu: int, stream: int, *, may_wait: bool) -> None:
        """Launch on `stream`, and in order with the lenders."""
        others = {each or LEGACY_STREAM for each in self.streams} - {stream or LEGACY_STREAM}
        assert self.driver
        processor = self.driver.gpu(gpu)
        # A graph runs whenever its owner says, so order and lifetimes are then the owner's job.
        if not (others or self.exports) or processor.is_capturing(stream):
            launch(stream)
            return
        for other in others:
            processor.order(other, then=stream)
        launch(stream)
        for other in others:
            processor.order(stream, then=other)
        if self.exports and may_wait:
            processor.synchronize(stream)  # DLPack has no way to order its producer after us
        elif self.exports:
            processor.keep(self.exports, until=stream)
