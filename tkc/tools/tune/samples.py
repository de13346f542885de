"""Arguments that can tell a wrong candidate from a right one, at a case's sizes or at others.

No one set of values does. Zeros hide skipped work, negative numbers turn a logarithm into NaN,
small indices never reach the end of a row, and a long sum hides its last terms in the tolerance.
So each check has three *samples*, which `Recipe` lists. In all of them, an output that the kernel
does not read starts as something that it would not write.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tkc.artifact.expressions import evaluate, leaves
from tkc.artifact.manifest import FLOAT_TYPES, Parameter, Signature
from tkc.runtime.elements import element_name
from tkc.runtime.host_copies import aligned_empty
from tkc.runtime.kernels import Kernel
from tkc.runtime.operations import Op
from tkc.support.records import record
from tkc.tools.tune.usage import Usage

Arguments = dict[str, Any]
Shape = tuple[int, ...]
Sizes = Mapping[str, int]  # a value for each dimension and integer scalar

_PERIOD = 1_000_003  # random values repeat, to save time; a prime, so that no two rows are alike
_CORNER, _CORNER_SCALE = 8, 8.0
_PLAIN_FLOAT = 0.75  # a valid probability, rate or factor, which is neither 0 nor 1
_ROW_PADDING = 16  # elements, which keeps the alignment of rows


@record
class Case:
    """It is pickled, since the data is made in the process that uses it."""

    make: Callable[[Kernel | Op], Arguments]
    given: frozenset[str]  # the names that the user gave a value


class Recipe(Enum):
    CASE = "the case's data"
    POSITIVE = "positive data"
    CORNER = "data that is zero but for its last elements"


@record
class Sampler:
    spec: Signature
    usage: Usage
    given: frozenset[str]
    arguments: Arguments  # the case's own
    scope: Mapping[str, Any]  # what those bind

    def outline(self, sizes: Sizes) -> Arguments:
        """The arguments at `sizes`, with arrays whose memory has not been touched."""
        arguments, scope = dict(self.arguments), {**self.scope, **sizes}
        arguments |= {p.name: sizes[p.name] for p in self.spec.params if p.name in sizes}
        for parameter in self._arrays():
            name, shape = parameter.name, self.arguments[parameter.name].shape
            if parameter.kind == "tensor" and name not in self.spec.workspaces:
                shape = tuple(max(evaluate(extent, scope), 0) for extent in parameter.extents)
                scope |= {f"{name}.shape[{axis}]": extent for axis, extent in enumerate(shape)}
            arguments[name] = aligned_empty(shape, self.arguments[name].dtype)
        return arguments

    def sample(self, sizes: Sizes, recipe: Recipe) -> Arguments:
        arguments = self.outline(sizes)
        random = np.random.default_rng([abs(size) for size in sizes.values()])
        for parameter in self._arrays():
            name = parameter.name
            if name in self.spec.workspaces:
                arguments[name] = self.workspace(name, arguments[name].shape)
            elif arguments[name].size:
                self._fill(parameter, arguments, recipe, random)
        if recipe is not Recipe.CASE:
            # A condition cannot name a float, so a line claims all its values.
            scalars = (p.name for p in self.spec.params if p.kind == "scalar")
            arguments |= {x: _PLAIN_FLOAT for x in scalars if isinstance(self.scope[x], float)}
        return arguments

    def workspace(self, name: str, shape: Shape) -> NDArray[Any]:
        """It is dirty, unless the file's own kernel already needs its caller to clear it."""
        array = aligned_empty(shape, self.arguments[name].dtype)
        if name in self.given:
            array[...] = np.resize(self.arguments[name], shape)
        elif name in self.usage.accumulated or name in self.usage.synchronizing:
            array[...] = 0
        else:
            _poison(array, np.random.default_rng(0))
        return array

    def _arrays(self) -> list[Parameter]:
        present = (p for p in self.spec.params if self.arguments.get(p.name) is not None)
        return [p for p in present if p.kind != "scalar"]

    def _fill(
        self,
        parameter: Parameter,
        arguments: Arguments,
        recipe: Recipe,
        random: np.random.Generator,
    ) -> None:
        name, usage = parameter.name, self.usage
        array, own = arguments[name], self.arguments[name]
        is_float = element_name(array.dtype) in FLOAT_TYPES
        is_index = name in usage.positions and array.dtype.kind in "iu"
        # Only a tensor checks its bounds, so an invented index could take a pointer anywhere.
        unchecked = is_index and any(p.kind == "pointer" for p in self.spec.params)
        if name in usage.synchronizing or unchecked:
            _repeat(array, own)
        elif parameter.written and name not in usage.read:
            _poison(array, random)
        elif recipe is Recipe.CASE and name in self.given:
            _repeat(array, own)
        elif recipe is Recipe.CASE:
            _draw(
                array, random.standard_normal if is_float else lambda n: _digits(array, n, random)
            )
        elif is_index:
            _spread(array, self._reach(parameter, arguments), random)
        elif recipe is Recipe.POSITIVE:
            _draw(array, random.random if is_float else lambda n: _bits(array, n, random))
        else:
            array[...] = 0
            corner = array[(..., *[slice(-_CORNER, None)] * array.ndim)]
            if is_float:
                corner[...] = _extremes_last(_CORNER_SCALE * random.standard_normal(corner.shape))
            else:
                corner[...] = _bits(array, corner.size, random).reshape(corner.shape)

    def _reach(self, indices: Parameter, arguments: Arguments) -> int:
        """The extent that `indices` most likely count along: the longest that they do not have."""
        own = {leaf for extent in indices.extents for leaf in leaves(extent)}
        others = [
            length
            for each in self._arrays()
            if each.name not in self.spec.workspaces
            for extent, length in zip(each.extents, arguments[each.name].shape, strict=True)
            if extent not in indices.extents and own.isdisjoint(leaves(extent))
        ]
        return int(max(others or arguments[indices.name].shape, default=1))


