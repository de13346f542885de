"""The builder that the front end emits through, with what one compilation has to remember.

The IR leaves nothing implicit. The methods here make the language's implicit steps explicit:
they give constants a type, and convert and broadcast operands until they agree.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from math import prod
from typing import TYPE_CHECKING

from tkc.frontend import limits
from tkc.frontend.errors import SourceError
from tkc.frontend.inputs import Inputs
from tkc.frontend.polynomials import Polynomials
from tkc.frontend.promotion import (
    broadcast_shapes,
    common_shape,
    natural_type,
    number_type,
    shape_of,
    widened,
)
from tkc.frontend.values import (
    Helper,
    Object,
    Operand,
    Tensor,
    as_integer,
    as_operand,
    as_tuple,
    show,
)
from tkc.ir import ops
from tkc.ir.builder import Builder, OpenRegion
from tkc.ir.core import AnyOp, Op
from tkc.ir.numbers import Immediate
from tkc.ir.types import BOOL, I32, I64, Block, Element, Number, Pointer, Shape
from tkc.support.diagnostics import Diagnostic, SourceSpan
from tkc.support.targets import capability

if TYPE_CHECKING:
    from tkc.frontend.editing import Editing


class Translation:
    """What every kernel and constant of one translation shares."""

    def __init__(self, target: str, debug: bool, editing: Editing | None = None) -> None:
        self.target, self.sm = target, capability(target)
        self.debug, self.editing = debug, editing
        self.is_sample = editing is not None and editing.is_sample
        self.budget, self.inputs, self.has_printed = limits.Budget(), Inputs(), False
        self._warnings: dict[tuple[str, int, int, str], Diagnostic] = {}

    def warn(self, message: str, span: SourceSpan | None, label: str = "", help: str = "") -> None:
        """Say it once, however many variants and unrolled iterations come upon it."""
        place = (span.path, span.line, span.column) if span else ("", 0, 0)
        warning = Diagnostic(message, span, label, help or None, severity="warning")
        self._warnings.setdefault((*place, message), warning)

    def warnings(self) -> tuple[Diagnostic, ...]:
        """In the order of the source."""
        return tuple(self._warnings[key] for key in sorted(self._warnings))


class Weakness(Enum):
    """How a run-time value that began as a constant may still adapt where paths merge."""

    TYPE_AND_SHAPE = auto()  # acc = 0.0
    SHAPE = auto()  # acc: f16 = 0.0


class Context(Builder, ABC):
    def __init__(self, translation: Translation) -> None:
        super().__init__()
        self.translation = translation
        self.index_type = I32  # of `program_id`
        self.cluster: int | None = None  # the option, once the headers have settled it
        self.weak: dict[Op, Weakness] = {}
        self.exact: dict[Op, Immediate] = {}  # the constant that a weak value is, unrounded
        self.rounded_up: dict[Op, Op] = {}  # the operand of each `next_power_of_2`
        self.tensor_parameters: list[Tensor] = []
        self.polynomials = Polynomials()
        self.printed: list[str] = []  # by `static_print`
        self.trace = translation.editing.new_trace() if translation.editing else None
        self._nesting = 0

    @abstractmethod
    def inline(self, helper: Helper, arguments: Mapping[str, Object]) -> Object:
        """Compile the body of a helper here, and give what it returns."""

    # Limits

    def step(self) -> None:
        self.translation.budget.step()

    def handle(self, items: int) -> None:
        self.translation.budget.step(items // limits.ITEMS_PER_STEP)

    def emit(self, op: AnyOp) -> AnyOp:
        if isinstance(op.type, Block) and prod(op.type.shape) > limits.MAX_BLOCK_ELEMENTS:
            raise SourceError(
                f"`{op.type}` is over the limit of {limits.MAX_BLOCK_ELEMENTS:,} elements a block",
                help="work on smaller blocks, in a loop or in more programs",
            )
        self.step()
        return super().emit(op)

    @contextmanager
    def nested(self, *params: Block) -> Iterator[OpenRegion]:
        """A new region. One that no op takes is a way to look at code without emitting it."""
        if self._nesting == limits.MAX_NESTING:
            raise SourceError(
                f"branches and loops nest deeper than the limit of {limits.MAX_NESTING}"
            )
        self._nesting += 1
        try:
            with self.region(*params) as region:
                yield region
        finally:
            self._nesting -= 1

    # Implicit conversions

    def materialize(self, operand: Operand) -> Op:
        return operand if isinstance(operand, Op) else self.const(operand, natural_type(operand))

    def convert(self, operand: Operand, element: Element) -> Op:
        """Give a constant the type, or convert a number to it."""
        if isinstance(operand, Op) and operand.element == element:
            return operand
        if isinstance(element, Pointer):
            raise SourceError(f"expected `{element}`, found `{show(operand)}`")
        if isinstance(operand, Op):
            number_type(operand)
            return self.cast(operand, element)
        if type(operand) is int and element.is_integer:
            check_fits(operand, element)
        return self.const(operand, element)

    def conform(self, operand: Operand, element: Element, shape: Shape) -> Op:
        if broadcast_shapes(shape_of(operand), shape) != shape:
            target = f"shape {list(shape)}" if shape else "a scalar"
            raise SourceError(f"cannot broadcast `{show(operand)}` to {target}")
        return self.broadcast(self.convert(operand, element), shape)

    def agree(self, element: Element, *operands: Operand) -> Sequence[Op]:
        """The operands as `element`s, broadcast together."""
        shape = common_shape(*operands)
        return [self.conform(operand, element, shape) for operand in operands]

    def together(self, *operands: Operand) -> Sequence[Op]:
        """The operands broadcast together, each with its own type."""
        shape = common_shape(*operands)
        return [self.broadcast(self.materialize(operand), shape) for operand in operands]

    def truth(self, value: Object) -> Op:
        """Which elements are not zero."""
        x = self.materialize(as_operand(value))
        if isinstance(x.element, Pointer):
            x = self.emit(ops.Bitcast(x, I64))
        else:
            x = self.cast(x, widened(x.element))
        return x if x.element == BOOL else self.compare("ne", x, 0)


def check_fits(constant: int, element: Number) -> None:
    if not element.lowest <= constant <= element.highest:
        raise SourceError(
            f"`{constant}` does not fit in `{element}`",
            label=f"`{element}` holds {element.lowest} to {element.highest}",
            help=f"use a wider type, or wrap the constant with `({constant}).to({element})`",
        )


def check_shape(shape: Shape) -> Shape:
    """Admit a shape that the user chose."""
    if len(shape) > limits.MAX_RANK:
        raise SourceError(f"shape {list(shape)} is over the limit of {limits.MAX_RANK} axes")
    if any(extent < 1 for extent in shape):
        raise SourceError(f"a block's extents must be positive, but its shape is {list(shape)}")
    return shape


def as_shape(value: Object) -> Shape:
    return check_shape(tuple(map(as_integer, as_tuple(value))))


def check_axis(axis: int, rank: int) -> int:
    """The axis, counted from the front."""
    if not -rank <= axis < rank:
        raise SourceError(f"there is no axis {axis} in a block of rank {rank}", blames="axis")
    return axis % rank
