"""The stub of an op that is called on PyTorch tensors: it checks, allocates and launches."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tkc.artifact import steps
from tkc.artifact.expressions import Address, Expression, Name
from tkc.artifact.manifest import FOREIGN_NAMES
from tkc.runtime.allocation import torch_empty_on
from tkc.runtime.binding import Binding
from tkc.runtime.sequencer import Sequencer
from tkc.runtime.stub.bodies import BodyStub
from tkc.runtime.stub.code import Stub
from tkc.runtime.stub.plans import Printer
from tkc.runtime.stub.tensors import ARGUMENTS, Tensors


def op_stub(
    sequencer: Sequencer, args: Sequence[Any], named: Mapping[str, Any], binding: Binding
) -> Stub:
    """The stub for the form of this call. Unless it declines, it gives `(result,)`."""
    call, torch = Tensors(sequencer.dispatcher, args, named, binding), sys.modules["torch"]
    code = call.code
    code.line(f"handle = {call.stream()}")
    elsewhere = f"{code.constant(functools.partial)}({code.constant(torch_empty_on)}, handle)"
    code.line(f"empty = {code.constant(torch.empty)} if stream is None else {elsewhere}")
    _Printer(sequencer, call, named).print_plan()
    return code.finish(ARGUMENTS)


class _Printer(Printer[Tensors]):
    def __init__(self, sequencer: Sequencer, call: Tensors, named: Mapping[str, Any]) -> None:
        super().__init__(sequencer.dispatcher, call, named)
        self.sequencer = sequencer

    def end(self, step: steps.Launch | steps.Run) -> None:
        assert isinstance(step, steps.Run)
        code, results = self.code, self.results()
        stub = self.sequencer.body_stub(step.body, self.call.binding)
        code.line(f"calls = {self.follow(stub)}")
        code.decline_if("not calls")
        code.line("address = 0")
        with code.block("if calls.workspace_bytes"):
            # It must live until the launches are queued.
            code.line(f"workspace = {self.empty('calls.workspace_bytes', 'u8')}")
            code.decline_if("not (address := workspace.data_ptr())")
        addresses = ", ".join(code.value(Address(name)) for name in stub.allocations)
        code.decline_if(f"(launches := calls.launches((address, {addresses}))) is None")
        self.call.raise_versions()
        code.line(f"{code.constant(self.sequencer.queuer(self.gpu))}(launches, handle)")
        code.line(f"return (({', '.join(results) or None}),)")

    def results(self) -> list[str]:
        generics, variables = self.call.binding.generics, []
        for result in self.sequencer.spec.results:
            element = str(generics.get(result.type, result.type))
            variables.append(self.code.assign(self.empty(self.shape(result.extents), element)))
            self.code.scope[f"{result.name}.ptr"] = f"{variables[-1]}.data_ptr()"
        return variables

    def shape(self, extents: Sequence[Expression]) -> str:
        """PyTorch takes no `bool` for an extent, and has no error of its own for a huge one."""
        sizes = [self.code.assign(f"+{self.code.value(extent)}") for extent in extents]
        self.code.decline_if(*(f"{size} >> 63" for size in sizes))
        return ", ".join(sizes)

    def empty(self, shape: str, element: str) -> str:
        dtype = self.code.constant(getattr(sys.modules["torch"], FOREIGN_NAMES[element]))
        return f"empty({shape}, dtype={dtype}, device={self.code.constant(self.call.device)})"

    def follow(self, stub: BodyStub) -> str:
        code = self.code
        values = [code.value(Name(name)) for name in stub.integers]
        values += [f"float({code.value(Name(name))}).hex()" for name in stub.reals]
        values += map(self.call.layout, stub.pointers)
        return f"{code.constant(stub.follow)}({', '.join(values)})"
