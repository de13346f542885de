"""Import one kernel: gather what is known of its parameters, rewrite its body, and try it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from tkc.support.diagnostics import Diagnostic
from tkc.support.options import option_violation
from tkc.support.records import record
from tkc.tools.importer.declarations import Declaration, Form, read_signature
from tkc.tools.importer.draft import Bodies, Draft
from tkc.tools.importer.fitting import fitted
from tkc.tools.importer.functions import DeviceFunction
from tkc.tools.importer.guesses import Guesser
from tkc.tools.importer.launches import Passed, read_by_grids
from tkc.tools.importer.output import Definition, Output
from tkc.tools.importer.selection import selected
from tkc.tools.importer.sources import stored_names
from tkc.tools.importer.trials import Trials
from tkc.tools.importer.tuning import OPTIONS, Settings, Tuning, read_tuning
from tkc.tools.importer.usage import Use
from tkc.tools.importer.vocabulary import literal
from tkc.tools.importer.walk import study


@record
class Wishes:
    """The flags of `triton.tools.compile`."""

    signature: str | None = None
    grid: str | None = None
    num_warps: int | None = None
    num_stages: int | None = None


def import_kernel(
    kernel: DeviceFunction,
    new_name: str,
    wishes: Wishes,
    output: Output,
    trials: Trials,
    kernels_in_file: int,
) -> Definition:
    if kernel.node.args.vararg or kernel.node.args.kwarg:
        raise kernel.source.error(kernel.node, "a kernel cannot take `*` or `**` parameters")
    usage, tuning = study(kernel), read_tuning(kernel)
    if tuning.refusal and wishes.signature is None:
        raise tuning.refusal
    given = {} if wishes.signature is None else read_signature(kernel, wishes.signature)
    configurations = _agreeing(tuning.configurations, given, wishes)
    tuned = {name for each in configurations for name in each}

    guesser = Guesser(kernel, usage, tuning, wishes.grid)
    guesses: dict[str, list[Declaration]] = {}
    for name in kernel.parameters:
        if name in given:
            guesses[name] = [given[name]]
        elif name in tuning.heuristics:
            guesses[name] = tuning.heuristics[name]
        elif name in tuned:
            first = next(each[name] for each in configurations if name in each)
            is_always_set = all(name in each for each in configurations)
            if not is_always_set and name in guesser.defaults:
                first = literal(guesser.defaults[name])
            guesses[name] = [Declaration(Form.TUNABLE, first)]
        else:
            guesses[name] = guesser.guesses(name)
    for name in sorted(tuned & _left_to_caller(kernel, tuning, wishes)):
        tunable = guesses[name][0]
        values = {each.get(name, tunable.text) for each in configurations}
        is_hint = name in OPTIONS and not usage.is_computed_with(name)
        if is_hint or (len(values) == 1 and not tuning.is_pruned):
            continue
        if (others := _without_string(configurations, name)) is not None:
            choices = tuple(dict.fromkeys(each[name] for each in configurations))
            guesses[name], configurations = [Declaration(Form.GENERIC, choices[0], choices)], others
        else:
            guesses[name] = [replace(tunable, selector=_selector(kernel, name, values))]
    _test_floats_in_body(tuning, guesses, given)
    declarations = {name: ranked[0] for name, ranked in guesses.items()}

    has_8_bit_floats = names_8_bit_floats(kernel.source.text + str(wishes.signature))
    requirements = [*tuning.requirements, *_promised_multiples(kernel)]
    bodies = Bodies(kernel, new_name, usage, configurations, requirements, has_8_bit_floats)
    options = _options(wishes, guesser.launches, tuned | kernel.parameters.keys())
    grid, is_guessed = _grid(wishes.grid), wishes.signature is None
    draft = Draft(bodies, declarations, configurations, options, grid, launches=guesser.launches)
    draft, working, left_out = trials.settle(draft, guesses, may_sample=is_guessed)
    if is_guessed:
        draft = selected(draft, working, trials, kernels_in_file)
    else:
        draft = fitted(draft, trials)
    draft = replace(draft, bodies=replace(bodies, output=output, written={}))
    definition = draft.definition()
    warnings = [*definition.warnings, *tuning.warnings, *_never_none(draft, given), *left_out]
    return replace(definition, warnings=warnings)


def names_8_bit_floats(text: str) -> bool:
    return bool(re.search(r"float8|fp8e", text))


def _left_to_caller(kernel: DeviceFunction, tuning: Tuning, wishes: Wishes) -> set[str]:
    """The parameters that the launcher must not choose, should the configurations set them.

    It cannot tell which ones Python would have pruned, nor which one a passed grid is meant for.
    """
    everything = set(kernel.parameters) - tuning.heuristics.keys()
    if tuning.is_pruned:
        return everything
    if wishes.grid or len(tuning.configurations) < 2:
        return set()
    read = read_by_grids(kernel)
    may_be_derived = read & (tuning.heuristics.keys() | tuning.unknown)
    return everything if may_be_derived else everything & read


def _without_string(configurations: list[Settings], name: str) -> list[Settings] | None:
    """The other settings, if `name` is a string whose every value goes with all of them.

    It can then be a generic, which is how a caller passes a string.
    """
    by_value: dict[str, list[Settings]] = {}
    for each in configurations:
        others = {key: value for key, value in each.items() if key != name}
        by_value.setdefault(each.get(name, ""), []).append(others)
    first, *rest = by_value.values()
    are_strings = all(value.startswith(("'", '"')) for value in by_value)
    return first if are_strings and all(each == first for each in rest) else None


def _selector(kernel: DeviceFunction, name: str, values: set[str]) -> str:
    """The type of an argument that the launcher can compare with these values of a tunable."""
    if values <= {"False", "True"}:
        return "bool"
    if name not in OPTIONS and all(re.fullmatch(r"-?\d+", each) for each in values):
        return "i64"
    message = f"the caller must choose among the configurations, and could not pass `{name}`"
    raise kernel.source.error(kernel.parameters[name], message, "give it in `--signature`")


def _test_floats_in_body(
    tuning: Tuning, guesses: dict[str, list[Declaration]], given: dict[str, Declaration]
) -> None:
    """The launcher cannot test a float, so the body works out a heuristic that does.

    The float arrives as the double that Python tested. If the body needs the answer as a constant,
    the caller passes it.
    """
    for name, rule in tuning.conditions.items():
        mentioned = {node.id for node in ast.walk(rule) if isinstance(node, ast.Name)}
        declared = {each: guesses[each][0] for each in mentioned & guesses.keys()}
        floats = {
            each: first
            for each, first in declared.items()
            if first.form == Form.ARGUMENT and first.text in ("f16", "bf16", "f32", "f64")
        }
        if name in given or not floats:
            continue
        flag = Declaration(Form.GENERIC, "False", ("False", "True"), remark=ast.unparse(rule))
        guesses[name] = [Declaration(Form.DERIVED, ast.unparse(rule)), flag]
        for each, first in floats.items():
            if first.text != "f64":
                guesses[each] = [replace(first, text="f64", converted=first.text)]


def _promised_multiples(kernel: DeviceFunction) -> Iterator[str]:
    """Triton ignores `multiple_of` on a parameter, so a false one never showed. Check it."""
    unchanged = kernel.parameters.keys() - set(kernel.constant_parameters)
    for statement in kernel.node.body:
        if isinstance(statement, ast.Expr | ast.Assign):
            for node in ast.walk(statement):
                match node:
                    case ast.Call(callee, [ast.Name(name), ast.Constant(int(multiple))]):
                        if name in unchanged and kernel.external(callee) == "tl.multiple_of":
                            yield f"{name} % {multiple} == 0"
        unchanged -= {name.id for name in stored_names(statement)}


def _agreeing(
    configurations: list[Settings], given: dict[str, Declaration], wishes: Wishes
) -> list[Settings]:
    """What is left for `variant` lines to say, once the command line has had its say."""
    fixed = {name: each.text for name, each in given.items()}
    fixed |= {name: str(value) for name in OPTIONS if (value := getattr(wishes, name))}
    agreeing = [
        each for each in configurations if all(fixed.get(n, x) == x for n, x in each.items())
    ]
    left = [
        {name: value for name, value in each.items() if name not in fixed}
        for each in agreeing or configurations
    ]
    only_options = all(name in OPTIONS for each in left for name in each)
    return left[:1] if given and only_options else left


def _options(wishes: Wishes, launches: dict[str, Passed], elsewhere: set[str]) -> Settings:
    """The flags, or else what every launch in the file asks for."""
    options = {}
    for name in OPTIONS:
        passed = launches[name]
        is_fixed = not passed.varies and len(passed.values) == 1
        if wished := getattr(wishes, name):
            options[name] = str(wished)
        elif name not in elsewhere and is_fixed and not option_violation(name, passed.values[0]):
            options[name] = str(passed.values[0])
    return options


def _grid(written: str | None) -> str | None:
    """Triton's tool pastes the grid into C, where `/` on integers is `//`."""
    return written and re.sub(r"/+", "//", re.sub(r"\b(triton|tl)\.", "", written.strip()))


def _never_none(draft: Draft, given: dict[str, Declaration]) -> Iterator[Diagnostic]:
    kernel, usage = draft.bodies.kernel, draft.bodies.usage
    for name, each in draft.declarations.items():
        parameter, uses = kernel.parameters[name], usage.uses[name]
        is_scalar = each.form == Form.ARGUMENT and not each.text.startswith("*")
        if Use.OPTIONAL in uses and is_scalar and name not in given:
            message = f"`{name}` is never `None` here, since a scalar cannot be optional"
            yield kernel.source.warning(parameter, message, "pass `None` for it in `--signature`")
