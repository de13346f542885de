"""A process that runs `jobs` for the event loop, one at a time, and is replaced when it ends."""

from __future__ import annotations

import asyncio
from typing import Any

from tkc.support.isolation import Isolated


class Worker:
    def __init__(self, *, niceness: int, patience: float) -> None:
        """A cancelled job has `patience` seconds to end, which saves starting another process."""
        self._niceness, self._patience = niceness, patience
        self._process: Isolated | None = None
        self._turn = asyncio.Lock()
        self._clean_up: asyncio.Task[None] | None = None

    async def run(self, job: str, *arguments: object) -> Any:
        await self._turn.acquire()
        call = asyncio.get_running_loop().run_in_executor(None, self._call, job, arguments)
        call.add_done_callback(self._finished)
        try:
            return await asyncio.shield(call)
        except asyncio.CancelledError:
            self._clean_up = asyncio.create_task(self._abandon(call))
            raise

    def stop(self) -> None:
        if self._process:
            self._process.interrupt()

    def _call(self, job: str, arguments: tuple[object, ...]) -> Any:
        if self._process is None or not self._process.alive:
            if self._process:
                self._process.close()
            self._process = Isolated("tkc.tools.lsp.jobs")
            self._process.call("start", self._niceness)
        return self._process.call(job, *arguments)

    def _finished(self, call: asyncio.Future[Any]) -> None:
        if not call.cancelled():
            call.exception()  # or asyncio would log that of an abandoned job
        self._turn.release()

    async def _abandon(self, call: asyncio.Future[Any]) -> None:
        try:
            await asyncio.wait([call], timeout=self._patience)
        finally:
            if not call.done():
                self.stop()
