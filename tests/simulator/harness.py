"""Run a few lines of PTX on NumPy arrays."""

import re

import numpy as np

from tkc.host_memory import HostMemory, Span
from tkc.simulator import Module


def aligned(values):
    """A copy that is aligned as a GPU's allocations are."""
    values = np.asarray(values)
    raw = np.empty(values.nbytes + 256, np.uint8)
    copy = raw[-raw.ctypes.data % 256 :][: values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def zeros(shape, dtype=np.uint32):
    return aligned(np.zeros(shape, dtype))


def pointer(array):
    return array.ctypes.data.to_bytes(8, "little")


def memory_of(**arrays):
    return HostMemory(Span(name, a.ctypes.data, a.nbytes, True) for name, a in arrays.items())


def run(
    body,
    *,
    threads=32,
    ctas=1,
    cluster=1,
    shared=0,
    tensor_map=bytes(128),
    top="",
    directives="",
    shuffle=None,
    **arrays,
):
    """Launch `body`, which may use these registers:

    %t and %cta     the ids of the thread and its CTA
    %s and %mine    the start of shared memory, and this thread's 16 bytes of it
    %x and %x_t     for each array `x`, its address and that of its row number %t
    %map            the address of the tensor map
    %p, %h, %r, %d  families of 1, 16, 32 and 64 bits
    """
    setup = "".join(
        f".reg .b64 %{name}, %{name}_t; ld.param.u64 %{name}, [{name}];"
        f"mad.wide.u32 %{name}_t, %t, {array.strides[0]}, %{name};\n"
        for name, array in arrays.items()
    )
    ptx = f"""
    .version 8.4
    .target sm_90a
    .address_size 64
    .extern .shared .align 1024 .b8 memory[];
    {top}
    .entry test(.param .align 64 .b8 map[128]{"".join(f", .param .u64 {n}" for n in arrays)})
    {directives} {{
        .reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<200>, %t, %cta, %s, %mine;
        .reg .b64 %d<20>, %map;
        mov.u32 %t, %tid.x; mov.u32 %cta, %ctaid.x; mov.u32 %s, memory;
        mad.lo.u32 %mine, %t, 16, %s; mov.b64 %map, map; cvta.param.u64 %map, %map;
        {setup}
        {body}
    }}"""
    params = [tensor_map, *map(pointer, arrays.values())]
    grid, block = (ctas, 1, 1), (threads, 1, 1)
    memory = memory_of(**arrays)
    Module(ptx, shuffle).launch("test", grid, block, shared, params, memory, (cluster, 1, 1))


def evaluate(opcode, result, *operands):
    """Apply one instruction to arrays, an element per thread. A string is an immediate."""
    arrays = {f"x{i}": aligned(x) for i, x in enumerate(operands) if not isinstance(x, str)}
    count = len(arrays["x0"])

    def register(size, number):
        return f"%{dict(enumerate('?hh?r???d'))[size]}{number}"

    body = "".join(
        f"ld.global.b{8 * x.itemsize} {register(x.itemsize, name[1])}, [%{name}_t];"
        for name, x in arrays.items()
    )
    sources = [x if isinstance(x, str) else register(x.itemsize, i) for i, x in enumerate(operands)]
    out = zeros(count, result)
    target = "%p0" if out.dtype == bool else register(out.itemsize, 8)
    body += f"{opcode} {target}, {', '.join(sources)};"
    if out.dtype == bool:
        body += "selp.b16 %h8, 1, 0, %p0;"
    body += f"st.global.b{8 * out.itemsize} [%out_t], {register(out.itemsize, 8)};"
    run(body, threads=count, out=out, **arrays)
    return out


def without(pattern, text):
    """Plant a fault by deleting what matches."""
    edited, count = re.subn(pattern, "", text)
    assert count
    return edited


def registers(first, count, family="r"):
    return "{" + ", ".join(f"%{family}{first + i}" for i in range(count)) + "}"


def load_row(name, first, count, family="r"):
    size = 8 if family == "d" else 4
    return "".join(
        f"ld.global.b{8 * size} %{family}{first + i}, [%{name}_t+{size * i}];" for i in range(count)
    )


def store_row(name, first, count, family="r"):
    size = 8 if family == "d" else 4
    return "".join(
        f"st.global.b{8 * size} [%{name}_t+{size * i}], %{family}{first + i};" for i in range(count)
    )
