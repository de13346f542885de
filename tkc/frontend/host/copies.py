"""The copies that keep an op's results dense, and apart from its parameters and each other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Name
from tkc.frontend.formulas import ONE, ZERO, add, compare, is_true, multiply, product
from tkc.frontend.host import builtins, views
from tkc.frontend.host.builtins import Site
from tkc.frontend.host.values import Value, View, integer
from tkc.ir.types import Number

_COPIED_AXES = 4  # of `copy` in `std/host.tk`; a loop goes over any more


def copy(site: Site, x: View, base: str) -> None:
    """Fill the dense tensor at `base`."""
    axes = [axis for axis in zip(x.shape, x.strides, strict=True) if axis[0] != ONE]
    shape, strides = zip(*[(ONE, ONE)] * (_COPIED_AXES - len(axes)), *axes, strict=True)
    bits = Number(f"u{8 * x.element.size}")
    source = View(x.base, bits, x.offset, shape, strides)
    _fill(site, source, View(base, bits, ZERO, shape, views.dense_strides(shape)))


def _fill(site: Site, source: View, target: View) -> None:
    if len(source.shape) == _COPIED_AXES:
        flat = replace(target, shape=(product(target.shape),), strides=(ONE,))
        site.launch("copy", source=source, target=flat)
        return
    index = site.steps.name("i")

    def row(x: View) -> View:
        offset = site.steps.short(add(x.offset, multiply(Name(index), x.strides[0])))
        return View(x.base, x.element, offset, x.shape[1:], x.strides[1:])

    with site.steps.nested() as body:
        _fill(site, row(source), row(target))
    site.steps.emit(host.For(index, ZERO, source.shape[0], ONE, tuple(body)))


def as_results(
    site: Site, returned: Sequence[View], given: Iterable[Value], steps: host.Steps
) -> Iterator[View]:
    """What an inlined op gives its caller, whose body was `steps`."""
    taken = {each.base for each in given if isinstance(each, View)}
    memory = host.memory_of(steps)
    for x in returned:
        bases = memory(host.View(x.base, str(x.element), x.offset, x.shape, x.strides))
        if bases.isdisjoint(taken) and _is_dense(x):
            taken |= bases
            yield x
        else:
            own = builtins.empty(site, tuple(map(integer, x.shape)), x.element)
            copy(site, x, own.base)
            yield own


def _is_dense(x: View) -> bool:
    axes = zip(x.shape, x.strides, views.dense_strides(x.shape), strict=True)
    return bool(x.whole_of) or all(n == ONE or is_true(compare(a, "==", b)) for n, a, b in axes)
