"""Small kernels in every shape that a scheduler meets, with any number of stages and warps.

A kernel does jobs: one for each program, or several in a persistent loop or from a queue. A job
has totals, loops that add to them, and an epilogue. All are whole numbers, so results are exact.
"""

import random
from contextlib import contextmanager, nullcontext

from fuzz.case import Case
from fuzz.expressions import accumulator_type, dot, product
from fuzz.operands import JOBS, Operands
from fuzz.products import TOTAL
from fuzz.statements import variable
from fuzz.writer import SMALL, Counter, Writer, filled

_ELEMENTS = {"f16": 12, "bf16": 3, "f32": 1, "i8": 1, "f8e4m3": 1}
WARPS = {None: 3, 1: 1, 2: 1, 4: 6, 8: 6, 16: 1.5}
STAGES = {None: 5, 1: 2, 2: 4, 3: 4, 4: 2, 5: 1} | dict.fromkeys(range(6, 17), 0.25)
_ROWS = {1: [16, 32], 2: [32, 64], 4: [64, 64, 64, 128, 32], 8: [128, 128, 64], 16: [256, 256, 128]}
_MOST_STEPS = 3  # that load, in one kernel, so that it compiles quickly
_USUAL_TENSORS = 8


def generate_schedule(seed):
    """Large kernels take longest, so most of them are drawn again."""
    draws = random.Random(seed)
    while True:
        case = _draw(seed, Writer(draws.random()))
        if len(case.tensors) <= _USUAL_TENSORS or draws.random() < 0.15:
            return case


def _draw(seed, w):
    w.wide, w.narrow = w.chance(0.02), seed % 8 == 6
    options = {"num_warps": w.pick(WARPS), "num_stages": w.pick(STAGES)}
    if is_attention := w.chance(0.15):
        options["num_warps"] = w.choice([4, 8, 8, 8, 16])
    w.warps = options["num_warps"] or w.choice([4, 8])
    if w.chance(0.12):
        w.programs, w.cluster = w.choice([(2, 2), (2, 2), (4, 2), (4, 4), (3, 2)])
        options["cluster"] = w.cluster
    w.line(f"grid({w.programs})", needed=True)
    if chosen := [f"{name}={value}" for name, value in options.items() if value]:
        w.line(f"options({', '.join(chosen)})")
    kernel = (_Attention if is_attention else _Quantized if seed % 8 == 3 else Kernel)(w)
    with kernel.one_program_at_a_time() if seed % 16 == 5 else nullcontext():
        kernel.write()
    tensors, lines = tuple(w.tensors), tuple(w.lines)
    return Case(seed, {}, tensors, (*w.scalars, "many"), lines, fast_only=w.chance(0.95))


