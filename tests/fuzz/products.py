"""Loops of matrix products, in tiles that mostly fit the tensor cores.

They start from the forms of real kernels, a GEMM and attention, since only those reach the rings,
the producer and the products that stay in flight. Other statements are then mixed in.
"""

from contextlib import nullcontext
from dataclasses import dataclass

from fuzz.case import ANY
from fuzz.expressions import (
    accumulator_type,
    dot,
    expression,
    load,
    load_from,
    mask,
    product,
    reduced,
    slicing,
    small_expression,
    unpacked,
)
from fuzz.places import Place, pointers, tensor_for
from fuzz.statements import leave, loop, show, statements, store_over, variable
from fuzz.writer import SMALL, along, filled

ELEMENTS = {"f16": 8, "bf16": 3, "f32": 2, "i8": 2, "f8e4m3": 2, "f8e5m2": 1}
TOTAL = 2**23  # more than any nest of loops here can add up


@dataclass(frozen=True)
class _Sizes:
    element: str
    m: int
    n: int
    k: int


def products(w):
    sizes = _sizes(w)
    with loop(w) if w.chance(0.3) else nullcontext():  # as in a persistent kernel
        with w.block(f"if {w.condition()}:") if w.chance(0.07) else nullcontext():
            _tile(w, sizes)
        _interrupt(w)
    if w.chance(0.1):
        _tile(w, w.choice([sizes, _sizes(w)]))


def _sizes(w):
    element = w.pick(ELEMENTS)
    m = w.choice([64] * 6 + [128] * w.warps + [16, 32, 48, 192, 256])
    columns = [8, 16, 16, 24, 32, 32, 40, 48, 64, 64, 64, 96, 128, 128, 192, 256]
    most = (512 if element == "f32" else w.choice([1024, 2048, 2048, 4096])) * w.warps
    n = w.choice([n for n in columns if m * n <= most] or [8])
    depths = [16, 16, 32, 32, 32, 64, 64, 8, 24, 48, 96, 128]
    k = w.choice([8, 16, 16, 32] if element == "f32" else depths)
    return _Sizes(element, m, n, k)


def _interrupt(w):
    if w.chance(0.07):
        statements(w, 1)
    if w.chance(0.03):
        leave(w)
    if w.chance(0.05):  # an index from memory, as in a table of pages
        load(w, "i32", ())
    if w.chance(0.05):  # some use of shared memory, with its barrier
        show(w, w.define(f"flip({load(w, 'i32', (32 * w.warps,))}, 0)", "i32", (32 * w.warps,)))


def _tile(w, sizes):
    element, shape = accumulator_type(sizes.element), (sizes.m, sizes.n)
    bound = ANY if element == "i32" else TOTAL
    totals = []
    for _ in range(w.choice([1, 1, 1, 1, 2])):
        zeros = w.define(filled(element, shape, 0), element, shape, 0)
        initial = zeros if w.chance(0.8) else small_expression(w, element, shape, 0)
        totals.append(variable(w, initial, bound))
    for _ in range(w.choice([1, 1, 1, 2])):
        _reduction_loop(w, sizes, totals)
        _interrupt(w)
    for total in totals:
        _finish(w, total)


def _reduction_loop(w, sizes, totals):
    element, k = sizes.element, sizes.k
    chained = w.chance(0.3)
    left = (_scores if chained else _operand)(w, element, (sizes.m, k))
    rights = [_operand(w, element, (k, sizes.n)) for _ in totals]
    with loop(w, w.choice([1, k, k])):
        _interrupt(w)
        a = left()
        with loop(w) if w.chance(0.08) else nullcontext():
            for total, right in zip(totals, rights, strict=True):
                b = right()
                _interrupt(w)
                with w.block(f"if {w.condition()}:") if w.chance(0.06) else nullcontext():
                    _accumulate(w, total, a, b)
        if w.chance(0.1):  # another use of an operand, or of a total
            x = w.choice([a, *totals])
            show(w, reduced(w, x, w.randrange(2)) if w.chance(0.7) else x)
        if len(totals) == 2 and w.chance(0.15):
            w.line(f"{totals[0]}, {totals[1]} = {totals[1]}, {totals[0]}")
        _interrupt(w)


def _accumulate(w, total, a, b):
    form = w.pick({"plain": 10, "added": 2, "scaled": 3, "masked": 1, "replaced": 1})
    if form == "added":
        w.line(f"{total} += {dot(w, a, b)}")
        return
    start = {"plain": total, "replaced": None}.get(form)
    if form == "scaled":
        signs = f"where({mask(w, total.shape[:1])}, 1, -1).to({total.element})"
        start = f"{total} * {along(signs, 0, 2)}"
    elif form == "masked":
        start = f"where({mask(w, total.shape)}, {total}, 0)"
    w.line(f"{total} = {dot(w, a, b, start)}")


