"""Read the text form of the block IR, which `tkc.ir.text` describes.

The text can name only ops and the dataclasses that their fields mention, and is never run as code.
Each op checks its own types as it is made. Whether a value is in scope where it is used is left to
the verifier, so that its tests can be written as text.

Types may be left out, and are checked if not. A parsed op's span is its place in the text.
"""

from __future__ import annotations

import json
import math
from dataclasses import is_dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args
from lark.exceptions import VisitError

from tkc.ir import op_set  # noqa: F401  (importing an op is what registers it)
from tkc.ir.core import OP_CLASSES, Argument, Kernel, Op, Param, Region, Value
from tkc.ir.tensor_memory import InTensorMemory
from tkc.ir.text import op_name
from tkc.ir.types import Block, Element, Number, Pointer, Results, Shared, Type
from tkc.layout.distributed import Layout
from tkc.support.diagnostics import Diagnostic, SourceSpan
from tkc.support.errors import CompileError, InternalError

T = TypeVar("T")
CONSTANTS = {
    "none": None,
    "true": True,
    "false": False,
    "inf": math.inf,
    "nan": math.nan,
    **{number.value: number for number in Number},
}

_GRAMMAR = r"""
    kernel: "kernel" (word | string) "(" many{op} ")" region
    region: ["(" listed{param} ")"] "{" many{op} ["yield" listed{value}] "}"
    param: VALUE ":" block ["@" record]
    op: [VALUE [":" type] "="] WORD "(" listed{field} ")" ["@" record]

    ?field: item | WORD "=" item -> named
    ?item: value | word | string | number | region | pointer | record | "[" listed{item} "]"
    record: WORD "(" listed{field} ")"
    value: VALUE
    word: WORD
    string: ESCAPED_STRING
    number: /-?\d+(\.\d*)?(e[-+]?\d+)?|-inf/

    ?type: block | "shared" block -> shared | "tensor" block -> tensor
        | "(" listed{block} ")" -> results
    block: (element | pointer) ["[" listed{INT} "]"]
    pointer: "*" element
    element: WORD

    many{x}: x*
    listed{x}: (x ("," x)*)?
    VALUE: /%[\w.]+/
    WORD: /[A-Za-z_]\w*/
    %import common (ESCAPED_STRING, INT, SH_COMMENT, WS)
    %ignore WS
    %ignore SH_COMMENT
"""


def parse_ir(text: str, path: str = "<ir>") -> Kernel:
    """Raise `CompileError`, with a place in `path`, if the text is malformed or ill-typed."""
    builder = _Builder(text, path)
    try:
        return builder.transform(_parser().parse(text))
    except UnexpectedToken as error:
        found = f"`{error.token}`" if error.token else "end of the text"
        raise builder.error(error.token, f"unexpected {found}") from None
    except UnexpectedCharacters as error:
        token = Token("", error.char, line=error.line, column=error.column)
        raise builder.error(token, f"unexpected `{token}`") from None
    except VisitError as error:
        raise error.orig_exc from None


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="kernel", parser="lalr")


def _records() -> dict[str, type]:
    """The dataclasses that the fields of ops may hold, at any depth."""
    found: dict[str, type] = {}
    pending: list[Any] = [Op]
    while pending:
        hint = pending.pop()
        pending += get_args(hint)
        if isinstance(hint, type) and is_dataclass(hint) and hint.__name__ not in found:
            found[hint.__name__] = hint
            pending += hint.__subclasses__()  # every op, and a back end's atoms
            pending += get_type_hints(hint, localns={"Layout": Layout}).values()
    return {name: held for name, held in found.items() if not issubclass(held, Op | Region)}


class _Named(NamedTuple):
    name: str
    held: object


