"""What users see of the compiler's decisions: entries and their guards, instructions and errors."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from ir_parser import parse_ir
from reference import assert_same, small
from simulator.harness import aligned

import tkc
from tkc.artifact.manifest import Artifact
from tkc.artifact.reader import read_artifact
from tkc.backends.nvidia.hardware import SUPPORTED
from tkc.ir.text import print_ir
from tkc.runtime.kernels import Kernels
from tkc.simulator.device import SimulatorDevice

ADD = """
kernel k(x: f32[n], y: f32[n], out: f32[n]):
    grid(cdiv(n, 1024))
    i = program_id(0) * 1024
    store(out[i : i + 1024], load(x[i : i + 1024]) + load(y[i : i + 1024]))
"""
REVERSE = """
kernel k(x: i32[512], out: i32[512]):
    grid(1)
    store(out[511 - arange(0, 512)], load(x[:]))
"""
TRANSPOSE = """
kernel k(x: f32[32, 32], out: f32[32, 32]):
    grid(1)
    store(out[:, :], load(x[:, :]).T)
"""
MATMUL = """
kernel k(a: f16[64, K], b: f16[K, 32], c: f32[64, 32]):
    grid(1)
    options(num_warps=4, num_stages=3)
    acc = zeros((64, 32), f32)
    for i in range(0, K, 32):
        acc = dot(load(a[:, i : i + 32]), load(b[i : i + 32, :]), acc)
    store(c[:, :], acc)
"""
RESIDUAL = """
kernel k(a: f16[64, 16], b: f16[16, 64], old: f32[64, 64], new: f32[64, 64]):
    grid(1)
    options(num_warps=4)
    store(new[:, :], dot(load(a[:, :]), load(b[:, :])) + load(old[:, :]))
"""
ATTENTION = """
kernel k(q: f16[64, 32], keys: f16[S, 32], values: f16[S, 32], out: f32[64, 32]):
    grid(1)
    options(num_warps=4, num_stages=2)
    queries, acc = load(q[:, :]), zeros((64, 32), f32)
    for n in range(0, S, 32):
        scores = dot(queries, load(keys[n : n + 32, :]).T)
        weights = exp2(scores - max(scores, axis=1)[:, None])
        acc = dot(weights.to(f16), load(values[n : n + 32, :]), acc)
    store(out[:, :], acc)
