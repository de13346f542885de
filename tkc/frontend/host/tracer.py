"""Trace an op's statements, with its helpers and the ops that it calls inlined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import assert_never, cast

from tkc import syntax
from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Address, Constant, Expression, leaves
from tkc.frontend import calls, formulas, library
from tkc.frontend.assignments import is_const, unpack
from tkc.frontend.errors import SourceError, count, located
from tkc.frontend.host import copies, flow
from tkc.frontend.host.callees import Callees
from tkc.frontend.host.calls import Argument, Match, form_of
from tkc.frontend.host.expressions import CallSite, HostScope, Keywords, truth
from tkc.frontend.host.steps import Refused, Steps
from tkc.frontend.host.values import (
    Callee,
    Formula,
    Given,
    Range,
    Value,
    Variables,
    View,
    as_formula,
    describe,
    integer,
    is_bool,
    is_constant,
)
from tkc.frontend.modules import DeclaredKernel, Module
from tkc.frontend.signature import Signature
from tkc.frontend.statements import add_call
from tkc.frontend.values import Helper, Object, Unusable, show
from tkc.frontend.variants import Candidate, describe_variant, in_variant
from tkc.ir.numbers import convert
from tkc.ir.types import I64, Number
from tkc.support.diagnostics import Note, SourceSpan
from tkc.support.records import record


@record
class _Bind:
    """The start of one iteration of an unrolled loop."""

    name: str
    value: Value


_Pending = list["syntax.Statement | _Bind"]  # the next one last


class Tracer(HostScope):
    def __init__(
        self, steps: Steps, callees: Callees, module: Module, variables: Variables
    ) -> None:
        super().__init__(steps, module, variables)
        self.callees = callees

    def _with(self, variables: Variables, module: Module | None = None) -> Tracer:
        return Tracer(self.steps, self.callees, module or self.module, dict(variables))

    # Statements

    def run(self, statements: Sequence[syntax.Statement | _Bind]) -> Value:
        """Give what is returned. Without a `return`, that is None."""
        pending: _Pending = list(reversed(statements))
        while pending:
            self.b.step()
            if isinstance(statement := pending.pop(), _Bind):
                self.variables[statement.name] = statement.value
                continue
            with located(statement.span):
                if isinstance(statement, syntax.Return):
                    return self.evaluate(statement.value) if statement.value else None
                if not isinstance(statement, syntax.If):
                    self._statement(statement, pending)
                    continue
                with located(statement.condition.span):
                    holds = truth(self.evaluate(statement.condition))
                sides = statement.then, statement.otherwise
                if not isinstance(holds, Formula):
                    pending += reversed(sides[0] if holds else sides[1])
                elif _find(statement, syntax.Return):  # what follows is then more of each side
                    rest = tuple(reversed(pending))
                    then, other = (partial(self._with(self.variables).run, x + rest) for x in sides)
                    return flow.choose(self.steps, holds.expression, then, other)
                else:
                    afters = (partial(self._after, x, self.variables) for x in sides)
                    self.variables = flow.branch(self.steps, holds.expression, *afters)
        return None

    def _after(self, statements: syntax.Suite, variables: Variables) -> Variables:
        (inner := self._with(variables)).run(statements)
        return inner.variables

    def _statement(self, statement: syntax.Statement, pending: _Pending) -> None:
        match statement:
            case syntax.Assign(targets, node, annotation):
                value = self.evaluate(node)
                if annotation and not (is_const(annotation) and is_constant(value)):
                    raise SourceError("in an op, only a constant has an annotation: `const`")
                for target in targets:
                    self.variables |= unpack(target, cast("Object", value))
            case syntax.Evaluate(node):
                self.evaluate(node)
            case syntax.Pass():
                pass
            case syntax.Assert(condition, message):
                self._assert(condition, self.evaluate(message) if message else condition.span.text)
            case syntax.For():
                self._for(statement, pending)
            case syntax.While() | syntax.Break() | syntax.Continue():
                advice = "write a `for` over a `range`, and use `if` to skip an iteration"
                raise SourceError("an op has no `while`, `break` or `continue`", help=advice)
            case syntax.Helper() | syntax.Kernel() | syntax.Variant() | syntax.Import():
                raise SourceError("this belongs at the top level of the file", help="unindent it")
            case syntax.If() | syntax.Return():
                raise AssertionError("`run` takes those")
            case _:
                assert_never(statement)

    def _assert(self, condition: syntax.Expression, said: Value) -> None:
        text, values = said if isinstance(said, str) else show(cast("Object", said)), {}
        if isinstance(said, Formula):
            text, values = condition.span.text, {"its message": said.expression}
        holds, message = as_formula(truth(self.evaluate(condition))), f"assertion failed: {text}"
        if formulas.is_false(holds):
            self.steps.emit(host.Require(holds, self.steps.place(condition.span), message, values))
            raise Refused(message, condition.span)
        self.steps.require(holds, condition.span, message, values)

    def _for(self, statement: syntax.For, pending: _Pending) -> None:
        name, items = statement.variable.text, self.evaluate(statement.iterable)
        if isinstance(items, tuple):
            for item in reversed(items):
                pending += (*reversed(statement.body), _Bind(name, item))
            return
        if not isinstance(items, Range):
            message = f"cannot loop over {describe(items)}"
            raise SourceError(message, statement.iterable.span, help="write `range(n)`")
        if found := _find(statement, syntax.Return):
            raise SourceError("an op cannot `return` from inside a `range` loop", found.span)

        def body(index: Formula, variables: Variables) -> Variables:
            return self._after(statement.body, variables | {name: index})

        before = {other: x for other, x in self.variables.items() if other != name}
        assigned = list(dict.fromkeys(_assigned(statement)))
        for each in assigned:  # a loop that rebinds one of the file's constants must carry it
            if each not in before and each in self.module.names and each != name:
                before[each] = cast("Value", self.module.lookup(each))
        self.variables = flow.loop(self.steps, items, before, assigned, body)

    # Calls

    def inline(
        self,
        callee: Helper | Callee,
        arguments: Sequence[Argument],
        keywords: Keywords,
        span: SourceSpan,
    ) -> Value:
        if isinstance(callee, Helper):
            return self._helper(callee, _bound(calls.form_of(callee), arguments, keywords), span)
        signature = self.callees.signature(callee.declared)
        is_op = isinstance(callee.declared.definition, syntax.Op)
        bound = _bound(form_of(str(callee), signature, is_op), arguments, keywords)
        return self._dispatch(callee.declared, Match(str(callee), signature, bound), span)

    def launch(self, kernel: str, arguments: Mapping[str, Value], span: SourceSpan) -> None:
        declared = self.module.loader.load(library.HOST, is_standard=True).kernel(kernel)
        assert declared is not None
        bound = {name: Argument(value, span) for name, value in arguments.items()}
        self._dispatch(declared, Match(kernel, self.callees.signature(declared), bound), span)

    def _helper(self, helper: Helper, arguments: Mapping[str, Argument], span: SourceSpan) -> Value:
        assert isinstance(helper.module, Module)
        inner = self._with({name: x.value for name, x in arguments.items()}, helper.module)
        try:
            with self.steps.calling(span):
                for each in helper.definition.parameters:
                    if each.default is not None and each.name.text not in arguments:
                        default = self._with({}, helper.module).evaluate(each.default)
                        inner.variables[each.name.text] = default
                return inner.run(helper.definition.body)
        except SourceError as error:
            add_call(error, helper, span)
            raise

    def _dispatch(self, declared: DeclaredKernel, match: Match, span: SourceSpan) -> Value:
        try:
            if isinstance(declared.definition, syntax.Op):
                candidates = self.callees.plan(declared, match.fixed).plan.candidates
                self._require_a_variant(match, candidates, span)
                return self._first_that_admits(declared, match, candidates, span)
            self.steps.emit(self.callees.call(declared, match, self.steps.place(span)))
            return None
        except SourceError as error:
            note = Note(f"in this call of `{match.name}`", span)
            if error.span and error.span.line != span.line and note not in error.notes:
                error.notes.append(note)
            raise

    def _require_a_variant(
        self, match: Match, candidates: Sequence[Candidate], span: SourceSpan
    ) -> None:
        options = [_conditions(candidate, match) for candidate in candidates]
        for condition, test in list(options[0].items()):
            if all(condition in tests for tests in options):
                self.steps.require(test, span, f"`{match.name}` requires `{condition}`", {})
                for tests in options:
                    del tests[condition]
        holds: Expression = Constant(False)
        for tests in options:
            holds = self.steps.short(formulas.logical("or", holds, formulas.all_of(tests.values())))
        needs = ", or ".join(dict.fromkeys(f"`{' and '.join(tests)}`" for tests in options))
        self.steps.require(holds, span, f"`{match.name}` requires {needs}", {})

    def _first_that_admits(
        self, op: DeclaredKernel, match: Match, candidates: Sequence[Candidate], span: SourceSpan
    ) -> Value:
        """An op's variants become a chain of branches."""
        candidate, *others = candidates
        holds = formulas.all_of(_conditions(candidate, match).values())
        body = partial(self._op, op, match, candidate, span)
        if not others:
            return body()
        if any(isinstance(leaf, Address) for leaf in leaves(holds)):
            raise SourceError(
                f"an op cannot choose among the variants of `{match.name}` by an address"
            )
        rest = partial(self._first_that_admits, op, match, others, span)
        return self.branch(integer(self.steps.short(holds), True), body, rest)

    def _op(
        self, op: DeclaredKernel, match: Match, candidate: Candidate, span: SourceSpan
    ) -> Value:
        signature, constants = match.signature, candidate.case.generics | candidate.tunables
        for parameter in signature.parameters:
            match.check_element(parameter, constants)
        for condition, argument, message, values in match.shape_conditions(constants):
            self.steps.require(condition, argument, message, values)
        known = match.leaves(constants)
        given: Variables = {
            name: integer(known[name]) for name in signature.dimensions if name in known
        }
        for parameter in signature.parameters:
            if (value := match.values.get(name := parameter.public.name)) is not None:
                element = match.element(parameter, constants)
                given[name] = _declared(value, parameter.public.extents, known)
                if parameter.public.kind == "scalar" and element:
                    given[name] = self._scalar(value, element, f"`{name}` of `{match.name}`", span)
        start = len(self.steps.current)
        with self.steps.calling(span):
            returned = self.body(op, signature, candidate, given, known)
        site, steps = CallSite(self, span), tuple(self.steps.current[start:])
        results = tuple(copies.as_results(site, returned, match.values.values(), steps))
        return results[0] if len(results) == 1 else results or None

    def _scalar(self, value: Value, element: Number, subject: str, span: SourceSpan) -> Value:
        """As a launcher would convert it, and with the same check."""
        if element.is_float:
            return convert(value, element) if isinstance(value, int | float) else value
        x = as_formula(value)
        if not (is_bool(value) or element == I64):
            low, high = (0, 1) if element.is_bool else (element.lowest, element.highest)
            low_enough = formulas.compare(x, "<=", Constant(min(high, I64.highest)))
            fits = formulas.all_of([formulas.compare(x, ">=", Constant(low)), low_enough])
            self.steps.require(fits, span, f"{subject} must fit `{element}`", {"it": x})
        return integer(x, True) if element.is_bool else value

    def body(
        self,
        op: DeclaredKernel,
        signature: Signature,
        candidate: Candidate,
        given: Variables,
        known: Mapping[str, Expression],
    ) -> tuple[View, ...]:
        """Trace one variant of an op, and check its results against its signature."""
        constants = candidate.case.constants | candidate.tunables
        unset = {n: x for n, x in candidate.scope.variables.items() if isinstance(x, Unusable)}
        inner = self._with({**unset, **constants, **given}, op.home)
        definition = op.definition
        span = (_find(definition, syntax.Return) or definition.name).span
        with in_variant(definition, describe_variant(constants)):
            returned = inner.run(candidate.headers.body)
            results = (
                () if returned is None else returned if isinstance(returned, tuple) else (returned,)
            )
            if len(results) != len(signature.results):
                declares = (
                    f"`{definition.name.text}` declares {count(len(signature.results), 'result')}"
                )
                advice = "its results follow `->`, as in `-> f32[n]` or `-> (f32[n], i32[n])`"
                raise SourceError(f"{declares}, but returns {len(results)}", span, help=advice)
            names = [each.public.name for each in signature.results]
            arguments = {name: Argument(x, span) for name, x in zip(names, results, strict=True)}
            strided = (
                replace(x, public=replace(x.public, strided=True)) for x in signature.results
            )
            wanted = Signature({}, signature.tunables, tuple(strided), {})
            match = Match(definition.name.text, wanted, arguments)
            match.known |= known
            for parameter in signature.results:
                match.check_element(parameter, constants)
            for condition, _, message, values in match.shape_conditions(constants):
                self.steps.require(condition, span, message, values)
        pairs = zip(results, signature.results, strict=True)
        return tuple(cast("View", _declared(x, each.public.extents, known)) for x, each in pairs)


