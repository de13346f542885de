"""What every op has: operands, a type rule and effects. Also regions and kernels.

An op is declared once, as a class. Its fields are its operands, regions and attributes, told
apart by their annotations, and walking, cloning, printing and parsing all derive from them:

    @define
    class Splat(Op):
        scalar: Value
        extents: Shape

        def infer(self) -> Type: ...

The type rule runs when the op is made, so an ill-typed op cannot exist.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

from tkc.ir.remarks import Remark
from tkc.ir.types import Block, Element, Number, Results, Shape, Type
from tkc.support.diagnostics import SourceSpan
from tkc.support.errors import InternalError
from tkc.support.records import record

if TYPE_CHECKING:
    from tkc.layout.distributed import Layout


@record
class Read:
    """Reads what `target`, a pointer or a view of shared memory, refers to."""

    target: Value


@record
class Write:
    """Writes what `target` refers to."""

    target: Value


@record
class Fence:
    """No global access may move across: later ones if it `acquires`, earlier if it `releases`."""

    acquires: bool = True
    releases: bool = True


@record
class Sync:
    """All the program's threads meet here."""


@record
class Observable:
    """Must happen, in its place, for a reason that is not memory."""


Effect = Read | Write | Fence | Sync | Observable


@record(eq=False)
class Op:
    span: SourceSpan | None = field(default=None, kw_only=True)
    layout: Layout | None = field(default=None, kw_only=True)  # set by `assign_layouts`
    type: Type = field(init=False)
    operands: tuple[Value, ...] = field(init=False)

    # The names of the class's own fields, filled in by `define`.
    operand_fields: ClassVar[tuple[str, ...]] = ()
    region_fields: ClassVar[tuple[str, ...]] = ()
    attribute_fields: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        operands: list[Value] = []
        for name in self.operand_fields:
            held = getattr(self, name)
            if held is not None:
                operands += held if isinstance(held, tuple) else (held,)
        object.__setattr__(self, "operands", tuple(operands))
        object.__setattr__(self, "type", self.infer())

    def infer(self) -> Type:
        """Check the operands and give the result's type."""
        raise NotImplementedError

    def effects(self) -> tuple[Effect, ...]:
        """What the op does besides giving a result, in order. Its regions' are not included."""
        return ()

    @property
    def regions(self) -> tuple[Region, ...]:
        names = self.region_fields
        return tuple(getattr(self, name) for name in names) if names else ()

    @property
    def block(self) -> Block:
        if not isinstance(self.type, Block):
            raise self.error(f"is a `{self.type}` where a block is needed")
        return self.type

    @property
    def shape(self) -> Shape:
        if isinstance(self.type, Results):
            raise self.error("has no shape")
        return self.type.shape

    @property
    def element(self) -> Element:
        if isinstance(self.type, Results):
            raise self.error("has no element type")
        return self.type.element

    @property
    def number(self) -> Number:
        if not isinstance(self.element, Number):
            raise self.error("is a pointer where a number is needed")
        return self.element

    def clone(self, operand: Callable[[Value], Value] | None = None, **changes: Any) -> Self:
        """A copy with each operand passed through `operand`, and then with `changes`."""
        kept = {**self.__dict__}
        del kept["type"], kept["operands"]
        if operand is not None:
            for name in self.operand_fields:
                held = kept[name]
                if held is not None and name not in changes:
                    many = isinstance(held, tuple)
                    kept[name] = tuple(map(operand, held)) if many else operand(held)
        return type(self)(**kept | changes)

    def check(self, condition: bool, rule: str) -> None:
        if not condition:
            found = ", ".join(str(operand.type) for operand in self.operands)
            raise self.error(f"breaks the rule that {rule} (operands: {found})")

    def expect(self, operand: Value | None, wanted: Type) -> None:
        if operand is not None and operand.type != wanted:
            raise self.error(f"has an operand of type `{operand.type}` where `{wanted}` is needed")

    def error(self, message: str) -> InternalError:
        return InternalError(f"{self!r} {message}")

    def __repr__(self) -> str:
        return f"`{type(self).__name__}`" + (f" at {self.span}" if self.span else "")


Value = Op
AnyOp = TypeVar("AnyOp", bound=Op)

OP_CLASSES: dict[str, type[Op]] = {}
_OPERAND_ANNOTATIONS = ("Value", "Value | None", "tuple[Value, ...]")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def define(cls: type[AnyOp]) -> type[AnyOp]:
    """Make an op class from its annotated fields."""
    cls = record(eq=False)(cls)
    own = fields(cls)[len(fields(Op)) :]
    cls.operand_fields = tuple(f.name for f in own if f.type in _OPERAND_ANNOTATIONS)
    cls.region_fields = tuple(f.name for f in own if f.type == "Region")
    others = cls.operand_fields + cls.region_fields
    cls.attribute_fields = tuple(f.name for f in own if f.name not in others)
    OP_CLASSES[cls.__name__] = cls
    return cls


@define
class Param(Op):
    """A value that a region receives from the op that owns it."""

    declared: Block

    def infer(self) -> Type:
        return self.declared


@define
class Argument(Op):
    """A scalar that the launcher passes. `name` is the launch expression that gives it.

    The rest is what the launcher guarantees: bounds on an integer, and a power of two that
    divides an integer or (in bytes) an address, and the rank of the tensor at an address.
    """

    name: str
    held: Element
    low: int | None = None
    high: int | None = None
    divisor: int = 1
    rank: int | None = None

    def infer(self) -> Type:
        return Block((), self.held)


@record(eq=False)
class Region:
    """Ops that run in order. They may use any value made earlier in an enclosing region."""

    params: tuple[Param, ...]
    ops: tuple[Op, ...]
    results: tuple[Value, ...] = ()

    def walk(self) -> Iterator[Op]:
        """Every op at any depth, each before those that it contains."""
        for op in self.ops:
            yield op
            for name in op.region_fields:
                yield from getattr(op, name).walk()

    def nested(self) -> list[Region]:
        """This region, and every one inside it."""
        return [self, *(region for op in self.walk() for region in op.regions)]


@record
class Budget:
    """What a kernel's schedule counts on."""

    programs: int  # resident on a multiprocessor
    registers: int  # of a computing thread, as estimated
    shared_bytes: int  # likewise
    small_grid_loss: float = 1  # its time over the best schedule's, if programs run alone after all


@record(eq=False)
class Kernel:
    name: str
    arguments: tuple[Argument, ...]
    body: Region
    remarks: tuple[Remark, ...] = ()  # from the passes that made it
    budget: Budget | None = None


def all_effects(op: Op) -> list[Effect]:
    """The effects of `op` and of everything inside it."""
    effects = list(op.effects())
    for region in op.regions:
        effects += (effect for inner in region.walk() for effect in inner.effects())
    return effects
