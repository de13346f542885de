"""Text to a syntax tree.

lark parses the lexer's tokens by `grammar.lark`. Each reduction makes the node that its rule is
named for, or else calls the rule's action, with the rule's span and its children. Nothing recurses,
and trees too deep for the code that walks them later are refused.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import lark

from tkc import syntax
from tkc.support.diagnostics import Diagnostic, SourceSpan
from tkc.support.errors import CompileError
from tkc.syntax import Annotation, Expression, Keyword, Suite
from tkc.syntax.errors import explain
from tkc.syntax.grammar import load_parser
from tkc.syntax.lexer import Token, read_source, tokenize

MAX_DEPTH = 400
MAX_NUMBER_LENGTH = 300

_NOWHERE = SourceSpan("", 0, 0, 0, "")  # of an empty list, which is never a rule's first or last
_Arguments = tuple[tuple[Expression, ...], tuple[Keyword, ...]]


def parse_file(path: Path) -> Suite:
    return parse(read_source(path), str(path))


def parse(text: str, path: str, first_line: int = 1) -> Suite:
    grammar = load_parser(_Reduction)
    terminals = {terminal.pattern.value: terminal.name for terminal in grammar.terminals}
    parser: Any = grammar.parse_interactive()
    tokens: list[Token] = []
    for token in tokenize(text, path, first_line):
        tokens.append(token)
        try:
            module = parser.feed_token(_Leaf(terminals.get(token.kind, token.kind), token))
        except lark.UnexpectedToken:
            accepted = parser.accepts()
            kinds = accepted | {kind for kind, name in terminals.items() if name in accepted}
            raise CompileError(explain(tokens, kinds)) from None
    return tuple(module.value)


class _Leaf:
    """A token on lark's stack, with the fields of a `_Reduction`. lark reads only its `type`."""

    depth = 0

    def __init__(self, terminal: str, token: Token) -> None:
        self.type, self.value, self.first, self.last = terminal, token, token.span, token.span


class _Reduction:
    """What lark makes in place of a tree: the result of a rule's action.

    Its children include the punctuation, so that the span does too. lark's `propagate_positions`
    would double the time of a parse.
    """

    def __init__(self, rule: str, children: list[_Leaf | _Reduction | None]) -> None:
        self.children = children
        if rule.startswith("_"):  # lark hands these children to the parent
            return
        present = [child for child in children if child is not None]
        self.first: SourceSpan = present[0].first if present else _NOWHERE
        self.last: SourceSpan = present[-1].last if present else _NOWHERE
        self.depth: int = max([child.depth for child in present]) if present else 0
        if rule not in _READ_TOKENS:
            children = [child for child in children if not isinstance(child, _Leaf)]
        values = [None if child is None else child.value for child in children]
        if rule == "inner":  # only punctuation surrounds it
            self.value: Any = values[0]
            return
        span = self.first.through(self.last)
        if self.depth == MAX_DEPTH:
            raise _error(f"the code nests deeper than the limit of {MAX_DEPTH} levels", span)
        self.depth += 1
        if rule in _ACTIONS:
            self.value = _ACTIONS[rule](span, *values)
        else:
            fields = [value.text if isinstance(value, Token) else value for value in values]
            self.value = getattr(syntax, rule.capitalize())(*fields, span=span)


def _error(message: str, span: SourceSpan, help: str | None = None) -> CompileError:
    return CompileError(Diagnostic(message, span, help=help))


# Actions


def _operator(_: SourceSpan, *tokens: Token) -> str:
    return " ".join(token.text for token in tokens)


def _number(span: SourceSpan, token: Token) -> syntax.Literal:
    text = token.text
    if len(text) > MAX_NUMBER_LENGTH:
        raise _error(f"this number is over the limit of {MAX_NUMBER_LENGTH} digits", span)
    is_float = not text.lower().startswith("0x") and any(mark in text for mark in ".eE")
    try:
        return syntax.Literal(float(text) if is_float else int(text, 0), span=span)
    except ValueError:
        raise _error(f"`{text}` is not a number", span) from None


def _string(span: SourceSpan, *tokens: Token) -> syntax.Literal:
    text = ""
    for token in tokens:
        if token.text[: token.text.index(token.text[-1])].lower() not in ("", "r", "u"):
            advice = 'use a plain string; `print("x =", x)` takes several arguments'
            raise _error("there are no f-strings or byte strings", token.span, advice)
        try:
            with warnings.catch_warnings(action="ignore"):
                text += ast.literal_eval(token.text)
        except (SyntaxError, ValueError):
            raise _error("this string has a malformed escape", token.span) from None
    if found := re.search(r"[\ud800-\udfff]", text):
        message = f"this string holds U+{ord(found[0]):04X}, which is only half of a character"
        raise _error(message, span, r"write the whole character, as in `\U0001F600`")
    return syntax.Literal(text, span=span)