"""


class Compiled:
    """The artifact of a file that has one kernel, `k`, for one target."""

    def __init__(self, manifest: Path):
        self.folder, self.artifact = manifest.parent, read_artifact(manifest)
        self.entries = self.artifact.manifest.kernels[0].entries
        self.guards = [set(map(str, entry.guard)) for entry in self.entries]
        (self.binary,) = self.artifact.manifest.binaries
        self.ptx = self.artifact.files[self.binary.file("ptx")].decode()
        self.fast = self.ptx.split(".entry ")[1]

    def simulated(self, ptx=None):
        files = {self.binary.file("ptx"): (ptx or self.ptx).encode()}
        artifact = Artifact(self.artifact.manifest, files)
        return Kernels(artifact.manifest.kernels, SimulatorDevice(artifact, [self.binary])).k


@pytest.fixture
def compiled(write, tmp_path):
    def compiled(source, sm=80, **options):
        return Compiled(tkc.compile(write(source), sm=sm, out_dir=tmp_path / "out", **options))

    return compiled


def operands(rng, k=160):
    return small(rng, "f16", (64, k)), small(rng, "f16", (k, 32)), np.zeros((64, 32), np.float32)


# Guards


def test_a_fast_entry_asks_for_aligned_addresses_and_the_last_asks_nothing(compiled):
    *fast, general = compiled(ADD).guards
    assert fast[-1] == {"x.ptr % 16 == 0", "y.ptr % 16 == 0", "out.ptr % 16 == 0"}
    assert general == set()


def test_a_pipelined_product_asks_for_whole_vectors_along_k(compiled):
    assert {"K % 8 == 0", "a.strides[0] % 8 == 0", "a.ptr % 16 == 0"} <= compiled(MATMUL).guards[0]


def test_there_is_one_entry_where_nothing_is_to_gain(compiled):
    assert compiled(ADD.replace("1024", "128"), num_warps=4).guards == [set()]


def test_what_is_required_is_not_guarded(compiled):
    guard = compiled(MATMUL.replace("grid(1)", "grid(1)\n    require(K % 16 == 0)")).guards[0]
    assert "a.ptr % 16 == 0" in guard and not any("K" in condition for condition in guard)


def test_a_strided_tensor_is_fast_when_its_stride_is_one(compiled, rng):
    made = compiled(ADD.replace("x: f32", "x: strided f32"))
    assert "x.strides[0] == 1" in made.guards[0]
    x, y, out = small(rng, "f32", (3, 2048))
    made.simulated()(x[::2], y[:1024], out[:1024])
    assert_same(out[:1024], x[::2] + y[:1024])


# Instructions


def test_a_ragged_length_still_gets_wide_accesses(compiled, rng):
    made = compiled(ADD)
    x, y, out = (small(rng, "f32", (1027,)) for _ in range(3))
    kernel = made.simulated()
    (chosen,) = (
        e for e in made.ptx.split(".entry ") if e.startswith(kernel.plan(x, y, out).symbol)
    )
    assert re.search(r"ld\.global\S*\.v4\.[bf]32", chosen)
    assert re.search(r"st\.global\S*\.v4\.[bf]32", chosen)
    kernel(x, y, out)
    assert_same(out, x + y)


def test_an_elementwise_kernel_has_no_barrier(compiled):
    assert not re.search(r"\bbar(rier)?\.", compiled(ADD).ptx)


def test_scores_reach_the_second_product_without_shared_memory(compiled):
    fast = compiled(ATTENTION, fast_only=True).fast
    between = fast[fast.index("mma.sync") : fast.rindex("mma.sync")]
    assert "ex2" in between and "st.shared" not in between


@pytest.mark.parametrize(("size", "on_tensor_cores"), [(2, False), (4, False), (16, True)])
def test_a_batch_is_on_tensor_cores_unless_its_matrices_are_tiny(compiled, size, on_tensor_cores):
    shape = f"[{1024 // size**2}, {size}, {size}]"
    source = f"""
    kernel k(a: f16{shape}, b: f16{shape}, c: f32{shape}):
        grid(1)
        store(c[:, :, :], load(a[:, :, :]) @ load(b[:, :, :]))
    """
    assert ("mma.sync" in compiled(source, fast_only=True).fast) == on_tensor_cores


@pytest.mark.parametrize("sm", SUPPORTED)
def test_every_target_assembles_and_multiplies(sm, compiled, rng):
    made, (a, b, c) = compiled(MATMUL, sm, fast_only=True), operands(rng)
    assert made.artifact.files[made.binary.file("cubin")].startswith(b"\x7fELF")
    assert ("wgmma" in made.fast) == (sm == 90)
    made.simulated()(a, b, c)
    assert_same(c, a.astype(np.float32) @ b.astype(np.float32) + 0)


# Results


def test_reversing_in_place(build):
    x = np.arange(512, dtype=np.int32)
    build(REVERSE).k(x, x)
    assert x.tolist() == list(reversed(range(512)))


def test_a_round_trip_to_an_8_bit_float_saturates(build):
    source = """
    kernel k(x: f8e5m2[2]):
        grid(1)
        store(x[:], load(x[:]).to(f16).to(f8e5m2))
    """
    x = np.array([np.inf, -np.inf], ml_dtypes.float8_e5m2)
    build(source).k(x)
    assert x.tolist() == [57344, -57344]


def test_a_product_in_flight_keeps_its_operands(compiled, rng):
    source = """
    kernel k(a: f16[128, 64], b: f16[64, 64], c: f32[128, 64], n: i32):
        grid(1)
        options(num_warps=8)
        x, y, acc = load(a[:, :]), load(b[:, :]), zeros((128, 64), f32)
        barrier()
        for i in range(n):
            acc = dot(x, y, acc)
            barrier()
        store(c[:, :], flip(acc, 0))  # through the bytes that held `x` and `y`
    """
    a, b, c = small(rng, "f16", (128, 64)), small(rng, "f16", (64, 64)), np.zeros((128, 64), "f4")
    compiled(source, 90, fast_only=True).simulated()(a, b, c, 3)
    assert np.array_equal(c[::-1], 3 * a.astype(np.float32) @ b.astype(np.float32))


def test_gathered_pointers_are_still_ordered(build):
    source = """
    kernel k(x: i32[256], out: i64[256]):
        grid(1)
        i = arange(0, 256)
        store(gather(x.ptr + i, 255 - i, 0), i)
        store(out[:], load(x[:]))
    """
    x, out = np.zeros(256, np.int32), np.zeros(256, np.int64)
    build(source).k(x, out)
    assert out.tolist() == list(reversed(range(256)))


def test_a_chain_of_5000_ops(compiled):
    steps = "    v = v * 3 + 1\n" * 2500
    source = f"kernel k(x: *u32):\n    grid(1)\n    v = load(x)\n{steps}    store(x, v)\n"
    x = np.zeros(1, np.uint32)
    compiled(source).simulated()(x)
    assert x[0] == (3**2500 - 1) // 2 % 2**32


def test_too_much_shared_memory_is_explained(compiled):
    with pytest.raises(tkc.CompileError) as refusal:
        compiled(MATMUL.replace("+ 32", "+ 256"), sm=86, num_stages=4)
    message = str(refusal.value)
    assert re.search(r"needs \d+ bytes of shared memory, but the limit on sm_86 is 101376", message)
    assert "131072 bytes are for 4 stages" in message


# Outputs


def test_the_bytes_depend_on_neither_the_run_nor_the_folder(write, tmp_path):
    def outputs(folder):
        source, out = write(ATTENTION, f"{folder}/kernel.tk"), tmp_path / folder / "out"
        tkc.compile(source, sm=[80, 90], out_dir=out, fast_only=True, lineinfo=True)
        return {path.name: path.read_bytes() for path in out.iterdir()}

    assert outputs("here") == outputs("somewhere/else")


def test_lines_are_recorded_only_on_request(compiled):
    assert ".loc" not in compiled(REVERSE).ptx
    ptx = compiled(REVERSE, lineinfo=True).ptx
    assert re.search(r'\.file\s+1\s+"[^"]*kernel\.tk"', ptx)
    assert re.findall(r"\.loc\s+1 (\d+)", ptx[: ptx.index("st.global")])[-1] == "3"


@pytest.mark.parametrize("sm", [80, 90])
def test_emitted_ir_parses_back(sm, compiled):
    made = compiled(ATTENTION, sm, emit=["ir", "ptx"], fast_only=True)
    text = (made.folder / f"kernel.sm_{sm}.tkir").read_text()
    assert "Layout(" in text and print_ir(parse_ir(text)) == text


# The simulator would notice if the compiler left something out


def in_place(rng):
    return 2 * [np.arange(512, dtype=np.int32)]


def updated(rng):
    total = aligned(small(rng, "f32", (64, 64)))
    return small(rng, "f16", (64, 16)), small(rng, "f16", (16, 64)), total, total


def squares(rng):
    return small(rng, "f32", (2, 32, 32))


@pytest.mark.parametrize(
    ("source", "sm", "arguments", "instruction"),
    [
        pytest.param(REVERSE, 80, in_place, r"bar(rier)?\.sync", id="barrier for global memory"),
        pytest.param(TRANSPOSE, 80, squares, r"bar(rier)?\.sync", id="barrier in a conversion"),
        pytest.param(MATMUL, 80, operands, r"bar(rier)?\.sync", id="barrier of a ring"),
        pytest.param(MATMUL, 80, operands, r"cp\.async\.wait_group", id="wait for copies"),
        pytest.param(MATMUL, 90, operands, r"wgmma\.wait_group\S* 1", id="wait before a release"),
        pytest.param(MATMUL, 90, operands, r"fence\.proxy\.async", id="proxy fence"),
        pytest.param(
            RESIDUAL, 90, updated, r"fence\.proxy\.async\.global", id="global proxy fence"
        ),
    ],
)
def test_the_simulator_faults_without(source, sm, arguments, instruction, compiled, rng):
    made = compiled(source, sm, fast_only=True, lineinfo=True)
    made.simulated()(*arguments(rng))
    broken, removed = re.subn(rf"{instruction}[^;]*;", "", made.ptx)
    assert removed
    with pytest.raises(tkc.KernelFault):
        made.simulated(broken)(*arguments(rng))


def test_an_atomic_on_the_odd_bytes_at_both_ends_of_an_array(build):
    source = """
    kernel k(x: i8[2]):
        grid(1)
        atomic_add(x[:], 1)
    """
    room = np.zeros(2, np.int16).view(np.int8)
    build(source).k(room[1:3])
    assert room.tolist() == [0, 1, 1, 0]


@pytest.mark.filterwarnings("ignore::tkc.support.errors.CompileWarning")
def test_an_entry_that_must_spill_uses_every_register_first(write, tmp_path):
    source = """
    kernel k(x: f32[rows, 16384], out: f32[rows, 16384]):
        grid(rows)
        options(num_warps=1)
        v = load(x[program_id(0), :])
        store(out[program_id(0), :], v - max(v))
    """
    manifest = tkc.compile(write(source), out_dir=tmp_path, fast_only=True)
    entry = tkc.load(manifest, device="sim").k.spec.entries[0]
    assert entry.spill_bytes > 0 and entry.registers == 255
