"""The text of operators and statements that cannot stay as Triton's source has them."""

from __future__ import annotations

import ast

from tkc.tools.importer.editor import Editor
from tkc.tools.importer.outside import SYMBOLS
from tkc.tools.importer.sorts import Constant
from tkc.tools.importer.vocabulary import tuple_of

_PROMISES = ("tl.multiple_of", "tl.max_contiguous", "tl.max_constancy")


def replaced(r: Editor, node: ast.expr) -> str:
    """An operator, as a call of the helper that its spelling names."""
    match node:
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            return binary(r, node, r.text(left), SYMBOLS[type(operator)], r.text(right))
        case ast.BoolOp(logic, [left, right]):
            word = "and" if isinstance(logic, ast.And) else "or"
            return binary(r, node, r.text(left), word, r.text(right))
        case ast.UnaryOp(_, operand):
            arguments = r.text(operand)
        case ast.Subscript(base, index):
            indices = index.elts if isinstance(index, ast.Tuple) else [index]
            axes = [str(n) for n, each in enumerate(indices) if not isinstance(each, ast.Slice)]
            arguments = f"{r.text(base)}, {tuple_of(axes)}"
        case _:
            raise AssertionError(f"no helper replaces {ast.dump(node)}")
    return f"{r.use(r.spelling.replacements[node].helper, node)}({arguments})"


def binary(r: Editor, node: ast.expr | ast.stmt, left: str, symbol: str, right: str) -> str:
    replacement = r.spelling.replacements[node]
    arguments = [left, f'"{symbol}"', right] if replacement.helper == "operate" else [left, right]
    listed = ", ".join(filter(None, [*arguments, replacement.extra]))
    return f"{r.use(replacement.helper, node)}({listed})"


def augmented(r: Editor, node: ast.AugAssign) -> str | None:
    """`a += b` written out, if `a` or the result must be converted."""
    conversions, symbol = r.spelling.conversions, SYMBOLS.get(type(node.op), "@")
    name = r.text(node.target)
    if node in r.spelling.replacements:
        value = binary(r, node, r.converted(node.target, name), symbol, r.text(node.value))
    elif conversions.get(node.target) or conversions.get(node):
        value = f"{r.converted(node.target, name)} {symbol} {r.operand(node.value)}"
    else:
        return None
    return f"{name} = {r.converted(node, value)}"


def counted(r: Editor, loop: ast.For, text: str) -> str:
    """A loop whose variable has a type in Triton that `range` never gives here."""
    first, name = loop.body[0], r.text(loop.target)
    indent = r.source.text[r.source.offset(first.lineno) : r.source.start(first)]
    heading, mark, body = text.partition(r.mark(first))
    ending = "; " if indent.strip() else f"\n{indent}"
    return f"{heading}{name} = {r.converted(loop, name)}{ending}{mark}{body}"


def promised(r: Editor, call: ast.Call) -> ast.Name | None:
    """The variable that a statement such as `tl.multiple_of(p, 16)` makes a promise of.

    Triton marks the value itself. In `.tk` only the result has the promise, so it is assigned.
    """
    subject: ast.expr = call
    while isinstance(subject, ast.Call) and r.function.external(subject.func) in _PROMISES:
        subject = next(iter([*subject.args, *(each.value for each in subject.keywords)]), call.func)
    if subject is call:
        return None
    if not isinstance(subject, ast.Name):
        r.warn(call, "this promise has no effect, since no variable holds it", "assign its result")
        return None
    return None if r.spelling.sorts[subject].of(Constant) else subject