def _arguments(_: SourceSpan, *arguments: Expression | Keyword) -> _Arguments:
    for earlier, argument in pairwise(arguments):
        if isinstance(earlier, Keyword) and not isinstance(argument, Keyword):
            raise _error("a positional argument cannot follow a keyword argument", argument.span)
    keywords = tuple(each for each in arguments if isinstance(each, Keyword))
    _check_distinct(keywords)
    return tuple(each for each in arguments if not isinstance(each, Keyword)), keywords


def _check_distinct(declarations: Iterable[Keyword | syntax.Parameter]) -> None:
    seen = set()
    for name in (each.name for each in declarations):
        if name.text in seen:
            raise _error(f"`{name.text}` appears twice", name.span)
        seen.add(name.text)


def _annotation(written: Expression | Annotation) -> Annotation:
    match written:
        case Annotation():
            return written
        case syntax.Binary(type_, "|", syntax.Literal(None)):
            return Annotation(type_, optional=True, span=written.span)
    return Annotation(written, span=written.span)


def _check_target(target: Expression) -> None:
    match target:
        case syntax.Name():
            pass
        case syntax.Tuple(elements):
            if sum(isinstance(element, syntax.Starred) for element in elements) > 1:
                raise _error("only one target can be starred", target.span)
            for element in elements:
                _check_target(element.value if isinstance(element, syntax.Starred) else element)
        case syntax.Subscript():
            advice = "write to memory with `store(x[i], value)`, or change a block with `where`"
            raise _error("cannot assign to an element", target.span, advice)
        case _:
            raise _error("only a name or a tuple of names can be assigned to", target.span)


def _assign(span: SourceSpan, *sides: Expression) -> syntax.Assign:
    for target in sides[:-1]:
        _check_target(target)
    return syntax.Assign(sides[:-1], sides[-1], span=span)


def _augmented(span: SourceSpan, target: Expression, operator: str, value: Expression) -> object:
    """Values are immutable, so `x += y` is `x = x + y`."""
    if isinstance(target, syntax.Tuple):
        raise _error(f"`{operator}` cannot assign to a tuple", target.span)
    return _assign(span, target, syntax.Binary(target, operator[:-1], value, span=span))


def _if(span: SourceSpan, condition: Expression, then: Suite, otherwise: Suite | None) -> object:
    return syntax.If(condition, then, otherwise or (), span=span)


def _kernel(span: SourceSpan, *fields: Any) -> object:
    kernel = syntax.Kernel(*fields, span=span)
    _check_distinct(kernel.generics + kernel.parameters)
    return kernel


def _op(span: SourceSpan, *children: Any) -> object:
    name, generics, parameters, returns, body = children
    _check_distinct(generics + parameters)
    results = returns.elements if isinstance(returns, syntax.Tuple) else (returns,)
    return syntax.Op(name, generics, parameters, body, results if returns else (), span=span)


def _helper(span: SourceSpan, *children: Any) -> object:
    name, parameters, _returns, body = children
    _check_distinct(parameters)
    return syntax.Helper(name, parameters, body, span=span)


def _variant(span: SourceSpan, *children: Any) -> object:
    kernel, (positional, settings), condition = children
    if positional:
        raise _error("a variant's setting needs a name", positional[0].span, "write `NAME=value`")
    return syntax.Variant(kernel, settings, condition, span=span)


# The rules that are given their tokens.
_READ_TOKENS = {
    *("name", "number", "string", "singleton"),
    *("unary", "binary", "logical", "comparison_operator", "augmented_operator"),
}
_ACTIONS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("module", "suite", "generics", "parameters"), lambda _, *items: items),
    "kernel": _kernel,
    "op": _op,
    "helper": _helper,
    "variant": _variant,
    "parameter": lambda span, name, written, default: syntax.Parameter(
        name, written and _annotation(written), default, span=span
    ),
    "pointer_annotation": lambda span, rest: replace(_annotation(rest), pointer=True, span=span),
    "strided_annotation": lambda span, rest: replace(_annotation(rest), strided=True, span=span),
    "import": lambda span, module, *names: syntax.Import(module, names, span=span),
    "module_name": lambda span, *parts: syntax.Name(".".join(x.text for x in parts), span=span),
    "alias": lambda _, name, alias: (name, alias or name),
    "assign": _assign,
    "augmented_assign": _augmented,
    "augmented_operator": _operator,
    "annotated_assign": lambda span, target, written, value: syntax.Assign(
        (target,), value, _annotation(written), span=span
    ),
    "if": _if,
    "elif_clause": lambda *parts: (_if(*parts),),
    "tuple": lambda span, *elements: syntax.Tuple(elements, span=span),
    "compare": lambda span, *parts: syntax.Compare(parts[::2], parts[1::2], span=span),
    "comparison_operator": _operator,
    "call": lambda span, callee, arguments: syntax.Call(callee, *arguments, span=span),
    "arguments": _arguments,
    "subscript": lambda span, base, *indices: syntax.Subscript(base, indices, span=span),
    "number": _number,
    "string": _string,
    "singleton": lambda span, token: syntax.Literal(ast.literal_eval(token.text), span=span),
}
