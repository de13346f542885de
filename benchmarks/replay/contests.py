"""The calls to one workload's worker. A kernel that faults or hangs costs only its own figure."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.builds import Artifact
from benchmarks.replay.picks import Picks
from benchmarks.replay.records import Launch, Outcome, Result
from benchmarks.replay.workloads import Workload
from tkc.support.isolation import Isolated

PATIENCE_SECONDS = 10


class Lost(Exception):
    """A call failed, and may have spoilt the GPU's context. So the worker has been stopped."""


class Worker:
    def __init__(
        self, workload: Workload, folders: Sequence[Path], picks: Picks, scratch: Path
    ) -> None:
        self.workload, self.picks = workload, picks
        self._folders, self._scratch = folders, scratch
        self._process: Isolated | None = None

    def record(self) -> list[Launch]:
        """Start the process, and give the launches that the workload makes."""
        self._process = Isolated("benchmarks.replay.worker")
        scratch = Path(tempfile.mkdtemp(dir=self._scratch))
        self._call("start", self.workload, self._folders, self.picks, scratch, timeout=None)
        launches, picks = self._call("record", timeout=None)
        if self.picks and picks != self.picks:
            print(f"{self.workload.name}: some picks are stale; see `--tune`", file=sys.stderr)
        self.picks = picks
        return launches

    def describe_machine(self) -> tuple[int, str]:
        return self._call("describe_machine")

    def contest(self, launch: Launch, artifacts: Mapping[str, Artifact]) -> Result:
        """Check each build against Triton, and race those that agree."""
        result, left = Result(launch), {}
        for build, artifact in artifacts.items():
            if artifact.manifest:
                left[build] = artifact.manifest
            else:
                result.builds[build] = Outcome(failure=artifact.messages)
        while left:
            suspects = list(left)
            try:
                if self._process is None:
                    self.record()
                result.triton.resources = self._call("open_contest", launch)
                for build, manifest in left.items():
                    suspects = [build]
                    result.builds[build] = self._call("check", build, manifest)
                suspects = list(left)
                for name, seconds in self._call("time_contenders").items():
                    result.builds.get(name, result.triton).seconds = seconds
                break
            except Lost as error:
                print(f"{launch.label}: {error}", file=sys.stderr)
                for build in suspects:
                    result.builds[build] = Outcome(failure=str(error))
                    del left[build]
        return result

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None

    def _call(self, method: str, *args: object, timeout: float | None = PATIENCE_SECONDS) -> Any:
        try:
            return self._process.call("ask", method, *args, timeout=timeout)
        except Exception as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise Lost(f"hangs: `{method}` gave no answer in {timeout} s") from None
            raise Lost(f"`{method}` failed: {error}") from None
