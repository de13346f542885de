"""The IR arguments of one variant, and the values that its parameters have in the body."""

from __future__ import annotations

from dataclasses import replace

from tkc import syntax
from tkc.artifact import expressions
from tkc.artifact.expressions import Binary, Constant, Expression, Name
from tkc.frontend.errors import SourceError
from tkc.frontend.expressions import Scope
from tkc.frontend.launch import Lowering
from tkc.frontend.signature import Parameter, Signature, deduced, element_type, lower_extent
from tkc.frontend.values import Tensor, Unusable, Variables
from tkc.ir.core import Argument, Op
from tkc.ir.types import I32, I64, Element, Pointer


class Arguments:
    """`scope` starts with the generics and tunables, and gains the parameters and dimensions."""

    def __init__(self, scope: Scope, signature: Signature, absent: tuple[str, ...]) -> None:
        self.scope = scope
        self.by_name: dict[str, Argument] = {}
        self.owners: dict[Argument, str] = {}  # the parameter that each pointer belongs to
        self.sizes: set[Argument] = set()  # the dimensions, and whatever else is an extent

        present = [each for each in signature.parameters if each.name.text not in absent]
        constants = replace(scope, variables=dict(scope.variables))
        variables = scope.variables
        variables.update(dict.fromkeys(absent))
        for each in present:
            variables[each.name.text] = self._parameter(constants, each)
        variables.update(self._dimensions(signature, present))
        # Extents come last, since each may mention any parameter or dimension.
        for each in present:
            if isinstance(tensor := variables[each.name.text], Tensor):
                shape = tuple(map(self._extent, each.extents))
                variables[each.name.text] = tensor = replace(tensor, shape=shape)
                scope.b.tensor_parameters.append(tensor)
                self.sizes.update(extent for extent in shape if isinstance(extent, Argument))
        self.sizes.update(x for name, x in self.by_name.items() if name in signature.dimensions)

    def _argument(
        self, name: str, element: Element, low: int | None = None, rank: int | None = None
    ) -> Argument:
        new = Argument(name, element, low, rank=rank, span=self.scope.b.span)
        return self.by_name.setdefault(name, new)

    def _parameter(self, constants: Scope, parameter: Parameter) -> Op | Tensor:
        name, public = parameter.name.text, parameter.public
        element = element_type(constants, parameter.element)
        if public.kind == "scalar":
            return self._argument(name, element)
        address = f"{name}.ptr" if public.kind == "tensor" else name
        rank = len(public.extents) if public.kind == "tensor" else None
        pointer = self._argument(address, Pointer(element), rank=rank)
        self.owners[pointer] = name
        if public.kind == "pointer":
            return pointer
        axes = range(len(public.extents))
        strides = tuple(
            self._argument(f"{name}.strides[{axis}]", I64)
            if public.strided or axis != axes[-1]
            else 1
            for axis in axes
        )
        return Tensor(pointer, tuple(Argument(f"{name}.shape[{i}]", I64) for i in axes), strides)

    def _dimensions(self, signature: Signature, present: list[Parameter]) -> Variables:
        extents = [extent for each in present for extent in each.public.extents]
        bound = deduced(present)
        unbound = Unusable(
            "{} has no value, because every tensor that has it is `None`",
            "use it only where one of them `is not None`",
        )
        return {
            name: self._argument(name, element, 0 if Name(name) in extents else None)
            if name in bound
            else unbound
            for name, element in signature.dimensions.items()
        }

    def _extent(self, node: syntax.Expression) -> Op | int:
        extent = lower_extent(Lowering(self.scope), node)
        if isinstance(extent, Constant):
            return int(extent.value)
        argument = self._argument(str(extent), I32 if self._fits_i32(extent) else I64, 0)
        if not argument.element.is_integer:
            raise SourceError(f"an extent is an integer, not `{argument.element}`", node.span)
        return argument

    def _fits_i32(self, extent: Expression) -> bool:
        """Whether the launcher's 64-bit result is sure to fit, being no more than an operand."""
        match extent:
            case Constant(value):
                return 0 <= value <= I32.highest
            case Name(name):
                argument = self.by_name.get(name)
                return extent == expressions.NUM_SMS or bool(argument and argument.held == I32)
            case Binary("//" | "cdiv" | ">>" | "%" | "min" | "max", left, right):
                return self._fits_i32(left) and self._fits_i32(right)
        return False
