"""Choose what a kernel with guessed declarations is compiled for, when no `-D` says.

Types, flags, optionals, sizes and configurations multiply. The signature keeps them all, and a
`compile_for` header gives up one kind of choice after another, until the rest compile quickly.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import log2, prod

from tkc.support.errors import CompileError
from tkc.tools.importer.declarations import FLOAT, FLOATS, Form
from tkc.tools.importer.draft import Draft, Selection
from tkc.tools.importer.fitting import fits_everywhere, fitted
from tkc.tools.importer.output import unmarked
from tkc.tools.importer.trials import Case, Trials, cases_of
from tkc.tools.importer.tuning import Settings

_MAX_VARIANTS = 64
_MAX_STATEMENTS = 600  # over all the variants of a file
_DOT_WEIGHT = 6  # scheduling a product of matrices takes about this many times as long
_USUAL_SIZE, _USUAL_WARPS = 64, 4
_SMALLER_SIZES = ("32", "16")


def selected(draft: Draft, working: list[Case], trials: Trials, kernels: int) -> Draft:
    """`working` are the cases that have compiled, the likeliest first. The file has `kernels`."""
    allowed = _allowance(draft, kernels)
    for selection in _narrowings(draft, working):
        if _variants(draft, selection) <= allowed:
            break
    everything = draft.choices | draft.picked
    selection = {name: x for name, x in selection.items() if x != everything.get(name)}
    narrowed = replace(draft, selection=selection)
    if len(_configurations(draft, selection)) > 1:
        return _widened(fitted(narrowed, trials))
    case = next(each for each in working if _admits(selection, each))
    return _widened(_fitting(narrowed, case, trials))


def _allowance(draft: Draft, kernels: int) -> int:
    """How many variants the kernel may have."""
    size = sum(isinstance(node, ast.stmt) for node in ast.walk(draft.bodies.kernel.node))
    if draft.bodies.usage.multiplies_matrices:
        size *= _DOT_WEIGHT
    return min(_MAX_VARIANTS, _MAX_STATEMENTS // (size * kernels))


def _narrowings(draft: Draft, working: list[Case]) -> Iterator[Selection]:
    """Each is narrower than the one before. Any case that was not tried is given up at once."""
    likeliest: Selection = {name: (value,) for name, value in working[0].items()}
    selection: Selection = {}
    if draft.is_sampled:
        has_tried_launches = all(case in working for case in cases_of(draft.launched))
        selection = draft.launched if has_tried_launches else likeliest
    yield selection
    usual = min(draft.configurations, key=_unusualness, default=None)
    one = _one_configuration(draft, usual) if usual else {}
    if not any(each.selector for each in draft.declarations.values()):
        yield (selection := selection | one)
    elif not draft.bodies.usage.multiplies_matrices:  # or other options might not fit in memory
        options = {n: x for n, x in one.items() if n not in draft.declarations}
        yield (selection := selection | options)
    if draft.type_name in likeliest:
        yield (selection := selection | {draft.type_name: likeliest[draft.type_name]})
    if _admits(launched := draft.launched | selection, working[0]):
        yield launched
    yield (selection := selection | likeliest)
    yield (selection := selection | one)
    sizes = {name: x for name, x in draft.picked.items() if all(map(str.isdigit, x))}
    for reach in (4, 2, 1):  # the sizes within this factor of the usual one
        yield selection | {name: _around_usual(each, reach) for name, each in sizes.items()}


def _unusualness(settings: Settings) -> float:
    """Lists tend to start with one warp, whose threads then have the most code, and often spill."""
    return abs(log2(int(settings.get("num_warps", _USUAL_WARPS)) / _USUAL_WARPS))


def _around_usual(sizes: tuple[str, ...], reach: int) -> tuple[str, ...]:
    usual = _USUAL_SIZE if int(sizes[-1]) <= 256 else 1024
    return tuple(each for each in sizes if usual // reach <= int(each) <= usual * reach)


def _one_configuration(draft: Draft, chosen: Settings) -> Selection:
    """Its settings, where the configurations differ."""
    complete = draft.completed(chosen)
    others = list(map(draft.completed, draft.configurations))
    return {
        draft.name_of(name): (value,)
        for name, value in complete.items()
        if any(each.get(name) != value for each in others)
    }


def _admits(selection: Selection, case: Case) -> bool:
    return all(value in selection.get(name, (value,)) for name, value in case.items())


def _configurations(draft: Draft, selection: Selection) -> set[frozenset[tuple[str, str]]]:
    """Those that still differ."""
    return {
        frozenset((n, x) for n, x in each.items() if draft.name_of(n) not in selection)
        for each in draft.configurations
    }


def _variants(draft: Draft, selection: Selection) -> int:
    choices = draft.choices | draft.picked
    cases = prod(len(selection.get(name, values)) for name, values in choices.items())
    return cases * (len(_configurations(draft, selection)) or 1)


def _fitting(draft: Draft, case: Case, trials: Trials) -> Draft:
    """With one configuration to compile, make it one that every target has the memory for."""
    if not draft.bodies.usage.multiplies_matrices:
        return draft
    fits = (x for x in _lighter(draft) if fits_everywhere(x, case | _heaviest(x), trials))
    return next(fits, draft)


def _heaviest(draft: Draft) -> Case:
    """The largest sizes and the widest type that are compiled, and whatever has one value."""
    heaviest = {}
    for name, values in (draft.generics | draft.picked | draft.selection).items():
        if all(map(str.isdigit, values)):
            heaviest[name] = max(values, key=int)
        elif name == draft.type_name or len(values) == 1:
            heaviest[name] = values[0]
    return heaviest


def _lighter(draft: Draft) -> Iterator[Draft]:
    """The draft, and then with `f16`, the smallest configuration, one stage, smaller blocks."""
    yield draft
    selection = draft.selection
    if len((draft.generics | selection).get(draft.type_name, ())) > 1:
        selection = selection | {draft.type_name: ("f16",)}
        yield replace(draft, selection=selection)
    if len(draft.configurations) > 1:
        smallest = min(draft.configurations, key=lambda each: (_volume(each), _unusualness(each)))
        selection = selection | _one_configuration(draft, smallest)
        if selection != draft.selection:
            yield replace(draft, selection=selection)
    if "num_stages" not in draft.declarations:
        selection = selection | {"num_stages": ("1",)}
        yield replace(draft, selection=selection)
    wide = _widened(replace(draft, selection=selection))
    for size in _SMALLER_SIZES:
        smaller: Selection = {
            name: (size,)
            for name, values in (wide.generics | wide.picked).items()
            if size in values and int(wide.selection.get(name, values)[-1]) > int(size)
        }
        yield replace(wide, selection=wide.selection | smaller)


def _volume(settings: Settings) -> int:
    return prod(int(x) for name, x in settings.items() if name != "num_warps" and x.isdigit())


def _widened(draft: Draft) -> Draft:
    """List the values that a guess passed over, so that a `-D` can ask for them."""
    before, wide = draft.generics, draft
    for name, each in draft.declarations.items():
        if each.form == Form.GENERIC and each.others:
            values = dict.fromkeys((*each.choices, *each.others))
            choices = tuple(sorted(values, key=int) if all(map(str.isdigit, values)) else values)
            wide = wide.with_(name, replace(each, choices=choices, others=()))
    if not _has_same_body(wide, draft):
        wide = draft
    if any(FLOAT in each.text for each in draft.declarations.values()):
        wide = replace(wide, types=FLOATS)
    kept = {name: values for name, values in before.items() if values != wide.generics[name]}
    return replace(wide, selection=kept | draft.selection)


def _has_same_body(a: Draft, b: Draft) -> bool:
    """The body that was tried must be the one that is right for the other values too."""
    with suppress(CompileError):
        return unmarked(a.body.statements) == unmarked(b.body.statements)
    return False
