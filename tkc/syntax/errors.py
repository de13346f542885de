"""Explain an unexpected token.

A list of the tokens that the grammar would accept seldom helps. So the likely causes come first:
a part of Python that `.tk` lacks, an operator from C, or a bracket left open on an earlier line.
"""

from __future__ import annotations

from tkc.support.diagnostics import Diagnostic
from tkc.syntax.lexer import Token

_LAYOUT = {
    "_NEWLINE": "the end of the line",
    "_INDENT": "an indented line",
    "_DEDENT": "the end of the block",
    "$END": "the end of the file",
}

# Python that `.tk` lacks, by the token that gives it away: what to say, and what to do instead.
_UNSUPPORTED = {
    "import": (
        "there is no `import` of whole modules",
        "builtins need no import; for another `.tk` file, write `from layers import silu`",
    ),
    "lambda": ("there is no `lambda`", "define a helper with `def`, and pass its name"),
    "raise": ("there is no `raise`", 'write `assert condition, "message"`'),
    "{": ("there are no dictionaries or sets", "use a tuple"),
    **{
        word: (f"there is no `{word}`", None)
        for word in ("class", "try", "with", "del", "global", "nonlocal", "yield", "async")
    },
}


_DECORATOR_HELP = (
    "write `kernel name(...)` in place of `@triton.jit` and `def`, or run `tkc import` on the file"
)


def explain(tokens: list[Token], accepted: set[str]) -> Diagnostic:
    """`tokens` end at the unexpected one, and `accepted` has the kinds that could have come."""
    line = _last_line(tokens)
    token, kinds = line[-1], [each.kind for each in line]
    found = _LAYOUT.get(token.kind, f"`{token.text}`")

    def say(message: str, help: str | None = None) -> Diagnostic:
        return Diagnostic(message, token.span, help=help)

    if "_INDENT" in accepted:
        return say("expected an indented block")
    if token.kind in _UNSUPPORTED and kinds[0] != "from":
        return say(*_UNSUPPORTED[token.kind])
    match kinds:
        case ["_INDENT"]:
            return say("unexpected indentation")
        case ["@"]:
            return say("there are no decorators", _DECORATOR_HELP)
        case ["NAME", "NAME"] if line[0].span.column == 1:
            advice = "a definition begins with `kernel`, `op`, `def` or `variant`"
            return Diagnostic(f"`{line[0].text}` begins no statement", line[0].span, help=advice)
        case ["else"]:
            return say("this `else` follows no `if`", "loops take no `else`")
        case ["from", *_, "*" | "."]:
            return say(f"unexpected {found} in an import", "write `from layers import silu, rms`")
        case ["if" | "elif" | "while", *_, "="]:
            return say("a condition cannot assign", "to compare, write `==`")
        case [*_, "&", "&"] | [*_, "|", "|"]:
            word = "and" if token.kind == "&" else "or"
            return say(f"there is no `{token.text * 2}`", f"write `{word}`")

    opener = _innermost_bracket(line[:-1])
    if opener is not None and token.kind == "for":
        return say("there are no comprehensions", "build a tuple in a `static_range` loop")
    if opener is not None and opener.kind == "[" and token.kind == ":" and "]" in accepted:
        return say("a slice takes no step", "index with a block, such as `2 * arange(0, 8)`")
    if opener is not None and line[-2].span.line < token.span.line and "," in accepted:
        label = f"still open at {found} on line {token.span.line}"
        advice = "close it, or add a missing comma"
        return Diagnostic(f"this `{opener.text}` is not closed", opener.span, label, advice)
    return say(f"expected {_expected(accepted)}, found {found}")


def _last_line(tokens: list[Token]) -> list[Token]:
    start = len(tokens) - 1
    while start and tokens[start - 1].kind not in _LAYOUT:
        start -= 1
    return tokens[start:]


def _innermost_bracket(tokens: list[Token]) -> Token | None:
    brackets = []
    for token in tokens:
        if token.kind in ("(", "["):
            brackets.append(token)
        elif token.kind in (")", "]"):
            brackets.pop()
    return brackets[-1] if brackets else None


def _expected(accepted: set[str]) -> str:
    """Name the likeliest of the tokens that could come next."""
    if "pass" in accepted:
        return "a statement"
    if "NUMBER" in accepted:
        return "an expression"
    if "NAME" in accepted:
        return "a name"
    for closer in ")]":
        if closer in accepted:
            return f"`,` or `{closer}`"
    if "_NEWLINE" in accepted:
        return _LAYOUT["_NEWLINE"]
    return next(
        (f"`{kind}`" for kind in (":", "else", "in", "import", "(") if kind in accepted), "more"
    )