@v_args(inline=True)
class _Builder(Transformer[Token, Kernel]):
    """A method for each rule. They run in the order of the text, so values precede their uses."""

    def __init__(self, text: str, path: str) -> None:
        super().__init__(visit_tokens=False)
        self._lines, self._path = text.split("\n"), path
        self._values: dict[str, Value] = {}
        self._op_classes = {op_name(cls): cls for cls in OP_CLASSES.values()}
        self._records = _records()

    def kernel(self, name: str, header: tuple[Op, ...], body: Region) -> Kernel:
        for op in header:
            if not isinstance(op, Argument):
                message = "only `argument` ops may come before the body"
                raise CompileError(Diagnostic(message, op.span))
        return Kernel(name, tuple(op for op in header if isinstance(op, Argument)), body)

    def region(
        self,
        params: tuple[Param, ...] | None,
        ops: tuple[Op, ...],
        results: tuple[Value, ...] | None,
    ) -> Region:
        return Region(params or (), ops, results or ())

    def param(self, name: Token, declared: Block, layout: object) -> Value:
        self._values[name] = self._make_op(name, Param, (declared,), layout)
        return self._values[name]

    def op(
        self,
        target: Token | None,
        declared: Type | None,
        name: Token,
        fields: tuple[object, ...],
        layout: object,
    ) -> Op:
        if name not in self._op_classes:
            raise self.error(name, f"there is no op `{name}`")
        op = self._make_op(name, self._op_classes[name], fields, layout)
        if target is not None:
            if declared not in (None, op.type):
                raise self.error(target, f"`{target}` has type `{op.type}`, not `{declared}`")
            self._values[target] = op
        return op

    def named(self, name: Token, held: object) -> _Named:
        return _Named(str(name), held)

    def record(self, name: Token, fields: tuple[object, ...]) -> object:
        if name not in self._records:
            raise self.error(name, f"no op has a field that holds a `{name}`")
        return self._make(name, self._records[name], fields)

    def value(self, name: Token) -> Value:
        if name not in self._values:
            raise self.error(name, f"`{name}` is not defined")
        return self._values[name]

    def word(self, word: Token) -> object:
        return CONSTANTS.get(word, str(word))

    def string(self, quoted: Token) -> object:
        try:
            return json.loads(quoted, strict=False)
        except ValueError:
            raise self.error(quoted, "this string has an unknown escape") from None

    def number(self, text: Token) -> float:
        return int(text) if text.lstrip("-").isdigit() else float(text)

    def tensor(self, held: Block) -> Shared:
        return InTensorMemory(held.shape, held.element)

    def shared(self, held: Block) -> Shared:
        return Shared(held.shape, held.element)

    def results(self, parts: tuple[Block, ...]) -> Results:
        return Results(parts)

    def block(self, element: Element, extents: tuple[Token, ...] | None) -> Block:
        return Block(tuple(map(int, extents or ())), element)

    def pointer(self, pointee: Number) -> Pointer:
        return Pointer(pointee)

    def element(self, name: Token) -> Number:
        if not isinstance(number := CONSTANTS.get(name), Number):
            raise self.error(name, f"expected an element type, found `{name}`")
        return number

    def listed(self, *items: object) -> tuple[object, ...]:
        return items

    many = listed

    def error(self, token: Token, message: str) -> CompileError:
        return CompileError(Diagnostic(message, self._span(token)))

    def _span(self, token: Token) -> SourceSpan:
        line, column = token.line or 1, token.column or 1
        return SourceSpan(self._path, line, column, len(token) or 1, self._lines[line - 1])

    def _make_op(
        self, name: Token, cls: type[Op], fields: tuple[object, ...], layout: object
    ) -> Op:
        if not isinstance(layout, Layout | None):
            raise self.error(name, "expected a layout after `@`")
        return self._make(name, cls, fields, span=self._span(name), layout=layout)

    def _make(self, name: Token, cls: type[T], fields: tuple[object, ...], **named: object) -> T:
        positional = [field for field in fields if not isinstance(field, _Named)]
        named.update(field for field in fields if isinstance(field, _Named))
        try:
            return cls(*positional, **named)
        except InternalError as error:
            raise self.error(name, str(error)) from None
        except (TypeError, AttributeError, LookupError, ValueError) as error:
            # A type rule takes for granted that each field is of the right kind.
            raise self.error(name, f"`{name}` cannot take these fields: {error}") from None
