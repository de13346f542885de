"""What `-D NAME=VALUE` and `defines=` ask of each kernel."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import field, fields
from typing import cast

from tkc import syntax
from tkc.artifact.manifest import FOREIGN_NAMES
from tkc.frontend.assignments import is_const
from tkc.frontend.errors import SourceError, listing, located, suggest
from tkc.frontend.expressions import Scope
from tkc.frontend.signature import Signature
from tkc.frontend.values import Object, as_tuple, show
from tkc.ir.numbers import Immediate
from tkc.ir.types import Number
from tkc.parser import parse
from tkc.support.errors import CompileError
from tkc.support.options import Options, option_violation
from tkc.support.records import record

OPTIONS = tuple(option.name for option in fields(Options))
_DTYPES = {foreign: Number(name) for name, foreign in FOREIGN_NAMES.items()}


@record
class Overrides:
    """Each name has one value, or several to compile."""

    settings: dict[str, tuple[Object, ...]] = field(default_factory=dict)  # tunables and options
    generics: dict[str, tuple[Object, ...]] = field(default_factory=dict)
    absent: dict[str, tuple[bool, ...]] = field(default_factory=dict)

    def then(self, later: Overrides) -> Overrides:
        """Where both set a name, `later` wins."""
        settings, generics = self.settings | later.settings, self.generics | later.generics
        return Overrides(settings, generics, self.absent | later.absent)


def check_option(name: str, value: Object) -> None:
    if (wanted := option_violation(name, value)) is not None:
        raise SourceError(f"`{name}` must be {wanted}, not `{show(value)}`")


def check_names(defines: Collection[str], kernels: Mapping[str, syntax.Kernel]) -> None:
    """Refuse a name that no kernel of the file has."""
    known = {name: [*_definable(kernel), *OPTIONS] for name, kernel in kernels.items()}
    for key in defines:
        kernel, _, name = key.rpartition(".")
        if kernel and kernel not in kernels:
            message = f"`-D {key}`: there is no kernel `{kernel}`"
            raise SourceError(message, help=suggest(kernel, kernels))
        is_for_an_op = isinstance(kernels.get(kernel), syntax.Op)
        if is_for_an_op and name in OPTIONS and name not in _definable(kernels[kernel]):
            message = f"`-D {key}`: an op has no `{name}`: each kernel has its own"
            raise SourceError(message, help=f"write `-D KERNEL.{name}`, for a kernel that it calls")
        names = known[kernel] if kernel else [each for names in known.values() for each in names]
        if name not in names:
            raise SourceError(
                f"`-D {key}`: there is no tunable, generic, optional parameter or option `{name}`",
                help=suggest(name, names) or f"there are {listing(dict.fromkeys(names), 'and')}",
            )


def _definable(kernel: syntax.Kernel) -> Iterator[str]:
    yield from (generic.name.text for generic in kernel.generics)
    for each in kernel.parameters:
        if each.annotation and (each.annotation.optional or is_const(each.annotation)):
            yield each.name.text


def read_overrides(
    scope: Scope,
    kernel: str,
    signature: Signature,
    options: Options,
    defines: Mapping[str, object],
) -> Overrides:
    """`KERNEL.NAME` beats `NAME`, and both beat `options`."""
    wishes = {name: value for name in OPTIONS if (value := getattr(options, name)) is not None}
    for prefix in ("", kernel):
        for key, value in defines.items():
            if key.rpartition(".")[0] == prefix:
                wishes[key.rpartition(".")[2]] = value
    return _overrides(scope, signature, wishes)


def read_compile_for(scope: Scope, signature: Signature, calls: list[syntax.Call]) -> Overrides:
    """The header that holds a kernel's own `-D`s."""
    known = [*signature.generics, *signature.optionals, *signature.tunables, *OPTIONS]
    overrides, seen = Overrides(), set()
    for call in calls:
        if call.arguments:
            advice = "write `compile_for(T=f16)`"
            raise SourceError("this value needs a name", call.arguments[0].span, help=advice)
        for keyword in call.keywords:
            if (name := keyword.name.text) not in known:
                message = f"there is no tunable, generic, optional parameter or option `{name}`"
                raise SourceError(message, keyword.name.span, help=suggest(name, known))
            if name in seen:
                raise SourceError(f"`{name}` is set twice", keyword.name.span)
            seen.add(name)
            with located(keyword.value.span):
                wish = {name: keyword.value.span.text}
                overrides = overrides.then(_overrides(scope, signature, wish))
    return overrides


