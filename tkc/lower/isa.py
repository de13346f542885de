"""The instructions that LLVM has no portable form for, which each back end writes in its own way.

An `Isa` works on one thread's scalars, and knows nothing of layouts. A *word* is a register of
packed elements, as `words.pack` makes them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple

from tkc.ir import ops
from tkc.ir.target import Target
from tkc.ir.types import Number
from tkc.layout.shared import Instruction
from tkc.lower.llvm import TRUE, Function, Scalar, mangled, type_of

Shuffle = Literal["index", "xor"]


class Place(NamedTuple):
    """Where `when` is false, an access does nothing, and one that reads gives its *default*."""

    address: Scalar  # in shared memory an `i32`, in bytes
    when: Scalar = TRUE
    is_run: bool = False  # whether `address` is lane 0's, and each lane's bytes follow the last's


class Isa(ABC):
    function: ClassVar[type[Function]] = Function  # what writes the text
    narrowest_swap: ClassVar[int]  # the bits of the smallest `compare_and_swap`
    folds_in_warps: ClassVar[tuple[Number, ...]] = ()  # the types that `fold_warp` takes
    carries_words: ClassVar[bool] = False  # whether a loop keeps narrow elements as it loaded them
    folds_partly = False  # whether that pays even if some lanes hold copies or padding
    adds_subnormals: ClassVar[bool] = False  # whether `atomic` adds `f32`s, and flushes none
    converts_f8 = False  # whether `narrow` makes 8-bit floats, and there is a `from_f8s`
    pairs_halves = True  # whether 16-bit floats are better made and computed two at a time

    def __init__(self, target: Target) -> None:
        self.b, self.target = self.function(), target

    # Threads

    @abstractmethod
    def thread_id(self) -> Scalar: ...

    def unrecognisable(self, word: Scalar) -> Scalar:
        """An equal `i32`, which the assembler cannot tell to be equal."""
        return word

    @abstractmethod
    def program_id(self, axis: int) -> Scalar: ...

    @abstractmethod
    def num_programs(self, axis: int) -> Scalar: ...

    @abstractmethod
    def barrier(self, threads: int) -> None: ...

    @abstractmethod
    def warp_barrier(self) -> None: ...

    @abstractmethod
    def shuffle(self, mode: Shuffle, word: Scalar, lane: Scalar | int) -> Scalar:
        """An `i32` as another lane holds it: `lane` itself, or this one XOR `lane`."""

    @abstractmethod
    def any_lane(self, condition: Scalar) -> Scalar: ...

    def fold_warp(self, function: ops.BinaryFunction, x: Scalar, *, signed: bool) -> Scalar:
        """The `plain_function` of every lane's `x`."""
        raise NotImplementedError

    # Global memory

    @abstractmethod
    def loader(self, op: ops.Load) -> Callable[[Place, Sequence[Scalar]], list[Scalar]]:
        """A way to load the words of as many elements as it is given, which are the default."""

    @abstractmethod
    def storer(self, op: ops.Store) -> Callable[[Place, Sequence[Scalar]], None]: ...

    @abstractmethod
    def prefetch(self, place: Place) -> None: ...

    @abstractmethod
    def atomic(
        self, op: ops.Atomic, place: Place, operands: Sequence[Scalar], *, used: bool
    ) -> Scalar | None:
        """The old value, if it is `used`. `None`, with nothing done, if it has no such update."""

    def add_vector(
        self, op: ops.Atomic, place: Place, terms: Sequence[Scalar], *, used: bool
    ) -> list[Scalar]:
        """As `atomic`, for neighbours of a type among the target's `vector_sums`."""
        raise op.error("adds a vector, which this back end cannot")

    @abstractmethod
    def load_relaxed(self, op: ops.Atomic, place: Place, type: str) -> Scalar: ...

    @abstractmethod
    def compare_and_swap(self, op: ops.Atomic, place: Place, guess: Scalar, new: Scalar) -> Scalar:
        """The integer that was there. The default is `guess`."""

    # Shared memory

    @abstractmethod
    def shared_base(self) -> Scalar: ...

    @abstractmethod
    def load_shared(self, form: Instruction, place: Place, type: str, count: int) -> list[Scalar]:
        """The words of `count` elements. The default is zero."""

    @abstractmethod
    def store_shared(self, form: Instruction, place: Place, words: list[Scalar], size: int) -> None:
        """`size` is in bytes, of all the words together."""

    @abstractmethod
    def add_shared(self, place: Place, term: Scalar) -> None:
        """Add an `i32`, atomically among the program's threads."""

    def copy_async(self, to: Scalar, source: Place, size: int, read: Scalar) -> None:
        """Start to copy `size` bytes. Only a target that can is asked to.

        `read` says whether any are read, or as an `i32` how many. The others become zeros.
        """
        raise NotImplementedError

    # Conversions

    @abstractmethod
    def convert_toward_zero(self, x: Scalar, source: Number, to: Number) -> Scalar:
        """To or from `f32`. The other type has 32 bits or more.

        An integer saturates, and one of 32 bits is 0 for a NaN.
        """

    def saturate(self, x: Scalar, to: Number) -> Scalar:
        """An `f32` or an `f64` as an integer, truncated. A NaN gives 0."""
        type, sign = type_of(to), "s" if to.is_signed else "u"
        return self.b.call(type, f"llvm.fpto{sign}i.sat.{type}.{mangled(x.type)}", x)

    @abstractmethod
    def narrow(self, singles: Sequence[Scalar], to: Number) -> Scalar:
        """As many `f32` as fill a word once they are rounded, as a vector. 8-bit ones saturate."""

    @abstractmethod
    def pick_bytes(self, low: Scalar, high: Scalar, selector: Scalar) -> Scalar:
        """Four of the eight bytes of two `i32`, each numbered by a nibble of `selector`.

        Adding 8 to a number gives eight copies of that byte's top bit instead.
        """

    def xor_masked(self, base: Scalar, word: Scalar, mask: int) -> Scalar:
        """`base ^ word & mask`, on `i32`."""
        return self.b.binary("xor", self.b.binary("and", word, mask), base)

    def from_f8s(self, word: Scalar, source: Number) -> Scalar:
        """Two packed 8-bit floats, as two packed `f16`."""
        raise NotImplementedError

    # Arithmetic

    @abstractmethod
    def math(self, function: str, x: Scalar, *others: Scalar) -> Scalar:
        """Any float `Unary` or `Binary` that `arithmetic` leaves, since LLVM's would not do."""

    @abstractmethod
    def divide(self, x: Scalar, y: Scalar, *, signed: bool) -> Scalar:
        """Of 32 or 64 bits. Dividing by zero, or overflowing, gives some value and does no harm."""

    @abstractmethod
    def multiply_high(self, x: Scalar, y: Scalar) -> Scalar:
        """Unsigned, of 32 or 64 bits."""

    @abstractmethod
    def multiply_wide(self, x: Scalar, y: Scalar) -> list[Scalar]:
        """The low and the high half of the unsigned product of two `i32`."""

    def disguise(self, op: ops.Elementwise, operands: list[list[Scalar]]) -> list[list[Scalar]]:
        """The operands' registers, hidden from any later tool that would fold `op` wrongly."""
        return operands

    @abstractmethod
    def copies(self, words: Iterable[Scalar], after: Scalar) -> list[Scalar]:
        """Copies that no later tool can remove, or make before `after` is known."""

    # Debugging

    @abstractmethod
    def printer(self, count: int) -> Callable[[str, Sequence[Scalar]], None]:
        """A `printf` for `count` arguments of 64 bits."""

    @abstractmethod
    def fail(self, message: str, file: str, line: int, function: str) -> None:
        """Report a broken assertion, and stop the kernel."""

    def stop_if_any(self, failed: Scalar) -> None:  # noqa: B027
        """Every thread comes here after an assertion, for a target on which `fail` returns."""
