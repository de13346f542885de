"""A kernel's signature: what its caller passes, and what is settled at compile time.

It is read once, into the form that the manifest has. Generics and tunables stay names there, so
that one signature serves every variant.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from tkc import syntax
from tkc.artifact import manifest
from tkc.artifact.expressions import NUM_SMS, Binary, Constant, Expression, Name, deducible, leaves
from tkc.frontend.assignments import is_const
from tkc.frontend.context import check_fits
from tkc.frontend.errors import SourceError, located
from tkc.frontend.expressions import Scope
from tkc.frontend.launch import Lowering
from tkc.frontend.promotion import check_addressable, kind, natural_type
from tkc.frontend.values import (
    Builtin,
    Helper,
    Object,
    Tensor,
    Unusable,
    Variables,
    describe,
    identical,
    mismatch,
    show,
)
from tkc.ir.core import Argument
from tkc.ir.numbers import Immediate
from tkc.ir.types import I8, I32, I64, Number, Pointer
from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record

MAX_TENSOR_RANK = 8  # what the C launcher's `tkc_tensor` holds
_RESERVED = {
    "stream": "the launcher takes it as a keyword",
    "grid": "the launcher takes it as a keyword",
    "NUM_SMS": "the launcher defines it",
}
_NOT_YET_SETTLED = Unusable(
    "{} differs between variants, but a kernel has one signature",
    "a generic or a tunable can be a whole element type, or part of an extent",
)


@record
class Parameter:
    """Something that the caller passes."""

    name: syntax.Name
    public: manifest.Parameter
    element: syntax.Expression
    extents: tuple[syntax.Expression, ...]


@record
class Signature:
    generics: dict[str, tuple[Object, ...]]
    tunables: dict[str, syntax.Parameter]
    parameters: tuple[Parameter, ...]
    dimensions: dict[str, Number]
    results: tuple[Parameter, ...] = ()  # of an op

    @property
    def optionals(self) -> list[str]:
        return [each.name.text for each in self.parameters if each.public.optional]


def read_signature(scope: Scope, kernel: syntax.Kernel) -> Signature:
    scope.b.trace = None  # the values here are stand-ins, which an editor must not show
    for declared in (*(g.name for g in kernel.generics), *(p.name for p in kernel.parameters)):
        _check_unreserved(declared, "a parameter")
    generics = {each.name.text: _generic_values(scope, each) for each in kernel.generics}
    tunables = {each.name.text: each for each in kernel.parameters if is_const(each.annotation)}
    passed = [each for each in kernel.parameters if each.name.text not in tunables]
    settled_later = [*generics, *tunables]
    before_variants = replace(scope, variables=dict.fromkeys(settled_later, _NOT_YET_SETTLED))
    parameters = [_parameter(before_variants, each, settled_later) for each in passed]

    taken = {*settled_later, *(each.name.text for each in passed)}
    dimensions = _find_dimensions(scope, passed, taken)
    lowering = _symbolic(scope, parameters, [*settled_later, *dimensions])
    for position, each in enumerate(parameters):
        extents = tuple(_name_first(lower_extent(lowering, extent)) for extent in each.extents)
        parameters[position] = replace(each, public=replace(each.public, extents=extents))

    bound = deduced(parameters)
    for name, (span, _) in dimensions.items():
        if name not in bound:
            raise SourceError(
                f"the launcher cannot tell what `{name}` is",
                span,
                help=f"a dimension must stand alone in some extent, or as `{name} + 1`; "
                f"or pass it, as `{name}: i32`",
            )
    types = {name: element for name, (_, element) in dimensions.items()}
    signature = Signature(generics, tunables, tuple(parameters), types)
    if isinstance(kernel, syntax.Op):
        results = _results(before_variants, lowering, kernel, signature)
        return replace(signature, results=tuple(results))
    return signature


def _results(
    scope: Scope, lowering: Lowering, op: syntax.Op, signature: Signature
) -> Iterator[Parameter]:
    """Each is like a parameter, so that C can take it as one."""
    taken = {*lowering.scope.variables}
    for position, node in enumerate(op.results):
        name = "result" if len(op.results) == 1 else f"result_{position}"
        while name in taken:
            name += "_"
        if not isinstance(node, syntax.Subscript):
            raise SourceError("a result is a tensor, such as `f32[n]`", node.span)
        annotation = syntax.Annotation(node, span=node.span)
        written = syntax.Parameter(
            syntax.Name(name, span=node.span), annotation, None, span=node.span
        )
        result = _parameter(scope, written, [*signature.generics, *signature.tunables])
        extents = tuple(lower_extent(lowering, extent) for extent in result.extents)
        read = {result.public.type, *(str(leaf) for each in extents for leaf in leaves(each))}
        if late := sorted(read & {NUM_SMS.name, *signature.tunables}):
            advice = "a framework must know its shape before a variant is chosen"
            raise SourceError(f"a result cannot depend on `{late[0]}`", node.span, help=advice)
        yield replace(result, public=replace(result.public, extents=extents))


def _check_unreserved(name: syntax.Name, role: str) -> None:
    advice = _RESERVED.get(name.text)
    # Launch expressions have Python's syntax, which reads the micro sign as a Greek mu.
    if (normal := unicodedata.normalize("NFKC", name.text)) != name.text:
        advice = f"write `{normal}`, which is how Python reads it"
    if advice:
        raise SourceError(f"`{name.text}` cannot name {role}", name.span, help=advice)


def deduced(parameters: Iterable[Parameter]) -> set[str]:
    """The names that the launcher can read from the extents of these parameters."""
    found = (deducible(extent) for each in parameters for extent in each.public.extents)
    return {name for name, _ in filter(None, found)}


def lower_extent(lowering: Lowering, node: syntax.Expression) -> Expression:
    extent = lowering.number(node)
    if isinstance(extent, Constant) and extent.value < 0:
        message = f"an extent cannot be negative, but this one is {extent.value}"
        raise SourceError(message, node.span)
    return extent


def public_value(value: Object) -> manifest.Setting:
    """A generic's or a tunable's value, as the manifest and the caller write it."""
    if isinstance(value, tuple):
        return tuple(map(public_value, value))
    return value if value is None or isinstance(value, Immediate | str) else show(value)


def _generic_values(scope: Scope, generic: syntax.Keyword) -> tuple[Object, ...]:
    values = scope.constant(generic.value)
    if not isinstance(values, tuple) or not values:
        raise SourceError(
            f"expected a tuple of the values that `{generic.name.text}` may take",
            generic.value.span,
            help=f"for a single value, write `({show(values)},)`" if values != () else None,
        )
    for position, value in enumerate(values):
        if any(identical(value, earlier) for earlier in values[:position]):
            raise SourceError(f"`{show(value)}` is listed twice", generic.value.span)
    return values


def _parameter(scope: Scope, written: syntax.Parameter, settled_later: list[str]) -> Parameter:
    name, annotation = written.name.text, written.annotation
    if annotation is None:
        advice = f"write `{name}: i32`, `{name}: *f32`, `{name}: f32[n]` or `{name}: const`"
        raise SourceError(f"`{name}` needs a type", written.name.span, help=advice)
    element, extents = annotation.type, tuple(_extents(annotation))
    if isinstance(element, syntax.Subscript):
        element = element.base
    category: Literal["scalar", "pointer", "tensor"]
    category = "tensor" if extents else "pointer" if annotation.pointer else "scalar"
    _check_form(annotation, category, len(extents))

    number = None
    if not (isinstance(element, syntax.Name) and element.text in settled_later):
        number = element_type(scope, element)
    public = manifest.Parameter(
        name,
        category,
        str(number or element.span.text.strip("() ")),
        strided=annotation.strided,
        optional=annotation.optional,
        default=_default(scope, written, category, number),
    )
    return Parameter(written.name, public, element, tuple(extent for extent, _ in extents))


def element_type(scope: Scope, node: syntax.Expression) -> Number:
    value = scope.constant(node)
    if not isinstance(value, Number):
        raise mismatch("an element type", value, span=node.span)
    with located(node.span):
        return check_addressable(value)


def _check_form(annotation: syntax.Annotation, category: str, rank: int) -> None:
    with located(annotation.span):
        if annotation.pointer and rank:
            raise SourceError("a pointer has no extents", help="for a tensor, leave out the `*`")
        if annotation.strided and not rank:
            raise SourceError("only a tensor can be `strided`")
        if annotation.optional and category == "scalar":
            advice = "give the scalar a default, or add a generic flag"
            raise SourceError("only a tensor or a pointer can be optional", help=advice)
        if rank > MAX_TENSOR_RANK:
            raise SourceError(f"this tensor is over the limit of {MAX_TENSOR_RANK} axes")


def _default(
    scope: Scope, written: syntax.Parameter, category: str, number: Number | None
) -> Immediate | None:
    if written.default is None:
        return None
    value = scope.constant(written.default)
    with located(written.default.span):
        if category != "scalar":
            if value is None and written.annotation and written.annotation.optional:
                return None
            advice = "to make it optional, add `| None` to its type"
            raise SourceError(f"a {category} cannot have this default", help=advice)
        if not isinstance(value, Immediate) or (
            number and kind(natural_type(value)) > kind(number)
        ):
            raise SourceError(
                f"{describe(value)} cannot be the default of `{number or 'a scalar'}`"
            )
        if number and number.is_integer:
            check_fits(int(value), number)
        return float(value) if number and number.is_float else value


def _extents(
    annotation: syntax.Annotation | None,
) -> Iterator[tuple[syntax.Expression, syntax.Expression | None]]:
    """Each extent of a tensor, with the type that follows it in `n: i64`."""
    if annotation is None or not isinstance(annotation.type, syntax.Subscript):
        return
    for index in annotation.type.indices:
        match index:
            case syntax.Slice(syntax.Name() as name, syntax.Name() as element):
                yield name, element
            case syntax.Slice():
                advice = "name it, as in `f32[n]` or `f32[n: i64]`"
                raise SourceError("expected an extent", index.span, help=advice)
            case _:
                yield index, None


def _find_dimensions(
    scope: Scope, parameters: list[syntax.Parameter], taken: set[str]
) -> dict[str, tuple[SourceSpan, Number]]:
    """The new names among the extents: where each first appears, and its type."""
    found: dict[str, tuple[SourceSpan, Number]] = {}
    for parameter in parameters:
        for extent, declared in _extents(parameter.annotation):
            nodes = list(syntax.walk(extent))
            called = [node.callee for node in nodes if isinstance(node, syntax.Call)]
            for name in syntax.variables(extent):
                if name not in called and name.text not in taken and _is_new(scope, name.text):
                    _check_unreserved(name, "a dimension")
                    found.setdefault(name.text, (name.span, I32))
            if declared is not None:
                assert isinstance(extent, syntax.Name)
                element = element_type(scope, declared)
                if extent.text not in found:
                    raise SourceError(f"`{extent.text}` is not a dimension", extent.span)
                if element not in (I32, I64):
                    raise SourceError("a dimension is `i32` or `i64`", declared.span)
                if element == I64:
                    found[extent.text] = (extent.span, I64)
    return found


def _is_new(scope: Scope, name: str) -> bool:
    """A dimension may shadow a function, which could not have been meant as an extent."""
    if name in scope.module.names:
        return isinstance(scope.module.lookup(name), Helper | Builtin | Unusable)
    return name not in ("SM", "NUM_SMS")


def _symbolic(scope: Scope, parameters: list[Parameter], names: list[str]) -> Lowering:
    """A scope in which whatever varies between launches or variants stands for itself."""
    variables: Variables = {name: Argument(name, I64) for name in names}
    for each in parameters:
        name, axes = each.name.text, range(len(each.extents))
        if each.public.optional:
            variables[name] = Unusable("an extent cannot depend on {}, which may be `None`")
        elif each.extents:
            variables[name] = Tensor(
                Argument(f"{name}.ptr", Pointer(I8)),
                tuple(Argument(f"{name}.shape[{axis}]", I64) for axis in axes),
                tuple(Argument(f"{name}.strides[{axis}]", I64) for axis in axes),
            )
        else:
            known = {str(number): number for number in Number if each.public.kind == "scalar"}
            variables[name] = Argument(name, known.get(each.public.type, I64))
    optionals = [each.name.text for each in parameters if each.public.optional]
    return Lowering(replace(scope, variables=variables), optionals)


def _name_first(extent: Expression) -> Expression:
    match extent:
        case Binary("+", Constant() as amount, Name() as name):
            return Binary("+", name, amount)
    return extent
