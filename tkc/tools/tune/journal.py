"""What a search has found so far: a line of JSON for each candidate, written at once.

A line's key is a hash of all that its outcome depends on. So a line from other source, another GPU
or other options is never used, and neither is one that an interruption cut short.
"""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from tkc.artifact.manifest import sha256

Outcome = float | str  # seconds, or why there are none


class Journal:
    def __init__(self, path: Path, conditions: object) -> None:
        self._path, self._conditions = path, conditions
        self._outcomes: dict[str, Outcome] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()  # a folder that cannot be written should not cost a search
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, RecursionError):
                match json.loads(line):
                    case [str(key), float(outcome) | str(outcome)]:
                        self._outcomes[key] = outcome

    def find(self, trial: object) -> Outcome | None:
        return self._outcomes.get(self._key(trial))

    def add(self, trial: object, outcome: Outcome) -> None:
        self._outcomes[self._key(trial)] = outcome
        with self._path.open("a") as file:
            file.write("\n" + json.dumps([self._key(trial), outcome]))

    def _key(self, trial: object) -> str:
        return sha256(json.dumps([self._conditions, trial], sort_keys=True).encode())