class Kernel:
    def __init__(self, w):
        self.w, self.operands, self.element = w, Operands(w), w.pick(_ELEMENTS)
        self.total_type = accumulator_type(self.element)
        depths = {"f32": [8, 16], "f16": [16, 32, 32, 64], "bf16": [16, 32, 64]}
        self.m, self.k = w.choice(_ROWS[w.warps]), w.choice(depths.get(self.element, [32, 64]))
        self.n = w.choice([16, 16, 32, 32, 64, 24, 48])
        self.has_dots = w.chance(0.88)
        self.totals, self.steps = [], 0
        self.worker, self.workers = "program_id(0)", "num_programs(0)"

    def write(self):
        with self._jobs():
            if self.w.chance(0.06):
                self._sometimes(self._job)
            else:
                self._job()

    @contextmanager
    def one_program_at_a_time(self):
        w = self.w
        done = f"{w.tensor('i32', [1], 0, private=False, fixed=1).name}[0]"
        polls = [f"load({done}, volatile=True)", f"atomic_add({done}, 0, sem={self._ordering()})"]
        w.line(f"while {w.choice(polls)} != program_id(0): pass", needed=True)
        yield
        w.line(f"atomic_add({done}, 1, sem={self._ordering()})", needed=True)

    def _sometimes(self, write):
        with self.w.block(f"if {self.operands.condition()}:"):
            write()

    @contextmanager
    def _jobs(self):
        w, job = self.w, self.w.fresh("job")
        count = w.choice([f"n0 + {JOBS - 5}", "n0", JOBS, 3])
        form = w.pick({"one": 10, "persistent": 4, "while": 1, "queue": 2, "endless queue": 1})
        if form == "one":
            yield
            return
        self.operands.job = job
        if form == "persistent":
            with w.block(f"for {job} in range({self.worker}, {count}, {self.workers}):"):
                yield
        elif form == "endless queue":
            with w.block("while True:"):
                w.line(f"{job} = {self._ticket()}", needed=True)
                w.line(f"if {job} >= {count}: break", needed=True)
                yield
        else:
            counted = self.worker, f"{job} + {self.workers}"
            first, following = counted if form == "while" else (self._ticket(),) * 2
            w.line(f"{job} = {first}", needed=True)
            with w.block(f"while {job} < {count}:"):
                yield
                w.line(f"{job} = {following}", needed=True)

    def _ticket(self, index="0"):
        queue = self.w.tensor("i32", [JOBS], 0, private=False, fixed=1)
        return f"atomic_add({queue.name}[{index}], 1, sem={self._ordering()})"

    def _agreed(self, text):
        """The text of a scalar that may steer all who work on the job."""
        return text

    def _ordering(self):
        return self.w.choice(['"relaxed"', '"relaxed"', '"acq_rel"', '"acquire"', '"release"'])

    def _job(self):
        w, shape = self.w, (self.m, self.n)
        for _ in range(w.choice([1, 1, 1, 2, 2, 3])):
            text = filled(self.total_type, shape, 0) if w.chance(0.85) else self._widened(shape)
            self.totals.append(variable(w, w.define(text, self.total_type, shape, SMALL), TOTAL))
        self._loop()
        while self.steps < _MOST_STEPS and w.chance(0.3):
            if w.chance(0.5):
                self._effect()
            w.pick({self._loop: 4, lambda: self._prepare()(): 1})()
        for total in self.totals:
            self._finish(total)

    def _loop(self):
        w = self.w
        count = min(w.choice([1, 1, 1, 2, 2, 3]), max(_MOST_STEPS - self.steps, 1))
        steps = [self._prepare() for _ in range(count)]
        with self._header():
            for step in steps:
                self._aside()
                self._under_control(step)
            self._aside()
            if len(w.counters) == 1 and self.steps < _MOST_STEPS and w.chance(0.12):
                self._loop()

    def _under_control(self, step):
        w = self.w
        form = w.pick({"plain": 16, "if": 2.5, "if and else": 0.7, "nested": len(w.counters) == 1})
        if form == "plain":
            step()
        elif form == "nested":
            with self._header():
                step()
        else:
            other = self._prepare() if form == "if and else" else None
            self._sometimes(step)
            if other:
                with w.block("else:"):
                    other()

    def _trips(self):
        w = self.w
        if w.chance(0.1):
            return w.define(self.operands.looked_up(), "i32", ())
        if self.totals and w.chance(0.05):  # which only the computing warps can know
            top = f"max(abs({w.choice(self.totals)}))"
            counts = f"{top}.to(i32) % 4", f"({top} > 3).to(i32) + 1", f"{top}.to(i64).to(i32) % 3"
            return w.define(w.choice(counts), "i32", ())
        few = ["n1", "n1", "n2", "n2", f"({self.operands.number()} % 4)", 0, 1, 1, 2, 3, 4]
        return w.choice(few if w.counters else [*few, *["many"] * 8, 7, 18])

    @contextmanager
    def _header(self):
        w, trips = self.w, self._trips()
        counter = Counter(w.fresh("k"), w.choice([1, self.k]))
        name, step = counter.name, counter.step
        form = w.pick({"for": 14, "while": 3, "until": 2, "queue": 0.5})
        if form == "for":
            ranges = {
                f"0, {trips} * {step}, {step}": 8,
                f"({trips} - 1) * {step}, -1, -{step}": 2,
                f"n2 * {step}, (n2 + {trips}) * {step} - {step // 2}, {step}": 1,
                f"0, {trips} * {step}, (n0 % 2 + 1) * {step}": 1,
                f"n1 * {step}, {trips} * {step}, (1 if n1 < {trips} else -1) * {step}": 0.5,
            }
            with w.block(f"for {name} in range({w.pick(ranges)}):", counter):
                if w.chance(0.06):
                    w.line(f"if {self.operands.condition()}: continue")
                yield
                if w.chance(0.06):
                    w.line(f"if {self.operands.condition()}: {w.choice(['break', 'continue'])}")
            return
        first, following = "0", f"{name} + {step}"
        test = f"{name} < {trips} * {step}"
        if form == "queue":
            first = following = f"{self._ticket(self.operands.job)} * {step}"
        elif form == "until":
            table = f"load({self.operands.input('i32', [24]).name}[{name} // {step}])"
            reached = (
                f"{self._agreed(f'max({w.choice(self.totals)})')} < {w.choice([20, 100, 300])}"
            )
            test += w.choice(["", f" and {table} != 0", f" and {reached}"])
            following = w.choice([following, f"{name} + (abs({table}) % 2 + 1) * {step}"])
        w.line(f"{name} = {first}", needed=True)
        with w.block(f"while {test}:", counter):
            yield
            w.line(f"{name} = {following}", needed=True)

    def _prepare(self):
        """Set one step up, and give the function that writes it."""
        self.steps += 1
        if not self.has_dots:
            return self._stream()
        return self.w.pick(
            {self._product: 10, self._chain: 5, self._backward: 1, self._stream: 1}
        )()

    def _stream(self):
        w, shape = self.w, (self.m, self.n)
        shape = w.choice([shape, shape, shape, shape[1:], (2, *shape)])
        get = self.operands.prepare(w.choice([self.element, self.total_type]), shape)

        def write():
            x = f"{get()}.to({self.total_type})"
            w.line(f"{w.choice(self.totals)} += {f'sum({x}, axis=0)' if len(shape) == 3 else x}")

        return write

    def _product(self):
        left = self._operand((self.m, self.k))
        return self._accumulation(left, self.k)

    def _chain(self):
        """As in attention: one product's result, or two's, is the left operand of the next."""
        w, width = self.w, self.w.choice([self.k, 32])
        left = self._operand((self.m, self.k))
        invariant = left() if w.chance(0.6) else None
        keys = [self._operand((self.k, width)) for _ in range(w.choice([1, 1, 1, 2]))]

        def scores():
            a = invariant or left()
            x = " - ".join(product(w, a, key()).name for key in keys)
            x = w.define(x, self.total_type, (self.m, width), TOTAL)
            if w.chance(0.7):  # as much work as a softmax, so that warpgroups take turns
                text = f"abs({x}) * 2 - max({x}, axis=1)[:, None] + minimum({x}, 5)"
                x = w.define(text, x.element, x.shape, TOTAL)
            return w.converted(w.within(x, SMALL), self.element)

        return self._accumulation(scores, width)

    def _backward(self):
        """As in attention backward: awaited products alternate with sums, and one is sent off."""
        w, width = self.w, self.w.choice([32, 64, 64])
        left = self._operand((self.m, self.k))
        totals = w.sample(self.totals, min(2, len(self.totals)))
        keys = [self._operand((self.k, width)) for _ in totals]
        rights = [self._operand((width, self.n)) for _ in totals]

        def write():
            a = left()
            for total, key, right in zip(totals, keys, rights, strict=True):
                x = w.converted(w.within(product(w, a, key()), SMALL), self.element)
                w.line(f"{total} = {dot(w, x, right(), total)}")
            if w.chance(0.7):
                turned = w.define(f"{x}.T", self.element, x.shape[::-1], SMALL)
                self._add_atomically(w.within(product(w, turned, a), SMALL))

        return write

    def _accumulation(self, left, depth):
        w = self.w
        totals = w.sample(self.totals, min(w.choice([1, 1, 2]), len(self.totals)))
        rights = [self._operand((depth, self.n)) for _ in totals]

        def write():
            a = left()
            for total, right in zip(totals, rights, strict=True):
                b = right()
                match w.pick({"plain": 12, "added": 2, "scaled": 2, "rescaled": 2, "replaced": 1}):
                    case "plain":
                        w.line(f"{total} = {dot(w, a, b, total)}")
                    case "added":
                        w.line(f"{total} += {dot(w, a, b)}")
                    case "scaled":
                        w.line(f"{total} += {dot(w, a, b)} * {self._row(total.shape)}")
                    case "rescaled":
                        one = f"{total.element}(1)"
                        signs = (
                            f"where({self._row(total.shape)} > {w.choice([0, -3])}, {one}, -{one})"
                        )
                        w.line(f"{total} = {dot(w, a, b, f'{total} * {signs}')}")
                    case "replaced":
                        w.line(f"{total} = {dot(w, a, b)}")

        return write

    def _operand(self, shape):
        forms = {"loaded": 14, "converted": 1, "scaled": 1}
        w, form = self.w, self.w.pick({**forms, "narrow": 30} if self.w.narrow else forms)
        stored = w.choice(["i8", "f32", "f16"]) if form == "converted" else self.element
        if form == "narrow":
            stored, form = w.choice(["i8", "f8e4m3", "f8e5m2"]), w.choice([form, form, "scaled"])
        get = self.operands.prepare(stored, shape)

        def scaled():
            x = w.converted(get(), self.element)
            text = f"({x} * clamp({self._row(shape)}, -1, 1)).to({self.element})"
            return w.define(text, self.element, shape, SMALL)

        return scaled if form == "scaled" else lambda: w.converted(get(), self.element)

    def _row(self, shape):
        """The text of a row, a column or a scalar, from memory, that broadcasts to `shape`."""
        match self.w.choice(["row", "row", "column", "column", "scalar"]):
            case "row":
                return f"{self.operands.load(self.total_type, shape[1:])}[None, :]"
            case "column":
                return f"{self.operands.load(self.total_type, shape[:1])}[:, None]"
        return f"{self.operands.looked_up()}.to({self.total_type})"

    def _widened(self, shape):
        element = self.w.choice([self.element, self.total_type])
        return f"{self.operands.load(element, shape)}.to({self.total_type})"

    def _aside(self):
        if self.w.chance(0.09):
            self._effect()

    def _effect(self):
        w, total = self.w, self.w.choice(self.totals)
        match w.pick({"store": 4, "sums": 2, "atomic": 2, "count": 2, "barrier": 1, "swap": 1}):
            case "store":
                self._store(total)
            case "sums":
                axis = w.randrange(2)
                text, shape = f"max({total}, axis={axis})", (total.shape[1 - axis],)
                self._store(w.define(text, total.element, shape, TOTAL))
            case "atomic":
                self._add_atomically(w.within(total, SMALL))
            case "count":
                w.line(self._ticket())
            case "barrier":
                w.line("barrier()")
            case "swap":
                w.line(f"{total}, {self.totals[0]} = {self.totals[0]}, {total}")

    def _store(self, value):
        narrow = self.w.choice([value.element, "f16", "bf16"])  # rounding once is exact enough
        self.w.line(f"store({self.operands.output(narrow, value.shape)}, {value})")

    def _add_atomically(self, value):
        """To a tile that stays put, or that the loop moves by more or less than its length."""
        w, (rows, columns) = self.w, value.shape
        tensor = self.operands.input(value.element, [3 * rows, columns])
        first = w.choice(["0", f"{self.operands.number()} % 4 * {rows} - {rows // 2}"])
        if w.counters and w.chance(0.6):
            first = f"{w.counters[-1].name} * {w.choice([1, 2, rows // 2, rows])}"
        sem = w.choice(['"relaxed"', self._ordering()])
        tile = f"{tensor.name}[{first} : {first} + {rows}, :{columns}]"
        w.line(f"atomic_add({tile}, {value}, sem={sem})")

    def _finish(self, total):
        w = self.w
        if w.chance(0.25):  # a residual
            w.line(f"{total} += {self._widened(total.shape)}")
        if w.chance(0.15):
            w.line(f"{total} += {self._row(total.shape)}")
        if w.chance(0.1):
            self._add_atomically(total)
        else:
            self._store(total)


