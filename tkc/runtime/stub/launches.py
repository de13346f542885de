"""The end of a stub: the choice of an entry, and a launch for each."""

from __future__ import annotations

import sys

from tkc.artifact.expressions import Binary, Constant, Expression, Name
from tkc.artifact.manifest import ELEMENT_BYTES, Argument, Entry, TensorMap
from tkc.artifact.plan import grid_steps
from tkc.artifact.steps import GRID
from tkc.runtime.arrays import stream_handle, torch_stream_finder
from tkc.runtime.cuda import CudaDevice
from tkc.runtime.dispatch import Dispatcher, parse_grid
from tkc.runtime.elements import pack, round_float
from tkc.runtime.stub.checks import Checks
from tkc.runtime.stub.code import Code

_STRUCT_CODES = {
    "bool": "?", "i8": "b", "i16": "h", "i32": "i", "i64": "q", "u8": "B", "u16": "H", "u32": "I",
    "u64": "Q", "ptr": "Q", "f16": "e", "f32": "f", "f64": "d",
}  # fmt: skip


class Launches:
    def __init__(self, code: Code, checks: Checks, dispatcher: Dispatcher, gpu: int) -> None:
        assert isinstance(dispatcher.device, CudaDevice)
        self.code, self.checks, self.gpu = code, checks, gpu
        self.dispatcher, self.device = dispatcher, dispatcher.device
        self.signature, self.binding = dispatcher.signature, checks.binding
        self.limits = self.device.limits(gpu)

    def dispatch(self) -> None:
        handle = f"{self.code.constant(stream_handle)}(stream)"
        current = f"{self.code.constant(torch_stream_finder())}({self.gpu})"
        self.code.line(f"stream = {current} if stream is None else {handle}")
        alignments, self.checks.alignments = self.checks.alignments or [], None
        entries = self.dispatcher.entries_for(self.binding, self.limits.sm)
        if any(entry.grid is None for entry in entries):  # conditions may read the caller's
            self.code.decline_if("grid is None")
            given = self.code.unpack(f"{self.code.constant(parse_grid)}(grid)", 3)
            self.code.scope |= zip(GRID, given, strict=True)
        for entry in entries:
            if entry.shared_bytes <= self.limits.shared_bytes:
                shared, self.code.fixed = self.code.fixed, {**self.code.fixed, **entry.constants}
                conditions = [x for x in map(self.code.condition, entry.when) if x != "True"]
                with self.code.only_if(" and ".join(conditions) or "True"):
                    for alignment in alignments:
                        if not any(self.implies(each, alignment) for each in entry.when):
                            self.code.require(alignment)
                    self.launch(entry)
                self.code.fixed = shared

    def implies(self, condition: Expression, alignment: Expression) -> bool:
        match condition, alignment:
            case (
                Binary("==", Binary("%", x, Constant(n)), Constant(0)),
                Binary("==", Binary("%", y, Constant(m)), Constant(0)),
            ):
                return self.code.value(x) == self.code.value(y) and n % m == 0
        return False

    def launch(self, entry: Entry) -> None:
        self.checks.run(self.signature.plan.late)
        if entry.grid:
            self.code.decline_if("grid is not None")
        self.checks.run(grid_steps(entry))
        for extent in GRID:
            self.code.require(Name(extent))
        grid = [self.code.value(Name(extent)) for extent in GRID]

        arguments = [self.argument(argument) for argument in entry.args]
        codes = tuple(code for code, _ in arguments)
        launcher = self.device.launcher(entry, codes, self.gpu)
        parts = launcher.idle, launcher.new_frame, launcher.fill, launcher.retry
        idle, new_frame, fill, retry = map(self.code.constant, parts)
        sizes = map(self.code.constant, (*entry.block, entry.shared_bytes))
        fields = ", ".join([*grid, *sizes, "stream", *(text for _, text in arguments)])
        self.code.line(f"try: memory, launch = frame = {idle}.pop()")
        self.code.line(f"except IndexError: memory, launch = frame = {new_frame}()")
        self.code.line(f"{fill}(memory, 0, {fields})")
        self.raise_versions()
        self.code.line(f"if status := launch(): {retry}(status, launch)")
        self.code.line(f"{idle}.append(frame)")
        self.code.line("return True")

    def raise_versions(self) -> None:
        if variables := ", ".join(self.checks.written):
            # The public function takes three times as long.
            increment = self.code.constant(sys.modules["torch"]._C._increment_version)
            self.code.line(f"{increment}(({variables},))")

    def argument(self, argument: Argument | TensorMap) -> tuple[str, str]:
        """The argument's `struct` code, and the text of its value."""
        if isinstance(argument, TensorMap):
            parts = ", ".join(
                map(self.code.value, (argument.base, *argument.dims, *argument.strides))
            )
            return "128s", f"{self.code.constant(self.device.encoder(argument, self.gpu))}({parts})"
        type, text = argument.type, self.code.value(argument.value)
        if type in _STRUCT_CODES:
            return _STRUCT_CODES[type], text
        narrow = self.code.constant(lambda value: pack(round_float(float(value), type), type))
        return f"{ELEMENT_BYTES[type]}s", f"{narrow}({text})"
