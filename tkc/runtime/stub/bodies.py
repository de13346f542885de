"""Print the steps of an op's body as Python. It does what `expansion` does, or declines.

The stub takes plain values, whatever framework they came from, and gives the size of the workspace
and the calls. Those become launches once each *allocation* has an address: the workspace, which is
number 0, each array parameter, and each result. So a call that differs only in its addresses need
not follow the steps again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, assert_never

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Address, Expression, Name, leaves
from tkc.artifact.manifest import ELEMENT_BYTES, FLOAT_TYPES, Body, OpSpec
from tkc.runtime import expansion
from tkc.runtime.binding import Binding
from tkc.runtime.device import Array, Packed
from tkc.runtime.dispatch import Dispatcher
from tkc.runtime.elements import round_float
from tkc.runtime.stub.callees import Callee
from tkc.runtime.stub.code import Code
from tkc.support.errors import LaunchError

_REMEMBERED_CALLS = 16  # few, since each holds all its launches
_REMEMBERED_BLOCKS, _REMEMBERED_REALS = 4096, 256
_SIZES = 1 << 63  # a size or a named integer must fit 64 bits

_place = functools.lru_cache(_REMEMBERED_BLOCKS)(expansion.place)
_Numbers = tuple[int, ...]
# `Callee.pack`, the allocation that each of its arrays lies in, and its arguments.
_Call = tuple[Callable[[_Numbers, tuple[Any, ...]], Packed | None], _Numbers, tuple[Any, ...]]


class Calls:
    """What one call of an op comes to."""

    def __init__(self, workspace_bytes: int, calls: list[_Call]) -> None:
        self.workspace_bytes, self._calls = workspace_bytes, calls
        self._latest: tuple[_Numbers, list[Packed | None]] = (), [None] * len(calls)

    def launches(self, addresses: _Numbers) -> list[Packed] | None:
        """With the allocations at these addresses. None if a launch is refused."""
        before, launches = self._latest
        if addresses != before:
            pairs = enumerate(zip(before, addresses, strict=False))
            unmoved = {number for number, (old, new) in pairs if old == new}
            launches, address_of = launches.copy(), addresses.__getitem__
            try:
                for position, (pack, allocations, arguments) in enumerate(self._calls):
                    if not (before and unmoved.issuperset(allocations)):
                        launches[position] = pack(tuple(map(address_of, allocations)), arguments)
            except LaunchError:
                return None
            self._latest = addresses, launches
        return list(filter(None, launches))


class BodyStub:
    """For one body on one GPU, and for calls that pass arrays for the same pointers as this one.

    `follow` takes the integers that `integers` names in the scope, the `hex()` of each of `reals`,
    and the layout of each of `pointers`. It gives `Calls`, or False.
    """

    def __init__(
        self, op: OpSpec, body: Body, binding: Binding, callees: Callable[[str], Dispatcher]
    ) -> None:
        printer = _Printer(op, body, binding, callees)
        self.allocations = printer.allocations  # the names of those after the workspace
        given = {*binding.scope, *body.constants, *(f"{each.name}.ptr" for each in op.results)}
        self.integers = [name for name in printer.integers if name in given]
        self.reals, self.pointers = list(printer.reals), list(printer.layouts)
        variables = [printer.integers[name] for name in self.integers]
        variables += [*printer.reals.values(), *printer.layouts.values()]
        try:
            stub = printer.code.finish(", ".join(variables))
        except SyntaxError:  # the steps nest deeper than Python allows
            stub = _decline
        self.follow = functools.lru_cache(_REMEMBERED_CALLS)(stub)

    def calls(self, binding: Binding, results: Mapping[str, Array]) -> Calls | None:
        scope = binding.scope | {f"{name}.ptr": array.address for name, array in results.items()}
        arrays = (binding.arrays[name] for name in self.pointers)
        found: Calls | None = self.follow(
            *[scope[name] for name in self.integers],
            *[float(scope[name]).hex() for name in self.reals],
            *[(array.element, array.shape, array.strides) for array in arrays],
        )
        return found or None


def _decline(*values: Any) -> bool:
    return False


class _Base(NamedTuple):
    allocation: str
    offset: str  # in bytes
    block: str  # of the workspace, or None


class _Printer:
    """A base that steps set has three variables: its allocation, its offset and its block."""

    def __init__(
        self, op: OpSpec, body: Body, binding: Binding, callees: Callable[[str], Dispatcher]
    ) -> None:
        self.code = code = Code({})
        self._dispatcher, self._binding = callees, binding
        self._callees: dict[tuple[object, ...], Callee] = {}
        settings = {**body.generics, **body.constants}
        self._types = {p.name: str(settings.get(p.type, p.type)) for p in op.params}
        self._scalars = {p.name for p in op.params if p.kind == "scalar"}
        # The variable that holds each.
        self.integers: dict[str, str] = {}
        self.reals: dict[str, str] = {}
        self.layouts: dict[str, str] = {}
        self.allocations = [*binding.arrays, *(each.name for each in op.results)]
        self._bases = {
            name: _Base(str(number), "0", "None") for number, name in enumerate(self.allocations, 1)
        }
        setters = (x for x in host.walk(body.steps) if isinstance(x, host.Allocate | host.Alias))
        self._moving = dict.fromkeys(step.name for step in setters)
        for name in self._moving:
            first = self._bases.get(name, _Base("0", "0", "None"))
            self._bases[name] = _Base(*map(code.assign, first))
        code.line("size = iterations = 0")
        code.line("calls = []")
        self.steps(body.steps)
        code.line(f"return {code.constant(Calls)}(size, calls)")

    def variable(self, name: str) -> str:
        if name not in self.integers:
            self.integers[name] = self.code.variable()
        return self.integers[name]

    def value(self, expression: Expression) -> str:
        """Steps assign to variables again and again, so nothing is folded or known."""
        self.code.scope |= {str(leaf): self.leaf(leaf) for leaf in leaves(expression)}
        return self.code.value(expression)

    def values(self, expressions: Sequence[Expression]) -> str:
        return _tuple([self.value(each) for each in expressions])

    def leaf(self, leaf: Expression) -> str:
        if not isinstance(leaf, Address) or leaf.tensor not in self._moving:
            return self.variable(str(leaf))
        given = [self.variable(str(Address(name))) for name in self.allocations]
        addresses, base = _tuple([str(expansion.MADE_UP_ADDRESS), *given]), self._bases[leaf.tensor]
        return f"({addresses}[{base.allocation}] + {base.offset})"

    def steps(self, steps: host.Steps) -> None:
        for step in steps:
            self.step(step)
        if not steps:
            self.code.line("pass")

    def step(self, step: host.Step) -> None:
        code = self.code
        match step:
            case host.Let(name, value):
                code.line(f"{self.variable(name)} = {self.value(value)}")
                code.decline_if(f"not -{_SIZES} <= {self.variable(name)} < {_SIZES}")
            case host.Require(condition):
                code.decline_if(f"not {self.value(condition)}")
            case host.Allocate():
                self.allocate(step)
            case host.Alias(name, base):
                code.line(f"{_tuple(self._bases[name])} = {_tuple(self._bases[base])}")
            case host.Call():
                self.call(step)
            case host.Serialize():
                code.line("return False")  # it is rare, so the long way will do
            case host.If(condition, then, otherwise):
                with code.block(f"if {self.value(condition)}"):
                    self.steps(then)
                with code.block("else"):
                    self.steps(otherwise)
            case host.For(name, start, stop, stride, body):
                indices = code.assign(f"range{self.values((start, stop, stride))}")
                code.line(f"iterations += len({indices})")
                code.decline_if(f"iterations > {host.MOST_ITERATIONS}")
                with code.block(f"for {self.variable(name)} in {indices}"):
                    self.steps(body)
            case _:
                assert_never(step)

    def allocate(self, step: host.Allocate) -> None:
        code, base = self.code, self._bases[step.name]
        kept = _tuple([self._bases[each].block for each in step.keep])
        block = f"{code.constant(_place)}({self.value(step.bytes)}, {kept})"
        code.line(f"{base.offset}, stop = {base.block} = {block}")
        code.line(f"{base.allocation} = 0")
        code.decline_if(f"stop >= {_SIZES}")
        code.line("if stop > size: size = stop")

    def call(self, step: host.Call) -> None:
        operands = [self.operand(each) for each in step.args.values()]
        key = step.callee, *step.args, *(kind for kind, _ in operands)
        if key not in self._callees:
            dispatcher = self._dispatcher(step.callee)
            self._callees[key] = Callee(dispatcher, tuple(step.args), self._binding.gpu)
        pack = self.code.constant(self._callees[key].pack)
        bases = (self.base_of(each) for each in step.args.values())
        allocations = _tuple([base.allocation for base in bases if base])
        arguments = _tuple([text for _, text in operands])
        self.code.line(f"calls.append(({pack}, {allocations}, {arguments}))")

    def base_of(self, operand: host.Operand) -> _Base | None:
        if isinstance(operand, host.Passed):
            return self._bases.get(operand.name)
        return self._bases[operand.base] if isinstance(operand, host.View) else None

    def operand(self, operand: host.Operand) -> tuple[object, str]:
        """Its kind, which for an array is its element type, and its text."""
        code = self.code
        match operand:
            case host.View(base, element, offset, shape, strides):
                start = (
                    f"{self._bases[base].offset} + {self.value(offset)} * {ELEMENT_BYTES[element]}"
                )
                layout = f"({code.constant(element)}, {self.values(shape)}, {self.values(strides)})"
                return element, f"({start}, {layout})"
            case host.Integer(value):
                return int, self.value(value)
            case host.Real(real):
                return float, code.constant(float(real).hex())
            case host.Passed(name):
                return self.passed(name)
            case _:
                assert_never(operand)

    def passed(self, name: str) -> tuple[object, str]:
        code = self.code
        if name in self._binding.arrays:
            layout = self.layouts.setdefault(name, code.variable())
            return self._types[name], f"(0, {layout})"
        if name not in self._scalars or self._types[name] not in FLOAT_TYPES:
            return int, self.value(Name(name))
        real = self.reals.setdefault(name, code.variable())
        return float, f"{code.constant(_rounded)}({real}, {code.constant(self._types[name])})"


@functools.lru_cache(_REMEMBERED_REALS)
def _rounded(real: str, element: str) -> str:
    return round_float(float.fromhex(real), element).hex()


def _tuple(items: Sequence[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
