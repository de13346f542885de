"""The syntax tree: what the source says, before anything is known about what it means.

Nodes are frozen and each has a span. A node that runs over several lines has the span of its
first line. Operators are kept as their source text.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from tkc.diagnostics import Span


@dataclass(frozen=True)
class Node:
    span: Span = field(kw_only=True, repr=False, compare=False)


@dataclass(frozen=True)
class Name(Node):
    text: str


@dataclass(frozen=True)
class Literal(Node):
    value: bool | int | float | str | None


@dataclass(frozen=True)
class Tuple(Node):
    """`(a, b)`, `[a, b]` or a bare `a, b`."""

    elements: tuple[Expression, ...]


@dataclass(frozen=True)
class Starred(Node):
    value: Expression


@dataclass(frozen=True)
class Unary(Node):
    operator: str
    operand: Expression


@dataclass(frozen=True)
class Binary(Node):
    left: Expression
    operator: str
    right: Expression


@dataclass(frozen=True)
class Logical(Node):
    """`and` or `or`, which may leave the right operand unevaluated."""

    left: Expression
    operator: str
    right: Expression


@dataclass(frozen=True)
class Compare(Node):
    """A chain such as `0 <= i < n`, with one more operand than it has operators."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Conditional(Node):
    then: Expression
    condition: Expression
    otherwise: Expression


@dataclass(frozen=True)
class Keyword(Node):
    name: Name
    value: Expression


@dataclass(frozen=True)
class Call(Node):
    callee: Expression
    arguments: tuple[Expression, ...]
    keywords: tuple[Keyword, ...]


@dataclass(frozen=True)
class Slice(Node):
    start: Expression | None
    stop: Expression | None


@dataclass(frozen=True)
class Subscript(Node):
    base: Expression
    indices: tuple[Expression | Slice, ...]


@dataclass(frozen=True)
class Attribute(Node):
    base: Expression
    name: Name


Expression = (
    Name
    | Literal
    | Tuple
    | Starred
    | Unary
    | Binary
    | Logical
    | Compare
    | Conditional
    | Call
    | Subscript
    | Attribute
)


@dataclass(frozen=True)
class Annotation(Node):
    """A type as it is written: `f32`, `*f32`, `strided f32[n]` or `f32[n] | None`."""

    type: Expression
    pointer: bool = False
    strided: bool = False
    optional: bool = False


@dataclass(frozen=True)
class Evaluate(Node):
    value: Expression


@dataclass(frozen=True)
class Assign(Node):
    """`a = b = value`. Each target is a name or a tuple of targets."""

    targets: tuple[Expression, ...]
    value: Expression


@dataclass(frozen=True)
class AnnotatedAssign(Node):
    target: Name
    annotation: Annotation
    value: Expression


@dataclass(frozen=True)
class If(Node):
    condition: Expression
    then: Suite
    otherwise: Suite


@dataclass(frozen=True)
class While(Node):
    condition: Expression
    body: Suite


@dataclass(frozen=True)
class For(Node):
    variable: Name
    iterable: Expression
    body: Suite


@dataclass(frozen=True)
class Return(Node):
    value: Expression | None


@dataclass(frozen=True)
class Assert(Node):
    condition: Expression
    message: Expression | None


class Pass(Node):
    pass


class Break(Node):
    pass


class Continue(Node):
    pass


@dataclass(frozen=True)
class Parameter(Node):
    name: Name
    annotation: Annotation | None
    default: Expression | None


@dataclass(frozen=True)
class Helper(Node):
    name: Name
    parameters: tuple[Parameter, ...]
    body: Suite


@dataclass(frozen=True)
class Kernel(Node):
    name: Name
    generics: tuple[Keyword, ...]
    parameters: tuple[Parameter, ...]
    body: Suite


@dataclass(frozen=True)
class Variant(Node):
    kernel: Name
    settings: tuple[Keyword, ...]
    condition: Expression | None


@dataclass(frozen=True)
class Import(Node):
    module: Name
    names: tuple[tuple[Name, Name], ...]  # each name there, with what it is called here


Definition = Helper | Kernel | Variant | Import
Statement = (
    Evaluate
    | Assign
    | AnnotatedAssign
    | If
    | While
    | For
    | Return
    | Assert
    | Pass
    | Break
    | Continue
    | Definition
)
Suite = tuple[Statement, ...]


def walk(node: Node) -> Iterator[Node]:
    """The node and everything inside it, in source order."""
    pending: list[object] = [node]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            yield item
            pending += reversed(vars(item).values())
        elif type(item) is tuple:
            pending += reversed(item)


def targets(statement: Assign | AnnotatedAssign) -> list[Name]:
    """The names that an assignment binds."""
    sides = statement.targets if isinstance(statement, Assign) else (statement.target,)
    return [node for side in sides for node in walk(side) if isinstance(node, Name)]


def variables(expression: Node) -> list[Name]:
    """The names that an expression reads, which those of attributes and keywords are not."""
    nodes = list(walk(expression))
    labels = {id(node.name) for node in nodes if isinstance(node, Attribute | Keyword)}
    return [node for node in nodes if isinstance(node, Name) and id(node) not in labels]