def padded_copy(array: NDArray[Any], *, strided: bool) -> NDArray[Any]:
    """A copy with gaps along every axis that may have them."""
    *outer, last = array.shape
    step = 2 if strided else 1
    buffer = aligned_empty(
        (*(extent + 1 for extent in outer), last * step + _ROW_PADDING), array.dtype
    )
    buffer[...] = 0
    copy = buffer[(*map(slice, outer), slice(0, last * step, step))]
    copy[...] = array
    return copy


def _repeat(array: NDArray[Any], source: NDArray[Any]) -> None:
    """Crop `source` or repeat it, along each axis."""
    for axis, extent in enumerate(array.shape):
        if extent != source.shape[axis]:
            source = source.take(np.arange(extent), axis, mode="wrap")
    array[...] = source


def _draw(array: NDArray[Any], values: Callable[[int], NDArray[Any]]) -> None:
    array[...] = np.resize(values(min(array.size, _PERIOD)).astype(array.dtype), array.shape)


def _digits(like: NDArray[Any], count: int, random: np.random.Generator) -> NDArray[Any]:
    return random.integers(0, 2 if like.dtype == bool else 10, count)


def _bits(like: NDArray[Any], count: int, random: np.random.Generator) -> NDArray[Any]:
    """Integers from the whole of their type."""
    if like.dtype == bool:
        return _digits(like, count, random)
    return np.frombuffer(random.bytes(count * like.itemsize), like.dtype)


def _poison(array: NDArray[Any], random: np.random.Generator) -> None:
    """With every bit set, a float of any type is a NaN, and not the one that arithmetic gives."""
    if element_name(array.dtype) in FLOAT_TYPES:
        array.reshape(-1).view(np.uint8)[...] = 0xFF
    else:
        _draw(array, lambda count: _bits(array, count, random))


def _extremes_last(values: NDArray[Any]) -> NDArray[Any]:
    """Each axis ends in its least value and its greatest, which no reduction can do without."""
    for axis, extent in enumerate(values.shape):
        order = [*range(1, extent - 1), 0, extent - 1][-extent:]
        values = np.sort(values, axis).take(order, axis)
    return values


def _spread(array: NDArray[Any], reach: int, random: np.random.Generator) -> None:
    """Rising, and distinct if they can be: so they will do as indices, lengths or offsets."""
    reach = max(min(reach, np.iinfo(array.dtype).max), 1)
    values = np.sort(random.choice(reach, array.size, replace=array.size > reach))
    values[-1] = reach - 1
    array[...] = values.reshape(array.shape)
