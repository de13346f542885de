"""The kernels of `schedules`, in tiles that suit tensor memory, and with scaled products too.

A third of them only sum whole tiles, since no other loop goes to the issuer.
"""

import random
from contextlib import nullcontext

from fuzz.case import Case
from fuzz.expressions import dot
from fuzz.schedules import STAGES, Kernel
from fuzz.writer import Writer

_WARPS = {None: 2, 4: 6, 8: 4, 16: 0.7}
_ROWS = {128: 8, 64: 3, 256: 1, 192: 0.5}
_COLUMNS = {16: 6, 32: 6, 48: 1.5, 64: 2, 80: 0.5, 112: 0.3, 128: 0.5, 8: 0.5, 24: 0.5}
_FORMATS = {"e4m3": "f8e4m3", "e5m2": "f8e5m2", "e2m1": "i8"}
_USUAL_TENSORS = 7


def generate_sums(seed):
    draws = random.Random(seed)
    while len((case := _draw(seed, Writer(draws.random()))).tensors) > _USUAL_TENSORS:
        pass
    return case


def _draw(seed, w):
    options = {"num_warps": w.pick(_WARPS), "num_stages": w.pick(STAGES)}
    w.warps, w.wide, w.narrow = options["num_warps"] or 4, False, seed % 16 == 7
    if w.chance(0.15):
        w.programs, w.cluster = w.choice([(2, 2), (2, 2), (4, 2), (4, 4)])
        options["cluster"] = w.cluster
    w.line(f"grid({w.programs})", needed=True)
    if chosen := [f"{name}={value}" for name, value in options.items() if value]:
        w.line(f"options({', '.join(chosen)})")
    kernel = (_Summing if seed % 3 == 0 else _Scaled if seed % 6 == 1 else _Tall)(w)
    with kernel.one_program_at_a_time() if seed % 32 == 5 else nullcontext():
        kernel.write()
    tensors, lines = tuple(w.tensors), tuple(w.lines)
    return Case(seed, {}, tensors, (*w.scalars, "many"), lines, fast_only=w.chance(0.95))


class _Tall(Kernel):
    def __init__(self, w):
        super().__init__(w)
        self.has_dots, self.m, self.n = True, w.pick(_ROWS), w.pick(_COLUMNS)
        if self.n % 16:
            self.m = 64

    def _prepare(self):
        self.steps += 1
        return self.w.pick({self._product: 8, self._chain: 7, self._backward: 1})()


class _Summing(_Tall):
    def __init__(self, w):
        super().__init__(w)
        self.operands.plain = w.chance(0.8)

    def _prepare(self):
        if self.w.chance(0.1):
            return super()._prepare()
        self.steps += 1

        def write():
            a = self.operands.load(self.element, (self.m, self.k))
            for total in self.w.sample(self.totals, self.w.randint(1, len(self.totals))):
                b = self.operands.load(self.element, (self.k, self.n))
                self.w.line(f"{total} = {dot(self.w, a, b, total)}")

        return write

    def _under_control(self, step):
        step()


class _Scaled(_Tall):
    """Each scale is 2 or 4, which makes every `e2m1` a whole number."""

    def __init__(self, w):
        super().__init__(w)
        self.element, self.total_type = "f16", "f32"
        self.m, self.n = w.choice([128, 128, 128, 256]), w.choice([16, 16, 32, 32, 48, 64])
        self.k = w.choice([32, 64, 64, 128, 192])

    def _prepare(self):
        if self.steps and self.w.chance(0.4):
            return super()._prepare()
        w, self.steps = self.w, self.steps + 1
        formats = w.choice([["e2m1"] * 2, w.choices(list(_FORMATS), k=2)])
        run = 16 if formats == ["e2m1"] * 2 and w.chance(0.5) else 32
        left, right = map(self._side, formats, (self.m, self.n), (run, run), ("", ".T"))

        def write():
            total, keywords = w.choice(self.totals), ", fast_math=True" * w.chance(0.2)
            w.line(f"{total} = dot_scaled({left()}, {right()}, {total}{keywords})")

        return write

    def _side(self, format, rows, run, transposition):
        w, is_packed = self.w, format == "e2m1"
        elements = self.operands.prepare(_FORMATS[format], (rows, self.k // (1 + is_packed)))
        is_scaled = is_packed or not transposition or w.chance(0.7)
        exponents = is_scaled and self.operands.prepare("i8", (rows, self.k // run))

        def arguments():
            x = f"{elements()}.to(u8, bitcast=True)" if is_packed else elements()
            scale = exponents and f"({exponents()} & 1)"
            scale = f"({scale} * 2 + 2).to(f8e4m3)" if run == 16 else f"({scale}.to(u8) + 128)"
            return f'{x}{transposition}, {scale if is_scaled else None}, "{format}"'

        return arguments
