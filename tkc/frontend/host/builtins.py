"""What an op may call beside kernels, ops and helpers. Any other builtin takes only constants."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Protocol

from tkc.artifact.expressions import Binary, Constant, Unary
from tkc.frontend import formulas
from tkc.frontend.errors import SourceError
from tkc.frontend.host import views
from tkc.frontend.host.steps import Steps
from tkc.frontend.host.values import (
    Extents,
    Formula,
    Function,
    Range,
    Value,
    View,
    as_formula,
    as_view,
    describe,
    integer,
)
from tkc.frontend.promotion import check_addressable
from tkc.ir.types import Number
from tkc.support.diagnostics import SourceSpan


class Site(Protocol):
    """Where a builtin is called."""

    @property
    def steps(self) -> Steps: ...
    @property
    def span(self) -> SourceSpan: ...
    def launch(self, kernel: str, /, **arguments: Value) -> None:
        """Call one of the kernels of `std/host.tk`."""


def _shape(items: tuple[Value, ...]) -> Extents:
    """`f(4, 8)` and `f((4, 8))` mean the same."""
    if len(items) == 1 and isinstance(items[0], tuple):
        items = items[0]
    return tuple(map(as_formula, items))


def _axes(items: tuple[Value, ...]) -> list[int]:
    if not all(isinstance(each, Constant) for each in _shape(items)):
        raise SourceError("an axis must be a constant")
    return [each.value for each in _shape(items) if isinstance(each, Constant)]


def _bytes(x: View) -> View:
    size = formulas.multiply(formulas.product(x.shape), Constant(x.element.size))
    return View(x.base, Number("u8"), formulas.ZERO, (size,), (formulas.ONE,))


def empty(site: Site, shape: Value, dtype: Value) -> View:
    if not isinstance(dtype, Number):
        raise SourceError(f"expected an element type, found {describe(dtype)}")
    steps, extents = site.steps, _shape((shape,))
    views.check_rank(len(extents))
    for extent in extents:
        is_valid = steps.is_natural(extent)
        steps.require(is_valid, site.span, "an extent is negative", {"it": extent})
    name, strides = steps.name("t"), tuple(map(steps.short, views.dense_strides(extents)))
    made = View(name, check_addressable(dtype), formulas.ZERO, extents, strides, frozenset({name}))
    steps.allocate(name, _bytes(made).shape[0], site.span, str(made))
    return made


def zeros(site: Site, shape: Value, dtype: Value) -> View:
    site.launch("clear", x=_bytes(made := empty(site, shape, dtype)))
    return made


def empty_like(site: Site, x: Value, dtype: Value = None) -> View:
    like = as_view(x)
    return empty(site, tuple(map(integer, like.shape)), like.element if dtype is None else dtype)


def reshape(site: Site, x: Value, *shape: Value) -> View:
    return views.reshape(site.steps, as_view(x), _shape(shape), site.span)


def permute(site: Site, x: Value, *dims: Value) -> View:
    return views.permute(as_view(x), _axes(dims))


def trans(site: Site, x: Value, *dims: Value) -> View:
    if (rank := len(as_view(x).shape)) < 2:
        raise SourceError(f"`{x}` has no two axes to swap")
    return permute(site, x, *(dims or (*range(rank - 2), rank - 1, rank - 2)))


def expand_dims(site: Site, x: Value, axis: Value) -> View:
    shape, (position,) = list(as_view(x).shape), _axes((axis,))
    if not -len(shape) - 1 <= position <= len(shape):
        raise SourceError(f"there is no axis {position} to add to `{x}`")
    shape.insert(position % (len(shape) + 1), formulas.ONE)
    return views.reshape(site.steps, as_view(x), tuple(shape), site.span)


def range_(site: Site, *bounds: Value) -> Range:
    match tuple(map(as_formula, bounds)):
        case (stop,):
            return Range(formulas.ZERO, stop, formulas.ONE)
        case (start, stop):
            return Range(start, stop, formulas.ONE)
        case (start, stop, step):
            return Range(start, stop, step)
    raise SourceError("`range` takes one, two or three integers")


def cdiv(site: Site, x: Value, div: Value) -> Value:
    return integer(site.steps.short(formulas.fold(Binary("cdiv", as_formula(x), as_formula(div)))))


def next_power_of_2(site: Site, n: Value) -> Value:
    return integer(site.steps.short(formulas.fold(Unary("next_power_of_2", as_formula(n)))))


def _extreme(symbol: str) -> Callable[..., Value]:
    def extreme(site: Site, x: Value, y: Value, *others: Value) -> Value:
        terms = map(as_formula, (x, y, *others))
        return integer(site.steps.short(reduce(lambda a, b: Binary(symbol, a, b), terms)))

    return extreme


def abs_(site: Site, x: Value) -> Value:
    return integer(site.steps.short(Binary("max", as_formula(x), Unary("-", as_formula(x)))))


def int_(site: Site, x: Value) -> Value:
    return Formula(as_formula(x))


def _table(*functions: Callable[..., Value]) -> dict[str, Function]:
    names = (function.__name__.rstrip("_") for function in functions)
    return {name: Function(name, each) for name, each in zip(names, functions, strict=True)}


METHODS = _table(reshape, permute, trans, expand_dims)
FUNCTIONS = _table(empty, zeros, empty_like, range_) | METHODS
# On constants alone, these are the kernels' own builtins.
ARITHMETIC = _table(cdiv, next_power_of_2, abs_, int_) | {
    name: Function(name, _extreme(name[:3])) for name in ("min", "max", "minimum", "maximum")
}
