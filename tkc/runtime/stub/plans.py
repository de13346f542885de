"""Print the steps of a launch plan for one form of call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Generic, Protocol, TypeVar, assert_never, cast

from tkc.artifact import steps
from tkc.artifact.expressions import GRID, Address, Binary, Constant, Expression, Name
from tkc.artifact.manifest import ELEMENT_BYTES, FLOAT_TYPES, Argument, Entry, Parameter, TensorMap
from tkc.runtime.binding import Binding
from tkc.runtime.device import PackingDevice
from tkc.runtime.dispatch import Dispatcher
from tkc.runtime.elements import pack, round_float
from tkc.runtime.gpu_device import GpuDevice
from tkc.runtime.stub.code import Code

_STRUCT_CODES = {
    "bool": "?", "i8": "b", "i16": "h", "i32": "i", "i64": "q", "u8": "B", "u16": "H", "u32": "I",
    "u64": "Q", "ptr": "Q", "f16": "e", "f32": "f", "f64": "d",
}  # fmt: skip


class Arguments(Protocol):
    """Prints the steps that depend on how arguments are passed."""

    code: Code
    binding: Binding  # of a call of this form, which has passed every check
    variables: dict[str, str]  # the variable that holds each argument but None

    def read(self, parameter: Parameter) -> None: ...

    def check_distinct(self, parameter: Parameter) -> None: ...

    def check_apart(self, a: Parameter, b: Parameter) -> None: ...


_Call = TypeVar("_Call", bound=Arguments)


class Printer(ABC, Generic[_Call]):
    def __init__(self, dispatcher: Dispatcher, call: _Call, named: Iterable[str]) -> None:
        self.dispatcher, self.gpu = dispatcher, call.binding.gpu
        self.device = cast(PackingDevice, dispatcher.device)
        self.call, self.code = call, call.code
        self.bound = set(named)  # the generics and dimensions that need no deducing
        # Most entries ask for more alignment than the plan does, so these wait for the entry.
        self.alignments: list[Binary] | None = []

    def print_plan(self) -> None:
        self.run((*self.dispatcher.plan.early, self.dispatcher.plan.choose))

    @abstractmethod
    def end(self, step: steps.Launch | steps.Run) -> None:
        """Print what is done with the chosen entry, and the `return`."""

    def run(self, plan: Iterable[steps.Step]) -> None:
        for step in plan:
            match step:
                case steps.Read(parameter):
                    self.call.read(parameter)
                case steps.Convert(Parameter(name), element):
                    if element in FLOAT_TYPES and name in self.call.variables:
                        self.round(self.call.variables[name], element)
                case steps.Let(name, value):
                    self.code.let(name, value)
                case steps.Check(test):
                    self.check(test)
                case steps.Deduce():
                    self.deduce(step)
                case steps.When(test, inner):
                    if self.settle(test):
                        self.run(inner)
                case steps.Choose():
                    self.choose(step)
                case steps.Launch() | steps.Run():
                    self.end(step)
                case _:
                    assert_never(step)

    def settle(self, test: Expression | steps.OneOf) -> bool:
        """A test of the call's form."""
        if isinstance(test, steps.OneOf):
            return self.code.fold(Name(test.name)) in test.values
        value = self.code.fold(test)
        assert value is not None
        return bool(value)

    def check(self, test: steps.Test) -> None:
        match test:
            case steps.OneOf():
                if not self.settle(test):
                    self.code.line("return False")
            case steps.Distinct(parameter):
                self.call.check_distinct(parameter)
            case steps.Apart(a, b):
                self.call.check_apart(a, b)
            case Binary("==", Binary("%", Address()), Constant(0)) if self.alignments is not None:
                self.alignments.append(test)
            case _:
                self.code.require(test)

    def deduce(self, step: steps.Deduce) -> None:
        if step.name in self.bound or step.value is None:
            return
        self.bound.add(step.name)
        if step.name in self.call.binding.generics:  # its value is part of the form
            self.code.require(Binary("==", step.value, Name(step.name)))
        else:
            self.code.let(step.name, step.value)
        self.run(step.checks)

    def round(self, variable: str, element: str) -> None:
        rounding = (
            f"{self.code.constant(round_float)}(float({variable}), {self.code.constant(element)})"
        )
        largest = self.code.constant(448.0)  # any type holds this much, and `struct` rounds too
        self.code.line(f"if not -{largest} <= {variable} <= {largest}: {rounding}")

    def choose(self, step: steps.Choose) -> None:
        """The excuses are left to the long way."""
        code, alignments, self.alignments = self.code, self.alignments or [], None
        case = step.cases[tuple(code.fixed[name] for name in step.selectors)]
        self.try_each([x for x in case if x.cost is None and not x.is_excuse], step, alignments)
        if runs := steps.runs_of_one_cost(case):
            with code.from_cheapest([cost for cost, _ in runs]) as turn:
                for index, (_, positions) in enumerate(runs):
                    with code.only_if(f"{turn} == {code.constant(index)}"):
                        self.try_each([case[x] for x in positions], step, alignments)

    def try_each(
        self, candidates: Iterable[steps.Candidate], step: steps.Choose, alignments: list[Binary]
    ) -> None:
        code = self.code
        for candidate in candidates:
            code.fixed |= candidate.entry.constants
            self.run(step.setup)
            tests = [*candidate.requires, *candidate.guard]
            conditions = [x for x in map(code.condition, tests) if x != "True"]
            with code.only_if(" and ".join(conditions) or "True"):
                for alignment in alignments:
                    if not any(self.implies(each, alignment) for each in tests):
                        code.require(alignment)
                self.run(candidate.steps)

    def implies(self, condition: Expression, alignment: Expression) -> bool:
        match condition, alignment:
            case (
                Binary("==", Binary("%", x, Constant(n)), Constant(0)),
                Binary("==", Binary("%", y, Constant(m)), Constant(0)),
            ):
                return self.code.value(x) == self.code.value(y) and n % m == 0
        return False

    def fields(self, entry: Entry, stream: str) -> tuple[Any, str]:
        """The entry's launcher, and the text of what that packs."""
        grid = [self.code.value(Name(extent)) for extent in GRID]
        arguments = [self.argument(argument) for argument in entry.args]
        launcher = self.device.launcher(entry, tuple(code for code, _ in arguments), self.gpu)
        sizes = map(self.code.constant, (*entry.block, entry.shared_bytes))
        return launcher, ", ".join([*grid, *sizes, stream, *(text for _, text in arguments)])

    def argument(self, argument: Argument | TensorMap) -> tuple[str, str]:
        """The argument's `struct` code, and the text of its value."""
        if isinstance(argument, TensorMap):
            assert isinstance(self.device, GpuDevice) and self.gpu is not None
            encode = self.code.constant(self.device.driver.gpu(self.gpu).encoder(argument))
            return "128s", f"{encode}({', '.join(map(self.code.value, argument.formulas))})"
        type, text = argument.type, self.code.value(argument.value)
        if type in _STRUCT_CODES:
            return _STRUCT_CODES[type], text
        narrow = self.code.constant(lambda value: pack(round_float(float(value), type), type))
        return f"{ELEMENT_BYTES[type]}s", f"{narrow}({text})"
