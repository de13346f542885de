"""The ways in which a loop comes by a block: what a scheduler may or may not fetch ahead.

Each iteration reads other elements than its neighbours, so a stale slot gives a wrong result.
"""

from fuzz.places import Place, pointers
from fuzz.writer import SMALL, along

JOBS = 6  # the most that a kernel has. Each writes only its own plane of an output.
_TILES = 5  # along the axis that moves. Few rings have a depth that this divides.
_STYLES = {
    "tile": 12,
    "batched": 2,
    "folded": 1,
    "made": 1.5,
    "bounded": 1.5,
    "paged": 1.5,
    "gathered": 1.5,
    "pointers": 3,
}


class Operands:
    def __init__(self, w):
        self.w = w
        self.job = "program_id(0)"  # on which alone a job's results depend
        self.plain = w.chance(0.3)  # whether every load is of a whole tile
        self.fixed = w.choice([0.3, 0.8, 1])  # guards take long to find for many run-time extents

    def number(self):
        """The text of a small number, not negative, that changes with the loops around it."""
        w = self.w
        terms = [f"{x.name} // {x.step}" if x.step > 1 else x.name for x in w.counters]
        terms = [term for term in terms[:-1] if w.chance(0.7)] + terms[-1:]
        if not terms or w.chance(0.4):
            shared = w.cluster > 1 and w.chance(0.7)
            terms.append(f"{self.job} // {w.cluster}" if shared else self.job)
        return f"({' + '.join(terms)})"

    def condition(self):
        w = self.w
        subject = w.pick({self.number: 5, self.looked_up: 2, lambda: w.choice(w.scalars): 1})()
        return f"{subject} {w.choice(['% 2 == 0', '% 2 == 1', '% 3 != 1', '> 0', '> 1', '< 3'])}"

    def looked_up(self):
        """The text of a number from 0 to `SMALL` that comes from memory."""
        table = self.input("i32", [24])
        return f"abs(load({table.name}[{self.number()}]))"

    def input(self, element, extents):
        fixed = self.fixed if len(extents) > 1 else 0.9
        return self.w.tensor(element, extents, SMALL, private=False, fixed=fixed, strided=0.01)

    def output(self, element, shape):
        """The text of a tile that only this job writes, at a place that moves with the loops."""
        tensor = self.input(element, [JOBS, *[3 * n for n in shape[:1]], *shape[1:]])
        parts = [f":{n}" for n in shape]
        if shape:
            first = f"{self.number()} % 3 * {shape[0]}"
            parts[0] = f"{first} : {first} + {shape[0]}"
        return f"{tensor.name}[{', '.join([self.job, *parts])}]"

    def load(self, element, shape):
        w = self.w
        turned = len(shape) == 2 and w.chance(0.3)
        keywords = {}
        if not self.plain and w.chance(0.12):
            keywords["eviction_policy"] = w.choice(['"evict_first"', '"evict_last"'])
        if not self.plain and w.chance(0.03):
            keywords["other"] = 1
        style = "tile" if self.plain else w.pick(_STYLES)
        stored = shape[::-1] if turned else shape
        text = self._place(style, element, stored).call("load", **keywords)
        if style == "folded":
            text = f"reshape({text}, {stored})"
        return w.define(f"{text}.T" if turned else text, element, shape, SMALL)

    def _place(self, style, element, shape):
        w, rank = self.w, len(shape)
        if style == "folded":
            outer = w.choice([1, 2]) if shape[0] > 1 else 1
            return self._place("tile", element, (outer, shape[0] // outer, *shape[1:]))
        axis = w.randrange(rank)
        first, tiles = self._start(shape[axis], paged=style == "paged")
        extents = [n * tiles if each == axis else n for each, n in enumerate(shape)]
        tensor = self.input(element, [3, *extents] if style == "batched" else extents)
        name, masks = tensor.name, ()
        starts = [first if each == axis else "0" for each in range(rank)]
        parts = [f"{start} : {start} + {n}" for start, n in zip(starts, shape, strict=True)]
        counted = [f"{start} + arange(0, {n})" for start, n in zip(starts, shape, strict=True)]
        match style:
            case "batched":
                parts.insert(0, f"{self.number()} % 3")
            case "made":
                name = self._view(tensor)
            case "bounded":
                each = w.randrange(rank)
                bound = f"{tensor.extents[each]} - {self._cut()}"
                masks = (f"({along(counted[each], each, rank)} < {bound})",)
            case "gathered":
                rows = self._place("tile", "i32", shape[:1]).call("load")
                parts[0] = f"{counted[0]} + {rows}"
            case "pointers":
                indices = [along(text, each, rank) for each, text in enumerate(counted)]
                return pointers(tensor, indices)
        return Place(f"{name}[{', '.join(parts)}]", masks)

    def _start(self, size, *, paged):
        """Where a tile begins on the axis that moves, and how many tiles that axis has."""
        w = self.w
        if paged:
            return f"{w.define(self.looked_up(), 'i32', ())} * {size}", SMALL + 1
        if w.counters and w.counters[-1].step == size and w.chance(0.8):
            return w.counters[-1].name, w.choice([_TILES, 12])
        return f"{self.number()} % {_TILES} * {size}", _TILES

    def _cut(self):
        """The text of how much of an axis is left out, which only the kernel knows."""
        w = self.w
        count = w.pick({self.looked_up: 2, lambda: w.choice(w.scalars[:2]): 2})()
        return f"{count} * {w.choice([1, 8, 16])}"

    def _view(self, tensor):
        """A tensor made in the kernel, without some of the first rows, as one sequence of many."""
        w, name = self.w, tensor.name
        view, cut = w.fresh("view"), w.define(self._cut(), "i32", ())
        extents = [f"{name}.shape[{axis}]" for axis in range(len(tensor.extents))]
        extents[0] += f" - {cut}"
        base = f"{name}.ptr + {cut} * {name}.strides[0]" if w.chance(0.7) else f"{name}.ptr"
        made = f"tensor({base}, ({', '.join(extents)},), {name}.strides)"
        w.line(f"{view} = {made}", simpler=f"{view} = {name}")
        return view

    def prepare(self, element, shape):
        """Do what must come before a loop, and give the function that gets the block inside it."""
        forms = {self._moving: 16, self._invariant: 2}
        if not self.plain:
            forms |= {self._stepped: 3, self._carried: 1, self._chosen: 1.5, self._stored: 1}
        return self.w.pick(forms)(element, shape)

    def _moving(self, element, shape):
        return lambda: self.load(element, shape)

    def _invariant(self, element, shape):
        value = self.load(element, shape)
        return lambda: value

    def _stepped(self, element, shape):
        """Pointers that the loop carries and advances."""
        w, rank = self.w, len(shape)
        axis, address, moving = w.randrange(rank), w.fresh("p"), w.fresh("j")
        tensor = self.input(element, [12 * n if i == axis else n for i, n in enumerate(shape)])
        parts = [along(f"arange(0, {n})", each, rank) for each, n in enumerate(shape)]
        w.line(f"{address}, {moving} = {pointers(tensor, parts).address}, 0")
        limits = [f"{tensor.name}.shape[{each}]" for each in range(rank)]
        limits[axis] += f" - {moving}"
        masks = tuple(f"({part} < {limit})" for part, limit in zip(parts, limits, strict=True))

        def get():
            value = w.define(Place(address, masks).call("load"), element, shape, SMALL)
            step = f"{shape[axis]} * {tensor.name}.strides[{axis}]"
            w.line(f"{address}, {moving} = {address} + {step}, {moving} + {shape[axis]}")
            return value

        return get

    def _carried(self, element, shape):
        """Each iteration loads the next one's."""
        w, following = self.w, self.w.fresh("x")
        w.line(f"{following} = {self.load(element, shape)}")

        def get():
            current = w.define(following, element, shape, SMALL)
            w.line(f"{following} = {self.load(element, shape)}")
            return current

        return get

    def _chosen(self, element, shape):
        """Loaded in one arm of a branch, or in each."""
        w = self.w

        def get():
            value = w.define(f"full({shape}, 1, {element})", element, shape, SMALL)
            for header in (f"if {self.condition()}:", "else:")[: w.choice([1, 2])]:
                with w.block(header):
                    w.line(f"{value} = {self.load(element, shape)}")
            return value

        return get

    def _stored(self, element, shape):
        """What the job itself has stored, before the loop or in it: it must not be read early."""
        w, tile = self.w, self.output(element, shape)
        if not (inside := w.chance(0.5)):
            w.line(f"store({tile}, {self.load(element, shape)})")

        def get():
            value = w.define(f"load({tile})", element, shape, SMALL)
            if inside:
                w.line(f"store({tile}, {self.load(element, shape)})")
            return value

        return get
