"""Rewrite one call.

Its arguments are bound to Triton's parameter names. A few functions then adjust them, where the
defaults or the forms differ, and the row of `vocabulary` gives the keywords for what is left.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tkc.ir.types import BF16, F16
from tkc.support.errors import CompileError
from tkc.tools.importer import respelling
from tkc.tools.importer.editor import Editor
from tkc.tools.importer.functions import Operation, operands_of
from tkc.tools.importer.outside import LAYOUTS
from tkc.tools.importer.sources import Located, arguments_of, last_line
from tkc.tools.importer.vocabulary import BUILTINS, OPERATORS, TEMPLATES, TYPE_QUESTIONS

_NEAREST_PRECISION = {"bf16x3": "tf32x3", "bf16x6": "ieee"}
_TEMPLATE_ORDER: dict[str | None, int] = {
    "x": 0,
    "input": 0,
    "arg0": 0,
    "value": 0,
    "y": 1,
    "arg1": 1,
}
_ATOMIC_OPTIONS = ("sem", "scope")


@dataclass
class _Argument:
    text: str
    keyword: str | None = None
    written: Located | None = None  # where it stood, for its place on a line


@dataclass
class _Call:
    """A call on its way over. `arguments` go by Triton's names, or by position after a `*`."""

    r: Editor
    node: ast.Call
    operation: Operation
    name: str
    arguments: dict[str, _Argument]

    def take(self, parameter: str) -> str | None:
        """Remove an argument. One that is `None` counts as absent."""
        argument = self.arguments.pop(parameter, None)
        return argument.text if argument and argument.text != "None" else None

    def add(self, keyword: str, text: str) -> None:
        self.arguments[keyword] = _Argument(text, keyword)

    def refuse(self, parameter: str) -> CompileError:
        written = self.operation.arguments.get(parameter, self.node)
        message = f"`.tk` has no counterpart of this `{parameter}` of `{self.operation.name}`"
        return self.r.source.error(written, message)


def unknown(r: Editor, node: ast.expr, name: str) -> CompileError:
    if name.partition(".")[0] in ("tl", "libdevice", "triton") or "." not in name:
        return r.source.error(node, f"`.tk` has no counterpart of `{name}`")
    advice = "the importer looks in the folders around the file, and on Python's path"
    return r.source.error(node, f"cannot find the source of `{name}`", advice)


def rewrite(r: Editor, node: ast.Call) -> str:
    operation = r.function.operation(node)
    if operation is None:
        return _helper_call(r, node)
    name, receiver, operands = operation.name, operation.receiver, operands_of(node, operation)
    if name in ("tl.load_tensor_descriptor", "tl.store_tensor_descriptor"):
        return _descriptor_access(r, node, name[3:].partition("_")[0], operands)
    if receiver and r.usage.flow(receiver).handle == "descriptor":
        return _descriptor_access(r, node, name.removeprefix("tl."), operands)
    if name == "isinstance" and r.function.external(operands[-1]) == "tl.tensor_descriptor":
        return str(r.usage.flow(operands[0]).handle == "descriptor")
    if name in LAYOUTS:
        return "None"
    replacement = r.spelling.replacements.get(node)
    if replacement and receiver and name.startswith("tl.is_"):
        return f"{r.use(replacement.helper, node)}({r.text(receiver)})"
    if replacement and name in OPERATORS:
        left, right = (r.text(operation.arguments[each]) for each in "xy")
        return respelling.binary(r, node, left, OPERATORS[name], right)
    if name in TEMPLATES and len(operands) >= (2 if "{1}" in TEMPLATES[name] else 1):
        positional = operands[: len(operands) - len(node.keywords)]
        named = sorted(node.keywords, key=lambda each: _TEMPLATE_ORDER.get(each.arg, len(operands)))
        return TEMPLATES[name].format(*map(r.operand, [*positional, *(x.value for x in named)]))
    if name in ("min", "max") and len(node.args) > 1 and not node.keywords:
        text, *others = map(r.text, node.args)  # Triton's take blocks too
        for other in others:
            text = f"{r.use(f'{name}imum', node)}({text}, {other})"
        return text
    if name not in BUILTINS:
        is_type = not receiver and name.startswith("tl.")  # called to convert
        if is_type or name.removeprefix("tl.") in TYPE_QUESTIONS:
            return _helper_call(r, node)
        raise unknown(r, node.func, name)
    call = _Call(r, node, operation, BUILTINS[name].name, _bind(r, node, operation))
    if replacement:
        call.name = replacement.helper
        if replacement.extra:
            call.add(*replacement.extra.split("="))
    if adjust := _ADJUSTMENTS.get(name):
        adjust(call)
    return _finish(call)


