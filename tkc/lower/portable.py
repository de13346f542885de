"""What a back end need not write, since plain LLVM IR can say it.

LLVM has no predicates, so an access under a mask is a branch. Shared memory is one static array,
and an address in it is an offset. A back end overrides whatever it has a better instruction for.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from tkc.ir import numbers, ops, transfers
from tkc.ir.core import Kernel
from tkc.ir.target import Target
from tkc.ir.types import BF16, F32, F64, Number
from tkc.layout import shared
from tkc.layout.shared import Instruction
from tkc.lower import words
from tkc.lower.isa import Isa, Place
from tkc.lower.kernel import KernelLowering, Lowered, VendorOp
from tkc.lower.llvm import Function, Scalar, integer, stored_size, type_of, width, zero

SHARED_POINTER = "ptr addrspace(3)"
_ORDERINGS = {"relaxed": "monotonic"}  # LLVM names the others as the language does
_F32_DIGITS = numbers.FORMATS[F32].mantissa_bits + 1
_BF16_NAN = 0x7FFF


class PortableIsa(Isa):
    narrowest_swap = 32

    def __init__(self, target: Target, kernel: Kernel) -> None:
        super().__init__(target)
        # Entries never run as one program, so those that need as much can name the same array.
        size = transfers.shared_bytes(kernel)
        self._shared = Scalar(SHARED_POINTER, f"@shared_{size}")
        if size:
            array = f"internal addrspace(3) global [{size} x i8] undef, align {shared.CHUNK}"
            self.b.declarations[f"{self._shared.text} = {array}"] = None

    @abstractmethod
    def sync_scope(self, scope: ops.Scope) -> str:
        """LLVM's `syncscope(...)` for an atomic's scope, or nothing for the whole system."""

    # Either memory

    def read(
        self, place: Place, default: Sequence[Scalar], size: int, *, races: bool = False
    ) -> list[Scalar]:
        """The words, like those of `default`, in `size` bytes at a pointer."""
        b, type = self.b, self.in_memory(len(default), size)
        pointer, otherwise = self.pointer(place, type), _joined(b, default, type)
        load = self.load_afresh if races else partial(_load, b)
        (whole,) = b.branch(place.when, lambda: [load(pointer, type)], lambda: [otherwise])
        word, count = default[0].type, len(default)
        if type.startswith("<"):
            return words.elements(b, whole, word, count)
        return [b.resize(b.binary("lshr", whole, width(word) * i), word) for i in range(count)]

    def write(self, place: Place, packed: Sequence[Scalar], size: int) -> None:
        b, type = self.b, self.in_memory(len(packed), size)
        text = f"store {_joined(b, packed, type)}, {self.pointer(place, type)}, align {size}"
        b.branch(place.when, partial(b.statement, text))

    def in_memory(self, count: int, size: int) -> str:
        """The type as which `count` words move, that take `size` bytes together."""
        word = f"i{8 * size // count}"
        return f"<{count} x {word}>" if count > 1 else word

    def pointer(self, place: Place, type: str) -> Scalar:
        """This lane's. A target that `prefers_runs` must say how to find it."""
        return place.address

    # Global memory

    def loader(self, op: ops.Load) -> Callable[[Place, Sequence[Scalar]], list[Scalar]]:
        def load(place: Place, others: Sequence[Scalar]) -> list[Scalar]:
            size = stored_size(others[0].type) * len(others)
            return self.read(place, words.pack(self.b, others), size, races=op.races)

        return load

    def load_afresh(self, pointer: Scalar, type: str) -> Scalar:
        """What other programs may be changing."""
        return _load(self.b, pointer, type, "volatile ")

    def storer(self, op: ops.Store) -> Callable[[Place, Sequence[Scalar]], None]:
        def store(place: Place, values: Sequence[Scalar]) -> None:
            self.write(place, words.pack(self.b, values), stored_size(values[0].type) * len(values))

        return store

    def prefetch(self, place: Place) -> None:
        """It is only a hint."""

    def atomic(
        self, op: ops.Atomic, place: Place, operands: Sequence[Scalar], *, used: bool
    ) -> Scalar | None:
        b, element, function = self.b, op.number, str(op.function)
        type, raw = operands[0].type, f"i{element.bits}"
        is_arithmetic = function not in ("xchg", "cas")
        if element.bits < self.narrowest_swap or (element.is_float and is_arithmetic):
            return None
        if function in ("min", "max") and not element.is_signed:
            function = "u" + function
        first, *rest = (b.bitcast(x, raw) for x in operands)

        def update() -> list[Scalar]:
            if function == "cas":
                return [self.compare_and_swap(op, Place(place.address), first, *rest)]
            text = f"atomicrmw {function} {place.address}, {first} {self._ordering(op)}"
            return [self.update(op, raw, text)]

        return b.bitcast(b.branch(place.when, update, lambda: [zero(raw)])[0], type)

    def load_relaxed(self, op: ops.Atomic, place: Place, type: str) -> Scalar:
        b, ordering = self.b, f"{self.sync_scope(op.scope)} monotonic"
        text = f"load atomic {type}, {place.address} {ordering}, align {stored_size(type)}"
        return b.branch(place.when, lambda: [b.effect(type, text)], lambda: [zero(type)])[0]

    def compare_and_swap(self, op: ops.Atomic, place: Place, guess: Scalar, new: Scalar) -> Scalar:
        b, on_failure = self.b, "acquire" if op.sem in ("acquire", "acq_rel") else "monotonic"

        def swap() -> list[Scalar]:
            text = f"cmpxchg {place.address}, {guess}, {new} {self._ordering(op)} {on_failure}"
            return [b.field(guess.type, self.update(op, f"{{{guess.type}, i1}}", text), 0)]

        return b.branch(place.when, swap, lambda: [guess])[0]

    def update(self, op: ops.Atomic, type: str, instruction: str) -> Scalar:
        """Write the one instruction that changes memory for `op`."""
        return self.b.effect(type, instruction)

    def _ordering(self, op: ops.Atomic) -> str:
        return f"{self.sync_scope(op.scope)} {_ORDERINGS.get(op.sem, op.sem)}"

    # Shared memory

    def shared_base(self) -> Scalar:
        return integer(0)

    def in_shared(self, place: Place) -> Place:
        """With a pointer in place of the offset."""
        pointer = self.b.pure(SHARED_POINTER, "getelementptr i8, ", self._shared, place.address)
        return place._replace(address=pointer)

    def load_shared(self, form: Instruction, place: Place, type: str, count: int) -> list[Scalar]:
        zeros = [zero(word) for word in words.word_types(type, count)]
        return self.read(self.in_shared(place), zeros, stored_size(type) * count)

    def store_shared(self, form: Instruction, place: Place, words: list[Scalar], size: int) -> None:
        self.write(self.in_shared(place), words, size)

    def add_shared(self, place: Place, term: Scalar) -> None:
        b, pointer = self.b, self.in_shared(place).address
        text = f"atomicrmw add {pointer}, {term} {self.sync_scope('cta')} monotonic"

        def add() -> None:
            b.effect(term.type, text)

        b.branch(place.when, add)

    # Conversions

    def convert_toward_zero(self, x: Scalar, source: Number, to: Number) -> Scalar:
        b, type = self.b, type_of(to)
        if to == F64:
            return b.convert("fpext", x, type)
        if to != F32:
            return self.saturate(x, to)
        if source == F64:  # to nearest, and one step back if that went up
            nearest = b.convert("fptrunc", x, type)
            sizes = (b.intrinsic("fabs", y) for y in (b.convert("fpext", nearest, x.type), x))
            step = b.resize(b.compare_floats("ogt", *sizes), "i32")
            return b.bitcast(b.binary("sub", b.bitcast(nearest, "i32"), step), type)
        is_negative = b.compare("slt", x, 0) if source.is_signed else integer(0, "i1")
        size = b.select(is_negative, b.binary("sub", zero(x.type), x), x)
        zeros = b.call(x.type, f"llvm.ctlz.{x.type}", b.binary("or", size, 1), integer(0, "i1"))
        lost = b.binary("lshr", integer((1 << source.bits - _F32_DIGITS) - 1, x.type), zeros)
        exact = b.convert("uitofp", b.binary("and", size, b.binary("xor", lost, -1)), type)
        return b.select(is_negative, b.pure(type, "fneg ", exact), exact)

    def narrow(self, singles: Sequence[Scalar], to: Number) -> Scalar:
        if to == BF16:
            return words.vector(self.b, [round_to_bf16(self.b, x) for x in singles])
        return words.vector(self.b, [self.b.convert("fptrunc", x, type_of(to)) for x in singles])

    def pick_bytes(self, low: Scalar, high: Scalar, selector: Scalar) -> Scalar:
        b, result = self.b, integer(0)
        for place in range(4):
            nibble = self._bits(selector, 4 * place, 4)
            word = b.select(self._is_set(nibble, 2), high, low)
            start = b.binary("mul", b.binary("and", nibble, 3), 8)
            byte = b.binary("and", b.binary("lshr", word, start), 0xFF)
            sign = b.binary("mul", b.binary("lshr", byte, 7), 0xFF)
            picked = b.select(self._is_set(nibble, 3), sign, byte)
            result = b.binary("or", result, b.binary("shl", picked, 8 * place))
        return result

    def _bits(self, word: Scalar, start: int, count: int) -> Scalar:
        b, known = self.b, word.known
        moved = b.binary("lshr", word, start) if known is None else integer(known >> start)
        return b.binary("and", moved, (1 << count) - 1)

    def _is_set(self, word: Scalar, bit: int) -> Scalar:
        if word.known is not None:
            return integer(word.known >> bit, "i1")
        return self.b.compare("ne", self.b.binary("and", word, 1 << bit), 0)

    # Arithmetic

    def divide(self, x: Scalar, y: Scalar, *, signed: bool) -> Scalar:
        b, one = self.b, integer(1, x.type)
        is_zero = b.compare("eq", y, 0)
        if not signed:
            return b.binary("udiv", x, b.select(is_zero, one, y))
        # The least integer over -1 wraps to itself, as it is over 1.
        wraps = b.all(b.compare("eq", x, 1 << width(x.type) - 1), b.compare("eq", y, -1))
        return b.binary("sdiv", x, b.select(b.any(is_zero, wraps), one, y))

    def multiply_high(self, x: Scalar, y: Scalar) -> Scalar:
        b, bits = self.b, width(x.type)
        product = b.binary("mul", *(b.resize(each, f"i{2 * bits}") for each in (x, y)))
        return b.resize(b.binary("lshr", product, bits), x.type)

    def multiply_wide(self, x: Scalar, y: Scalar) -> list[Scalar]:
        return [self.b.binary("mul", x, y), self.multiply_high(x, y)]

    def copies(self, words: Iterable[Scalar], after: Scalar) -> list[Scalar]:
        """Copies only spare registers, and LLVM would see through any."""
        return list(words)


def round_to_bf16(b: Function, x: Scalar) -> Scalar:
    word = b.bitcast(x, "i32")
    odd = b.binary("and", b.binary("lshr", word, 16), 1)
    rounded = b.binary("lshr", b.binary("add", b.binary("add", word, odd), 0x7FFF), 16)
    code = b.select(b.compare_floats("uno", x, zero(x.type)), integer(_BF16_NAN), rounded)
    return b.bitcast(b.resize(code, "i16"), type_of(BF16))


def _load(b: Function, pointer: Scalar, type: str, qualifier: str = "") -> Scalar:
    return b.effect(type, f"load {qualifier}{type}, {pointer}, align {stored_size(type)}")


def _joined(b: Function, packed: Sequence[Scalar], type: str) -> Scalar:
    if len(packed) == 1:
        return b.resize(packed[0], type)
    return b.bitcast(words.vector(b, packed), type)


class PortableLowering(KernelLowering):
    """For a target with no engines or roles. One with matrix atoms must add their dots."""

    debug_kind = "LineTablesOnly"

    def vendor_op(self, op: VendorOp) -> Lowered:
        raise op.error(f"has no lowering for {self.t.target.name}")
