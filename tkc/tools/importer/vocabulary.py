"""What Triton's types and functions are called in `.tk`.

Most functions are a row of `BUILTINS`, written as Triton's parameters in Triton's order:

    "tl.atomic_add": "pointer>dst val>value mask sem scope"

`a>b` is a keyword that `.tk` calls `b`. `-a` is a hint that changes no result, and is dropped. `!a`
has no counterpart, so `calls` must deal with it or refuse it. `*` takes any number of arguments.
"""

from __future__ import annotations

import math
from typing import Any

from tkc.artifact.manifest import FOREIGN_NAMES
from tkc.support.records import record
from tkc.tools.importer.outside import External, Unknown

_TORCH_NAMES = {foreign: element for element, foreign in FOREIGN_NAMES.items()}
_INTEGERS = {name: element for name, element in _TORCH_NAMES.items() if "int" in name}
_FLOATS = {name: _TORCH_NAMES[name] for name in ("float16", "bfloat16", "float32", "float64")}
TYPES = {
    **{f"tl.{name}": element for name, element in (_INTEGERS | _FLOATS).items()},
    "tl.int1": "bool",
    "tl.float8e4nv": "f8e4m3",
    "tl.float8e5": "f8e5m2",
}
_TORCH_ALIASES = {"int": "i32", "long": "i64", "half": "f16", "float": "f32"}
TORCH_TYPES = {f"torch.{name}": x for name, x in (_TORCH_NAMES | _TORCH_ALIASES).items()}
SIGNATURE_TYPES = {
    **{element: element for element in _INTEGERS.values()},
    "i1": "bool",
    "u1": "bool",
    "fp16": "f16",
    "bf16": "bf16",
    "fp32": "f32",
    "fp64": "f64",
    "fp8e4nv": "f8e4m3",
    "fp8e5": "f8e5m2",
}


@record
class Builtin:
    name: str  # in `.tk`, or in `support.tk`
    parameters: dict[str, str]  # for each of Triton's: its keyword here, or `-`, `!` or `*`


def _rows(module: str, rows: dict[str, str]) -> dict[str, Builtin]:
    """A key lists the functions that share a row, as `name` or `theirs>ours`."""
    table = {}
    for names, row in rows.items():
        parameters = {}
        for word in row.split():
            theirs, _, ours = word.lstrip("-!").partition(">")
            parameters[theirs] = word[0] if word[0] in "-!" else ours or theirs
        for word in names.split():
            theirs, _, ours = word.partition(">")
            table[module + theirs] = Builtin(ours or theirs, parameters)
    return table


