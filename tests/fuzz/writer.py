"""The state of a kernel that is being generated: its lines, its tensors and what is in scope.

Floats only ever hold whole numbers, and each value carries a bound on their magnitude. While that
stays within what the type holds exactly, no order of summing and no fusing can change a result.
"""

import itertools
import math
import random
from contextlib import contextmanager
from dataclasses import dataclass

from fuzz.case import ANY, Line, Tensor
from reference import INTEGERS

SMALL = 3  # the bound of the floats in memory, and of the operands of products
EXACT = {"f8e4m3": 16, "f8e5m2": 8, "f16": 2**11, "bf16": 2**8, "f32": 2**24, "f64": 2**24}

_EXTENTS = [1, 2, 3, 4, 5, 6, 7, 8, 8, 12, 16, 16, 16, 20, 24, 32, 32, 33, 48, 64, 64, 100, 128]
_LONG_EXTENTS = [192, 256, 384, 512, 640, 1000, 1024, 3000, 5120, 8192]


@dataclass(frozen=True)
class Value:
    name: str
    element: str
    shape: tuple[int, ...]
    bound: float

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Counter:
    name: str
    step: int


class Writer(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.programs = self.choice([1, 1, 2, 3])
        self.warps, self.cluster = 4, 1
        self.tidy = self.chance(0.5)  # whether to favour the accesses that real kernels make
        self.large = self.chance(0.1)  # whether blocks may be too large to convert in one round
        self.wide = self.chance(0.08)  # whether dimensions may have 64 bits
        self.narrow = False  # whether most operands of products are stored in 8 bits
        self.scalars = ("n0", "n1", "n2")
        self.lines, self.tensors = [], []
        self.readable, self.writable = [], []  # tensors
        self.values, self.variables, self.counters = [], [], []  # in scope
        self.depth = 0
        self._numbers = itertools.count()

    def chance(self, probability):
        return self.random() < probability

    def pick(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]

    def fresh(self, stem):
        return f"{stem}{next(self._numbers)}"

    def line(self, text, simpler=None, needed=False):
        self.lines.append(Line(self.depth, text, simpler, needed))

    def define(self, text, element, shape, bound=ANY):
        value = Value(self.fresh("v"), element, shape, 1 if element == "bool" else bound)
        self.line(f"{value} = {text}", simpler=f"{value} = {filled(element, shape, 1)}")
        self.values.append(value)
        return value

    def within(self, value, limit):
        """`value` if it is bounded by `limit`, or else something `SMALL` that depends on it."""
        if value.bound <= limit:
            return value
        if value.element in INTEGERS:
            text = f"{value} % {SMALL + 1}"
        elif self.chance(0.3):
            text = f"clamp({value}, -{SMALL}, {SMALL}).to({value.element})"
        else:
            text = f"({value}.to(i32) % {SMALL + 1}).to({value.element})"
        return self.define(text, value.element, value.shape, SMALL)

    def converted(self, value, element):
        if value.element == element:
            return value
        if element in EXACT:
            value = self.within(value, EXACT[element])
        bound = value.bound if element in EXACT else ANY
        return self.define(f"{value}.to({element})", element, value.shape, bound)

    @contextmanager
    def block(self, header, counter=None):
        self.line(header)
        outer = self.values[:], self.variables[:], self.counters[:]
        self.counters += [counter] * bool(counter)
        self.depth += 1
        self.line("pass")
        yield
        self.depth -= 1
        self.values, self.variables, self.counters = outer

    def tensor(self, element, extents, bound, *, private, fixed=0.15, strided=0.1):
        """`fixed` is the chance that each extent is a constant, and `strided` is a chance too."""
        private = private and (self.programs > 1 or self.chance(0.3))
        extents = (self.programs,) * private + tuple(extents)
        fixed = tuple(self.chance(fixed) for _ in extents)
        strided, wide = self.chance(strided), self.wide and self.chance(0.6)
        tensor = Tensor(self.fresh("t"), element, extents, fixed, strided, bound, private, wide)
        self.tensors.append(tensor)
        return tensor

    @property
    def room(self):
        """The most elements that a block should have, for the kernel to compile quickly."""
        return min(2048 * self.warps, 16384) if self.large else min(512 * self.warps, 2048)

    def extent(self, most):
        fitting = [n for n in _EXTENTS + _LONG_EXTENTS if n <= max(most, 1)]
        return self.choice(fitting[len(fitting) // 2 * self.large :])

    def shape(self):
        known = [value.shape for value in self.values if 1 < math.prod(value.shape) <= self.room]
        if known and self.chance(0.55):
            return self.choice(known)
        shape = []
        for _ in range(self.choice([0, 1, 1, 1, 2, 2, 2, 2, 3, 3])):
            shape.append(self.extent(self.room // math.prod(shape)))
        self.shuffle(shape)
        return tuple(shape)

    def element(self):
        if self.values and self.chance(0.4):
            return self.choice(self.values).element
        return self.choice(["bool", *INTEGERS, *EXACT, *["i32", "f32", "f16"] * 2])

    def program(self):
        """The text of the program's number, or of one that its whole cluster shares."""
        shared = self.cluster > 1 and self.chance(0.7)
        return f"(program_id(0) // {self.cluster})" if shared else "program_id(0)"

    def scalar(self):
        """The text of a small `i32` that is not negative."""
        integers = [value for value in self.values if value.element == "i32" and not value.shape]
        options = [*self.scalars, self.program()]
        options += [f"abs({each.name} // {each.step})" for each in self.counters if each.step > 1]
        options += [each.name for each in self.counters if each.step == 1] * 3
        options += [f"({value} & 3)" for value in integers[-2:]]
        return self.choice(options)

    def condition(self):
        flags = [value for value in self.values if value.element == "bool" and not value.shape]
        if flags and self.chance(0.3):
            return self.choice(flags).name
        test = self.choice(["% 2 == 0", "% 2 == 1", "> 0", "> 1", "< 3", "== 2", "!= 1"])
        return f"{self.scalar()} {test}"


def filled(element, shape, number):
    return f"full({shape}, {number}, {element})"


def along(text, axis, rank):
    """A block of rank 1, laid along `axis`."""
    if rank == 1:
        return text
    return f"({text})[{', '.join(':' if each == axis else 'None' for each in range(rank))}]"
