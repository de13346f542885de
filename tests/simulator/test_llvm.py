"""Whatever instructions LLVM picks for an operation, they must give NumPy's answer."""

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from simulator.harness import aligned, memory_of, pointer, zeros

from tkc.simulator import Module

TRIPLE = "nvptx64-nvidia-cuda"
LANES = 4  # of each vector, so that LLVM packs what it can
INTEGERS = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
FLOATS = {"half": np.float16, "bfloat": ml_dtypes.bfloat16, "float": np.float32, "double": float}


def unsigned(x):
    return x.view(f"u{x.itemsize}")


def select(predicate):
    return f"%c = {predicate} $T %a, %b\n%r = select <{LANES} x i1> %c, $T %a, $T %b"


INTEGER_CASES = {
    "%r = add $T %a, %b": np.add,
    "%r = mul $T %a, %b": np.multiply,
    "%r = srem $T %a, %b": np.fmod,
    "%r = udiv $T %a, %b": lambda a, b: unsigned(a) // unsigned(b),
    "%r = sdiv $T %a, splat ($E 7)": lambda a, b: (a - np.fmod(a, 7)) // 7,
    "%r = urem $T %a, splat ($E 10)": lambda a, b: unsigned(a) % 10,
    "%n = and $T %b, splat ($E 7)\n%r = ashr $T %a, %n": lambda a, b: a >> (b & 7),
    "%n = lshr $T %a, splat ($E 3)\n%r = and $T %n, splat ($E 15)": lambda a, b: a >> 3 & 15,
    "%r = call $T @llvm.smax($T %a, $T %b)": np.maximum,
    "%n = call $T @llvm.smin($T %a, $T %b)\n%r = call $T @llvm.smax($T %n, $T zeroinitializer)": (
        lambda a, b: np.maximum(np.minimum(a, b), 0)
    ),
    "%n = call $T @llvm.smax($T %a, $T %b)\n%r = call $T @llvm.smax($T %n, $T zeroinitializer)": (
        lambda a, b: np.maximum(np.maximum(a, b), 0)
    ),
    "%r = call $T @llvm.ssub.sat($T %a, $T %b)": lambda a, b: (
        (a.astype(object) - b).clip(np.iinfo(a.dtype).min, np.iinfo(a.dtype).max).astype(a.dtype)
    ),
    "%r = call $T @llvm.abs($T %a, i1 false)": lambda a, b: abs(a),
    "%r = call $T @llvm.ctpop($T %a)": lambda a, b: np.bitwise_count(unsigned(a)),
    "%r = call $T @llvm.fshl($T %a, $T %b, $T splat ($E 3))": (
        lambda a, b: unsigned(a) << 3 | unsigned(b) >> 8 * a.itemsize - 3
    ),
    "%r = shufflevector $T %a, $T %b, <4 x i32> <i32 3, i32 4, i32 0, i32 6>": (
        lambda a, b: np.hstack([a, b])[:, [3, 4, 0, 6]]
    ),
    "%n = trunc $T %a to <4 x i1>\n%r = sext <4 x i1> %n to $T": lambda a, b: -(a & 1),
    select("icmp ult"): lambda a, b: np.minimum(unsigned(a), unsigned(b)),
}
FLOAT_CASES = {
    "%r = fsub $T %a, %b": np.subtract,
    "%r = fmul $T %a, %b": np.multiply,
    "%r = fdiv $T %a, %b": np.divide,
    "%r = fneg $T %a": lambda a, b: -a,
    "%r = call $T @llvm.maximum($T %a, $T %b)": np.maximum,
    "%r = call $T @llvm.minnum($T %a, $T %b)": np.fmin,
    "%r = call $T @llvm.copysign($T %a, $T %b)": np.copysign,
    "%r = call $T @llvm.floor($T %a)": lambda a, b: np.floor(a),
    "%r = call $T @llvm.roundeven($T %a)": lambda a, b: np.rint(a),
    "%n = call $T @llvm.fabs($T %a)\n%r = call $T @llvm.sqrt($T %n)": lambda a, b: np.sqrt(abs(a)),
    "%n = fptosi $T %b to <4 x i8>\n%r = sitofp <4 x i8> %n to $T": lambda a, b: np.trunc(b),
    "%n = fcmp olt $T %a, %b\n%r = uitofp <4 x i1> %n to $T": lambda a, b: a < b,
    select("fcmp ugt"): lambda a, b: np.where(a <= b, b, a),
}


def kernel(name, body, element):
    text = f"""
    define ptx_kernel void @{name}(ptr %x, ptr addrspace(1) %y, ptr addrspace(1) %out) {{
        %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        %x.t = getelementptr $T, ptr %x, i32 %t
        %y.t = getelementptr $T, ptr addrspace(1) %y, i32 %t
        %out.t = getelementptr $T, ptr addrspace(1) %out, i32 %t
        %a = load $T, ptr %x.t
        %b = load $T, ptr addrspace(1) %y.t
        {body}
        store $T %r, ptr addrspace(1) %out.t
        ret void
    }}"""
    return text.replace("$T", f"<{LANES} x {element}>").replace("$E", element)


def to_ptx(text, sm):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(cpu=sm, features="+ptx81")
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    module.verify()
    return machine.emit_assembly(module)


@pytest.mark.parametrize("sm", ["sm_75", "sm_80", "sm_90a"])
@pytest.mark.parametrize("element", [*INTEGERS, *FLOATS])
def test_operations(element, sm):
    dtype, random = np.dtype((INTEGERS | FLOATS)[element]), np.random.default_rng(0)
    if element in INTEGERS:
        cases = INTEGER_CASES
        values = np.frombuffer(random.bytes(64 * LANES * dtype.itemsize), dtype)
        values = np.where(values == 0, 1, values)
    else:
        cases, values = FLOAT_CASES, random.normal(0, 9, 64 * LANES).astype(dtype)
        values[5] = np.nan
    x, y = map(aligned, values.reshape(2, 32, LANES))
    module = Module(to_ptx("".join(kernel(f"k{i}", c, element) for i, c in enumerate(cases)), sm))
    for i, (body, reference) in enumerate(cases.items()):
        out = zeros(x.shape, dtype)
        params, memory = [pointer(x), pointer(y), pointer(out)], memory_of(x=x, y=y, out=out)
        module.launch(f"k{i}", (1, 1, 1), (32, 1, 1), 0, params, memory)
        with np.errstate(invalid="ignore"):
            expected = reference(x, y).astype(dtype)
            assert np.all((out == expected) | ((out != out) & (expected != expected))), body
