"""A generated kernel, and the arguments to try it on."""

import math
import re
from dataclasses import dataclass

import numpy as np
from reference import DTYPES, any_bits, small

ANY = math.inf  # the bound of integers that may have any bits
_FEW_TRIPS = [0, 1, 2, 2, 3, 3, 4, 5]
_MANY_TRIPS = [0, 1, 2, 3, 4, 5, 6, 7, 9, 11, 17, 19]  # some go round the deepest ring
# The arguments that a kernel is tried on, which between them should reach each of its entries.
TRIALS = ("aligned", "aligned but ragged", "aligned but for one array", "arbitrary")
_FAST_TRIALS = ("aligned", "aligned (second draw)", "aligned (third draw)")

_MARGIN = 256  # bytes around each array, which show a stray write


@dataclass(frozen=True)
class Tensor:
    name: str
    element: str
    extents: tuple[int, ...]  # those that are not `fixed` vary around these
    fixed: tuple[bool, ...]
    strided: bool
    bound: float  # on the magnitude of its elements, which are whole numbers
    private: bool  # its first axis is the program's, so that programs do not race
    wide: bool = False  # its dimensions have 64 bits
    same_as: str | None = None  # the input whose array the caller passes again

    @property
    def declaration(self):
        pairs = enumerate(zip(self.extents, self.fixed, strict=True))
        width = ": i64" * self.wide
        extents = [str(n) if fixed else f"{self.name}_{axis}{width}" for axis, (n, fixed) in pairs]
        return f"{self.name}: {'strided ' * self.strided}{self.element}[{', '.join(extents)}]"


@dataclass(frozen=True)
class Line:
    depth: int
    text: str
    simpler: str | None = None  # what shrinking may put in its place
    needed: bool = False  # without it a loop would not end, or programs would race


@dataclass(frozen=True)
class Case:
    seed: int
    helpers: dict[str, str]
    tensors: tuple[Tensor, ...]
    scalars: tuple[str, ...]
    lines: tuple[Line, ...]
    fast_only: bool = False  # only the first entry is compiled, unless it refuses a trial

    @property
    def trials(self):
        return _FAST_TRIALS if self.fast_only else TRIALS

    @property
    def source(self):
        body = "".join(f"{'    ' * (line.depth + 1)}{line.text}\n" for line in self.lines)
        if any(tensor.wide for tensor in self.tensors):  # which widens these too
            body = re.sub(r"(program_id|num_programs)\(0\)", r"\g<0>.to(i32)", body)
        helpers = "".join(f"{text}\n\n" for name, text in self.helpers.items() if name in body)
        params = [tensor.declaration for tensor in self.tensors]
        params += [f"{name}: i32" for name in self.scalars]
        return f"{helpers}kernel fuzzed({', '.join(params)}):\n{body}"

    def arguments(self, trial):
        """The arguments by name, and the bytes around each array. Each call gives the same."""

        def generator(name):  # one each, so that removing a tensor leaves the others as they are
            return np.random.default_rng([self.seed, self.trials.index(trial), *name.encode()])

        arguments, storage = {}, {}
        odd = min(self.tensors, key=lambda each: generator(each.name).random(), default=None)
        for tensor in self.tensors:
            if tensor.same_as in arguments:
                arguments[tensor.name] = arguments[tensor.same_as]
            else:
                aligned = trial != "arbitrary" and not (trial == TRIALS[2] and tensor is odd)
                ragged = not aligned or trial == TRIALS[1]
                made = _array(generator(tensor.name), tensor, aligned, ragged, self.fast_only)
                arguments[tensor.name], storage[tensor.name] = made
        for name in self.scalars:
            choices = _MANY_TRIPS if name == "many" else _FEW_TRIPS
            arguments[name] = int(generator(name).choice(choices))
        return arguments, storage


def _array(rng, tensor, aligned, ragged, never_empty):
    dtype = DTYPES[tensor.element]
    shape = [
        n if fixed else max(n + int(rng.integers(-3, 4)), 1)
        for n, fixed in zip(tensor.extents, tensor.fixed, strict=True)
    ]
    if not ragged and not tensor.fixed[-1]:
        shape[-1] += -shape[-1] % 16
    empty = rng.random() < 0.02 and not never_empty
    if empty and not tensor.fixed[axis := rng.integers(len(shape))]:
        shape[axis] = 0
    if tensor.private:
        shape[0] = tensor.extents[0]
    gap = -shape[-1] % 16 + 16 * rng.integers(2) if aligned else rng.choice([0, 0, 1, 2, 4])
    order = list(range(len(shape)))
    if tensor.strided and not aligned:
        rng.shuffle(order)
    whole = [shape[axis] for axis in order]
    whole[-1] += int(gap)

    size = math.prod(whole) * dtype.itemsize
    raw = np.zeros(size + 3 * _MARGIN, np.uint8)
    storage = raw[-raw.ctypes.data % _MARGIN :][: size + 2 * _MARGIN].view(dtype)
    if tensor.bound == ANY:
        storage[:] = any_bits(rng, tensor.element, storage.shape)
    else:
        storage[:] = small(rng, tensor.element, storage.shape, tensor.bound)
    start = _MARGIN // dtype.itemsize + (0 if aligned else rng.choice([0, 0, 1, 2, 4]))
    array = storage[start : start + math.prod(whole)].reshape(whole)
    array = array[..., : shape[order[-1]]].transpose(np.argsort(order))
    backward = not aligned and (len(shape) > 1 or tensor.strided) and rng.random() < 0.15
    return array[::-1] if backward else array, storage
