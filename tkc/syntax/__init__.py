"""The syntax tree: what the source says, before anything is known about what it means.

Nodes are frozen and each has a span. A node that runs over several lines has the span of its
first line. Operators are kept as their source text.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from typing import dataclass_transform

from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
@record(eq=False)
class Node:
    """Each subclass is a record. Two nodes are equal if they say the same, wherever they are."""

    span: SourceSpan = field(kw_only=True)

    def __init_subclass__(cls) -> None:
        record(eq=False)(cls)

    @property
    def children(self) -> tuple[object, ...]:
        return tuple(value for name, value in vars(self).items() if name != "span")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.children == self.children

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.children))})"


class Name(Node):
    text: str


class Literal(Node):
    value: bool | int | float | str | None


class Tuple(Node):
    """`(a, b)`, `[a, b]` or a bare `a, b`."""

    elements: tuple[Expression, ...]


class Starred(Node):
    value: Expression


class Unary(Node):
    operator: str
    operand: Expression


class Binary(Node):
    left: Expression
    operator: str
    right: Expression


class Logical(Node):
    """`and` or `or`, which may leave the right operand unevaluated."""

    left: Expression
    operator: str
    right: Expression


class Compare(Node):
    """A chain such as `0 <= i < n`, with one more operand than it has operators."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


class Conditional(Node):
    then: Expression
    condition: Expression
    otherwise: Expression


class Keyword(Node):
    name: Name
    value: Expression


class Call(Node):
    callee: Expression
    arguments: tuple[Expression, ...]
    keywords: tuple[Keyword, ...]


class Slice(Node):
    start: Expression | None
    stop: Expression | None


class Subscript(Node):
    base: Expression
    indices: tuple[Expression | Slice, ...]


class Attribute(Node):
    base: Expression
    name: Name


Operation = Unary | Binary | Logical | Compare | Conditional
Expression = Name | Literal | Tuple | Starred | Operation | Call | Subscript | Attribute


class Annotation(Node):
    """A type as it is written: `f32`, `*f32`, `strided f32[n]` or `f32[n] | None`."""

    type: Expression
    pointer: bool = False
    strided: bool = False
    optional: bool = False


class Evaluate(Node):
    value: Expression


class Assign(Node):
    """`a = b = value`, or `a: type = value`. Each target is a name or a tuple of targets."""

    targets: tuple[Expression, ...]
    value: Expression
    annotation: Annotation | None = None


class If(Node):
    condition: Expression
    then: Suite
    otherwise: Suite


class While(Node):
    condition: Expression
    body: Suite


class For(Node):
    variable: Name
    iterable: Expression
    body: Suite


class Return(Node):
    value: Expression | None


class Assert(Node):
    condition: Expression
    message: Expression | None


class Pass(Node):
    pass


class Break(Node):
    pass


class Continue(Node):
    pass


class Parameter(Node):
    name: Name
    annotation: Annotation | None
    default: Expression | None


class Helper(Node):
    name: Name
    parameters: tuple[Parameter, ...]
    body: Suite


class Kernel(Node):
    name: Name
    generics: tuple[Keyword, ...]
    parameters: tuple[Parameter, ...]
    body: Suite


class Op(Kernel):
    """Host code with a kernel's signature, which is all that most of the front end sees of it."""

    results: tuple[Expression, ...]


class Variant(Node):
    kernel: Name
    settings: tuple[Keyword, ...]
    condition: Expression | None


class Import(Node):
    module: Name  # with its dots, as in `tkc.matmul`
    names: tuple[tuple[Name, Name], ...]  # each name there, with what it is called here


Definition = Helper | Kernel | Variant | Import
Jump = Return | Break | Continue
Statement = Evaluate | Assign | If | While | For | Jump | Assert | Pass | Definition
Suite = tuple[Statement, ...]


def walk(node: Node) -> Iterator[Node]:
    """The node and everything inside it, in source order."""
    pending: list[object] = [node]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            yield item
            pending += reversed(item.children)
        elif type(item) is tuple:
            pending += reversed(item)


def docstring(statement: Statement) -> str | None:
    """The text of a statement that is only a string."""
    match statement:
        case Evaluate(Literal(str(text))):
            return text
    return None


def targets(statement: Assign) -> list[Name]:
    """The names that an assignment binds."""
    return [node for side in statement.targets for node in walk(side) if isinstance(node, Name)]


def variables(expression: Node) -> list[Name]:
    """The names that an expression reads, which those of attributes and keywords are not."""
    nodes = list(walk(expression))
    labels = {id(node.name) for node in nodes if isinstance(node, Attribute | Keyword)}
    return [node for node in nodes if isinstance(node, Name) and id(node) not in labels]