def _declared(
    value: Value, extents: Sequence[Expression], known: Mapping[str, Expression]
) -> Value:
    """A tensor that has passed its checks, with those of its declared extents that are constant."""
    if not (isinstance(value, View) and extents):
        return value
    declared = (formulas.substitute(extent, known) for extent in extents)
    pairs = zip(declared, value.shape, strict=True)
    return replace(value, shape=tuple(x if isinstance(x, Constant) else y for x, y in pairs))


def _conditions(candidate: Candidate, match: Match) -> dict[str, Expression]:
    """What a variant of an op asks, by its text, in the terms of the op that calls it."""
    known = match.leaves({})
    for name, x in match.values.items():
        if isinstance(x, View):
            offset = formulas.multiply(x.offset, Constant(x.element.size))
            known[name] = known[f"{name}.ptr"] = formulas.add(Address(x.base), offset)
            known |= {f"{name}.strides[{axis}]": each for axis, each in enumerate(x.strides)}
        elif isinstance(x, Given) and x.is_pointer:
            known[name] = Address(x.name)
    tests = {
        f"{name} == {value}": formulas.compare(known[name], "==", Constant(value))
        for name, value in candidate.case.generics.items()
        if name not in match.generics and isinstance(value, int)
    }
    return tests | {str(each): formulas.substitute(each, known) for each in candidate.when}


def _bound(
    form: calls.Form, arguments: Sequence[Argument], keywords: Keywords
) -> dict[str, Argument]:
    positional = [calls.Argument(None, each.span) for each in arguments]
    form.bind(positional, {n: calls.Argument(None, x.span, at) for n, (x, at) in keywords.items()})
    return dict(zip(form.positional, arguments, strict=False)) | {
        n: x for n, (x, _) in keywords.items()
    }


def _find(node: syntax.Node, kind: type[syntax.Node]) -> syntax.Node | None:
    return next((each for each in syntax.walk(node) if isinstance(each, kind)), None)


def _assigned(loop: syntax.For) -> list[str]:
    names: list[str] = []
    for node in syntax.walk(loop):
        if isinstance(node, syntax.Assign):
            names += (name.text for name in syntax.targets(node))
        elif isinstance(node, syntax.For):
            names.append(node.variable.text)
    return names