def device_assert(r: Editor, node: ast.Call) -> str:
    given = arguments_of(node, ["cond", "msg", "mask"])
    if "cond" not in given:
        raise r.source.error(node, "`device_assert` needs a condition")
    condition = r.operand(given["cond"]) if last_line(node) > node.lineno else r.text(given["cond"])
    if "mask" in given:
        condition = f"{r.operand(given['cond'])} or not {r.operand(given['mask'])}"
    return f"assert {condition}" + (f", {r.text(given['msg'])}" if "msg" in given else "")


def _helper_call(r: Editor, node: ast.Call) -> str:
    callee, helper = r.text(node.func), r.function.helper(node.func)
    renamed = r.helper(helper).renamed if helper else {}
    arguments = [_Argument(r.text(each), None, each) for each in node.args]
    for each in node.keywords:
        if each.arg is None:
            raise r.source.error(each, "`.tk` has no counterpart of `**` arguments")
        arguments.append(_Argument(r.text(each.value), renamed.get(each.arg, each.arg), each))
    return _call_text(r, node, callee, arguments)


def _descriptor_access(r: Editor, node: ast.Call, method: str, operands: list[ast.expr]) -> str:
    if len(operands) != (2 if method == "load" else 3) or f"tl.{method}" not in BUILTINS:
        raise unknown(r, node.func, f"tl.tensor_descriptor.{method}")
    descriptor, offsets, *value = map(r.text, operands)
    tile = f"{r.use('descriptor_tile', node)}({descriptor}, {offsets})"
    relaxed = ['sem="relaxed"'] if method.startswith("atomic") else []
    return f"{r.use(method, node)}({', '.join([tile, *value, *relaxed])})"


def _bind(r: Editor, node: ast.Call, operation: Operation) -> dict[str, _Argument]:
    row = BUILTINS[operation.name].parameters
    names = list(row)
    bound = {}
    for position, each in enumerate([*filter(None, [operation.receiver]), *node.args]):
        if "*" in names[: position + 1]:
            bound[str(position)] = _Argument(r.text(each), None, each)
        elif position < len(names) and not isinstance(each, ast.Starred):
            bound[names[position]] = _Argument(_argument_text(r, each), None, each)
        else:
            raise r.source.error(each, f"cannot match this to a parameter of `{operation.name}`")
    for keyword in node.keywords:
        if keyword.arg is None or keyword.arg not in row:
            raise r.source.error(keyword, f"`{operation.name}` takes no such argument")
        if row[keyword.arg] != "-":
            bound[keyword.arg] = _Argument(_argument_text(r, keyword.value), keyword.arg, keyword)
    return {name: argument for name, argument in bound.items() if row.get(name) != "-"}


def _argument_text(r: Editor, node: ast.expr) -> str:
    name = r.function.external(node)
    return name.rpartition(".")[2] if ".PropagateNan." in name else r.text(node)


def _finish(call: _Call) -> str:
    r, node, arguments = call.r, call.node, call.arguments
    builtin = BUILTINS[call.operation.name]
    names = list(builtin.parameters)
    in_place = True  # whether every argument so far has kept its position
    for position, (name, argument) in enumerate(list(arguments.items())):
        ours = builtin.parameters.get(name, name)
        if ours == "!":
            raise call.refuse(name)
        if name in _ATOMIC_OPTIONS and argument.text == "None":
            del arguments[name]
        in_place &= name in arguments and (name.isdigit() or names[position:][:1] == [name])
        if name == "shape" and "*" in names:  # it can only be passed by position here
            argument.keyword = None
        elif argument.keyword or not in_place:
            argument.keyword = ours
    listed = list(arguments.values())
    callee = r.use(call.name, node)
    is_method = r.around.output.support(callee) is None and callee == builtin.name
    if isinstance(node.func, ast.Attribute) and call.operation.receiver and is_method:
        method = "to" if node.func.attr == "to" else callee
        if listed[0].text == r.text(call.operation.receiver):
            return _call_text(r, node, f"{r.receiver(node.func)}.{method}", listed[1:])
    return _call_text(r, node, callee, listed)


def _call_text(r: Editor, node: ast.Call, callee: str, arguments: list[_Argument]) -> str:
    """Each comment stays beside the argument that it was written at."""
    text, line = f"{callee}(", last_line(node.func)
    for position, argument in enumerate(arguments):
        text += ", " if position else ""
        if written := argument.written:
            text += _comments(r, range(line, written.lineno))
            line = max(line, last_line(written))
        text += f"{argument.keyword}={argument.text}" if argument.keyword else argument.text
    return text + _comments(r, range(line, last_line(node))) + ")"


