"""Match a call's arguments to the signature of a kernel or an op, as far as they are known now."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tkc.artifact.expressions import NUM_SMS, Binary, Constant, Expression, deducible, leaves
from tkc.artifact.manifest import ELEMENT_BYTES
from tkc.frontend import formulas
from tkc.frontend.calls import Form
from tkc.frontend.context import check_fits
from tkc.frontend.defines import OPTIONS, Overrides, check_option
from tkc.frontend.errors import SourceError, count, listing, located
from tkc.frontend.host.steps import unmet
from tkc.frontend.host.values import Formula, Given, Value, View, as_formula, describe, is_constant
from tkc.frontend.signature import Parameter, Signature, deduced
from tkc.frontend.values import Object, identical, show
from tkc.ir.types import Number
from tkc.support.diagnostics import SourceSpan


class Argument(NamedTuple):
    value: Value
    span: SourceSpan


def form_of(name: str, signature: Signature, is_op: bool) -> Form:
    parameters = [each.public for each in signature.parameters]
    required = [p.name for p in parameters if p.default is None and not p.optional]
    by_keyword = dict.fromkeys(
        [*signature.generics, *signature.tunables, *(() if is_op else OPTIONS)]
    )
    return Form(name, [p.name for p in parameters], required, list(by_keyword))


class Match:
    """Raises an error for what the two signatures prove to be wrong."""

    def __init__(self, name: str, signature: Signature, arguments: Mapping[str, Argument]) -> None:
        self.name, self.signature, self.arguments = name, signature, arguments
        self.generics: dict[str, Object] = {}  # all but those that a run-time extent gives
        self.settings: dict[str, Object] = {}
        self.values: dict[str, Value] = {}  # of the parameters that are present
        self.known: dict[str, Expression] = {}  # the callee's leaves, as the caller has them
        for name, argument in arguments.items():
            with located(argument.span):
                self._keyword(name, argument.value)
        for parameter in signature.parameters:
            self._parameter(parameter)
        self._default_generics()
        for parameter in signature.parameters:
            if parameter.public.kind == "scalar":
                self._scalar(parameter)
        for condition, span, message, values in self.shape_conditions(
            self.generics | self.settings
        ):
            if formulas.is_false(condition):
                raise unmet(message, values, span)

    @property
    def fixed(self) -> Overrides:
        return Overrides(
            {name: (value,) for name, value in self.settings.items()},
            {name: (value,) for name, value in self.generics.items()},
            {name: (name not in self.values,) for name in self.signature.optionals},
        )

    def leaves(self, constants: Mapping[str, Object]) -> dict[str, Expression]:
        """`known`, with the generics and tunables that are integers."""
        return self.known | {n: Constant(x) for n, x in constants.items() if isinstance(x, int)}

    def shape_conditions(
        self, constants: Mapping[str, Object]
    ) -> Iterator[tuple[Expression, SourceSpan, str, dict[str, Expression]]]:
        """What the arguments' shapes and strides must be, with a message and its values."""
        known = self.leaves(constants)
        for parameter in self.signature.parameters:
            public, x = parameter.public, self.values.get(parameter.public.name)
            if public.kind != "tensor" or not isinstance(x, View):
                continue
            span, subject = self.arguments[public.name].span, f"`{public.name}` of `{self.name}`"
            for axis, extent in enumerate(public.extents):
                if all(str(leaf) in known or leaf == NUM_SMS for leaf in leaves(extent)):
                    wanted = formulas.substitute(extent, known)
                    message = f"{subject} must have `{extent}` on axis {axis}"
                    values = {"the extent": x.shape[axis], "the one wanted": wanted}
                    yield formulas.compare(x.shape[axis], "==", wanted), span, message, values
            if not public.strided:
                is_unit = formulas.compare(x.strides[-1], "==", formulas.ONE)
                is_moot = formulas.logical(
                    "or",
                    formulas.compare(x.shape[-1], "==", formulas.ONE),
                    formulas.compare(formulas.product(x.shape), "==", formulas.ZERO),
                )
                message = f"{subject} must have stride 1 on its last axis"
                yield formulas.logical("or", is_unit, is_moot), span, message, {"it": x.strides[-1]}

    def _keyword(self, name: str, value: Value) -> None:
        if any(name == each.public.name for each in self.signature.parameters):
            return
        if not is_constant(value):
            advice = "branch with `if`, and give each call a constant"
            raise SourceError(f"`{name}` must be a constant, not {describe(value)}", help=advice)
        if name in self.signature.generics:
            self._choose(name, value)
        else:
            if name in OPTIONS:
                check_option(name, value)
            self.settings[name] = value

    def _choose(self, generic: str, value: Object) -> None:
        allowed = self.signature.generics[generic]
        if not any(identical(value, each) for each in allowed):
            wanted = listing(map(show, allowed))
            raise SourceError(f"`{generic}` of `{self.name}` must be {wanted}, not `{show(value)}`")
        self.generics[generic] = value

    def _parameter(self, parameter: Parameter) -> None:
        public, name = parameter.public, parameter.public.name
        value, span = self.arguments.get(name, (public.default, parameter.name.span))
        if public.optional:
            self.known[f"{name} is None"] = Constant(value is None)
            if value is None:
                return
        self.values[name] = value
        with located(span):
            if public.kind != "scalar":
                self._array(parameter, value)
            elif isinstance(value, Formula | int):
                self.known[name] = as_formula(value)

    def _array(self, parameter: Parameter, x: Value) -> None:
        public = parameter.public
        subject = f"`{public.name}` of `{self.name}`"
        is_pointer = public.kind == "pointer" and isinstance(x, Given) and x.is_pointer
        if not (isinstance(x, View | Given) and (is_pointer or isinstance(x, View))):
            raise SourceError(f"{subject} must be a {public.kind}, not {describe(x)}")
        if public.type in self.signature.generics and public.type not in self.generics:
            self._choose(public.type, x.element)
        self.check_element(parameter, self.generics | self.settings)
        if public.kind == "pointer" or not isinstance(x, View):
            return
        if len(x.shape) != len(public.extents):
            axes = count(len(public.extents), "axis", "axes")
            raise SourceError(f"{subject} must have {axes}, but is given `{x}`")
        for axis, (extent, found) in enumerate(zip(public.extents, x.shape, strict=True)):
            self.known[f"{public.name}.shape[{axis}]"] = found
            name, offset = deducible(extent) or ("", 0)
            is_open = name in self.signature.generics and name not in self.generics
            if is_open or name in self.signature.dimensions:
                value = formulas.fold(Binary("-", found, Constant(offset))) if offset else found
                # A constant says more, and the check of the shapes makes the two agree.
                if name not in self.known or (
                    isinstance(value, Constant) and not isinstance(self.known[name], Constant)
                ):
                    self.known[name] = value
                if is_open and isinstance(value, Constant):
                    self._choose(name, value.value)

    def element(self, parameter: Parameter, constants: Mapping[str, Object]) -> Number | None:
        """Its declared type, unless a tunable that is not yet settled gives it."""
        name = parameter.public.type
        found = Number(name) if name in ELEMENT_BYTES else constants.get(name)
        return found if isinstance(found, Number) else None

    def check_element(self, parameter: Parameter, constants: Mapping[str, Object]) -> None:
        name, wanted = parameter.public.name, self.element(parameter, constants)
        x = self.values.get(name)
        is_array = isinstance(x, View) or (isinstance(x, Given) and x.is_pointer)
        if wanted and is_array and isinstance(x, View | Given) and x.element != wanted:
            message = f"`{name}` of `{self.name}` must hold `{wanted}`, but holds `{x.element}`"
            raise SourceError(message, self.arguments[name].span)

    def _default_generics(self) -> None:
        """As at a launch, one that only absent parameters have takes its first value."""
        parameters = self.signature.parameters
        for name, values in self.signature.generics.items():
            if name in self.generics or name in self.known:
                continue
            users = [p for p in parameters if name == p.public.type or name in deduced([p])]
            if not users or any(p.public.name in self.values for p in users):
                wanted = listing(map(show, values))
                raise SourceError(f"`{self.name}` needs `{name}` by keyword, as {wanted}")
            self.generics[name] = values[0]

    def _scalar(self, parameter: Parameter) -> None:
        name = parameter.public.name
        value, element = self.values[name], self.element(parameter, self.generics | self.settings)
        is_real = isinstance(value, float) or (isinstance(value, Given) and not value.is_pointer)
        takes_reals = element is None or element.is_float
        with located(self.arguments[name].span if name in self.arguments else parameter.name.span):
            if not (isinstance(value, Formula | int) or (is_real and takes_reals)):
                wanted = "a number" if takes_reals else "an integer"
                raise SourceError(
                    f"`{name}` of `{self.name}` must be {wanted}, not {describe(value)}"
                )
            if isinstance(value, int) and element and element.is_integer:
                check_fits(value, element)
