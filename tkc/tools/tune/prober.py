"""Run a winner on arguments other than its case's, to find those that its line may claim."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations

from tkc.artifact.manifest import Artifact, Parameter, Signature
from tkc.runtime.binding import Binding
from tkc.support.records import record
from tkc.tools.tune.ranges import Axis, Box, widest_box
from tkc.tools.tune.samples import Sizes
from tkc.tools.tune.supervisor import PATIENT, Supervisor


@record
class Prober:
    bench: Supervisor
    artifact: Artifact
    tolerance: float | None
    say: Callable[[str], None]

    def conditions(
        self, spec: Signature, binding: Binding, axes: Mapping[str, Axis], peers: Sequence[Sizes]
    ) -> list[str] | None:
        """What a line must ask of the arguments. None if not even the case passes."""
        case = {name: axis.value for name, axis in axes.items()}
        if not self.passes(case):
            return None
        box = widest_box(axes, peers, self)
        conditions = list(_bounds(axes, box))
        largest = {name: box[name][1] for name, axis in axes.items() if axis.is_size}
        dense = list(_density(spec, binding))
        if dense and not self.passes(case | largest, padded=True):
            conditions += dense
        for source, output in _shareable(spec, binding):
            place = f"one array as `{source.name}` and `{output.name}`"
            if not self._survives(place, "probe_in_place", source.name, output.name):
                conditions.append(_apart(source, output))
        return conditions

    def first_admitted(self, choices: Sequence[Sizes]) -> Sizes | None:
        found: Sizes | None = self.bench.call(
            "first_admitted", self.artifact, choices, patience=PATIENT
        )
        return found

    def passes(self, sizes: Sizes, *, padded: bool = False) -> bool:
        place = " ".join(f"{name}={size}" for name, size in sizes.items()) or "the case"
        strides = " with padded strides" if padded else ""
        return self._survives(place + strides, "probe", sizes, padded)

    def _survives(self, place: str, probe: str, *details: object) -> bool:
        arguments = self.artifact, self.tolerance, *details
        if failure := self.bench.attempt(probe, *arguments, patience=PATIENT):
            self.say(f"  left out: {place}: {failure}")
        return not failure


def _bounds(axes: Mapping[str, Axis], box: Box) -> Iterator[str]:
    for name, (low, high) in box.items():
        if low == high:
            yield f"{name} == {low}"
        elif (low, high) != axes[name].whole:
            yield f"{name} >= {low} and {name} <= {high}"


def _density(spec: Signature, binding: Binding) -> Iterator[str]:
    """The conditions under which no tensor has gaps."""
    for parameter in (each for each in spec.params if each.name in binding.arrays):
        name, rank = parameter.name, len(parameter.extents)
        for axis in range(rank if parameter.strided else rank - 1):
            inner = " * ".join(f"{name}.shape[{each}]" for each in range(axis + 1, rank))
            yield f"{name}.strides[{axis}] == {inner or 1}"


def _shareable(spec: Signature, binding: Binding) -> Iterator[tuple[Parameter, Parameter]]:
    """Each input and output that a caller could pass as one array."""
    arrays = [p for p in spec.params if p.name in binding.arrays and p.name not in spec.workspaces]
    for source, output in permutations(arrays, 2):
        a, b = binding.arrays[source.name], binding.arrays[output.name]
        if output.written and not source.written and (a.element, a.shape) == (b.element, b.shape):
            yield source, output


def _apart(*parameters: Parameter) -> str:
    return " != ".join(p.name if p.kind == "pointer" else f"{p.name}.ptr" for p in parameters)
