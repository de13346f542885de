"""Random block IR on integers, `bool`s and pointers, which prints every value that it makes.

It favours what the facts analysis reasons about, and the traps in that: counting up that wraps,
negative numbers, narrow types and extents that are not powers of two.
"""

import math
import random

from tkc.ir import ops
from tkc.ir.builder import Builder
from tkc.ir.core import Argument, Kernel
from tkc.ir.types import BOOL, F16, F32, I8, I16, I32, I64, U8, U32, U64, Block, Pointer

_INTEGERS = [I8, I8, U8, I16, I32, I32, I32, U32, I64, U64]
_POINTERS = [Pointer(I8), Pointer(F16), Pointer(F32)]
_EXTENTS = [1, 2, 3, 4, 6, 8, 8, 12, 16, 16, 20, 32]
_POWERS = [1, 2, 4, 8, 16]
_FUNCTIONS = ["add"] * 4 + ["sub", "mul", "div", "rem", "and"] * 2
_FUNCTIONS += ["min", "max", "cdiv", "mulhi", "shl", "shr", "or", "xor"]
_PREDICATES = ["lt", "le", "gt", "ge", "lt", "eq", "ne"]


class RandomIntegers(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.b, self.arguments, self.values, self.depth = Builder(), [], [], 0
        self.element = self.choice(_INTEGERS)
        self.shape = self._shape()
        for _ in range(3):
            self._value(self.choice([BOOL, self.element, *_POINTERS[1:]]), self.shape, 4)
        self.kernel = Kernel("random", tuple(self.arguments), self.b.current.finish())

    def inputs(self):
        """Values for the arguments, which keep what the launcher guarantees of them."""
        return [self._input(argument) for argument in self.arguments]

    def _input(self, argument):
        if argument.low is not None:
            return self.randrange(argument.low, argument.high + 1, argument.divisor)
        number = self._number(U64 if isinstance(argument.held, Pointer) else argument.held)
        return number - number % argument.divisor

    def _number(self, element):
        near = self.choice([0, 0, 0, 0, element.lowest, element.highest + 1, 128, 1 << 32])
        number = near + self.randint(-4, 4) * self.choice(_POWERS) - (self.random() < 0.2)
        return (number - element.lowest) % (1 << element.bits) + element.lowest

    def _shape(self):
        if self.random() < 0.1:
            return (self.choice([256, 300, 512]),)  # longer than an `i8` can count
        return tuple(self.choices(_EXTENTS, k=self.choice([1, 1, 2, 2, 3])))

    def _value(self, element, shape, depth):
        known = [x for x in self.values if x.type == Block(shape, element)]
        if known and self.random() < 0.2:
            return self.choice(known)
        if element.is_bool:
            rules = [self._compare] * 4 + [self._logical, self._in_bounds]
        elif isinstance(element, Pointer):
            rules = [self._offset] * 4 + [self._tile, self._bitcast, self._promise]
        else:
            rules = [self._binary] * 10 + [self._cast] * 3 + [self._leaf] * 2
            rules += [self._unary, self._bitcast, self._promise]
        rules += [self._select, self._move, self._move]
        rules += [self._branch, self._loop] * (self.depth < 2 and self.random() < 0.7)
        value = self.choice(rules)(element, shape, depth - 1) if depth > 0 else None
        return self._shown(value or self._leaf(element, shape, 0))

    def _shown(self, value):
        self.b.emit(ops.Print(("", ""), (value,)))
        self.values.append(value)
        return value

    def _argument(self, element):
        divisor, low, high = self.choice(_POWERS), None, None
        if element.is_integer and self.random() < 0.5:
            low = divisor * self.choice([0, 0, 1, -2 * element.is_signed])
            high = low + divisor * self.randrange(6)
        self.arguments.append(Argument(f"a{len(self.arguments)}", element, low, high, divisor))
        return self.arguments[-1]

    def _scalar(self, element):
        known = [x for x in self.values if x.type == Block((), element)]
        if known and self.random() < 0.5:
            return self.choice(known[-3:])
        if element.is_integer and self.random() < 0.4:
            return self.b.const(self._number(element), element)
        return self._shown(self._argument(element))

    def _leaf(self, element, shape, depth):
        if element.is_bool:
            return self._compare(element, shape, 0)
        value = self.b.broadcast(self._scalar(element), shape)
        if not shape or self.random() < 0.3:
            return value
        counted = self.b.coordinate(self.randrange(len(shape)), shape)
        if isinstance(element, Pointer):
            return self.b.offset(value, counted)
        counted = self._shown(self.b.cast(counted, element))
        return counted if self.random() < 0.3 else self.b.binary("add", value, counted)

    def _uniform_or_any(self, element, shape, depth):
        if self.random() < 0.5:
            return self.b.broadcast(self._value(element, (), min(depth, 1)), shape)
        return self._value(element, shape, depth - 1)

    def _binary(self, element, shape, depth):
        b, function = self.b, self.choice(_FUNCTIONS)
        x = self._value(element, shape, depth)
        if function in ("div", "cdiv") and self.random() < 0.3:  # so that some are exact
            x = self._shown(b.binary("mul", x, self.choice([4, 16, 24])))
        if function in ("shl", "shr"):
            return b.binary(function, x, self.randrange(self.choice([4, element.bits])))
        if self.random() < 0.4:
            y = b.like(x, self.choice([*_POWERS, 3, 7, 12, 15, 24, 127, -1, -4, -8]))
        else:
            y = self._uniform_or_any(element, shape, depth)
            x, y = self.sample([x, y], 2)
        if function in ("div", "rem", "cdiv"):  # facts say nothing of a division by zero
            b.emit(ops.Assert(b.compare("ne", y, 0), ""))
        return b.binary(function, x, y)

    def _unary(self, element, shape, depth):
        function = self.choice(["neg", "abs", "not"])
        return self.b.emit(ops.Unary(function, self._value(element, shape, depth)))

    def _cast(self, element, shape, depth):
        return self.b.cast(self._value(self.choice([BOOL, *_INTEGERS]), shape, depth), element)

    def _bitcast(self, element, shape, depth):
        source = self.choice([x for x in _INTEGERS + _POINTERS if x.bits == element.bits])
        return self.b.emit(ops.Bitcast(self._value(source, shape, depth), element))

    def _compare(self, element, shape, depth):
        compared = self.choice([self.element, self.element, *_INTEGERS])
        pair = self._value(compared, shape, depth), self._uniform_or_any(compared, shape, depth)
        return self.b.compare(self.choice(_PREDICATES), *self.sample(pair, 2))

    def _logical(self, element, shape, depth):
        x, y = (self._value(BOOL, shape, depth) for _ in range(2))
        if self.random() < 0.2:
            return self.b.emit(ops.Unary("not", x))
        return self.b.binary(self.choice(["and", "or", "xor"]), x, y)

    def _select(self, element, shape, depth):
        x, y = (self._value(element, shape, depth - 1) for _ in range(2))
        return self.b.select(self._uniform_or_any(BOOL, shape, depth), x, y)

    def _offset(self, element, shape, depth):
        pointer = self._uniform_or_any(element, shape, depth)
        index = self._value(self.choice([self.element, I64]), shape, depth)
        return self.b.offset(pointer, index)

    def _tile(self, element, shape, depth):
        sizes = list(shape)
        if not sizes or self.random() < 0.3:
            sizes.insert(self.randint(0, len(sizes)), 0)
        index = self.choice([I32, I32, I64])
        extents, starts = (tuple(self._value(index, (), 1) for _ in sizes) for _ in range(2))
        strides = tuple(
            self.b.const(1, I64) if self.random() < 0.5 else self._scalar(I64) for _ in sizes
        )
        return self.b.emit(ops.Tile(self._scalar(element), extents, strides, starts, tuple(sizes)))

    def _in_bounds(self, element, shape, depth):
        return self.b.emit(ops.InBounds(self._tile(_POINTERS[0], shape, depth)))

    def _promise(self, element, shape, depth):
        """Often false, and then the interpreter faults and the run does not count."""
        axes = range(max(len(shape), 1))
        multiple = tuple(self.choice([1, 1, 1, 2, 4, 12, 16]) for _ in axes)
        contiguous = tuple(self.choice([1, 1, 1, 1, 2, 4, 6, 16]) for _ in axes)
        nonnegative = element.is_integer and self.random() < 0.3
        promised = self._value(element, shape, depth)
        return self.b.emit(ops.Promise(promised, multiple, contiguous, nonnegative))

    def _move(self, element, shape, depth):
        if not shape:
            return None
        match self.randrange(5):
            case 0:
                thin = tuple(self.choice([1, n]) for n in shape)
                return self.b.broadcast(self._value(element, thin, depth), shape)
            case 1:
                order = tuple(self.sample(range(len(shape)), len(shape)))
                source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
                return self.b.emit(ops.Permute(self._value(element, source, depth), order))
            case 2:
                starts = tuple(self.choice([0, 0, 1, 2, 4, 6, 8]) for _ in shape)
                ends = (start + n for start, n in zip(starts, shape, strict=True))
                source = tuple(end + self.choice([0, 0, 3]) for end in ends)
                return self.b.emit(ops.Slice(self._value(element, source, depth), starts, shape))
            case 3 if shape[axis := self.randrange(len(shape))] > 1:
                cut = self.choice([shape[axis] // 2, self.randrange(1, shape[axis])])
                halves = ((*shape[:axis], n, *shape[axis + 1 :]) for n in (cut, shape[axis] - cut))
                return self.b.emit(ops.Cat(*(self._value(element, x, depth) for x in halves), axis))
        count = math.prod(shape)
        inner = self.choice([n for n in range(1, count + 1) if count % n == 0])
        return self.b.reshape(self._value(element, (count // inner, inner), depth), shape)

    def _claim(self):
        if self.random() < 0.1:
            address = self.b.emit(ops.Bitcast(self._scalar(self.choice(_POINTERS)), I64))
            return self.b.compare("eq", self.b.binary("rem", address, self.choice([4, 8])), 0)
        x = self._scalar(self.element)
        if self.random() < 0.3:
            return self.b.compare("eq", self.b.binary("rem", x, self.choice([2, 4, 6, -4])), 0)
        claim = self.b.compare(self.choice(_PREDICATES), x, self._scalar(self.element))
        return self.b.binary("and", claim, self._claim()) if self.random() < 0.2 else claim

    def _region(self, params, results):
        outer = self.values[:]
        self.depth += 1
        with self.b.region(*params) as region:
            if self.random() < 0.15:
                self.b.emit(ops.Assume(self._claim()))
            region.results = results(*map(self._shown, region.params))
        self.depth -= 1
        self.values = outer
        return region.finish()

    def _branch(self, element, shape, depth):
        condition = self._claim()
        sides = [self._region((), lambda: [self._value(element, shape, depth)]) for _ in range(2)]
        return self.b.results(ops.If(condition, *sides))[0]

    def _loop(self, element, shape, depth):
        b, initial = self.b, self._value(element, shape, depth - 1)

        def following(counter, carried):
            if element.is_bool or self.random() < 0.3:
                return [self._value(element, shape, depth)]
            if isinstance(element, Pointer):
                return [b.offset(carried, self._uniform_or_any(I32, shape, 1))]
            function = self.choice(["add", "add", "sub", "mul", "xor", "min"])
            return [b.binary(function, carried, self._uniform_or_any(element, shape, 1))]

        start, stop, step = (self._scalar(I32) for _ in range(3))
        distance = b.binary("sub", b.cast(stop, I64), b.cast(start, I64))
        b.emit(ops.Assert(b.compare("lt", b.emit(ops.Unary("abs", distance)), 100), ""))
        body = self._region((start.block, initial.block), following)
        return b.results(ops.For(start, stop, step, (initial,), body))[0]
