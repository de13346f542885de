"""Requests to the system: `vprintf`, `__assertfail`, `trap`, `nanosleep` and `setmaxnreg`."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import WARPGROUP, Indices, Mask
from tkc.simulator.fault import Fault
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.lanes import Lanes
from tkc.simulator.program import Reader
from tkc.simulator.register_pool import REGISTER_LIMITS
from tkc.simulator.variables import Arena

_Names = tuple[str, ...]
_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d*)?)(hh|h|ll|l|z)?([diuoxXcspeEfFgGaA%])")
_MOST_ARGUMENTS = 32
_INTEGER_BITS = {"hh": 8, "h": 16, None: 32}


class _Caller:
    """Memory as one thread sees it."""

    def __init__(self, cluster: Cluster, thread: int) -> None:
        self._cluster = cluster
        self._thread: Indices = np.array([thread])

    def integer(self, address: int, size: int, space: str = "generic") -> int:
        addresses = np.array([address], np.uint64)
        data = self._cluster.space(space).load(addresses, size, self._thread, True)
        return int.from_bytes(data.tobytes(), "little")

    def argument(self, place: Reader, size: int = 8) -> int:
        return self.integer(int(place(self._cluster)[self._thread[0]]), size, "local")

    def string(self, address: int) -> str:
        text = bytearray()
        while byte := self.integer(address + len(text), 1):
            text.append(byte)
        return text.decode(errors="replace")

    def format(self, template: str, buffer: int) -> str:
        """The arguments lie in `buffer` as C promotes them, each aligned to its size."""
        arena = Arena(buffer)
        if sum(kind != "%" for *_, kind in _CONVERSION.findall(template)) > _MOST_ARGUMENTS:
            raise Fault(f"`vprintf` ignores all but its first {_MOST_ARGUMENTS} arguments")

        def convert(match: re.Match[str]) -> str:
            flags, length, kind = match.groups()
            if kind == "%":
                return "%"
            bits = _INTEGER_BITS.get(length, 64) if kind in "diuoxXc" else 64
            size = max(4, bits // 8)
            value = self.integer(arena.allocate(size, size), size) % 2**bits
            if kind == "s":
                return f"%{flags}s" % (self.string(value) if value else "(null)")
            if kind == "p":
                return f"%{flags}s" % hex(value)
            if kind in "eEfFgGaA":
                number = float(np.uint64(value).view(np.float64))
                return number.hex() if kind in "aA" else f"%{flags}{kind}" % number
            if kind in "di" and value >> bits - 1:
                value -= 1 << bits
            return str(f"%{flags}{kind}" % value)

        return _CONVERSION.sub(convert, template)


def _print(instruction: Instruction, arguments: _Names) -> None:
    template_at, buffer_at = map(instruction.address, arguments)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        templates: dict[int, str] = {}
        for thread in lanes.threads.tolist():
            caller = _Caller(cluster, thread)
            if (template := caller.argument(template_at)) not in templates:
                templates[template] = caller.string(template)
            sys.stdout.write(caller.format(templates[template], caller.argument(buffer_at)))


def _fail_assertion(instruction: Instruction, arguments: _Names) -> None:
    message_at, path_at, line_at = map(instruction.address, arguments[:3])

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        caller = _Caller(cluster, int(lanes.threads[0]))
        message, path = (caller.string(caller.argument(at)) for at in (message_at, path_at))
        raise Fault(f"{path}:{caller.argument(line_at, 4)}: assertion failed: {message}")


@decodes("trap")
def _trap(instruction: Instruction) -> None:
    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        raise Fault("the kernel trapped")


@decodes("nanosleep")
def _sleep(instruction: Instruction) -> None:
    """A sleep may last no time at all."""
    instruction.modifiers.require("u32")


@decodes("setmaxnreg")
def _set_register_limit(instruction: Instruction) -> None:
    increase = instruction.modifiers.require("inc", "dec") == "inc"
    instruction.modifiers.take_prefixed("sync", "aligned", "u32")
    limit = instruction.integer(instruction.operands[0])
    if limit not in REGISTER_LIMITS:
        raise Fault("a register limit must be a multiple of 8 from 24 to 256")

    def blocked(cluster: Cluster, lanes: Lanes) -> Mask | None:
        # Registers are taken at the gate, or two warpgroups could pass it for the same ones.
        if (pool := cluster.register_pool) is None:
            return None
        refused = [n for n in lanes.warpgroups if not pool.resize(n, limit, increase=increase)]
        return np.isin(np.arange(cluster.width) // WARPGROUP, refused)

    instruction.converge(WARPGROUP, whole=True)
    instruction.gate(blocked, "registers")


SYSTEM_CALLS: dict[str, Callable[[Instruction, _Names], None]] = {
    "vprintf": _print,
    "__assertfail": _fail_assertion,
}
