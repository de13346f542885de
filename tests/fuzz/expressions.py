"""Random values of a wanted element type and shape, an op to a line.

Each rule takes the writer, the element type, the shape and how much deeper it may go. It gives the
value that it defined, or `None` if it does not apply.
"""

import math

from fuzz.case import ANY
from fuzz.places import holds, indices, place, tensor_for
from fuzz.writer import EXACT, SMALL, along, filled
from reference import FLOATS, INTEGERS

HELPERS = {
    "either": "def either(a, b):\n    return a ^ b",
    # Neither of these commutes, so they show a scan that goes out of order.
    "latest": "def latest(a, b):\n    return where(b != 0, b, a)",
    "compose": "def compose(a, b, c, d):\n    return a * c, b * c + d",
}


def expression(w, element, shape, depth):
    known = [value for value in w.values if value.shape == shape]
    if known and w.chance(0.25 if depth > 0 else 0.6):
        alike = [value for value in known if value.element == element]
        return w.converted(w.choice((alike or known)[-4:]), element)
    while True:
        rule = w.pick(_RULES if depth > 0 else _LEAVES)
        if value := rule(w, element, shape, depth - 1):
            return value


def small_expression(w, element, shape, depth):
    return w.within(expression(w, element, shape, depth), SMALL)


def mask(w, shape):
    if shape and w.chance(0.6):
        axis = w.randrange(len(shape))
        unit = w.choice([1, 2, 4, 8, 16])
        test = f"{w.choice(['<', '<', '<=', '>', '>=', '!='])} {w.scalar()} * {unit}"
        counted = along(f"arange(0, {shape[axis]})", axis, len(shape))
        if w.chance(0.4):  # as in attention, where whole iterations need no mask
            other = along(f"arange(0, {shape[0]})", 0, len(shape))
            counted = f"{w.scalar()} * {unit} {w.choice('+-')} {counted}"
            test += w.choice([f" + {shape[axis]}", f" + {other}", f" - {other}"])
        return w.define(f"broadcast_to({counted} {test}, {shape})", "bool", shape)
    return expression(w, "bool", shape, 1)


def load(w, element, shape, depth=0, *, bound=None):
    known = [each for each in w.readable if each.element == element and holds(each, shape)]
    if known and w.chance(0.25):
        tensor = w.choice(known)
    else:
        tensor = tensor_for(w, element, shape, private=w.chance(0.2), bound=bound)
        w.readable.append(tensor)
    return load_from(w, tensor, shape)


def load_from(w, tensor, shape):
    rarely = 0.04 if w.tidy else 0.15
    keywords = {"mask": mask(w, shape)} if w.chance(rarely) else {}
    if w.chance(rarely):
        keywords["other"] = w.choice([1, small_expression(w, tensor.element, shape, 0)])
    if w.chance(0.03):
        keywords.update([w.choice([("volatile", True), ("cache_modifier", '".cg"')])])
    text = place(w, tensor, shape, unique=False).call("load", **keywords)
    return w.define(text, tensor.element, shape, tensor.bound)


def _constant(w, element, shape, depth):
    number = w.choice([0, 1, f"{w.scalar()} % 3"])
    return w.define(filled(element, shape, number), element, shape, 2)


def _counting(w, element, shape, depth):
    if not shape:
        return None
    axes = w.sample(range(len(shape)), w.randint(1, len(shape)))
    terms = [along(indices(w, shape[i], 2 * shape[i], unique=False), i, len(shape)) for i in axes]
    text = f"broadcast_to({' + '.join(terms)}, {shape}).to(i32)"
    return w.converted(w.define(text, "i32", shape), element)


def _thinner(w, shape):
    return tuple(1 if w.chance(0.4) else n for n in shape)[w.choice([0, 0, 0, 1, 3]) :]


def _pair(w, element, shape, depth):
    other = _thinner(w, shape) if w.chance(0.3) else shape
    pair = [expression(w, element, shape, depth), expression(w, element, other, depth - 1)]
    return w.sample(pair, 2)