def _operand(w, element, shape, invariant=0.12):
    """Prepare an operand before its loop, and give the function that makes it in the body."""

    def loaded(element=element, shape=shape):
        if w.chance(0.65):
            return w.within(load(w, element, shape, bound=SMALL), SMALL)
        x = w.within(load(w, element, shape[::-1], bound=SMALL), SMALL)
        return w.define(f"{x}.T", element, shape, SMALL)

    def computed():
        return small_expression(w, element, shape, w.choice([1, 1, 2]))

    def converted():
        return w.converted(loaded(w.choice(["i8", "f16", "f32", "f8e4m3"])), element)

    def dequantized():
        flipped = w.chance(0.5)
        if not (x := unpacked(w, element, shape[::-1] if flipped else shape)):
            return converted()
        return w.define(f"{w.within(x, SMALL)}{'.T' if flipped else ''}", element, shape, SMALL)

    def sliced():
        """Of a load that may have another use, for which it is made whole."""
        form, source = slicing(w, shape, times=2)
        whole = loaded(shape=source)
        if w.chance(0.6):
            show(w, reduced(w, whole, w.randrange(2)))
        return w.define(form.format(whole), element, shape, SMALL)

    def joined():
        axis = w.randrange(2)
        cut = w.choice([shape[axis] // 2, shape[axis] // 4, 8, 16, 64])
        if not 0 < cut < shape[axis]:
            return loaded()
        parts = [(*shape[:axis], n, *shape[axis + 1 :]) for n in (cut, shape[axis] - cut)]
        a, b = (loaded(shape=part) for part in parts)
        return w.define(f"cat({a}, {b}, {axis})", element, shape, SMALL)

    def carried():
        """Each iteration loads the next one's operand."""
        current = w.define(following.name, element, shape, SMALL)
        w.line(f"{following} = {loaded()}")
        return current

    if w.chance(invariant):
        fixed = w.pick({loaded: 5, computed: 1})()
        return lambda: fixed
    if w.chance(0.12):
        return w.choice([_stepped, _stepped, _rewritten])(w, element, shape)
    if w.chance(0.04):
        following = variable(w, loaded(), SMALL)
        return carried
    return w.pick(
        {loaded: 14, converted: 1.5, dequantized: 1.5, computed: 1, sliced: 1.5, joined: 1.5}
    )


def _stepped(w, element, shape):
    """Pointers that the loop carries and advances, as Triton's kernels do."""
    tensor = w.tensor(element, [3 * n for n in shape], SMALL, private=False)
    axis, address, moving = w.randrange(2), w.fresh("p"), w.fresh("j")
    parts = [along(f"arange(0, {n})", each, 2) for each, n in enumerate(shape)]
    w.line(f"{address}, {moving} = {pointers(tensor, parts).address}, {parts[axis]}")
    parts[axis] = moving
    masks = tuple(f"({part} < {tensor.name}.shape[{each}])" for each, part in enumerate(parts))

    def make():
        value = w.define(Place(address, masks).call("load"), element, shape, SMALL)
        step = f"{shape[axis]} * {tensor.name}.strides[{axis}]"
        w.line(f"{address}, {moving} = {address} + {step}, {moving} + {shape[axis]}")
        return value

    return make


def _rewritten(w, element, shape):
    """An operand that the program itself has stored, so that its load must not run ahead."""
    tensor = w.tensor(element, shape, SMALL, private=True)
    tile = f"{tensor.name}[{'program_id(0), ' * tensor.private}:{shape[0]}, :{shape[1]}]"

    def store():
        w.line(f"store({tile}, {w.within(load(w, element, shape, bound=SMALL), SMALL)})")

    def make():
        value = w.define(f"load({tile})", element, shape, SMALL)
        if inside:
            store()
        return value

    if not (inside := w.chance(0.6)):
        store()
    return make


def _scores(w, element, shape):
    """An operand that is made from another product, as attention's weights are."""
    depth = w.choice([16, 32, 64]) if element != "f32" else 16
    queries = _operand(w, element, (shape[0], depth), invariant=0.7)
    keys = _operand(w, element, (depth, shape[1]))

    def make():
        x = product(w, queries(), keys())
        if w.chance(0.6):
            x = w.define(f"{x} - max({x}, axis=1)[:, None]", x.element, shape, 2 * x.bound)
        if w.chance(0.3):
            x = w.define(f"where({mask(w, shape)}, {x}, 0)", x.element, shape, x.bound)
        return w.converted(w.within(x, SMALL), element)

    return make


def _finish(w, total):
    shape, element = total.shape, total.element
    if not w.depth and w.chance(0.15):  # in a loop, it would load what it had stored
        old = tensor_for(w, element, shape, private=True, bound=SMALL)
        updated = f"{total} + {load_from(w, old, shape)}"
        store_over(w, old, w.define(updated, element, shape, total.bound + SMALL))
        return
    form = w.pick({"plain": 6, "narrowed": 6, "biased": 2, "reduced": 1, "turned": 1, "any": 1})
    if form == "narrowed":  # rounding once is the same everywhere
        narrow = w.choice(["f16", "f16", "bf16", "f8e4m3", "i8", "i16", "f64"])
        total = w.define(f"{total}.to({narrow})", narrow, shape)
        w.values.remove(total)  # it may be infinite
    elif form == "biased":
        thin = w.choice([shape, shape[1:], (shape[0], 1)])
        bias = load_from(w, tensor_for(w, element, thin, private=False, bound=SMALL), thin)
        total = w.define(f"maximum({total} + {bias}, 0)", element, shape, total.bound + SMALL)
    elif form == "reduced":
        total = reduced(w, total, w.choice([0, 1, None]))
    elif form == "turned":
        total = w.define(f"{total}.T", element, shape[::-1], total.bound)
    elif form == "any":
        show(w, expression(w, element, shape, 2))
    show(w, total)
