"""Bind names: unpacking, annotations, and finding what a loop assigns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from tkc import syntax
from tkc.frontend.builtins.elementwise import cast
from tkc.frontend.context import Weakness, as_shape
from tkc.frontend.errors import SourceError, count, located
from tkc.frontend.expressions import Scope
from tkc.frontend.promotion import check_addressable
from tkc.frontend.values import Object, as_operand, is_constant, mismatch
from tkc.ir.core import Op
from tkc.ir.types import Element, Number, Pointer, Shape


def assign(scope: Scope, statement: syntax.Assign) -> None:
    value = scope.evaluate(statement.value)
    if statement.annotation:
        with located(statement.value.span):
            value = _pin(scope, statement.annotation, value)
    for target in statement.targets:
        scope.variables.update(unpack(target, value))


def unpack(target: syntax.Expression, value: Object) -> dict[str, Object]:
    """The names that assigning `value` to `target` binds."""
    if isinstance(target, syntax.Starred):
        target = target.value
    if isinstance(target, syntax.Name):
        return {target.text: value}
    assert isinstance(target, syntax.Tuple)
    if not isinstance(value, tuple):
        raise mismatch("a tuple to unpack", value, span=target.span)
    items = list(value)
    surplus = len(items) - len(target.elements)
    for position, element in enumerate(target.elements):
        if isinstance(element, syntax.Starred) and surplus >= -1:
            rest = slice(position, position + surplus + 1)
            items[rest] = [value[rest]]
    if len(items) != len(target.elements):
        names = count(len(target.elements), "name")
        raise SourceError(f"cannot unpack {count(len(value), 'value')} into {names}", target.span)
    return dict(pair for each in map(unpack, target.elements, items) for pair in each.items())


def is_const(annotation: syntax.Annotation | None) -> bool:
    match annotation:
        case syntax.Annotation(syntax.Name("const"), False, False, False):
            return True
    return False


def _pin(scope: Scope, annotation: syntax.Annotation, value: Object) -> Object:
    if is_const(annotation):
        if not is_constant(value):
            raise mismatch("a constant", value)
        return value
    b, operand = scope.b, as_operand(value)
    element, shape = _local_type(scope, annotation)
    pinned = cast(b, operand, element) if isinstance(operand, Op) else b.convert(operand, element)
    if shape is not None:
        return b.conform(pinned, element, shape)
    if not isinstance(operand, Op):
        b.weak[pinned] = Weakness.SHAPE
    return pinned


def _local_type(scope: Scope, annotation: syntax.Annotation) -> tuple[Element, Shape | None]:
    if annotation.optional or annotation.strided:
        raise SourceError("only a kernel's parameter can be optional or strided", annotation.span)
    written, shape = annotation.type, None
    with located(annotation.span):
        if isinstance(written, syntax.Subscript):
            extents = [each for each in written.indices if not isinstance(each, syntax.Slice)]
            if len(extents) < len(written.indices):
                raise SourceError("a block's extents are constants, as in `f32[64, 64]`")
            shape = as_shape(tuple(map(scope.evaluate, extents)))
            written = written.base
        match scope.evaluate(written):
            case Number() as number:
                return Pointer(check_addressable(number)) if annotation.pointer else number, shape
            case Pointer() as pointer if not annotation.pointer:
                return pointer, shape
            case other:
                raise mismatch("an element type", other)


def assigned_in(scope: Scope, loop: syntax.For | syntax.While) -> list[str]:
    """The names that a loop may assign.

    A constant stays one unless the loop rebinds it, so code that will not be compiled must not
    count. That is the untaken side of any `if` that the loop cannot influence.
    """
    anywhere = set(_assignments(loop, lambda _: None))

    def settle(condition: syntax.Expression) -> bool | None:
        if not any(name.text in anywhere for name in syntax.variables(condition)):
            with suppress(SourceError), scope.b.nested():
                holds = scope.condition(condition)
                return None if isinstance(holds, Op) else holds
        return None

    return list(dict.fromkeys(_assignments(loop, settle)))


def _assignments(
    statement: syntax.Statement, settle: Callable[[syntax.Expression], bool | None]
) -> Iterator[str]:
    inner: syntax.Suite = ()
    match statement:
        case syntax.Assign():
            yield from (name.text for name in syntax.targets(statement))
        case syntax.For(variable, _, inner):
            yield variable.text
        case syntax.While(condition, body):
            inner = () if settle(condition) is False else body
        case syntax.If(condition, then, otherwise):
            holds = settle(condition)
            inner = then + otherwise if holds is None else then if holds else otherwise
    for each in inner:
        yield from _assignments(each, settle)