def _integer_arithmetic(w, element, shape, depth):
    if element not in INTEGERS:
        return None
    a, b = _pair(w, element, shape, depth)
    divisor = w.choice([1, 2, 3, 8, 10, *[-3, -4] * element.startswith("i")])
    forms = [
        *(f"{a} {operator} {b}" for operator in "++--**&|^"),
        *(f"{name}({a}, {b})" for name in ("minimum", "maximum", "umulhi")),
        *(f"{a} {operator} (({b} & 15) + 1)" for operator in ("//", "%")),
        *(f"{a} {operator} ({b} & 7)" for operator in ("<<", ">>")),
        *(f"{a} {operator} {divisor} + {b}" for operator in ("//", "%", "*")),
        f"cdiv({a}, {divisor}) ^ {b}",
        f"abs({a}) + ~{b}",
        f"{a}.to({'ui'[element[0] == 'u']}{element[1:]}, bitcast=True).to({element}) - {b}",
    ]
    return w.define(w.choice(forms), element, shape)


def _float_arithmetic(w, element, shape, depth):
    if element not in FLOATS:
        return None
    a, b = (w.within(x, math.isqrt(EXACT[element] // 2)) for x in _pair(w, element, shape, depth))
    forms = {
        f"{a} + {b}": a.bound + b.bound,
        f"{a} - {b}": a.bound + b.bound,
        f"{a} * {b}": a.bound * b.bound,
        f"fma({a}, {b}, {a})": a.bound * b.bound + a.bound,
        f"maximum({a}, -{b})": max(a.bound, b.bound),
        f"minimum(abs({a}), {b})": max(a.bound, b.bound),
        f"floor({a} * 0.5).to({element}) + {b}": a.bound + b.bound,
    }
    text = w.choice(list(forms))
    return w.define(text, element, shape, forms[text])


def _math(w, element, shape, depth):
    """On small whole numbers, none of these comes near a tie, so they round the same everywhere."""
    if element not in FLOATS:
        return None
    x = small_expression(w, element, shape, depth)
    wide = f"{x}.to({w.choice(['f32', 'f64'])})"
    forms = [
        *(f"{name}({wide})" for name in ("exp", "expm1")),
        *(f"{name}({wide}) * 20" for name in ("sin", "cos", "tanh", "erf", "sigmoid")),
        *(f"{name}(abs({wide}) + 1) * 8" for name in ("log", "log2", "log1p", "sqrt", "rsqrt")),
        f"(1 + tanh({wide})) * 20",
        f"tanh({wide}, fast=True) * 20",
        f"exp2({wide}) * 8",
        f"{wide} / 3",
    ]
    return w.define(f"rint({w.choice(forms)}).to({element})", element, shape, 64)


def _not_finite(w, element, shape, depth):
    """NaNs and infinities pass through one op, and are then made small numbers again."""
    if element not in FLOATS:
        return None
    x, y = (small_expression(w, element, shape, each) for each in (depth, 0))
    odd, made = w.fresh("z"), w.fresh("z")
    w.line(f"{odd} = where({mask(w, shape)}, {w.choice(['nan', 'nan', 'inf', '-inf'])}, {x})")
    forms = [
        *(f"{name}({odd}, {y})" for name in ("maximum", "minimum")),
        *(f"{odd} {operator} {y}" for operator in ("+", "*", "<", ">=", "==", "!=")),
        *(f"{odd}.to({other})" for other in w.sample([*EXACT, *INTEGERS, "bool"], 4)),
        f"{odd} - {odd}",
        f"isinf({odd})",
    ]
    if shape:
        axis = w.randrange(len(shape))
        names = ["max", "min", "argmax", "argmin", *["sum"] * (element in ("f32", "f64"))]
        forms += [f"{name}({odd}, axis={axis}, keep_dims=True)" for name in names]
    w.line(f"{made} = broadcast_to({w.choice(forms)}, {shape}).to(f32)")
    text = f"where(isnan({made}), 9, clamp({made}, -8, 8)).to({element})"
    return w.define(text, element, shape, 9)


def _logic(w, element, shape, depth):
    if element != "bool":
        return None
    compared = w.element()
    a, b = _pair(w, compared, shape, depth)
    operators = ["&", "|", "^", "& ~"] if compared == "bool" else ["<", "<=", ">", ">=", "==", "!="]
    return w.define(f"{a} {w.choice(operators)} {b}", element, shape)


def _select(w, element, shape, depth):
    a, b = _pair(w, element, shape, depth)
    text = f"where({mask(w, _thinner(w, shape))}, {a}, {b})"
    return w.define(text, element, shape, max(a.bound, b.bound))


def _cast(w, element, shape, depth):
    return w.converted(expression(w, w.element(), shape, depth), element)


def _repacked(w, element, shape, depth):
    """The bits of integers of another width."""
    if element not in INTEGERS or not shape:
        return None
    source = w.choice(INTEGERS)
    extent, rest = divmod(shape[-1] * int(element[1:]), int(source[1:]))
    if rest or extent * math.prod(shape[:-1]) > w.room:
        return None
    x = expression(w, source, (*shape[:-1], extent), depth)
    return w.define(f"{x}.to({element}, bitcast=True)", element, shape)


def unpacked(w, element, shape, depth=0):
    """Fields of words, in the ways that quantized weights are unpacked."""
    word = w.choice(["u8", "u8", "i16", "i32", "i32", "u32", "u64"])
    width = w.choice([2, 4, 4, 4, 8])
    parts = int(word[1:]) // width
    if not shape or shape[-1] % parts or len(shape) > 3:
        return None
    x = expression(w, word, (*shape[:-1], shape[-1] // parts), depth)
    shifted = f"(expand_dims({x}, -1) >> ({width} * arange(0, {parts})).to({word}))"
    fields = f"reshape({shifted}.to(i32) & {2**width - 1}, {shape})"
    forms = [fields, f"({fields} - {2 ** (width - 1)})", f"({fields} - ({w.scalar()} & 3))"]
    if width == 4:
        forms += [f"{x}.to({nibble}, bitcast=True)" for nibble in ("i4", "u4")]
        forms += [f"({x}.to(f4e2m1, bitcast=True).to({w.choice(FLOATS)}) * 2)"] * 2
        forms += [f"({fields} | 0x4300).to(u16).to(bf16, bitcast=True)"]
    text = w.choice(forms)
    half = w.choice(["f16", "bf16"])
    return w.converted(w.define(f"{text}.to({half})", half, shape, 256), element)


def _through_nibbles(w, element, shape, depth):
    nibble, x = w.choice(["i4", "u4", "f4e2m1"]), expression(w, w.element(), shape, depth)
    text = f"{x}.to({nibble})"
    if shape and shape[-1] % 2 == 0 and w.chance(0.5):
        text += f".to(u8, bitcast=True).to({w.choice(['i4', 'u4'])}, bitcast=True)"
    return w.converted(w.define(f"({text} * 2).to(f32)", "f32", shape, 30), element)


def _moved(w, form, element, shape, depth, *sources):
    """`form`, which only moves elements, applied to blocks of the shapes `sources`."""
    values = [expression(w, element, source, depth) for source in sources]
    return w.define(form.format(*values), element, shape, max(value.bound for value in values))


def _broadcast(w, element, shape, depth):
    form = f"broadcast_to({{}}, {shape})"
    return _moved(w, form, element, shape, depth, _thinner(w, shape)) if shape else None


def _permute(w, element, shape, depth):
    if len(shape) < 2:
        return None
    order = w.sample(range(len(shape)), len(shape))
    source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
    return _moved(w, f"permute({{}}, {tuple(order)})", element, shape, depth, source)


def _reshape(w, element, shape, depth):
    if not shape:
        return None
    source, left = [], math.prod(shape)
    for _ in range(w.randrange(3)):
        source.append(w.choice([n for n in range(1, left + 1) if left % n == 0]))
        left //= source[-1]
    return _moved(w, f"reshape({{}}, {shape})", element, shape, depth, (*source, left))


def _with(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _rearrange(w, element, shape, depth):
    if not shape:
        return None
    axis = w.randrange(len(shape))
    forms = [(f"flip({{}}, {axis})", shape)]
    if len(shape) < 3 and 2 * math.prod(shape) <= w.room:
        forms.append((f"split({{}})[{w.randrange(2)}]", (*shape, 2)))
    if shape[-1] == 2:
        forms += [("join({}, {})", shape[:-1], shape[:-1])] * 3
    if shape[-1] % 2 == 0:
        forms.append(("interleave({}, {})", *[_with(shape, len(shape) - 1, shape[-1] // 2)] * 2))
    if (extent := shape[axis]) > 1:
        cut = w.choice([extent // 2, w.randrange(1, extent)])
        parts = _with(shape, axis, cut), _with(shape, axis, extent - cut)
        forms.append((f"cat({{}}, {{}}, {axis})", *parts))
    forms += [slicing(w, shape)] * 2
    form, *sources = w.choice(forms)
    return _moved(w, form, element, shape, depth, *sources)


def slicing(w, shape, times=4):
    """A form that cuts `shape` out of a larger block, and that block's shape."""
    indices, source = [], list(shape)
    for axis, n in enumerate(shape):
        spare = min(w.room // math.prod(source), times) * n - n
        before = min(w.choice([0, 0, n, n // 2, 8, 64, w.randrange(n + 1)]), max(spare, 0))
        after = min(w.choice([0, 0, n, 1, 64]), max(spare - before, 0))
        source[axis] += before + after
        start = w.choice([before, before - source[axis], before or ""])
        indices.append(f"{start}:{w.choice([before + n, -after or ''])}")
    if len(shape) < 3 and 3 * math.prod(source) <= w.room and times > 2 and w.chance(0.2):
        axis = w.randrange(len(shape) + 1)
        source.insert(axis, 3)
        indices.insert(axis, str(w.randrange(-3, 3)))
    return f"{{}}[{', '.join(indices)}]", tuple(source)


def _sort(w, element, shape, depth):
    """The keys are integers where they carry others: devices differ in the bits of a NaN."""
    if not shape or math.prod(shape) > 1024:
        return None
    axis, descending = w.randrange(len(shape)), w.chance(0.5)
    more = w.extent(min(w.room, 1024) * shape[axis] // math.prod(shape))
    source = _with(shape, axis, max(more, shape[axis]))
    rest = f"{shape[axis]}, {axis}, {descending}"
    if w.chance(0.3):
        return _moved(w, f"sort({{}}, {axis}, {descending})", element, shape, depth, shape)
    if w.chance(0.5):
        return _moved(w, f"topk({{}}, {rest})", element, shape, depth, source)
    keys = expression(w, w.choice(INTEGERS), source, depth)
    return _moved(w, f"topk(({keys}, {{}}), {rest})[1]", element, shape, depth, source)


def _histogram(w, element, shape, depth):
    if len(shape) != 1:
        return None
    source = (w.extent(w.room),)
    x, mask, weights = (expression(w, each, source, depth) for each in ("i32", "bool", "i32"))
    options = w.choice(["", f", {mask}", f", weights={weights}"])
    text = f"histogram({x} % {shape[0] + 1}, {shape[0]}{options})"
    return w.converted(w.define(text, "i32", shape), element)


def _gather(w, element, shape, depth):
    if not shape:
        return None
    axis = w.randrange(len(shape))
    extent = w.extent(w.room * shape[axis] // math.prod(shape))
    form = f"gather({{}}, {expression(w, 'i32', shape, depth)} % {extent + 1}, {axis})"
    return _moved(w, form, element, shape, depth, _with(shape, axis, extent))


def _reduce(w, element, shape, depth):
    if len(shape) > 2:
        return None
    known = [
        (value.shape, axis)
        for value in w.values
        for axis in range(len(value.shape))
        if value.shape[:axis] + value.shape[axis + 1 :] == shape
    ]
    axis = w.randint(0, len(shape))
    source = (*shape[:axis], w.extent(w.room // math.prod(shape)), *shape[axis:])
    if known and w.chance(0.6):
        source, axis = w.choice(known)
    elif not shape and w.chance(0.5):
        source, axis = w.shape() or (8,), None
    return w.converted(reduced(w, expression(w, element, source, depth), axis), element)


def reduced(w, x, axis):
    shape = () if axis is None else x.shape[:axis] + x.shape[axis + 1 :]
    names = ["sum", "sum", "max", "min", "argmax", "argmin"]
    name = w.choice(names + ["reduce"] * (x.element in INTEGERS))
    if name == "reduce":
        return w.define(f"reduce({x}, {axis}, either)", x.element, shape)
    if name == "sum":
        return _summed(w, f"sum({{}}, axis={axis})", x, shape)
    if name.startswith("arg"):
        return w.define(f"{name}({x}, axis={axis})", "i32", shape, math.prod(x.shape))
    return w.define(f"{name}({x}, axis={axis})", x.element, shape, x.bound)


def _summed(w, form, x, shape):
    if x.element not in EXACT:
        return w.define(f"{form.format(x)}.to(i32)", "i32", shape)
    count = math.prod(x.shape)
    x = w.within(x, max(EXACT[x.element] // count, SMALL))
    # Rounding the total to a narrow type may make it larger.
    return w.define(form.format(x), x.element, shape, 2 * x.bound * count)


def _scan(w, element, shape, depth):
    if not shape:
        return None
    x, axis = expression(w, element, shape, depth), w.randrange(len(shape))
    reverse = f"reverse={w.chance(0.3)}"
    if element in INTEGERS and w.chance(0.3):
        y = expression(w, element, shape, 0)
        text = f"associative_scan(({x} | 1, {y}), {axis}, compose, {reverse})[1]"
        return w.define(text, element, shape)
    if element != "bool" and w.chance(0.3):
        text = f"associative_scan({x}, {axis}, latest, {reverse})"
        return w.define(text, element, shape, x.bound)
    return w.converted(_summed(w, f"cumsum({{}}, {axis}, {reverse})", x, shape), element)


def dot(w, a, b, acc=None):
    """The text of a product. Its operands are `SMALL`, so that every precision is exact."""
    arguments = [a, b, *[acc] * bool(acc)]
    if a.element == "f32":
        arguments.append(f'input_precision="{w.choice(["ieee", "tf32", "tf32", "tf32x3"])}"')
    if a.element.startswith("f8") and w.chance(0.5):
        arguments.append("fast_accum=True")
    return f"dot({', '.join(map(str, arguments))})"


def accumulator_type(element):
    return {"i8": "i32", "f64": "f64"}.get(element, "f32")


def product(w, a, b):
    bound = ANY if a.element == "i8" else a.shape[-1] * a.bound * b.bound
    shape = (*a.shape[:-1], b.shape[-1])
    return w.define(dot(w, a, b), accumulator_type(a.element), shape, bound)


def _product(w, element, shape, depth):
    if len(shape) < 2:
        return None
    *batch, m, n = shape
    factor = w.choice(["f16", "f16", "bf16", "f32", "f64", "i8", "f8e4m3", "f8e5m2"])
    most = 16 if factor in ("f32", "f64") else 64
    k = w.extent(min(w.room // (math.prod(batch) * max(m, n)), most))
    a, b = (small_expression(w, factor, (*batch, *each), depth) for each in ((m, k), (k, n)))
    return w.converted(product(w, a, b), element)


def _scaled_product(w, element, shape, depth):
    """The scales are 2 or 4, which make every `e2m1` a whole number."""
    if len(shape) != 2 or 32 * max(shape) > w.room:
        return None
    (m, n), k = shape, 32 if 64 * max(shape) > w.room else 64
    format, factor = w.choice([("bf16", "bf16"), ("fp16", "f16"), ("e4m3", "f8e4m3")])
    a = small_expression(w, factor, (m, k), depth)
    b, scales = (expression(w, "u8", each, depth) for each in ((k // 2, n), (n, k // 32)))
    operands = f'{a}, None, "{format}", {b}, {scales} & 1 | 128, "e2m1"'
    text = f"dot_scaled({operands}, fast_math={w.chance(0.5)})"
    return w.converted(w.define(text, "f32", shape, k * SMALL * 24), element)


_LEAVES = {load: 8, _constant: 1, _counting: 2}
_RULES = {
    load: 2,
    _counting: 1,
    _integer_arithmetic: 6,
    _float_arithmetic: 6,
    _math: 1,
    _not_finite: 1.5,
    _logic: 12,
    _select: 2,
    _cast: 2,
    _repacked: 1.5,
    unpacked: 1.5,
    _through_nibbles: 0.5,
    _broadcast: 2,
    _permute: 3,
    _reshape: 2,
    _rearrange: 3,
    _gather: 1,
    _sort: 1,
    _histogram: 1,
    _reduce: 5,
    _scan: 2,
    _product: 2,
    _scaled_product: 0.5,
}
