"""What each of Triton's functions shows about its arguments, and what it gives."""

from __future__ import annotations

import ast
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from tkc.tools.importer.functions import Operation
from tkc.tools.importer.outside import LAYOUTS
from tkc.tools.importer.usage import Flow, Usage, Use, cast, combined, constant, either
from tkc.tools.importer.vocabulary import MATH

_INDICES = ("program_id", "num_programs", "argmax", "argmin")
_COUNTERS = ("range", "static_range", "cdiv", "swizzle2d", "arange", "next_power_of_2")
_FLOATS = (*MATH.split(), "sigmoid", "tanh", "log1p", "expm1", "softmax", "float")
_FORMATS = {"e2m1": "u8", "e4m3": "f8e4m3", "e5m2": "f8e5m2", "bf16": "bf16", "fp16": "f16"}
_ADDRESS = "*"  # stands for any pointer type
_CONSTANT_ARGUMENTS = (
    "axis", "dim", "k", "num_bins", "input_precision", "allow_tf32", "reverse", "descending",
)  # fmt: skip


def result_of(usage: Usage, operation: Operation, flows: dict[ast.expr, Flow]) -> Flow:
    name = operation.name.rpartition(".")[2]
    given = defaultdict(Flow, {key: flows[x] for key, x in operation.arguments.items()})
    first, *rest = list(flows.values()) or [Flow()]
    everything = combined(flows.values())
    for key in _CONSTANT_ARGUMENTS:
        usage.mark(given[key], Use.CONSTANT)
    for key in ("dtype", "out_dtype"):
        usage.mark(given[key], Use.CONSTANT, Use.TYPE)
    if name in ("load", "store") or name.startswith("atomic_"):
        return _access(usage, name, given, rest if operation.receiver else [])
    if name in ("make_block_ptr", "make_tensor_descriptor"):
        usage.mark(given["block_shape"], Use.CONSTANT, Use.EXTENT)
        usage.mark(combined(given[key] for key in ("shape", "strides", "offsets")), Use.INTEGER)
        bases = frozenset((pointer,) for pointer in usage.pointers(given["base"]))
        return Flow(bases=bases, handle="block pointer" if "block" in name else "descriptor")
    if name == "isinstance":
        return constant(first.handle == "descriptor")
    if operation.name in LAYOUTS:
        return Flow()
    if name == "pointer_type":
        return Flow(element=_ADDRESS)
    if name == "advance":
        usage.mark(given["offsets"], Use.INTEGER)
        return replace(given["base"], handle="block pointer")
    if name in ("zeros", "full"):
        usage.mark(given["shape"], Use.CONSTANT, Use.EXTENT)
        return replace(cast(given["dtype"].element), terms=given["value"].terms)
    if name == "cast":
        if given["dtype"].element == _ADDRESS:
            if first.parameter:  # it is read as another type
                usage.pointers(first)
                return Flow()
            usage.mark(first, Use.INTEGER)
            return cast("i64")
        target = cast(given["dtype"].element)
        if target.kind and "bitcast" not in operation.arguments:
            usage.mark(first, Use.FLOAT if target.kind == "float" else Use.NUMBER)
        # A cast to an integer is most often a widening, so the trail goes on through it.
        return replace(target, terms=first.terms) if _widens(first, target) else target
    if name in ("reshape", "view", "broadcast_to"):
        usage.mark(combined(rest), Use.CONSTANT, Use.EXTENT)
    if name in ("arange", "static_range", "static_assert", "inline_asm_elementwise"):
        needed = given["asm"] if "asm" in operation.arguments else everything
        role = {"arange": Use.EXTENT, "static_range": Use.UNROLLED}.get(name, Use.CONSTANT)
        usage.mark(needed, Use.CONSTANT, role)
    if name in _COUNTERS or name.startswith("rand"):
        usage.mark(everything, Use.INTEGER, Use.NUMBER)
        if name in ("cdiv", "next_power_of_2"):
            return replace(everything, kind="integer")
        is_float = name.startswith("rand") and "int" not in name
        return cast("f32") if is_float else Flow(kind="integer")
    if name in _INDICES:
        return Flow(kind="integer")
    if name == "inline_asm_elementwise":
        return cast(given["dtype"].element)
    if operation.name == "float" and first.known and isinstance(first.known[0], str):
        with suppress(ValueError):
            return constant(float(first.known[0]))
    if name in _FLOATS or name == "dot":
        usage.mark(everything, Use.FLOAT)
        usage.multiplies_matrices |= name == "dot"
        return Flow(kind="float" if name != "dot" else "")
    if name == "dot_scaled":
        return _scaled_product(usage, given)
    if name == "where":
        usage.test(given["condition"])
        chosen = given["x"], given["y"]
        return replace(combined(chosen), bases=either(*chosen).bases)
    if name in ("maximum", "minimum", "clamp", "fma") or operation.name in ("min", "max"):
        usage.mark(everything, Use.NUMBER)
        if everything.kind == "float":
            usage.mark(everything, Use.FLOAT)
        return everything
    return replace(first, known=(), element="")


def _scaled_product(usage: Usage, given: dict[str, Flow]) -> Flow:
    """A format tells what its operand was loaded from, and scales are bytes."""
    usage.multiplies_matrices = True
    for key in ("lhs_format", "rhs_format", "fast_math", "lhs_k_pack", "rhs_k_pack"):
        usage.mark(given[key], Use.CONSTANT)
    for side in ("lhs", "rhs"):
        format = given[f"{side}_format"]
        if format.parameter:
            usage.compared[format.parameter] += _FORMATS
        element = _FORMATS.get(format.known[0], "u8") if format.known else "u8"
        for flow, held in ((given[side], element), (given[f"{side}_scale"], "u8")):
            pointers = (term[1:] for term in flow.terms if term.startswith("*"))
            usage.stored.update(dict.fromkeys(pointers, held))
    return Flow(kind="float")


def _access(usage: Usage, name: str, given: dict[str, Flow], rest: list[Flow]) -> Flow:
    """`rest` has the arguments of a call that is written as a method."""
    address, value = given["pointer"], given["value" if name == "store" else "val"]
    if rest and rest[0].items:  # `descriptor.load([i, j])`
        if address.parameter:
            usage.mark(address, Use.DESCRIPTOR)
        usage.mark(rest[0], Use.INTEGER)
        value = rest[-1] if len(rest) > 1 else Flow()
    pointers = usage.pointers(address)
    pointees = Flow(frozenset(f"*{pointer}" for pointer in pointers))
    if pointers and usage.is_integer(pointees):
        pointees = replace(pointees, kind="integer")
        if value.parameter:
            usage.mark(value, Use.INTEGER)
    if value.element:
        usage.stored.update(dict.fromkeys(pointers, value.element))
    if usage.is_integer(value) or name in ("atomic_cas", "atomic_and", "atomic_or"):
        usage.mark(pointees, Use.INTEGER)
        if name.startswith("atomic"):
            usage.mark(pointees, Use.BITS)
    elif value.kind == "float":
        usage.mark(pointees, Use.FLOAT)
    return pointees


def _widens(operand: Flow, target: Flow) -> bool:
    return target.kind == "integer" and operand.kind != "float" and len(operand.terms) == 1
