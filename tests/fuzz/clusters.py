"""The kernels of `schedules`, with each job done by a cluster whose programs exchange values.

The programs take one path. They differ in some of the blocks that they load, and each has its own
plane of an output.
"""

import math
import random
from dataclasses import replace

from fuzz.case import Case
from fuzz.operands import JOBS, Operands
from fuzz.products import TOTAL
from fuzz.schedules import STAGES, WARPS, Kernel
from fuzz.writer import SMALL, Writer

_MOST_THREADS = 2048  # in a cluster, since the simulator's clocks grow with their square
_USUAL_TENSORS = 8


def generate_cluster(seed):
    draws = random.Random(seed)
    while len((case := _draw(seed, Writer(draws.random()))).tensors) > _USUAL_TENSORS:
        pass
    return case


def _draw(seed, w):
    options = {"num_warps": w.pick(WARPS), "num_stages": w.pick(STAGES)}
    w.warps, w.wide = options["num_warps"] or 4, False
    sizes = [size for size in (2, 2, 2, 4, 4, 8) if size * 32 * (w.warps + 4) <= _MOST_THREADS]
    options["cluster"] = size = w.choice(sizes)
    w.line(f"grid({size * w.choice([1, 2])})", needed=True)
    chosen = (f"{name}={value}" for name, value in options.items() if value)
    w.line(f"options({', '.join(chosen)})", needed=True)
    _Exchanging(w, size).write()
    tensors, lines = tuple(w.tensors), tuple(w.lines)
    return Case(seed, {}, tensors, (*w.scalars, "many"), lines, fast_only=w.chance(0.95))


class _RankedOperands(Operands):
    def __init__(self, w, size):
        super().__init__(w)
        self.size, self.job = size, f"(program_id(0) // {size})"
        self._is_ranked = False

    def number(self):
        return f"({super().number()} + cluster_rank())" if self._is_ranked else super().number()

    def _place(self, *arguments):
        self._is_ranked = self.w.chance(0.6)
        place = super()._place(*arguments)
        self._is_ranked = False
        return place

    def output(self, element, shape):
        name, _, indices = super().output(element, shape).partition("[")
        tensor = self.w.tensors.pop()
        extents = (JOBS * self.size, *tensor.extents[1:])
        self.w.tensors.append(replace(tensor, extents=extents))
        return f"{name}[{self.size} * {self.job} + cluster_rank(){indices.removeprefix(self.job)}"


class _Exchanging(Kernel):
    def __init__(self, w, size):
        super().__init__(w)
        self.size, self.operands = size, _RankedOperands(w, size)
        self.worker, self.workers = self.operands.job, f"(num_programs(0) // {size})"

    def _ticket(self, index="0"):
        own = super()._ticket(index).removesuffix(")")
        return f"cluster_exchange({own}, mask=cluster_rank() == 0))[0]"

    def _agreed(self, text):
        return f"cluster_max({text})"

    def _aside(self):
        super()._aside()
        if self.w.chance(0.2):
            self._exchange(self.w.choice(self.totals))

    def _finish(self, total):
        for _ in range(self.w.choice([1, 1, 2])):
            self._exchange(total)
        super()._finish(total)

    def _exchange(self, total):
        w, size = self.w, self.size
        x = w.within(total, SMALL)
        name = w.choice(["cluster_sum", "cluster_sum", "cluster_max", "cluster_min"])
        axes = [axis for axis, extent in enumerate(x.shape) if extent % size == 0]
        fits = size * math.prod(x.shape) <= 4 * 4096
        match w.pick({"scatter": 4, "whole": 2 * fits, "rows": 2, "scalar": 2, "pair": 1}):
            case "scatter":
                axis = w.choice(axes)
                shape = tuple(n // size if each == axis else n for each, n in enumerate(x.shape))
                self._store(w.define(f"{name}({x}, scatter={axis})", x.element, shape, TOTAL))
            case "whole":
                w.line(f"{total} += {name}({x})")
            case "rows":
                gathered = f"cluster_gather(max({x}, axis=1))"
                self._store(w.define(gathered, x.element, (size, x.shape[0]), SMALL))
            case "scalar":
                w.line(f"{total} += {name}(min({x}))")
            case "pair":
                row, top = w.fresh("row"), w.fresh("top")
                sent = f"(min({x}, axis=0), max({x}).to(i64))"
                w.line(f"{row}, {top} = cluster_exchange({sent})[{w.randrange(size)}]")
                w.line(f"{total} += {row}[None, :] - {top}.to({x.element})")
