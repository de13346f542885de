"""Give addresses to the variables that PTX declares."""

from __future__ import annotations

import numpy as np

from tkc.host_memory import Span
from tkc.simulator.datatypes import Bytes, unsigned
from tkc.simulator.operands import Variable, immediate_bits
from tkc.simulator.spaces import ReadOnlySpace
from tkc.simulator.syntax import Declaration


class Arena:
    """Hands out consecutive addresses."""

    def __init__(self, start: int = 0) -> None:
        self.end = start

    def allocate(self, size: int, alignment: int) -> int:
        address = self.end + -self.end % alignment
        self.end = address + size
        return address


class ModuleData:
    """The `.global` and `.const` variables, which live as long as their module."""

    def __init__(self, declarations: list[Declaration]) -> None:
        self.variables: dict[str, Variable] = {}
        self.spans: list[Span] = []
        self._buffers: list[Bytes] = []
        constants = b""
        for declaration in declarations:
            if declaration.space == "const":
                constants += bytes(-len(constants) % declaration.alignment)
                self.variables[declaration.name] = Variable("const", len(constants))
                constants += _contents(declaration).tobytes()
            elif declaration.space == "global":
                self._add_global(declaration)
        self.constants = ReadOnlySpace("const", constants)

    def _add_global(self, declaration: Declaration) -> None:
        buffer = np.zeros(declaration.size + declaration.alignment, np.uint8)
        buffer = buffer[-buffer.ctypes.data % declaration.alignment :][: declaration.size]
        buffer[:] = _contents(declaration)
        self._buffers.append(buffer)
        self.spans.append(Span(declaration.name, buffer.ctypes.data, buffer.size, writable=True))
        self.variables[declaration.name] = Variable("global", buffer.ctypes.data)


def _contents(declaration: Declaration) -> Bytes:
    element = declaration.type
    values = np.zeros(declaration.size // element.size, unsigned(element.size))
    given = [immediate_bits(text, element) for text in declaration.initializer]
    values[: len(given)] = given
    return values.view(np.uint8)
