"""Check that an op's steps name only what is bound by then, so that a launcher need not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NoReturn, assert_never

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Expression, leaves
from tkc.artifact.manifest import ELEMENT_BYTES, Body, KernelSpec, OpSpec
from tkc.support.errors import ArtifactError
from tkc.support.records import record

_MOST_AXES = 8


@record
class _Bound:
    integers: set[str]
    bases: set[str]

    def copy(self) -> _Bound:
        return _Bound(set(self.integers), set(self.bases))


def check_steps(
    op: OpSpec, body: Body, integers: set[str], callees: Mapping[str, KernelSpec], place: str
) -> None:
    """`integers` are the leaves that the op's signature binds."""
    present = [each for each in (*op.params, *op.results) if each.name not in body.absent]
    bases = {each.name for each in present if each.kind == "tensor"}
    passed = {each.name for each in present if each.kind != "tensor"}
    own = {name: x for name, x in callees.items() if x.entries[0].target == body.target}
    _Checker(own, passed, integers | bases, place).steps(body.steps, _Bound(set(integers), bases))


@record
class _Checker:
    callees: Mapping[str, KernelSpec]
    passed: set[str]
    fixed: set[str]  # no step may set these
    place: str

    def steps(self, steps: host.Steps, bound: _Bound) -> None:
        for step in steps:
            match step:
                case host.Let(name, value):
                    self._read([value], bound)
                    self._set(name, bound.integers)
                case host.Require(condition):
                    self._read([condition, *step.values.values()], bound)
                case host.Allocate(name, size, keep):
                    self._read([size], bound)
                    self._known(keep, bound.bases, "base")
                    self._set_base(name, bound)
                case host.Alias(name, base):
                    self._known([base], bound.bases, "base")
                    self._set_base(name, bound)
                case host.Call():
                    self._call(step, bound)
                case host.Serialize():
                    pass
                case host.If(condition, then, otherwise):
                    self._read([condition], bound)
                    self.steps(then, first := bound.copy())
                    self.steps(otherwise, second := bound.copy())
                    bound.integers.update(first.integers & second.integers)
                    bound.bases.update(first.bases & second.bases)
                case host.For(name, start, stop, stride, body):
                    self._read([start, stop, stride], bound)
                    self._set(name, (inner := bound.copy()).integers)
                    self.steps(body, inner)
                case _:
                    assert_never(step)

    def _call(self, call: host.Call, bound: _Bound) -> None:
        self._known([call.callee], self.callees, "callee of its target")
        self._known(call.args, [p.name for p in self.callees[call.callee].params], "parameter")
        for operand in call.args.values():
            match operand:
                case host.View(base, element, offset, shape, strides):
                    self._known([base], bound.bases, "base")
                    self._known([element], ELEMENT_BYTES, "type")
                    self._read([offset, *shape, *strides], bound)
                    if not len(shape) == len(strides) <= _MOST_AXES:
                        self._refuse(f"has a view of `{base}` with a wrong number of axes")
                case host.Integer(value):
                    self._read([value], bound)
                case host.Passed(name):
                    self._known([name], self.passed, "scalar or pointer")

    def _read(self, formulas: Iterable[Expression], bound: _Bound) -> None:
        self._known((str(x) for each in formulas for x in leaves(each)), bound.integers, "integer")

    def _set_base(self, name: str, bound: _Bound) -> None:
        self._set(name, bound.bases)
        bound.integers.add(f"{name}.ptr")

    def _set(self, name: str, variables: set[str]) -> None:
        if name in self.fixed:
            self._refuse(f"sets `{name}`, which belongs to the signature")
        variables.add(name)

    def _known(self, names: Iterable[str], known: Iterable[str], noun: str) -> None:
        for name in names:
            if name not in known:
                self._refuse(f"reads `{name}`, which is not a known {noun}")

    def _refuse(self, problem: str) -> NoReturn:
        raise ArtifactError(f"`{self.place}` {problem}")
