"""The plan of a kernel that ops call. It checks a launch, and keeps it for the op to make.

An op is not limited to what C's types can hold, so each integer or address comes in 128 bits, and
the plan's own checks say what does not fit. No generic is passed: one with a single value takes it,
and the tensors show the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tkc.artifact import steps
from tkc.artifact.c.plans import PlanPrinter, bits
from tkc.artifact.c.spelling import string
from tkc.artifact.host_steps import source_name
from tkc.artifact.manifest import Argument, Parameter, TensorMap

_MAP_WORDS = 16


class CalleePrinter(PlanPrinter):
    @property
    def name(self) -> str:
        return source_name(self.kernel.name)

    @property
    def outputs(self) -> Sequence[str]:
        return ()

    def add_parameter(self, parameter: Parameter) -> None:
        super().add_parameter(parameter)
        if self._is_whole(parameter):
            whole = f"tkc_whole_of({self.value(parameter.name)})"
            self.leaves[parameter.name] = self.leaves[f"{parameter.name}.ptr"] = whole

    def read_generics(self) -> Iterator[str]:
        for generic in self.kernel.generics:
            if len(generic.values) == 1:
                slot = self.slots[generic.name]
                yield f"call->slots[{slot}] = {bits(generic.values[0])}, call->chosen[{slot}] = 0;"
                yield f'call->origins[{slot}] = "";'

    def statement(self, step: steps.Step) -> Iterator[str]:
        if not (isinstance(step, steps.Read | steps.Convert) and self._is_whole(step.parameter)):
            yield from super().statement(step)

    def launch(self, arguments: Sequence[Argument | TensorMap]) -> str:
        layout = "".join("m" if isinstance(each, TensorMap) else "w" for each in arguments)
        self.define.reserve("ARGUMENTS", len(layout))
        self.define.reserve("ARGUMENT_WORDS", layout.count("w") + _MAP_WORDS * layout.count("m"))
        return f"tkc_keep_launch(call, all, {string(layout)})"

    def _is_whole(self, parameter: Parameter) -> bool:
        return parameter.kind != "tensor" and self.passed[parameter.name].member != "real"
