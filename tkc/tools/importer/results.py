"""The sorts that each of Triton's functions gives, and the rule by which it converts operands."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from itertools import product

from tkc.frontend.promotion import promote
from tkc.ir.types import BF16, BOOL, F16, F32, F64, I32, I64, U32, U64, Number, Pointer
from tkc.support.records import record
from tkc.tools.importer import folding
from tkc.tools.importer.functions import DeviceFunction, Operation
from tkc.tools.importer.operators import Occurrence, Operand
from tkc.tools.importer.promotions import Rule
from tkc.tools.importer.sorts import ANY, Constant, Handle, Items, Sorts, Tensor, only, union
from tkc.tools.importer.spelling import Misfit, Replacement
from tkc.tools.importer.vocabulary import LIBDEVICE_FUNCTIONS, MATH

_OPERATORS = {"add": ast.Add(), "sub": ast.Sub(), "mul": ast.Mult()}
_FUNCTIONS = (*MATH.split(), *LIBDEVICE_FUNCTIONS, "abs", "sigmoid", "umulhi", "fdiv")
_RESULT_TYPES = {
    **dict.fromkeys(("isnan", "isinf", "isinfd", "finitef", "isfinited"), BOOL),
    **dict.fromkeys(("signbit", "float2int_rn", "ilogb"), I32),
    **dict.fromkeys(("llrint", "llround"), I64),
}
_UNCHANGED = (
    "convert_layout",
    "set_auto_layout",
    "constexpr",
    "_unwrap_if_constexpr",
    "multiple_of",
    "max_contiguous",
    "max_constancy",
)
_SAME_RANK = ("trans", "permute", "flip", "sort", "bitonic_merge", "gather", "zeros_like", "cat")
_RESHAPED = ("reshape", "view", "broadcast_to", "expand_dims", "ravel", "join", "interleave")
_RANDOM = {"rand": F32, "randn": F32, "randint": U32, "uint_to_uniform_float": F32}


@record
class Call(Occurrence):
    node: ast.Call
    operation: Operation
    operands: dict[ast.expr, Sorts]  # every argument, in the order of the source
    enter: Callable[[DeviceFunction, list[Sorts], dict[str, Sorts]], Sorts]

    def __getitem__(self, parameter: str) -> Sorts:
        return self.operand(parameter)[1]

    def operand(self, parameter: str) -> Operand:
        written = self.operation.arguments.get(parameter, self.node)
        return written, self.operands.get(written, Sorts())

    def promote_named(self, rule: Rule, *parameters: str, symbol: str = "") -> Sorts:
        return self.promote(rule, list(map(self.operand, parameters)), symbol=symbol)

    def convert(self, rule: Rule, parameter: str, targets: Sorts) -> None:
        symbol = "full" if rule == Rule.FILL else ""
        for target in targets.of(Number):
            self.promote(rule, [self.operand(parameter)], target, symbol)


def result_of(call: Call) -> Sorts:
    module, _, name = call.operation.name.rpartition(".")
    first = [*call.operation.arguments.values(), *call.operands, call.node][0]
    subject = call.operands.get(first, Sorts())
    if name in ("range", "static_range"):
        return _loop_variable(call, name)
    if module in ("", "math", "triton"):
        return _python(call, name)
    if name == "expand_dims" and call["axis"].of(Items):
        call.replace_by("new_axes")
    if name in _UNCHANGED:
        return subject
    if name in _OPERATORS:
        return call.binary(_OPERATORS[name], *map(call.operand, "xy"))
    if name in ("maximum", "minimum", "clamp"):
        return call.promote_named(Rule.EXTREME, *(("x", "min", "max") if name == "clamp" else "xy"))
    if name in ("max", "min") and module == "tl":
        return _extreme(call)
    if name in _FUNCTIONS:
        return _function(call, name)
    if name in ("load", "store", "load_tensor_descriptor") or name.startswith("atomic_"):
        return _access(call, name, subject)
    if name in (*_SAME_RANK, *_RESHAPED, "to_tensor", "item", "split"):
        made = call.promote(Rule.ASSIGNMENT, [(first, subject)])
        if name in (*_SAME_RANK, "to_tensor"):
            return made
        shaped = _with_rank(made, 0 if name == "item" else None)
        return only(Items((shaped, shaped))) if name == "split" else shaped
    if name.removesuffix("4x") in _RANDOM:
        drawn = only(Tensor(_RANDOM[name.removesuffix("4x")]))
        return only(Items((drawn,) * 4)) if name.endswith("4x") else drawn
    if name.startswith("is_"):
        if name in ("is_int", "is_int_unsigned") and BOOL in subject:
            call.replace_by(f"{name}_or_bool")
        return only(ANY[bool])
    return _others(call, name, subject)


def _others(call: Call, name: str, subject: Sorts) -> Sorts:
    match name:
        case "program_id" | "num_programs":
            return only(Tensor(I32, 0))
        case "arange" | "histogram":
            return only(Tensor(I32, 1))
        case "topk":  # it takes maxima, and they are widened
            return call.promote_named(Rule.GREATEST, "x")
        case "zeros" | "full":
            if name == "full":
                call.convert(Rule.FILL, "value", call["dtype"])
            ranks = [len(x.items) if x.has_length else None for x in subject.of(Items)] or [None]
            return Sorts(Tensor(*each) for each in product(call["dtype"].types, ranks))
        case "cast":
            if _may_be_true(call["bitcast"]):
                call.promote_named(Rule.ASSIGNMENT, "input")
            else:
                call.convert(Rule.CAST, "input", call["dtype"])
            pairs = product(call["dtype"].types, subject.tensors)
            return Sorts(Tensor(element, x.rank) for element, x in pairs)
        case "where":
            return _broadcast(call.promote_named(Rule.CHOICE, "x", "y", symbol="where"), subject)
        case "logical_and" | "logical_or":
            return reduce(_broadcast, (call.operands.values()), only(Tensor(BOOL, 0)))
        case "broadcast":
            return only(Items(tuple(_with_rank(x, None) for x in call.operands.values())))
        case "cdiv":
            return _cdiv(call)
        case "swizzle2d":
            return only(Items((_widest(call.operands.values()),) * 2))
        case "philox":
            words = {Tensor(U64 if x.element.bits == 64 else U32) for x in call["c0"].tensors}
            return only(Items((Sorts(words),) * 4))
        case "softmax":
            return Sorts(Tensor(F64 if x.element == F64 else F32) for x in subject.tensors)
        case "sum" | "cumsum":
            return _sum(call, name)
        case "cumprod":
            if any(not x.element.is_float and x.element.bits < 32 for x in subject.tensors):
                call.replace_by("narrow_cumprod")
            return call.promote_named(Rule.GREATEST_WITH_INDEX, "input")
        case "xor_sum" | "reduce_or":
            return _reduced(call, subject)
        case "argmax" | "argmin":
            return _reduced(call, _indices(subject))
        case "reduce" | "associative_scan":
            return _fold(call, subject, is_scan=name != "reduce")
        case "dot":
            return _dot(call)
        case "dot_scaled":
            return Sorts(Tensor(F32, x.rank) for x in call["lhs"].tensors)
        case "inline_asm_elementwise":
            several = (Items(tuple(map(_of_types, x.items))) for x in call["dtype"].of(Items))
            return Sorts([*_of_types(call["dtype"]), *several])
        case "make_block_ptr" | "make_tensor_descriptor":
            pointers = [x.element for x in subject.tensors if isinstance(x.element, Pointer)]
            return Sorts(Handle(x if "block" in name else x.pointee, x.pointee) for x in pointers)
        case "advance":
            return subject
        case "pointer_type":
            return Sorts(map(Pointer, subject.of(Number)))
        case "get_int_dtype":
            return _integer_types(call)
        case "_log2":
            return _python(call, name)
    return Sorts()


def _python(call: Call, name: str) -> Sorts:
    if name == "isinstance":
        return only(ANY[bool])
    if name == "print":
        return Sorts()
    results = []
    for case in product(*call.operands.values()):
        constants = [each for each in case if isinstance(each, Constant)]
        match name, case:
            case "len", [Items(items, True)]:
                results.append(only(Constant.exactly(len(items))))
            case "len", _:
                results.append(only(Constant(int, 0, 1 << 12)))
            case "float", [str(text)] if text.lstrip("+-").lower() in ("inf", "infinity", "nan"):
                results.append(only(Constant.exactly(float(text))))
            case "min" | "max", [Items()]:
                results.append(Sorts(case).any_item)
            case _ if len(constants) == len(case):
                passed = Sorts(constants).passed
                are_integers = all(each.kind is int for each in constants)
                if passed and not (are_integers and name in ("min", "max", "int", "cdiv")):
                    raise Misfit(call.source, call.node, passed)
                if name == "cdiv":
                    if constants[-1].low < 0 and not passed:
                        call.replace_by("floor_cdiv")
                    results.append(call.cdiv(*constants))
                else:
                    results.append(folding.call(name, constants))
            case "min" | "max", _:
                operands = [(x, only(y)) for x, y in zip(call.operands, case, strict=True)]
                results.append(call.promote(Rule.EXTREME, operands))
            case _:  # Triton 3.6 takes only constants for the rest
                results.append(Sorts(Sorts(case).of(Tensor)))
    return union(results)


def _loop_variable(call: Call, name: str) -> Sorts:
    hints = {each.value for each in call.node.keywords if each.arg not in ("arg1", "arg2", "step")}
    bounds = [sorts for written, sorts in call.operands.items() if written not in hints]
    if name == "range":
        return _widest([*bounds, *([] if len(bounds) == 3 else [only(Constant.exactly(1))])])
    other_end = call["arg2"] if "arg2" in call.operation.arguments else only(Constant.exactly(0))
    constants = union([call["arg1"], other_end]).of(Constant)
    return only(replace(Constant.hull(constants), kind=int)) if constants else Sorts()


def _widest(operands: Iterable[Sorts]) -> Sorts:
    results = set()
    for case in product(*(each.tensors for each in operands)):
        if numbers := [x.element for x in case if isinstance(x.element, Number)]:
            rank = 0 if all(x.rank == 0 for x in case) else None
            results.add(Tensor(reduce(promote, numbers), rank))
    return Sorts(results)


def _function(call: Call, name: str) -> Sorts:
    hints = {each.value for each in call.node.keywords if each.arg == "ieee_rounding"}
    operands = [each for each in call.operands.items() if each[0] not in hints]
    if name in ("ldexp", "fdiv") or (name == "pow" and len(operands) == 2):
        # These bring no operand to the type of another.
        made = [call.promote(Rule.FUNCTION, [each]) for each in operands[:2]]
        results = _broadcast(*made)
    else:
        results = call.promote(Rule.FUNCTION, operands)
    if name == "abs":
        return results
    return Sorts(Tensor(_RESULT_TYPES.get(name, x.element), x.rank) for x in results.tensors)


def _access(call: Call, name: str, places: Sorts) -> Sorts:
    loaded = {Tensor(each.pointee) for each in places.of(Handle)}
    for x in places.tensors:
        if isinstance(x.element, Pointer):
            loaded.add(Tensor(x.element.pointee, x.rank))
    is_descriptor = any(each.type == each.pointee for each in places.of(Handle))
    for parameter in () if is_descriptor else ("other", "value", "val", "cmp"):
        if parameter in call.operation.arguments:
            call.convert(Rule.STORE, parameter, Sorts(each.element for each in loaded))
    if name == "store":
        return Sorts()
    return _broadcast(Sorts(loaded), call["mask"]) if not is_descriptor else Sorts(loaded)


def _cdiv(call: Call) -> Sorts:
    """`(x + (div - 1)) // div`, returned from a function, and so never a constant."""
    call.spelling.replacements.setdefault(call.node, Replacement("truncating_cdiv"))
    results: list[Tensor] = []
    for x, div in product(call["x"], call["div"]):
        blocks, passed = Sorts([x, div]).of(Tensor), Sorts([x, div]).passed
        if isinstance(x, Constant) and isinstance(div, Constant):
            if not passed:
                call.replace_by("cdiv_of_any")
            results += call.cdiv(x, div).tensors
        elif passed and any(each.element not in (I32, I64) for each in blocks):
            raise Misfit(call.source, call.node, passed)
        else:
            results += _widest(map(only, blocks)).tensors
    return Sorts(results)


def _extreme(call: Call) -> Sorts:
    if not _may_be_true(call["return_indices"]):
        return _reduced(call, call.promote_named(Rule.GREATEST, "input"))
    values = _reduced(call, call.promote_named(Rule.GREATEST_WITH_INDEX, "input"))
    return only(Items((values, _indices(values))))


def _indices(blocks: Sorts) -> Sorts:
    return Sorts(Tensor(I32, x.rank) for x in blocks.tensors)


def _sum(call: Call, name: str) -> Sorts:
    if name == "cumsum" and "dtype" in call.operation.arguments:
        call.replace_by("cumsum_as")
    asked = call["dtype"].types
    totals = [Tensor(element, x.rank) for element, x in product(asked, call["input"].tensors)]
    if not asked or None in call["dtype"]:
        rule = Rule.SUM if name == "sum" else Rule.RUNNING_SUM
        totals += call.promote_named(rule, "input").tensors
    return _reduced(call, Sorts(totals)) if name == "sum" else Sorts(totals)


def _reduced(call: Call, blocks: Sorts) -> Sorts:
    if _may_be_true(call["keep_dims"]):
        return _with_rank(blocks, None)
    if call["axis"] <= {None}:
        return _with_rank(blocks, 0)
    return Sorts(Tensor(x.element, x.rank and x.rank - 1) for x in blocks.tensors)


def _fold(call: Call, inputs: Sorts, *, is_scan: bool) -> Sorts:
    results = []
    for each in inputs:
        blocks = each.items if isinstance(each, Items) else (only(each),)
        for combine in call["combine_fn"].of(DeviceFunction):
            call.enter(combine, [_with_rank(x, 0) for x in blocks] * 2, {})
        folded = blocks if is_scan else tuple(_reduced(call, x) for x in blocks)
        results.append(only(Items(folded)) if isinstance(each, Items) else folded[0])
    return union(results)


def _dot(call: Call) -> Sorts:
    results: set[Tensor] = set()
    for x in call["input"].tensors:
        if x.element.is_integer:
            results.add(Tensor(I32, x.rank))
        elif x.element in (BF16, F32, F64):
            results.add(Tensor(F64 if x.element == F64 else F32, x.rank))
        else:
            results.update(Tensor(each, x.rank) for each in call["out_dtype"].types or [F32])
    sums = {each.element for each in results}
    if F16 in sums and len(sums) > 1:
        call.replace_by("dot_of_any")
    return Sorts(results)


def _integer_types(call: Call) -> Sorts:
    widths, signs = (call[n].of(Constant) for n in ("bitwidth", "signed"))
    return Sorts(
        element
        for element, width, sign in product(Number, widths, signs)
        if not (element.is_float or element.is_nibble)
        and width.low <= element.bits <= width.high
        and sign.low <= element.is_signed <= sign.high
    )


def _may_be_true(sorts: Sorts) -> bool:
    return any(each.low or each.high for each in sorts.of(Constant))


def _of_types(sorts: Sorts) -> Sorts:
    return Sorts(map(Tensor, sorts.types))


def _with_rank(sorts: Sorts, rank: int | None) -> Sorts:
    return Sorts(replace(x, rank=rank) for x in sorts.tensors)


def _broadcast(sorts: Sorts, others: Sorts) -> Sorts:
    """`sorts`, with the rank that they have beside `others`."""
    return Sorts(
        replace(x, rank=None if x.rank is None or rank is None else max(x.rank, rank))
        for x, rank in product(sorts.tensors, [each.rank for each in others.tensors] or [0])
    )