def _overrides(scope: Scope, signature: Signature, wishes: Mapping[str, object]) -> Overrides:
    overrides = Overrides()
    for name, wish in wishes.items():
        if name in OPTIONS:
            overrides.settings[name] = _values(scope, name, wish, words=False)
            for value in overrides.settings[name]:
                check_option(name, value)
        elif name in signature.tunables:
            default = signature.tunables[name].default
            words = isinstance(default, syntax.Literal) and isinstance(default.value, str)
            overrides.settings[name] = _values(scope, name, wish, words=words)
        elif name in signature.generics:
            overrides.generics[name] = _narrow(scope, name, wish, signature.generics[name])
        elif name in signature.optionals:
            overrides.absent[name] = _presence(scope, name, wish)
    return overrides


def _narrow(
    scope: Scope, name: str, wish: object, allowed: tuple[Object, ...]
) -> tuple[Object, ...]:
    chosen = _values(scope, name, wish, words=any(isinstance(each, str) for each in allowed))
    for value in chosen:
        if value not in allowed:
            raise SourceError(
                f"`-D {name}`: `{show(value)}` is not one of the generic's values",
                help=f"it may be {listing(map(show, allowed))}",
            )
    return tuple(value for value in allowed if value in chosen)


def _presence(scope: Scope, name: str, wish: object) -> tuple[bool, ...]:
    chosen = _values(scope, name, wish, words=True)
    if any(value not in (None, "present") for value in chosen):
        raise SourceError(f"`-D {name}`: an optional parameter is `None` or `present`")
    return tuple(dict.fromkeys(value is None for value in chosen))


def _values(scope: Scope, name: str, wish: object, *, words: bool) -> tuple[Object, ...]:
    """A list or a tuple gives several values. With `words`, a bare word is a string."""
    try:
        if (value := _convert(scope, wish, words)) == ():
            raise SourceError("there is no value")
    except SourceError as error:
        # The text of a define is in no file, so its errors quote it instead of pointing at it.
        raise SourceError(f"`-D {name}={wish}`: {error.message}", help=error.help) from None
    return as_tuple(value)


def _convert(scope: Scope, wish: object, words: bool) -> Object:
    if isinstance(wish, list | tuple):
        return tuple(_convert(scope, each, words) for each in wish)
    if isinstance(wish, str):
        return _evaluate_text(scope, wish, words)
    if wish is None or type(wish) in (bool, int, float, Number):
        return cast("Object", wish)
    if (dtype := getattr(wish, "__name__", str(wish)).removeprefix("torch.")) in _DTYPES:
        return _DTYPES[dtype]
    if hasattr(wish, "item") and isinstance(number := wish.item(), Immediate):  # a NumPy scalar
        return number
    raise SourceError(f"a `{type(wish).__name__}` cannot be a constant")


def _evaluate_text(scope: Scope, text: str, words: bool) -> Object:
    try:
        statements = parse(text.strip(), "-D")
    except CompileError:
        statements = ()
    match statements:
        case [syntax.Evaluate(syntax.Tuple(elements))] if words:
            return tuple(_evaluate_text(scope, each.span.text, words) for each in elements)
        case [syntax.Evaluate(syntax.Literal(value))]:
            return value
        case _ if words:
            return text
        case [syntax.Evaluate(expression)]:
            return scope.constant(expression)
    raise SourceError("this is not an expression")
