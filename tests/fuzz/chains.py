"""Products that feed one another, in any nest of loops and branches.

Their left operands are computed, and so lie in registers, and mostly have one shape. That is where
a `wgmma` that runs on, or `ptxas` when it shares registers, can spoil an operand.
"""

from fuzz.case import ANY
from fuzz.expressions import accumulator_type, dot, load, mask, product
from fuzz.products import ELEMENTS, TOTAL
from fuzz.statements import loop, show, variable
from fuzz.writer import SMALL, filled

_DEEPEST = 2
_MOST_PRODUCTS = 5


def chains(w):
    chain = _Chain(w)
    for _ in range(w.choice([0, 1, 1, 2])):
        chain.operand()
    for _ in range(w.choice([0, 0, 0, 1])):
        w.variables.append(variable(w, chain.operand(), SMALL))
    chain.repeat()
    if w.chance(0.2):
        chain.accumulate()
    for total in chain.totals:
        show(w, total)


class _Chain:
    def __init__(self, w):
        self.w, self.element, self.products = w, w.pick(ELEMENTS), 0
        depths = {"f32": [8, 16], "f16": [16, 32, 64], "bf16": [16, 32, 64]}
        self.shape = max(16 * w.warps, 64), w.choice(depths.get(self.element, [32, 64]))
        self.totals = [self._total() for _ in range(w.choice([1, 2, 2]))]

    def _total(self):
        w, element = self.w, accumulator_type(self.element)
        shape = self.shape[0], w.choice([16, 32, self.shape[1]])
        zeros = w.define(filled(element, shape, 0), element, shape, 0)
        return variable(w, zeros, ANY if element == "i32" else TOTAL)

    def repeat(self):
        with loop(self.w):
            self._steps()

    def _steps(self):
        w = self.w
        rules = {self.accumulate: 5, self.operand: 2, self._rebind: 1}
        if w.depth < _DEEPEST:
            rules |= {self.repeat: 1, self._branch: 0.5}
        for _ in range(w.choice([1, 1, 2, 2, 3])):
            if self.products < _MOST_PRODUCTS:
                w.pick(rules)()
        if w.chance(0.8):
            self.accumulate()

    def _branch(self):
        with self.w.block(f"if {self.w.condition()}:"):
            self._steps()

    def _rebind(self):
        if self.w.variables:
            self.w.line(f"{self.w.variables[0]} = {self.operand()}")

    def accumulate(self):
        w, total = self.w, self.w.choice(self.totals)
        a = self._known() if w.chance(0.5) else self.operand()
        w.line(f"{total} = {dot(w, a, self._right(total.shape[1]), total)}")

    def _known(self):
        wanted = self.element, self.shape, True
        known = [x for x in self.w.values if (x.element, x.shape, x.bound <= SMALL) == wanted]
        return self.w.choice(known) if known else self.operand()

    def _right(self, columns):
        self.products += 1
        if self.w.chance(0.4):
            return self._loaded((self.shape[1], columns))
        turned = self._loaded((columns, self.shape[1]))
        return self.w.define(f"{turned}.T", self.element, turned.shape[::-1], SMALL)

    def _loaded(self, shape):
        return self.w.within(load(self.w, self.element, shape, bound=SMALL), SMALL)

    def operand(self):
        w, shape = self.w, self.shape
        weights = {"negated": 4, "product": 4, "loaded": 1, "chosen": 1, "halves": 1, "mask": 0.5}
        match w.pick(weights):
            case "loaded":
                return self._loaded(shape)
            case "negated":
                text = f"(-{self._loaded(shape)}).to({self.element})"
            case "product":
                a = self._known() if w.chance(0.6) else self._loaded(shape)
                scores = product(w, a, self._right(shape[1]))
                text = f"clamp({scores}, -{SMALL}, {SMALL}).to({self.element})"
            case "chosen":
                text = f"where({mask(w, shape)}, {self._known()}, {self._known()})"
            case "halves":
                first = f"(arange(0, {shape[1]}) < {shape[1] // 2})[None, :]"
                text = f"where({first}, {self._known()}, {self._known()})"
            case "mask":
                text = f"where({mask(w, shape)}, 1, 0).to({self.element})"
        return w.define(text, self.element, shape, SMALL)