MATH = "exp exp2 log log2 cos sin sqrt sqrt_rn rsqrt erf floor ceil"
_LIBDEVICE_ONLY = (
    "tanh expm1 log1p rint round isnan isinf nearbyint>rint isinfd>isinf log10 exp10 tan sinh cosh "
    "trunc signbit llrint llround saturatef>saturate finitef>isfinite isfinited>isfinite "
    "fast_expf>exp fast_logf>log fast_log2f>log2 fast_sinf>sin fast_cosf>cos fast_tanhf>tanh "
    "fast_exp10f>exp10 fast_log10f>log10 rsqrt_rn>rsqrt float2int_rn"
)
_REDUCTION = "input>x axis !return_indices -return_indices_tie_break_left keep_dims"
_ATOMICS = "atomic_add atomic_max atomic_min atomic_and atomic_or atomic_xor atomic_xchg"
_LOOP_HINTS = (
    "-num_stages -loop_unroll_factor -disallow_acc_multi_buffer -flatten -warp_specialize "
    "-disable_licm"
)
_LIBDEVICE = {
    f"{MATH} {_LIBDEVICE_ONLY} abs": "arg0>x",
    "pow fast_powf>pow div_rn copysign max>maximum min>minimum": "arg0>x arg1>y",
    "fma fma_rn>fma": "arg0>x arg1>y arg2>z",
}
_LANGUAGE = {
    f"{MATH} abs sigmoid uint_to_uniform_float": "x",
    "program_id num_programs": "axis",
    "arange": "start end -layout",
    "range": f"arg1>start arg2>end step {_LOOP_HINTS}",
    "static_range": "arg1>start arg2>end step",
    "cdiv": "x div",
    "swizzle2d": "i j size_i size_j size_g",
    "zeros": "shape dtype -layout",
    "zeros_like": "input>x",
    "full": "shape value dtype -layout",
    "reshape view>reshape broadcast_to": "input>x * -can_reorder shape",
    "trans permute": "input>x *",
    "expand_dims": "input>x axis",
    "cat": "input>a other>b -can_reorder",
    "join interleave": "a b",
    "split": "a",
    "flip": "x dim",
    "gather": "src>x index axis",
    "broadcast>broadcast_pair": "input>x other>y",
    "cast": "input>x dtype !fp_downcast_rounding bitcast",
    "where": "condition x y",
    "maximum minimum": "x y !propagate_nan",
    "clamp": "x min max !propagate_nan",
    "umulhi div_rn": "x y",
    "fma": "x y z",
    "softmax>block_softmax": "x dim keep_dims -ieee_rounding",
    "sum": "input>x axis keep_dims dtype",
    "max min": _REDUCTION,
    "argmax argmin": "input>x axis -tie_break_left keep_dims",
    "xor_sum reduce_or": "input>x axis keep_dims",
    "reduce": "input>x axis combine_fn keep_dims",
    "associative_scan": "input>x axis combine_fn reverse",
    "cumsum": "input>x axis reverse dtype",
    "cumprod": "input>x axis reverse",
    "sort bitonic_merge": "x dim descending",
    "topk": "x k dim descending",
    "_log2>floor_log2": "i>n",
    "to_tensor>run_time": "x",
    "histogram": "input>x num_bins mask -layout",
    "dot": "input>a other>b acc input_precision !allow_tf32 !max_num_imprecise_acc out_dtype",
    "dot_scaled": "lhs lhs_scale lhs_format rhs rhs_scale rhs_format acc fast_math lhs_k_pack "
    "rhs_k_pack out_dtype",
    "load": "pointer>src mask other !boundary_check !padding_option cache_modifier "
    "eviction_policy volatile",
    "store": "pointer>dst value mask !boundary_check cache_modifier eviction_policy",
    _ATOMICS: "pointer>dst val>value mask sem scope",
    "atomic_cas": "pointer>dst cmp>expected val>value sem scope",
    "make_block_ptr>block_pointer": "base shape strides offsets block_shape -order",
    "advance>advance_block": "base>pointer offsets",
    "make_tensor_descriptor>tensor_descriptor": "base shape strides block_shape !padding_option",
    "pointer_type": "element_ty -address_space -const",
    "get_int_dtype": "bitwidth signed",
    "debug_barrier>barrier thread_barrier>barrier": "",
    "multiple_of max_contiguous": "input>x values>n",
    "assume": "cond",
    "static_assert": "cond msg",
    "static_print": "* -sep -end -file -flush",
    "device_print>print": "* -hex",
    "inline_asm_elementwise": "asm constraints args dtype is_pure pack",
    "randint randint4x rand randn randn4x": "seed offset n_rounds",
    "rand4x": "seed offsets n_rounds",
    "philox": "seed c0 c1 c2 c3 n_rounds",
}
BUILTINS = {
    **_rows("tl.", _LIBDEVICE),  # where older releases kept them
    **_rows("tl.", _LANGUAGE),
    **_rows("libdevice.", _LIBDEVICE),
    **_rows("triton.", {"cdiv": "x y>div", "next_power_of_2": "n"}),
    **_rows("math.", {"sqrt exp log log2": "x"}),
    **_rows("", {"print int float bool len abs min max": "*", "range": f"* {_LOOP_HINTS}"}),
}

OPERATORS = {"tl.add": "+", "tl.sub": "-", "tl.mul": "*"}
# Functions that are an expression here. `{0}` is the first argument.
TEMPLATES = {
    "tl.constexpr": "{0}",
    "tl.max_constancy": "{0}",
    "tl.convert_layout": "{0}",
    "tl.set_auto_layout": "{0}",
    "tl._unwrap_if_constexpr": "{0}",
    **{name: f"({{0}} {symbol} {{1}})" for name, symbol in OPERATORS.items()},
    "tl.fdiv": "({0} / {1})",
    "tl.ravel": "{0}.reshape(-1)",
    "tl.item": "{0}.reshape(())",
    "tl.logical_and": "({0} and {1})",
    "tl.logical_or": "({0} or {1})",
    "libdevice.fast_dividef": "({0} / {1})",
    "libdevice.fmod": "({0} % {1})",
    "libdevice.rcp_rn": "div_rn(1.0, {0})",
    **{f"tl.is_{name}": f"({{0}} == {element})" for name, element in _INTEGERS.items()},
    **{f"tl.is_{name}": f"({{0}} == {element})" for name, element in SIGNATURE_TYPES.items()},
    "tl.is_int1": "({0} == bool)",
    "tl.is_fp8": "({0} in (f8e4m3, f8e5m2))",
}
LIBDEVICE_FUNCTIONS = [
    name.removeprefix("libdevice.")
    for name in (*BUILTINS, *TEMPLATES)
    if name.startswith("libdevice.")
]
# These order a kernel after one that it was launched to overlap with, which tkc's never are.
NO_OPS = ("tl.gdc_wait", "tl.gdc_launch_dependents")
LAUNCH_FUNCTIONS = ("min", "max", "cdiv", "next_power_of_2")
TYPE_QUESTIONS = ("is_floating", "is_int", "is_int_signed", "is_int_unsigned", "is_bool", "is_ptr")
ATTRIBUTES = {"type": "dtype", "int_bitwidth": "primitive_bitwidth"}


def literal(value: Any) -> str:
    """A host value as `.tk` source."""
    match value:
        case External(name) if name in TYPES:
            return TYPES[name]
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case str():
            return f'"{value}"' if value.isidentifier() else repr(value)
        case int() | float() | None:
            return repr(value)
        case tuple() | list():
            return tuple_of([literal(item) for item in value])
    raise Unknown


def tuple_of(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