class _Quantized(Kernel):
    """Few rows times many narrow weights, which a compiler may put on either side."""

    def __init__(self, w):
        super().__init__(w)
        self.element, self.total_type, self.has_dots = w.choice(["f16", "bf16"]), "f32", True
        self.m, self.n = w.choice([8, 16, 16, 24, 64, 64, 256]), w.choice([64, 64, 128, 32])
        self.k = w.choice([32, 64, 64, 128 if self.m <= 64 else 64])

    def _operand(self, shape):
        w, (depth, columns) = self.w, shape
        if columns != self.n or w.chance(0.1):
            return super()._operand(shape)
        stored, each = w.choice([("i8", 1), ("i8", 2), ("i16", 4), ("i32", 8)])
        get = self.operands.prepare(stored, (max(depth // each, 1), columns))

        def widened():
            text = get().name
            if each > 1:
                shifts = f"(4 * arange(0, {each})).to({stored})[None, :, None]"
                text = f"(reshape({text}[:, None, :] >> {shifts} & 15, {shape}) - 8 >> 2)"
            text = f"{text}.to({self.element})"
            if w.chance(0.5):
                text += f" * clamp({self._row(shape)}, -1, 1).to({self.element})"
            return w.define(text, self.element, shape, SMALL)

        return widened if depth % each == 0 else super()._operand(shape)


class _Attention(Kernel):
    """Chains with few barriers, since only those can take turns or be skewed."""

    def __init__(self, w):
        super().__init__(w)
        self.element, self.total_type, self.has_dots = w.choice(["f16", "bf16"]), "f32", True
        self.m, self.n, self.k = 16 * w.warps, w.choice([16, 32]), w.choice([16, 32])
        self.operands.plain = w.chance(0.8)

    def _prepare(self):
        self.steps += 1
        return self.w.pick({self._chain: 5, self._backward: 2, self._product: 1})()

    def _operand(self, shape):
        if self.w.narrow:
            return super()._operand(shape)
        return self.operands.prepare(self.element, shape)
