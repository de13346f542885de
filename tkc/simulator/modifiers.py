"""The dotted words of an opcode.

A decoder takes the words that it understands. Any that are left make the instruction unsupported,
so a modifier that changes the result cannot be dropped by accident.
"""

from __future__ import annotations

from tkc.simulator.datatypes import TYPES, Type
from tkc.simulator.fault import Fault


class Modifiers:
    def __init__(self, opcode: str) -> None:
        self.opcode = opcode
        self.name, *self._words = opcode.split(".")

    def take(self, *choices: str) -> str | None:
        """Remove and return the first word that is one of `choices`."""
        for word in self._words:
            if word in choices:
                self._words.remove(word)
                return word
        return None

    def flag(self, word: str) -> bool:
        return self.take(word) is not None

    def has(self, word: str) -> bool:
        """Whether the opcode has `word`, taken or not."""
        return word in self.opcode.split(".")

    def require(self, *choices: str) -> str:
        word = self.take(*choices)
        if word is None:
            raise self.unsupported()
        return word

    def require_all(self, *words: str) -> None:
        for word in words:
            self.require(word)

    def take_prefixed(self, *prefixes: str) -> list[str]:
        """Remove and return every word that starts with one of `prefixes`."""
        taken = [word for word in self._words if word.startswith(prefixes)]
        self._words = [word for word in self._words if word not in taken]
        return taken

    def type(self) -> Type:
        """Remove and return the first type."""
        return TYPES[self.require(*TYPES)]

    def peek_type(self) -> Type | None:
        return next((TYPES[word] for word in self._words if word in TYPES), None)

    def finish(self) -> None:
        if self._words:
            raise Fault(f"unsupported modifier `.{self._words[0]}` in `{self.opcode}`")

    def unsupported(self) -> Fault:
        return Fault(f"unsupported instruction `{self.opcode}`")