def _comments(r: Editor, lines: range) -> str:
    """Those on these lines. One on the first follows the code, and the rest have their own."""
    found = [r.source.comments.get(line, "") for line in lines]
    if not any(found):
        return ""
    return "\n".join([found[0], *filter(None, found[1:]), ""])


def _dot(call: _Call) -> None:
    allowed, precision = call.take("allow_tf32"), call.take("input_precision")
    if allowed in ("True", "False", None):
        precision = precision or ('"ieee"' if allowed == "False" else '"tf32"')
    else:
        precision = f'"tf32" if {allowed} else "ieee"'
    spelling = call.r.spelling
    if written := call.operation.arguments.get("input_precision"):
        for name, finer in _NEAREST_PRECISION.items():
            if name in spelling.sorts[written]:
                call.r.warn(written, f'there is no `{name}`, so this takes the finer "{finer}"')
                nearest = f"{call.r.use('nearest_precision', written)}({call.r.text(written)})"
                precision = f'"{finer}"' if isinstance(written, ast.Constant) else nearest
    operands = set().union(*map(spelling.elements, list(call.operation.arguments.values())[:2]))
    if precision != '"ieee"' and not operands <= {F16, BF16}:
        call.add("input_precision", precision)
    # Triton heeds `out_dtype` only for `f16` and 8-bit floats.
    if F16 not in spelling.elements(call.node):
        call.take("out_dtype")
    if call.take("max_num_imprecise_acc"):
        message = "sums of 8-bit products move to `f32` every 128 of K, whatever is asked here"
        call.r.warn(call.operation.arguments["max_num_imprecise_acc"], message)
    elif call.r.around.has_8_bit_floats:
        call.add("fast_accum", "True")


def _access(call: _Call) -> None:
    checked, padding = call.take("boundary_check"), call.take("padding_option")
    pointer = call.operation.arguments.get("pointer")
    if pointer and (checked or call.r.usage.flow(pointer).handle == "block pointer"):
        if checked and checked.isdigit():
            checked = f"({checked},)"
        place = call.arguments["pointer"]
        inner = place.text + (f", boundary_check={checked}" if checked else "")
        place.text = f"{call.r.use('block_tile', pointer)}({inner})"
    if padding and padding.strip("'\"") == "nan":
        call.add("other", 'float("nan")')
    elif padding and padding.strip("'\"") not in ("", "zero"):
        raise call.refuse("padding_option")


def _only(parameter: str, usual: str, call: _Call) -> None:
    """For a parameter of which `.tk` has only the usual value."""
    if (call.take(parameter) or usual).strip("'\"") != usual:
        raise call.refuse(parameter)


def _cast(call: _Call) -> None:
    _only("fp_downcast_rounding", "rtne", call)
    if "bitcast" in call.arguments:
        call.arguments["bitcast"].keyword = "bitcast"


def _choose(call: _Call, parameter: str, usual: str, other: str, suffix: str) -> None:
    """For a parameter whose `other` value is a function of its own in `.tk`."""
    if (value := call.take(parameter)) == other:
        call.name += suffix
    elif value not in (usual, None):
        raise call.refuse(parameter)


def _extreme(call: _Call) -> None:
    _choose(call, "propagate_nan", "NONE", "ALL", "_or_nan")


def _reduction(call: _Call) -> None:
    _choose(call, "return_indices", "False", "True", "_with_index")
    if "axis" in call.arguments:
        call.arguments["axis"].keyword = "axis"  # `max(x, 0)` would be ambiguous


def _sort(call: _Call) -> None:
    if "dim" in call.arguments and call.arguments["dim"].text == "None":
        call.take("dim")


def _fast(call: _Call) -> None:
    call.add("fast", "True")


_ADJUSTMENTS: dict[str, Callable[[_Call], None]] = {
    "tl.dot": _dot,
    "tl.cast": _cast,
    "tl.sort": _sort,
    **dict.fromkeys(("libdevice.fast_tanhf", "tl.fast_tanhf"), _fast),
    "tl.make_tensor_descriptor": partial(_only, "padding_option", "zero"),
    **dict.fromkeys(("tl.load", "tl.store"), _access),
    **dict.fromkeys(("tl.max", "tl.min"), _reduction),
    **dict.fromkeys(("tl.maximum", "tl.minimum", "tl.clamp"), _extreme),
}
