"""`@triton.autotune` and `@triton.heuristics`, as `variant` lines and conditions."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError
from tkc.support.options import option_violation
from tkc.tools.importer.declarations import Declaration, Form
from tkc.tools.importer.functions import DeviceFunction
from tkc.tools.importer.host import Function
from tkc.tools.importer.outside import Configuration, PerTarget, Unknown
from tkc.tools.importer.sources import arguments_of, defaults_of, parameters_of
from tkc.tools.importer.vocabulary import LAUNCH_FUNCTIONS, literal, tuple_of

Settings = dict[str, str]

OPTIONS = ("num_warps", "num_stages")


@dataclass
class Tuning:
    configurations: list[Settings] = field(default_factory=list)
    is_pruned: bool = False  # only Python could tell which of them Triton may run for a call
    refusal: CompileError | None = None  # of an `autotune` that only a signature can stand in for
    heuristics: dict[str, list[Declaration]] = field(default_factory=dict)
    conditions: dict[str, ast.expr] = field(default_factory=dict)  # the heuristics that test
    unknown: set[str] = field(default_factory=set)  # what the others set; the caller passes it
    requirements: list[str] = field(default_factory=list)  # under which the heuristics are right
    optionals: set[str] = field(default_factory=set)  # what a heuristic compares with `None`
    extents: set[str] = field(default_factory=set)  # what one rounds up to a power of two
    block_shapes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # set by a `pre_hook`
    warnings: list[Diagnostic] = field(default_factory=list)

    def compared(self, parameter: str) -> list[object]:
        """The numbers that heuristics compare a parameter with."""
        found: list[object] = []
        for node in (x for rule in self.conditions.values() for x in ast.walk(rule)):
            if isinstance(node, ast.Compare):
                sides = [node.left, *node.comparators]
                if parameter in map(ast.unparse, sides):
                    found += [x.value for x in sides if isinstance(x, ast.Constant)]
        return found


def read_tuning(kernel: DeviceFunction) -> Tuning:
    tuning = Tuning()
    for decorator in kernel.node.decorator_list:
        # A library's wrapper of `autotune` takes the same keyword.
        if isinstance(decorator, ast.Call) and (
            decorator in kernel.decorators("autotune") or "configs" in arguments_of(decorator, [])
        ):
            _read_configurations(kernel, decorator, tuning)
    for decorator in kernel.decorators("heuristics"):
        if isinstance(decorator, ast.Call):
            _read_heuristics(kernel, decorator, tuning)
    return tuning


def _read_configurations(kernel: DeviceFunction, autotune: ast.Call, tuning: Tuning) -> None:
    try:
        found, tuning.is_pruned = _candidates(kernel, autotune)
        tuning.configurations = [
            {
                name: literal(value)
                for name, value in each.settings.items()
                if name in kernel.parameters
                or (name in OPTIONS and not option_violation(name, value))
            }
            for each in found
        ]
    except (Unknown, KeyError, TypeError):
        message = "cannot work out these configurations without running Python"
        advice = "`--signature` imports the kernel without them"
        tuning.refusal = tuning.refusal or kernel.source.error(autotune, message, advice)
        tuning.unknown.update(kernel.parameters)
        return
    for hook in {each.pre_hook for each in found} - {None}:
        if not _read_hook(kernel, hook, tuning):
            advice = "do what it does before each launch"
            warning = kernel.source.warning(autotune, "a `pre_hook` is not kept", advice)
            tuning.warnings.append(warning)
            message = "a `pre_hook` may change the arguments, and `.tk` has none"
            advice = "`--signature` imports the kernel without it"
            tuning.refusal = kernel.source.error(autotune, message, advice)


def _candidates(kernel: DeviceFunction, autotune: ast.Call) -> tuple[list[Configuration], bool]:
    """The configurations, and whether Triton may rule some of them out."""
    host, source = kernel.host, kernel.source
    listed = arguments_of(autotune, ["configs"])["configs"]
    try:
        found = host.value(source, listed)
    except Unknown:
        if "pre_hook" in source.text:  # it may be on a branch that the guess does not take
            raise
        return _configurations(host.value(source, listed, lenient=True)), True
    if isinstance(found, PerTarget):
        return [x for _, choice in found.choices for x in _configurations(choice)], True
    if len(found) > 1:  # Triton does not prune a lone configuration
        try:
            found = _configurations(host.value(source, _pruned(kernel, autotune, listed)))
        except Unknown:
            return _configurations(found), True
    return _configurations(found), False


def _configurations(found: object) -> list[Configuration]:
    if isinstance(found, list | tuple) and all(isinstance(x, Configuration) for x in found):
        return list(found)
    raise Unknown


def _pruned(kernel: DeviceFunction, autotune: ast.Call, listed: ast.expr) -> ast.expr:
    """What `early_config_prune` leaves. It has no value if that depends on a call's arguments.

    `perf_model` and `top_k` only rank configurations that are all right.
    """
    host, source = kernel.host, kernel.source
    for spread in (each.value for each in autotune.keywords if each.arg is None):
        keywords = host.value(source, spread)
        if not isinstance(keywords, dict) or "prune_configs_by" in keywords:
            raise Unknown
    rules = arguments_of(autotune, ["configs", "key", "prune_configs_by"]).get("prune_configs_by")
    if rules is None:
        return listed
    match host.value(source, rules):
        case {"early_config_prune": Function(_, node)} if not defaults_of(node):
            return ast.Call(ast.Subscript(rules, ast.Constant("early_config_prune")), [listed], [])
        case dict(others) if others.get("early_config_prune") is None:
            return listed
        case None:
            return listed
    raise Unknown


def _read_hook(kernel: DeviceFunction, hook: object, tuning: Tuning) -> bool:
    """Note the block shapes that a hook gives descriptors. Say whether that is all it does."""
    if not isinstance(hook, Function) or not isinstance(hook.node, ast.FunctionDef):
        return False
    inliner, understood = _Inliner(kernel, hook), True
    for statement in hook.node.body:
        try:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    inliner.locals[name] = inliner.inline(value)
                case ast.Assign([ast.Attribute(owner, "block_shape")], ast.List(extents)):
                    shape = tuple(ast.unparse(inliner.inline(extent)) for extent in extents)
                    tuning.block_shapes[ast.unparse(inliner.inline(owner))] = shape
                case _:
                    understood &= isinstance(getattr(statement, "value", None), ast.Constant)
        except Unknown:
            understood = False
    return understood


def _read_heuristics(kernel: DeviceFunction, decorator: ast.Call, tuning: Tuning) -> None:
    rules = {}
    with suppress(Unknown, KeyError, TypeError, ValueError):
        rules = dict(
            kernel.host.value(kernel.source, arguments_of(decorator, ["values"])["values"])
        )
    if not rules:
        tuning.unknown.update(kernel.constant_parameters)
        message = "cannot work out these heuristics without running Python"
        tuning.warnings.append(kernel.source.warning(decorator, message))
    for name, rule in rules.items():
        try:
            if name not in kernel.parameters or not isinstance(rule, Function):
                raise Unknown
            result = _Inliner(kernel, rule).result()
            tuning.heuristics[name] = _heuristic(kernel, name, result, tuning)
        except Unknown:
            tuning.unknown.add(name)
            message = f"the heuristic for `{name}` is more than the launcher can work out"
            tuning.warnings.append(kernel.source.warning(decorator, message, "pass it yourself"))


def _heuristic(
    kernel: DeviceFunction, name: str, rule: ast.expr, tuning: Tuning
) -> list[Declaration]:
    tested = set()
    for node in ast.walk(rule):
        match node:
            case ast.Compare(ast.Name() as optional, _, [ast.Constant(None)]):
                tested.add(optional)
    tuning.optionals.update(optional.id for optional in tested)
    names = {
        node.id for node in ast.walk(rule) if isinstance(node, ast.Name) and node not in tested
    }
    parameters = names & kernel.parameters.keys()
    is_constant = parameters <= set(kernel.constant_parameters)
    ranked = [Declaration(Form.DERIVED, text := ast.unparse(rule))]
    match rule:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()) if parameters:
            requirement = f"({text}) if {{}} else not ({text})"
            ranked = [Declaration(Form.TUNABLE, "", ("True", "False"), requirement=requirement)]
            tuning.conditions[name] = rule
        case ast.Call(ast.Name("next_power_of_2"), [extent]) if not is_constant:
            tuning.extents |= names
            ranked = coverings(ast.unparse(extent))
        case _ if not is_constant:
            raise Unknown
    tuning.requirements += _signs(rule)
    return ranked


def _signs(rule: ast.expr) -> Iterator[str]:
    """Python's `//` and `%` round down, and `.tk`'s do only where neither operand is negative."""
    signless = set()
    for node in ast.walk(rule):
        match node:
            case ast.Compare(ast.BinOp(op=ast.Mod()) as rest, [ast.Eq() | ast.NotEq()], [zero]):
                if ast.unparse(zero) == "0":
                    signless.add(rest)
            case ast.BinOp(left, ast.FloorDiv() | ast.Mod(), right) if node not in signless:
                for operand in (ast.unparse(left), ast.unparse(right)):
                    if not operand.isdigit():
                        yield f"({operand}) >= 0"


def coverings(extent: str, *, is_flat: bool = True) -> list[Declaration]:
    """A block size that the host sets to `next_power_of_2(extent)`.

    No larger one will do, masked or not: it may also be a stride, or its padding count in a sum.
    The second choice is for a body that does not compile with the smallest.
    """
    powers = tuple(str(1 << n) for n in range(15 if is_flat else 9))
    exact = f"{{}} == next_power_of_2({extent})"
    return [Declaration(Form.TUNABLE, "", each, requirement=exact) for each in (powers, powers[4:])]


class _Inliner(ast.NodeTransformer):
    """Rewrite host code over a dictionary of arguments as a launch expression over their names."""

    def __init__(self, kernel: DeviceFunction, function: Function) -> None:
        self.kernel, self.function = kernel, function
        self.arguments = next(iter(parameters_of(function.node)), None)
        self.locals: dict[str, ast.expr] = {}

    def result(self) -> ast.expr:
        match self.function.node:
            case ast.Lambda(body=value) | ast.FunctionDef(body=[ast.Return(ast.expr() as value)]):
                return self.inline(value)
        raise Unknown

    def inline(self, node: ast.expr) -> ast.expr:
        inlined = self.visit(copy.deepcopy(node))
        assert isinstance(inlined, ast.expr)
        return inlined

    def visit(self, node: ast.AST) -> ast.AST:
        host, source = self.kernel.host, self.function.source
        match node:
            case ast.Subscript(ast.Name(self.arguments), ast.Constant(name)) | ast.Call(
                ast.Attribute(ast.Name(self.arguments), "get"), [ast.Constant(name), *_]
            ) if name in self.kernel.parameters:
                return ast.Name(name)
            case ast.Name(name) if name in self.locals:
                return self.locals[name]
            case ast.Name() | ast.Attribute():
                return ast.parse(literal(host.value(source, node)), mode="eval").body
            case ast.Call(callee, arguments, []):
                name = host.external(source, callee).rpartition(".")[2]
                if name in LAUNCH_FUNCTIONS:
                    return ast.Call(ast.Name(name), list(map(self.inline, arguments)), [])
                raise Unknown
            case ast.Call() | ast.Subscript() | ast.Div():
                raise Unknown
        return self.generic_visit(node)


def variant_settings(configurations: Sequence[Settings]) -> list[Settings]:
    """The settings of each line. Lines that differ in one setting become one, with a tuple."""
    lines: list[dict[str, tuple[str, ...]]]
    lines = [{name: (value,) for name, value in each.items()} for each in configurations]
    for name in reversed(dict.fromkeys(name for line in lines for name in line)):
        merged: dict[object, dict[str, tuple[str, ...]]] = {}
        for line in lines:
            others = tuple((key, key != name and values) for key, values in line.items())
            first = merged.setdefault(others, line)
            if name in line:
                first[name] = tuple(dict.fromkeys(first[name] + line[name]))
        lines = list(merged.values())
    return [
        {n: x[0] if len(x) == 1 else tuple_of(list(x)) for n, x in line.items()} for line in lines
    ]
