"""An op's plan as C. Its call is bound as a kernel's is, and each of its bodies is a function.

    out = empty((n,), f32)      TKC_TRY(tkc_allocate(call, bases, 1, ...));
    fill(out)                   words[0] = ...;    the address of `out`, its shape and its strides
                                TKC_TRY(tkc_call_kernel(call, site, words));

The steps were checked when the manifest was read, so every name has been set where it is used.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import assert_never

from tkc.artifact import host_steps as host
from tkc.artifact.c.callees import CalleePrinter
from tkc.artifact.c.formulas import c_expression, c_size
from tkc.artifact.c.interface import Interface
from tkc.artifact.c.plans import PlanPrinter, block
from tkc.artifact.c.spelling import braces, real, setting, string
from tkc.artifact.c.tables import Definitions, SourceTable
from tkc.artifact.expressions import Constant, Expression
from tkc.artifact.manifest import ELEMENT_BYTES, FLOAT_TYPES, Body, OpSpec, Parameter
from tkc.artifact.plan import result_steps
from tkc.artifact.steps import Run, Step

_CHECK_DEFINED = "TKC_TRY(tkc_check_defined(call));"


class OpPrinter(PlanPrinter):
    def __init__(
        self,
        interface: Interface,
        define: Definitions,
        source: SourceTable,
        callees: Mapping[str, CalleePrinter],
    ) -> None:
        super().__init__(interface, define, source)
        self.callees = callees

    def statement(self, step: Step) -> Iterator[str]:
        if not isinstance(step, Run):
            yield from super().statement(step)
            return
        op = self.kernel
        assert isinstance(op, OpSpec)
        yield from self.statements(result_steps(op))
        yield from block("call->is_plan", self.fill_outputs())
        tensors = [p for p in self.interface.parameters if p.kind == "tensor"]
        positions = {name: position for position, name in enumerate(self.passed)}
        rows = [braces(string(p.name), positions[p.name], int(p in op.results)) for p in tensors]
        body = self.define.function("int", _BodyPrinter(self, step.body).function(tensors))
        passed = self.define.array("tkc_passed_tensor", rows)
        yield f"return tkc_follow(call, {body}, {passed}, {len(rows)});"


class _BodyPrinter:
    def __init__(self, op: OpPrinter, body: Body) -> None:
        self.op, self.body, self.define = op, body, op.define
        self.leaves = dict(op.leaves)
        self.integers: dict[str, int] = {}
        self.bases: dict[str, int] = {}
        self.most_words = 1

    def function(self, tensors: list[Parameter]) -> list[str]:
        statements, planned = [], 1
        for tensor in tensors:
            address = self.leaves[f"{tensor.name}.ptr"]
            if tensor.name in self.op.outputs:
                planned += 1
                address = f"call->is_plan ? {planned} * TKC_PLANNED_ADDRESS : {address}"
            statements.append(f"bases[{self._base(tensor.name)}] = tkc_base_at({address});")
        statements += self._steps(self.body.steps)
        return [
            f"tkc_base bases[{len(self.bases) or 1}] = {{{{0, 0, 0}}}};",
            f"int64_t integers[{len(self.integers) or 1}] = {{0}}, words[{self.most_words}];",
            "(void)bases, (void)integers, (void)words;",
            *statements,
            "return tkc_check_defined(call);",
        ]

    def _base(self, name: str) -> int:
        position = self.bases.setdefault(name, len(self.bases))
        self.leaves[f"{name}.ptr"] = f"bases[{position}].address"
        return position

    def _integer(self, name: str) -> str:
        self.leaves[name] = f"integers[{self.integers.setdefault(name, len(self.integers))}]"
        return self.leaves[name]

    def _size(self, expression: Expression) -> str:
        return c_size(expression, self.leaves)

    def _steps(self, steps: host.Steps) -> list[str]:
        return [statement for step in steps for statement in self._step(step)]

    def _step(self, step: host.Step) -> Iterator[str]:
        """An expression with no value gives 0. The next step that would act on that refuses."""
        match step:
            case host.Let(name, value):
                size = self._size(value)
                yield f"{self._integer(name)} = {size};"
            case host.Require(condition):
                yield from block(
                    f"!tkc_wide({c_expression(condition, self.leaves)})", self._refusal(step)
                )
            case host.Allocate(name, size, keep):
                kept = self.define.array("int", (self.bases[each] for each in keep))
                wanted = f"{self._size(size)}, {kept}, {len(keep)}"
                yield f"TKC_TRY(tkc_allocate(call, bases, {self._base(name)}, {wanted}));"
            case host.Alias(name, base):
                yield f"bases[{self._base(name)}] = bases[{self.bases[base]}];"
            case host.Call():
                yield from self._call(step)
            case host.Serialize():
                yield "call->run->is_serial = true;"
            case host.If(condition, then, otherwise):
                test = f"tkc_wide({c_expression(condition, self.leaves)})"
                yield from block(test, self._steps(then))
                if otherwise:
                    yield from ("else {", *_indented(self._steps(otherwise)), "}")
            case host.For():
                yield from ("{", *_indented(list(self._loop(step))), "}")
            case _:
                assert_never(step)

    def _refusal(self, step: host.Require) -> Iterator[str]:
        yield f'TKC_REFUSE(call, "%s", {string(f"at {step.place}: {step.message}")});'
        for position, (name, value) in enumerate(step.values.items()):
            opening = ", " if position else " ("
            yield f'tkc_say("%s", {string(f"{opening}{name} is ")});'
            yield f"tkc_say_integer({c_expression(value, self.leaves)});"
        if step.values:
            yield 'tkc_say(")");'
        yield _CHECK_DEFINED
        yield "return TKC_LAUNCH_ERROR;"

    def _loop(self, step: host.For) -> Iterator[str]:
        # Each loop has names of its own, so that none shadows another.
        self._integer(step.name)
        start, stop, stride, trips, trip = (
            f"{name}{self.integers[step.name]}"
            for name in ("start", "stop", "step", "trips", "trip")
        )
        for name, bound in (start, step.start), (stop, step.stop), (stride, step.step):
            yield f"const int64_t {name} = {self._size(bound)};"
        yield f"int64_t {trips} = 0;"
        yield f"TKC_TRY(tkc_count_trips(call, {start}, {stop}, {stride}, &{trips}));"
        yield f"for (int64_t {trip} = 0; {trip} < {trips}; {trip}++) {{"
        yield f"    {self.leaves[step.name]} = (int64_t)({start} + (tkc_int){trip} * {stride});"
        yield from _indented(self._steps(step.body))
        yield "}"

    def _call(self, step: host.Call) -> Iterator[str]:
        callee, operands, count = self.op.callees[step.callee], [], 0
        for parameter in callee.kernel.params:
            operand = step.args.get(parameter.name) or _default(parameter)
            if operand is None:
                operands.append(braces("TKC_ABSENT", 0, 0, 0))
            elif isinstance(operand, host.View) and parameter.kind == "tensor":
                layout = [*map(self._size, operand.shape), *map(self._size, operand.strides)]
                for position, size in enumerate(layout, count + 1):
                    yield f"words[{position}] = {size};"
                yield f"words[{count}] = (int64_t)({self._address(operand)});"
                operands.append(
                    braces("TKC_VIEW", count, setting(operand.type), len(operand.shape))
                )
                count += 1 + len(layout)
            elif callee.passed[parameter.name].member == "real":
                yield f"tkc_put_real(&words[{count}], (double){self._number(operand)});"
                operands.append(braces("TKC_REAL", count, 0, 0))
                count += 1
            else:
                yield f"tkc_put_whole(&words[{count}], {self._number(operand)});"
                operands.append(braces("TKC_WHOLE", count, 0, 0))
                count += 2
        self.most_words = max(self.most_words, count)
        self.define.reserve("OPERAND_WORDS", count)
        self.define.reserve("OPERANDS", len(operands))
        table = self.define.array("tkc_operand", operands)
        row = braces(callee.table, string(step.place), len(operands), count, table)
        yield f"TKC_TRY(tkc_call_kernel(call, {self.define.array('tkc_site', [row])}, words));"

    def _address(self, view: host.View) -> str:
        offset = f"(uint64_t){self._size(view.offset)} * {ELEMENT_BYTES[view.type]}"
        return f"bases[{self.bases[view.base]}].address + {offset}"

    def _number(self, operand: host.Operand) -> str:
        """A scalar, or the address that a pointer is given."""
        match operand:
            case host.View():
                extents = (f"tkc_wide({self._size(extent)})" for extent in operand.shape)
                return f"({' && '.join(extents) or 'true'} ? {self._address(operand)} : 0)"
            case host.Integer(value):
                return f"tkc_wide({c_expression(value, self.leaves)})"
            case host.Real(value):
                return real(value)
            case host.Passed(name):
                [own] = (p for p in self.op.kernel.params if p.name == name)
                element = self.body.generics.get(own.type, own.type)
                if own.kind == "scalar" and element in FLOAT_TYPES:
                    return f"tkc_real_of({self.leaves[name]}, {setting(element)})"
                return self.leaves[name]
            case _:
                assert_never(operand)


def _default(parameter: Parameter) -> host.Operand | None:
    match parameter.default:
        case float(value):
            return host.Real(value)
        case int(value):
            return host.Integer(Constant(value))
    return None


def _indented(statements: list[str]) -> Iterator[str]:
    return (f"    {statement}" for statement in statements)
