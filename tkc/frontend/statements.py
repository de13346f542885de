"""Compile the statements of kernels and helpers.

There is no separate type checker. Statements are run in order, on constants where those are
known and on IR values where they are not, so code that a constant condition rules out is never
looked at, and a helper is compiled afresh for the arguments of each call.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import assert_never

from tkc import syntax
from tkc.frontend import library, limits, operators
from tkc.frontend.assignments import assign, assigned_in
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError, located
from tkc.frontend.expressions import Scope
from tkc.frontend.flow import Flow, Place, branch, resume
from tkc.frontend.loops import LoopBuilder
from tkc.frontend.merging import RESULT
from tkc.frontend.modules import Module
from tkc.frontend.values import (
    Helper,
    Object,
    Range,
    Unusable,
    Variables,
    describe,
    is_constant,
    mismatch,
    show,
)
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.support.diagnostics import Note, SourceSpan
from tkc.support.records import record


def new_scope(module: Module, variables: Mapping[str, Object] = {}) -> Scope:
    """A scope with a context of its own, in which nothing has been emitted."""
    return Scope(_Tracer(module.loader.translation), module, dict(variables))


def run_body(scope: Scope, body: syntax.Suite, end: SourceSpan, *, is_kernel: bool) -> Object:
    """Compile the body of a kernel or a helper, and give what it returns."""
    statements = (*body, syntax.Return(None, span=end))
    flow = _Body(scope.b, scope.module, is_kernel).execute(statements, scope.variables)
    result = flow.scopes.get(Place.CALLER, {}).get(RESULT)
    if isinstance(result, Unusable):
        raise result.error("the result", end)
    return result


class _Tracer(Context):
    """The context, completed with the ability to compile statements."""

    _inlining = 0

    def inline(self, helper: Helper, arguments: Mapping[str, Object]) -> Object:
        if self._inlining == limits.MAX_INLINE_DEPTH:
            raise SourceError(
                f"calls nest deeper than the limit of {limits.MAX_INLINE_DEPTH}",
                help="helpers are inlined, so recursion must end on a constant condition",
            )
        definition, module = helper.definition, helper.module
        assert isinstance(module, Module)
        scope = Scope(self, module, dict(arguments))
        self._inlining += 1
        try:
            for parameter in definition.parameters:
                if parameter.default is not None and parameter.name.text not in arguments:
                    default = Scope(self, module, {}).evaluate(parameter.default)
                    scope.variables[parameter.name.text] = default
            return run_body(scope, definition.body, definition.name.span, is_kernel=False)
        except SourceError as error:
            add_call(error, helper, self.span)
            raise
        finally:
            self._inlining -= 1


def add_call(error: SourceError, helper: Helper, call: SourceSpan | None) -> None:
    """Extend an error's call chain. An error inside the standard library is the caller's."""
    if library.holds(error.span):
        error.span, error.label, error.blames = None, "", None
        error.notes = [Note(f"in `{helper.name}`, from the standard library")]
    elif (note := Note(f"in this call of `{helper.name}`", call)) not in error.notes:
        error.notes.append(note)


def evaluate_constants(module: Module, statement: syntax.Assign) -> Variables:
    """The names that an assignment at the top of a file binds."""
    scope = new_scope(module)
    assign(scope, statement)
    for value in scope.variables.values():
        assert not isinstance(value, Unusable)
        if not is_constant(value):
            message = f"only a constant can be defined outside a kernel, not {describe(value)}"
            raise SourceError(message, statement.value.span)
    return scope.variables


@record
class _Loop:
    """Which variables a `continue` or a `break` takes with it."""

    carried: Collection[str] | None  # None: all of them, for the loop is unrolled
    exported: Collection[str] | None = None  # for a `while`: those that it binds first


@record
class _Body:
    """Statements of one kernel or helper, inside `loop` if there is one."""

    b: Context
    module: Module
    is_kernel: bool
    loop: _Loop | None = None

    def execute(self, statements: syntax.Suite, variables: Variables) -> Flow:
        b, scope = self.b, Scope(self.b, self.module, dict(variables))
        b.handle(len(variables))
        pending, is_standard = list(reversed(statements)), self.module.is_standard
        while pending:
            statement = pending.pop()
            with located(statement.span), b.at(b.span if is_standard else statement.span):
                b.step()
                flow = self._statement(scope, statement, pending)
                if flow is None:
                    continue
                if flow.jumped is False:
                    scope = Scope(b, self.module, dict(flow.scopes[Place.NEXT_STATEMENT]))
                elif not pending:
                    return flow
                else:
                    rest = partial(self.execute, tuple(reversed(pending)))
                    return resume(b, flow, rest, statement.span)
        return Flow.onward(scope.variables)

    def _statement(
        self, scope: Scope, statement: syntax.Statement, pending: list[syntax.Statement]
    ) -> Flow | None:
        """Compile one statement. `pending` holds those after it, the next one last."""
        match statement:
            case syntax.Assign():
                assign(scope, statement)
            case syntax.Evaluate(syntax.Literal(str())) | syntax.Pass():
                pass
            case syntax.Evaluate(value):
                scope.evaluate(value)
            case syntax.Assert():
                self._assert(scope, statement)
            case syntax.If():
                return self._if(scope, statement, pending)
            case syntax.For():
                return self._for(scope, statement)
            case syntax.While():
                return self._while(scope, statement)
            case syntax.Break() | syntax.Continue():
                return self._jump(scope.variables, statement)
            case syntax.Return(result):
                return self._return(scope, result)
            case syntax.Helper() | syntax.Kernel() | syntax.Variant() | syntax.Import():
                raise SourceError("this belongs at the top level of the file", help="unindent it")
            case _:
                assert_never(statement)
        return None

    def _assert(self, scope: Scope, statement: syntax.Assert) -> None:
        b, span = self.b, statement.condition.span
        with located(span), b.nested() as check:
            holds = operators.condition(b, scope.evaluate(statement.condition))
        said = scope.constant(statement.message) if statement.message else span.text
        message = said if isinstance(said, str) else show(said)
        if holds is False:
            raise SourceError(f"assertion failed: {message}", span)
        if isinstance(holds, Op) and b.translation.debug:
            b.current.ops += check.ops
            b.emit(ops.Assert(holds, message))

    def _if(
        self, scope: Scope, statement: syntax.If, pending: list[syntax.Statement]
    ) -> Flow | None:
        holds = scope.condition(statement.condition)
        then, otherwise = statement.then, statement.otherwise
        if not isinstance(holds, Op):
            pending += reversed(then if holds else otherwise)
            return None
        # If one side always jumps, what follows is simply more of the other side.
        if _always_jumps(then):
            otherwise += _take(pending)
        elif _always_jumps(otherwise):
            then += _take(pending)
        sides = (partial(self.execute, side, scope.variables) for side in (then, otherwise))
        return branch(self.b, holds, next(sides), next(sides), statement.condition.span)

    def _return(self, scope: Scope, node: syntax.Expression | None) -> Flow:
        result = scope.evaluate(node) if node else None
        if node and result is not None and self.is_kernel:
            advice = "`store` the result through a parameter"
            raise SourceError("a kernel cannot return a value", node.span, help=advice)
        return Flow({Place.CALLER: {RESULT: result}}, jumped=True, left=True, returned=True)

    def _jump(self, variables: Variables, statement: syntax.Break | syntax.Continue) -> Flow:
        breaks = isinstance(statement, syntax.Break)
        if self.loop is None:
            raise SourceError(f"`{'break' if breaks else 'continue'}` is outside any loop")
        scopes = {Place.END_OF_ITERATION: _only(variables, self.loop.carried)}
        if breaks and self.loop.exported is not None:
            scopes[Place.AFTER_LOOP] = _only(variables, self.loop.exported)
        return Flow(scopes, jumped=True, left=breaks)

    def _iteration(self, loop: _Loop, body: syntax.Suite, span: SourceSpan) -> partial[Flow]:
        return partial(replace(self, loop=loop).execute, (*body, syntax.Continue(span=span)))

    def _while(self, scope: Scope, statement: syntax.While) -> Flow:
        span, assigned = statement.condition.span, assigned_in(scope, statement)
        scope.adopt(assigned)
        test = syntax.If(statement.condition, statement.body, (syntax.Break(span=span),), span=span)
        carried = [name for name in assigned if name in scope.variables]
        usable = {name for name in carried if not isinstance(scope.variables[name], Unusable)}
        body = self._iteration(_Loop(carried, set(assigned) - usable), (test,), span)
        return LoopBuilder(self.b, scope.variables, assigned, body, span).build_while()

    def _for(self, scope: Scope, statement: syntax.For) -> Flow:
        iterable, span = scope.evaluate(statement.iterable), statement.iterable.span
        if isinstance(iterable, tuple):
            return self._unroll(scope.variables, statement, iterable)
        if not isinstance(iterable, Range):
            raise mismatch("`range(...)`, `static_range(...)` or a tuple", iterable, span=span)
        assigned, name = assigned_in(scope, statement), statement.variable.text
        scope.adopt(assigned)
        carried = [each for each in assigned if each in scope.variables and each != name]
        body = self._iteration(_Loop(carried), statement.body, span)
        return LoopBuilder(self.b, scope.variables, assigned, body, span).build_for(name, iterable)

    def _unroll(self, before: Variables, statement: syntax.For, items: tuple[Object, ...]) -> Flow:
        """Compile the body once for each item, each time unless the loop has been left."""
        span = statement.iterable.span
        body = self._iteration(_Loop(None), statement.body, span)
        flow = Flow({Place.END_OF_ITERATION: before}, jumped=True)
        for item in items:
            if flow.left is True:
                break
            variables = flow.scopes[Place.END_OF_ITERATION] | {statement.variable.text: item}
            if isinstance(left := flow.left, Op):
                gone = partial(flow.given, left)
                flow = branch(self.b, left, gone, partial(body, variables), span)
            else:
                flow = body(variables)
        scopes = dict(flow.scopes)
        if Place.END_OF_ITERATION in scopes:
            scopes[Place.NEXT_STATEMENT] = scopes.pop(Place.END_OF_ITERATION)
        return Flow.after_loop(scopes, flow.returned)


def _always_jumps(statements: syntax.Suite) -> bool:
    match statements:
        case [*_, last] if isinstance(last, syntax.Jump):
            return True
        case [*_, syntax.If(_, then, otherwise)]:
            return _always_jumps(then) and _always_jumps(otherwise)
    return False


def _take(pending: list[syntax.Statement]) -> syntax.Suite:
    rest = tuple(reversed(pending))
    pending.clear()
    return rest


def _only(variables: Variables, names: Collection[str] | None) -> Variables:
    return {name: value for name, value in variables.items() if names is None or name in names}
