"""Calls: match arguments to parameters, then run a builtin or inline a helper."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from inspect import Parameter, signature
from typing import NamedTuple, TypeVar

from tkc import syntax
from tkc.frontend import suggestions
from tkc.frontend.builtins.registry import check_argument
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError, count, listing, located, suggest
from tkc.frontend.values import Builtin, Helper, Object
from tkc.ir.types import Number
from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record

_Value = TypeVar("_Value")


class Argument(NamedTuple):
    value: Object
    span: SourceSpan
    keyword: SourceSpan | None = None  # of the name in `name=value`


def spread(
    nodes: Iterable[syntax.Expression],
    evaluate: Callable[[syntax.Expression], _Value],
    describe: Callable[[_Value], str],
) -> Iterator[tuple[_Value, SourceSpan]]:
    """The value of each node, or of each item of a starred one, in a kernel or in an op."""
    for node in nodes:
        if not isinstance(node, syntax.Starred):
            yield evaluate(node), node.span
        elif isinstance(value := evaluate(node.value), tuple):
            yield from ((item, node.span) for item in value)
        else:
            advice = f"the type is `pointer_type({value})`" if isinstance(value, Number) else None
            raise SourceError(f"cannot unpack {describe(value)}", node.span, help=advice)


@record
class Form:
    """Which arguments a function takes, and how."""

    name: str
    positional: Sequence[str]
    required: Sequence[str]
    keyword_only: Sequence[str] = ()
    variadic: bool = False

    def bind(
        self, arguments: Sequence[Argument], keywords: Mapping[str, Argument]
    ) -> dict[str, Argument]:
        """The arguments by parameter. Those that a variadic parameter takes are left out."""
        if len(arguments) > len(self.positional) and not self.variadic:
            most = count(len(self.positional), "positional argument")
            message = f"`{self.name}` takes {most}, but is given {len(arguments)}"
            raise SourceError(message, arguments[len(self.positional)].span)
        bound = dict(zip(self.positional, arguments, strict=False))
        names = [*self.positional, *self.keyword_only]
        for name, argument in keywords.items():
            if name in bound:
                raise SourceError(f"`{self.name}` is given `{name}` twice", argument.keyword)
            if name not in names:
                advice = suggestions.advice_for(name) or suggest(name, names)
                advice = advice or (f"it takes {listing(names, 'and')}" if names else None)
                message = f"`{self.name}` has no parameter `{name}`"
                raise SourceError(message, argument.keyword, help=advice)
            bound[name] = argument
        if missing := [name for name in self.required if name not in bound]:
            raise SourceError(f"`{self.name}` needs a value for {listing(missing, 'and')}")
        return bound


def call_helper(
    b: Context, helper: Helper, arguments: Sequence[Argument], keywords: Mapping[str, Argument]
) -> Object:
    bound = form_of(helper).bind(arguments, keywords)
    return b.inline(helper, {name: argument.value for name, argument in bound.items()})


def match_syntax(helper: Helper, call: syntax.Call) -> dict[str, syntax.Expression]:
    """The arguments of `call` by parameter, as they are written."""
    arguments = [Argument(None, each.span) for each in call.arguments]
    keywords = {x.name.text: Argument(None, x.value.span, x.name.span) for x in call.keywords}
    (form := form_of(helper)).bind(arguments, keywords)
    positional = dict(zip(form.positional, call.arguments, strict=False))
    return positional | {each.name.text: each.value for each in call.keywords}


def form_of(helper: Helper) -> Form:
    parameters = helper.definition.parameters
    names = [parameter.name.text for parameter in parameters]
    required = [parameter.name.text for parameter in parameters if parameter.default is None]
    return Form(helper.name, names, required)


def call_builtin(
    b: Context, builtin: Builtin, arguments: Sequence[Argument], keywords: Mapping[str, Argument]
) -> Object:
    form, annotations = _inspect(builtin)
    bound = form.bind(arguments, keywords)
    surplus = arguments[len(form.positional) :]

    def checked(name: str, argument: Argument) -> object:
        with located(argument.span):
            return check_argument(b, builtin, name, annotations[name], argument.value)

    named = {name: checked(name, argument) for name, argument in bound.items()}
    leading = [named.pop(name) for name in form.positional[: len(arguments)]]
    try:
        return builtin.function(b, *leading, *(checked("*", each) for each in surplus), **named)
    except SourceError as error:
        if error.blames in bound:
            error.locate(bound[error.blames].span)
        raise


@cache
def _inspect(builtin: Builtin) -> tuple[Form, dict[str, str]]:
    """A builtin's signature is that of its Python function, less the context."""
    _, *parameters = signature(builtin.function).parameters.values()
    named = [each for each in parameters if each.kind is not Parameter.VAR_POSITIONAL]
    form = Form(
        builtin.name,
        [each.name for each in named if each.kind is not Parameter.KEYWORD_ONLY],
        [each.name for each in named if each.default is Parameter.empty],
        [each.name for each in named if each.kind is Parameter.KEYWORD_ONLY],
        variadic=len(named) < len(parameters),
    )
    return form, {each.name if each in named else "*": each.annotation for each in parameters}
