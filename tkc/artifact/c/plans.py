"""The steps of a launch plan as C statements over the slots of a `tkc_call`.

A check is one `if`. Its message is a function apart, so that a launch runs through little code.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from tkc.artifact import steps
from tkc.artifact.c import spelling
from tkc.artifact.c.formulas import c_expression, c_size
from tkc.artifact.c.interface import Interface
from tkc.artifact.c.spelling import braces, setting, string
from tkc.artifact.c.tables import Definitions, SourceTable
from tkc.artifact.expressions import GRID, NUM_SMS, Binary, Constant, leaves
from tkc.artifact.manifest import (
    FLOAT_TYPES,
    Argument,
    Entry,
    Generic,
    Parameter,
    Setting,
    TensorMap,
)
from tkc.artifact.plan import choices, launch_plan
from tkc.artifact.steps import Message, Step

_MEMBERS = {
    NUM_SMS.name: "call->gpu.num_sms",
    steps.TARGET.name: "call->target",
    steps.SHARED_BYTES.name: "call->gpu.shared_bytes",
    steps.HAS_GRID.name: "call->has_grid",
    steps.IS_PLAN.name: "call->is_plan",
    **{name: f"call->grid[{axis}]" for axis, name in enumerate(GRID)},
}


class PlanPrinter:
    """For a kernel that has a C function. Ops and their callees change a few of its steps."""

    def __init__(self, interface: Interface, define: Definitions, source: SourceTable) -> None:
        self.kernel = kernel = interface.kernel
        self.interface, self.passed = interface, interface.passed
        self.define, self.source = define, source
        self.generics = {generic.name: generic for generic in kernel.generics}
        self.variables = [*self.generics, *(dimension.name for dimension in kernel.dimensions)]
        self.slots: dict[str, int] = {}
        self.leaves = dict(_MEMBERS)
        define.reserve("VARIABLES", len(self.variables))
        for name in self.variables:
            self._allocate(name)
            self.leaves[f"{name}.choice"] = f"call->chosen[{self.slots[name]}]"
        for index, name in enumerate(kernel.entries[0].constants):
            self.leaves[name] = f"call->entry->constants[{index}].value"
        for parameter in interface.parameters:
            self.add_parameter(parameter)

    @property
    def name(self) -> str:
        return self.kernel.name

    @property
    def outputs(self) -> Sequence[str]:
        """The tensors that a plan fills in, and does not read."""
        return self.interface.outputs

    @functools.cached_property
    def table(self) -> str:
        """The `tkc_kernel`."""
        kernel, plan = self.kernel, launch_plan(self.kernel)
        early = [*self.read_generics(), *self.statements(plan.early)]
        phases = [*early, "return tkc_check_defined(call);"], self.statements([plan.choose])
        functions = [self.define.function("int", phase) for phase in phases]
        deciding = [condition for entry in kernel.entries for condition in entry.when]
        deciding += [extent for parameter in kernel.params for extent in parameter.extents]
        deciding += [x.cost for x in kernel.entries if isinstance(x, Entry) and x.cost]
        asks_gpu = any(NUM_SMS in leaves(expression) for expression in deciding)
        row = braces(string(self.name), self.source.address, *functions, int(asks_gpu))
        return self.define.array("tkc_kernel", [row])

    def statements(self, plan: Iterable[Step]) -> Iterator[str]:
        for step in plan:
            yield from self.statement(step)

    def statement(self, step: Step) -> Iterator[str]:
        assert not isinstance(step, steps.Run)
        match step:
            case steps.Read(parameter):
                if parameter.kind != "scalar":  # which `Convert` reads, once its type is known
                    yield self._read(parameter)
            case steps.Convert():
                yield self._conversion(step)
            case steps.Let(name, value):
                if name not in self.leaves:
                    self._allocate(name)
                yield f"{self.leaves[name]} = {c_size(value, self.leaves)};"
            case steps.Check(test, message):
                yield self._check(self._test(test), message)
            case steps.Deduce(name):
                yield from block(f"!call->origins[{self.slots[name]}]", self._deduction(step))
            case steps.When(test, inner):
                if inner and (condition := self._test(test)) != "false":
                    yield from block(condition, self.statements(inner))
            case steps.Choose():
                yield from self._choice(step)
            case steps.Launch():
                yield from self._launch(step)
            case _:
                assert_never(step)

    def read_generics(self) -> Iterator[str]:
        for generic in self.kernel.generics:
            if generic.name in self.passed:
                yield from self._read_generic(generic)

    def launch(self, arguments: Sequence[Argument | TensorMap]) -> str:
        """What to do with `all`, which has the address of each argument."""
        return "tkc_launch(call, all)"

    def fill_outputs(self) -> Iterator[str]:
        for p in self.interface.parameters:
            if p.name in self.outputs:
                element = self.leaves.get(p.type, setting(p.type))
                layout = f"{len(p.extents)}, &{self.leaves[f'{p.name}.shape[0]']}"
                yield f"tkc_fill_tensor({self.value(p.name)}, {element}, {layout});"

    def _allocate(self, name: str) -> None:
        self.slots[name] = len(self.slots)
        self.leaves[name] = f"call->slots[{self.slots[name]}]"
        self.define.reserve("SLOTS", len(self.slots))

    def add_parameter(self, parameter: Parameter) -> None:
        name, leaves, axes = parameter.name, self.leaves, range(len(parameter.extents))
        layout = (f"{name}.{field}[{axis}]" for field in ("shape", "strides") for axis in axes)
        for each in name, *layout:
            self._allocate(each)
        if parameter.kind != "scalar" or self.passed[name].type.startswith("uint"):
            leaves[name] = leaves[f"{name}.ptr"] = f"(uint64_t){leaves[name]}"  # a slot is signed
        is_null = f"!{self.value(name)}.pointer"
        leaves[f"{name} is None"] = is_null if parameter.optional else "false"
        leaves[f"{name}.is_array"] = "false"
        if parameter.kind == "tensor":
            tensor = self._tensor(name)
            zeros = (f"!{leaves[f'{name}.shape[{axis}]']}" for axis in axes)
            leaves[f"{name}.is_array"] = self._is_wanted(parameter)
            leaves[f"{name}.dtype"], leaves[f"{name}.rank"] = f"{tensor}->dtype", f"{tensor}->rank"
            leaves[f"{name}.is_writable"] = "true"
            leaves[f"{name}.is_empty"] = f"({' || '.join(zeros)})"

    def _is_wanted(self, parameter: Parameter) -> str:
        """Whether an array must be read: it is neither None nor a result of a plan."""
        is_result = "call->is_plan" if parameter.name in self.outputs else "false"
        return f"!({self.leaves[f'{parameter.name} is None']} || {is_result})"

    def value(self, name: str) -> str:
        return f"call->values[{list(self.passed).index(name)}]"

    def _tensor(self, name: str) -> str:
        return f"((const tkc_tensor *){self.value(name)}.pointer)"

    def _read_generic(self, generic: Generic) -> Iterator[str]:
        name, passing = generic.name, self.passed[generic.name]
        value, slot = self.value(name), self.slots[name]
        shown = passing.shown.format(value=value)
        for index, choice in enumerate(generic.values):
            matches = f"{value}.integer == {bits(choice)}"
            if passing.member == "pointer":
                matches = f"!strcmp({shown}, {string(str(choice))})"
            chosen = f"call->slots[{slot}] = {bits(choice)}, call->chosen[{slot}] = {index}"
            yield f"if ({matches}) {chosen}; else"
        words = f'TKC_NOT_A_CHOICE "`" {passing.format} "`"'
        wanted = f"{string(name)}, {string(choices(generic))}"
        yield f"return TKC_REFUSE(call, {words}, {wanted}, {shown});"
        yield f'call->origins[{slot}] = "";'

    def _check(self, condition: str, message: Message) -> str:
        return f"if (!({condition})) return tkc_report(call, {self._wording(message)});"

    def _read(self, parameter: Parameter) -> str:
        name, rank = parameter.name, len(parameter.extents)
        given = f"{string(name)}, {self._tensor(name)}, {rank}, {self._is_wanted(parameter)}"
        return f"TKC_TRY(tkc_read_array(call, {given}, &call->slots[{self.slots[name]}]));"

    def _conversion(self, step: steps.Convert) -> str:
        """A float's slot holds its bits, ready to pass."""
        name = step.parameter.name
        value, slot = self.value(name), f"call->slots[{self.slots[name]}]"
        if step.element in FLOAT_TYPES:
            rounding = f"tkc_round({value}.real, {setting(step.element)}, &{slot})"
            return self._check(rounding, step.overflow)
        if self.passed[name].member == "real":
            return f"TKC_TRY(tkc_read_whole_number(call, {string(name)}, {value}.real, &{slot}));"
        return f"{slot} = {value}.integer;"

    def _deduction(self, step: steps.Deduce) -> Iterator[str]:
        slot, generic = self.slots[step.name], self.generics.get(step.name)
        values = list(map(bits, generic.values)) if generic else []
        found = c_size(step.value, self.leaves) if step.value else values[0]
        yield f"call->slots[{slot}] = {found};"
        for index, value in reversed(list(enumerate(values))):
            yield f"if (call->slots[{slot}] == {value}) call->chosen[{slot}] = {index};"
        yield f"call->origins[{slot}] = {string(step.origin)};"
        yield from self.statements(step.checks)

    def _choice(self, step: steps.Choose) -> Iterator[str]:
        for key, case in step.cases.items():
            rows = [self._candidate(step, each) for each in case]
            numbers = (self.source.targets.index(x) if isinstance(x, str) else x for x in key)
            pairs = zip(step.selectors, numbers, strict=True)
            tests = (f"({self.leaves[name]}) == {number}" for name, number in pairs)
            table = self.define.array("tkc_candidate", rows)
            yield f"if ({' && '.join(tests)}) return tkc_choose(call, {table}, {len(rows)});"
        yield f"return tkc_report(call, {self._wording(step.no_case)});"

    def _candidate(self, step: steps.Choose, candidate: steps.Candidate) -> str:
        tests = list(self.statements(step.setup))
        for test, message in candidate.requires.items():
            unmet = f"call->unmet = {self._wording(message)}"
            tests.append(f"if (!tkc_wide({self._test(test)})) return {unmet}, false;")
        tests += [f"if (!tkc_wide({self._test(test)})) return false;" for test in candidate.guard]
        applies = self.define.function("bool", [*tests, "return true;"])
        body = [*self.statements(candidate.steps), "return TKC_SUCCESS;"]
        run = self.define.function("int", body)
        cost = "NULL"
        if candidate.cost is not None:
            formula = c_size(candidate.cost, self.leaves)
            cost = self.define.function("int64_t", [f"return {formula};"])
        entry = self.source.position(candidate.entry)
        return braces(entry, int(candidate.is_excuse), cost, applies, run)

    def _launch(self, step: steps.Launch) -> Iterator[str]:
        yield "TKC_TRY(tkc_check_defined(call));"
        yield from block("call->is_plan", [*self.fill_outputs(), "return tkc_fill_plan(call);"])
        # Every host is little-endian, so a narrow argument is the start of its 64-bit value.
        values, maps, addresses = [], [], []
        for index, argument in enumerate(step.entry.args):
            formulas = argument.formulas
            if argument.type == "bool":
                formulas = (Binary("!=", formulas[0], Constant(0)),)
            parts = (f"(uint64_t){self._test(formula)}" for formula in formulas)
            values.append(f"uint64_t a{index}[] = {braces(*parts)};")
            addresses.append(f"&m{index}" if isinstance(argument, TensorMap) else f"a{index}")
            if isinstance(argument, TensorMap):
                row = braces(*argument.modes, len(argument.box), braces(*argument.box))
                table = self.define.array("tkc_map", [row])
                maps.append(f"tkc_aligned_map m{index};")
                maps.append(f"TKC_TRY(tkc_encode_map(call, {table}, a{index}, &m{index}));")
        launch = [*values, "TKC_TRY(tkc_check_defined(call));", *maps]
        launch += (
            f"void *all[] = {braces(*addresses, 'NULL')};",
            f"return {self.launch(step.entry.args)};",
        )
        yield from block(self._test(step.condition), launch)

    def _test(self, test: steps.Test) -> str:
        match test:
            case steps.OneOf(name, values):
                tests = (f"{self.leaves[name]} == {setting(value)}" for value in values)
                return " || ".join(tests) or "false"
            case steps.Distinct(array):
                return f"!tkc_repeats({self._tensor(array.name)})"
            case steps.Apart(a, b):
                return f"!tkc_overlap_in_part({self._tensor(a.name)}, {self._tensor(b.name)})"
            case _:
                return c_expression(test, self.leaves)

    def _wording(self, message: Message) -> str:
        return self.define.function("TKC_COLD void", [f"{self._part(part)};" for part in message])

    def _part(self, part: steps.Part) -> str:
        if isinstance(part, str | steps.Phrase):
            return f'tkc_say("%s", {string(part if isinstance(part, str) else part.c)})'
        name = part.name
        if isinstance(part, steps.Origin):
            if name not in self.variables:
                return self._part(part.otherwise)
            origin = f"call->origins[{self.slots[name]}]"
            deduced = f"tkc_say({string(part.deduced)}, {origin})"
            return f"if (*{origin}) {deduced}; else {self._part(part.otherwise)}"
        strides = f"&{self.leaves.get(f'{name}.strides[0]')}"
        match part.style:
            case "number" | "integer":
                return f"tkc_say_integer({self.leaves[name]})"
            case "address":
                return f'tkc_say("0x%" PRIx64, (uint64_t){self.leaves[name]})'
            case "element":
                return f'tkc_say("%s", tkc_element_of({self.leaves[name]})->name)'
            case "generic":
                texts = [string(str(value)) for value in self.generics[name].values]
                table = self.define.array("char *const", texts)
                return f'tkc_say("%s", {table}[{self.leaves[f"{name}.choice"]}])'
            case "target":
                return 'tkc_say("%s", call->kernel->source->targets[call->target])'
            case "real":
                return f'tkc_say("%.9g", {self.value(name)}.real)'
            case "side":
                return f'tkc_say({self.leaves[f"{name} is None"]} ? "None" : "present")'
            case "presence":
                return f'tkc_say({self.leaves[f"{name} is None"]} ? "= None" : "present")'
            case "shape":
                return f"tkc_say_shape({self._tensor(name)})"
            case "strides":
                return f'tkc_say_list("strides", {strides}, {self.leaves[f"{name}.rank"]})'
            case "repetition":
                return f"tkc_say_repetition({self._tensor(name)}, {strides})"
            case _:
                assert_never(part.style)


def block(condition: str, statements: Iterable[str]) -> list[str]:
    return [f"if ({condition}) {{", *(f"    {statement}" for statement in statements), "}"]


def bits(value: Setting) -> str:
    """What the slot of a generic holds."""
    if isinstance(value, float):
        return spelling.real_bits(value)
    return setting(value) or "INT64_MIN"  # which no type and no extent matches
