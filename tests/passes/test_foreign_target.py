"""The neutral passes, for a made-up GPU with 64 lanes and a matrix instruction of its own."""

import numpy as np
import pytest
from ir_parser import parse_ir

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.vectorization import width
from tkc.backends.nvidia.target import target_for
from tkc.driver.guards import assuming, required
from tkc.frontend import translate
from tkc.interpreter import run_kernel
from tkc.ir import ops, transfers
from tkc.ir.atoms import MatrixAtom
from tkc.ir.target import Multiprocessor, Target
from tkc.ir.text import print_ir
from tkc.layout import bits, matrices
from tkc.layout.distributed import Layout, from_thread_bases
from tkc.layout.matrices import Side, at
from tkc.layout.shared import MatrixMoves
from tkc.passes import pipeline
from tkc.passes.schedule.plan import Request


class Wide(MatrixAtom):
    """16 lanes lie along one axis, and four groups of them hold four elements each of the other."""

    rows, columns, depth_bytes = 16, 16, 64
    spaces = ("either", "shared")

    def result_layout(self, shape, threads, *, chained=False):
        lane = [at(shape, 0, n) for n in (1, 2, 4, 8)] + [at(shape, n, 0) for n in (4, 8)]
        warp = bits.bits_of(bits.field(shape, 0))[4:]
        return from_thread_bases(shape, (*lane, *warp), threads)

    def operand_layout(self, accumulator, shape, size, side):
        steps = [(0, n) for n in (1, 2, 4, 8)] + [(n, 0) for n in (4, 8)]
        lane = tuple(at(shape, *(step if side is Side.RIGHT else step[::-1])) for step in steps)
        return Layout(shape, lane, matrices.needed_by(accumulator, shape, side).warp)


TARGET = Target(
    name="wide",
    warp_size=64,
    multiprocessor=Multiprocessor(
        schedulers=4,
        register_file=1 << 17,
        register_step=8,
        thread_registers=512,
        program_warps=16,
        resident_warps=32,
        resident_programs=16,
        shared_step=512,
        shared_reserved=0,
    ),
    costs=target_for("sm_80").costs,
    shared_limit=1 << 16,
    vector_bytes=8,
    min_copy_bytes=4,
    matrix_moves=MatrixMoves(reads=False, writes=False),
    atoms=(Wide(),),
)

SOURCE = """
kernel centred(a: f16[64, 192], b: f16[192, 32], c: f32[64, 32]):
    require(a.ptr % 16 == 0 and b.ptr % 16 == 0)
    require(a.strides[0] % 8 == 0 and b.strides[0] % 8 == 0)
    acc = zeros((64, 32), f32)
    for k in range(0, 192, DEPTH):
        acc = dot(load(a[:64, k : k + DEPTH]), load(b[k : k + DEPTH, :32]), acc)
    store(c[:64, :32], acc - max(acc, axis=0)[None, :])
"""


@pytest.mark.parametrize(("num_warps", "depth"), [(1, 32), (4, 32), (2, 16)])
def test_a_gemm_is_scheduled_by_what_the_target_says(tmp_path, num_warps, depth):
    (path := tmp_path / "centred.tk").write_text(SOURCE.replace("DEPTH", str(depth)))
    (variant,) = translate(path, target="sm_80").kernels[0].variants
    none = pipeline.BackendPasses()
    passes = [
        *pipeline.tidying(),
        *pipeline.selecting(TARGET, num_warps),
        *pipeline.scheduling(TARGET, Request(num_warps, 3, TARGET.shared_limit), none),
        *pipeline.placing(4096, none),
    ]
    kernel = pipeline.run(assuming(variant.kernel, required(variant.kernel, variant.when)), passes)
    everything = list(kernel.body.walk())

    threads = {(len(op.layout.lane), 1 << len(op.layout.warp)) for op in everything if op.layout}
    assert threads == {(6, num_warps)}
    (dot,) = (op for op in everything if isinstance(op, ops.Dot))
    assert dot.atom == Wide() and dot.a.shape[1] == 32 and isinstance(dot.b, transfers.View)
    accesses = [op for op in everything if isinstance(op, ops.Load | transfers.CopyAsync)]
    known = AxisAnalysis(kernel)
    assert {width(op, known, TARGET).contiguous for op in accesses} == {4}
    assert any(isinstance(op, transfers.CopyAsync) for op in accesses)
    assert print_ir(parse_ir(text := print_ir(kernel))) == text and "Wide()" in text

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((64, 192), (192, 32)))
    c = np.zeros((64, 32), np.float32)
    given = {}
    for name, array in (("a", a), ("b", b), ("c", c)):
        given |= {f"{name}.ptr": array.ravel(), f"{name}.strides[0]": array.shape[1]}
    run_kernel(kernel, [given[argument.name] for argument in kernel.arguments])
    wanted = a.astype(np.float32) @ b.astype(np.float32)
    assert np.array_equal(c, wanted - wanted.max(axis=0))
