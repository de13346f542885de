"""The stub of a kernel that is called on PyTorch tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tkc.artifact import steps
from tkc.runtime.binding import Binding
from tkc.runtime.dispatch import Dispatcher
from tkc.runtime.stub.code import Stub
from tkc.runtime.stub.plans import Printer
from tkc.runtime.stub.tensors import ARGUMENTS, Tensors


def kernel_stub(
    dispatcher: Dispatcher, args: Sequence[Any], named: Mapping[str, Any], binding: Binding
) -> Stub:
    """The stub for the form of this call, which has passed every check. It says if it launched."""
    call = Tensors(dispatcher, args, named, binding)
    call.code.line(f"stream = {call.stream()}")
    _Printer(dispatcher, call, named).print_plan()
    return call.code.finish(ARGUMENTS)


class _Printer(Printer[Tensors]):
    def end(self, step: steps.Launch | steps.Run) -> None:
        assert isinstance(step, steps.Launch)
        code = self.code
        code.require(step.condition)
        launcher, fields = self.fields(step.entry, "stream")
        parts = launcher.idle, launcher.new_frame, launcher.fill, launcher.retry
        idle, new_frame, fill, retry = map(code.constant, parts)
        code.line(f"try: memory, launch, _ = frame = {idle}.pop()")
        code.line(f"except IndexError: memory, launch, _ = frame = {new_frame}()")
        code.line(f"{fill}(memory, 0, {fields})")
        self.call.raise_versions()
        code.line(f"if status := launch(): {retry}(status, launch)")
        code.line(f"{idle}.append(frame)")
        code.line("return True")
