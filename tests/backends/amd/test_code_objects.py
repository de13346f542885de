"""What can be checked of AMD's code objects without running them. `emulator.py` runs them."""

import re
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from backends.amd.code_object import CodeObject

import tkc
from tkc.artifact.manifest import ELEMENT_BYTES
from tkc.artifact.reader import read_artifact
from tkc.backends.amd import link
from tkc.layout import shared

EXAMPLES = Path(__file__).parents[3] / "examples"
# Of each: `EF_AMDGPU_MACH`, the lanes in a wave, and the most LDS in KiB.
CHIPS = {
    "gfx942": (0x4C, 64, 64),
    "gfx950": (0x4F, 64, 160),
    "gfx1100": (0x41, 32, 64),
    "gfx1201": (0x4E, 32, 64),
}
on_every_target = pytest.mark.parametrize("target", CHIPS)

TOTAL = """
kernel total[T: (f16, f64)](x: T[n], flag: bool, by: f16, shift: i64, out: T[1]):
    grid(cdiv(n, 1024))
    options(num_warps=32)
    i = program_id(0) * 1024
    if flag:
        store(out[0], (sum(load(x[i : i + 1024])) * by + shift + num_programs(0)).to(T))
"""
PRODUCT = """
kernel product[T: (f16, bf16, i8, f8e4m3, f32)](a: T[64, 64], b: T[64, 64], c: f32[64, 64]):
    grid(1)
    store(c[:, :], dot(load(a[:, :]), load(b[:, :])).to(f32))
"""


@pytest.fixture
def compiled(write, tmp_path):
    """The entries, the code object, and the assembly that it was made from."""

    def compiled(source, target, **options):
        path = write(source) if isinstance(source, str) else source
        with mock.patch.object(link, "link", wraps=link.link) as linking:
            artifact = read_artifact(tkc.compile(path, target=target, out_dir=tmp_path, **options))
        entries = [entry for kernel in artifact.manifest.kernels for entry in kernel.entries]
        image = artifact.files[f"{path.stem}.{target}.hsaco"]
        return entries, image, "".join(part.text for part in linking.call_args.args[0])

    return compiled


@on_every_target
def test_the_metadata_agrees_with_the_manifest(compiled, target):
    entries, image, _ = compiled(TOTAL, target)
    code, (machine, lanes, _) = CodeObject(image), CHIPS[target]
    assert (code.type, code.machine, code.flags & 0xFF) == (3, 224, machine)  # shared, for AMD
    assert len(code.notes) == 1 and list(code.kernels) == [entry.symbol for entry in entries]
    assert {entry.generics["T"] for entry in entries} == {"f16", "f64"}
    for entry in entries:
        kernel = code.kernels[entry.symbol]
        assert code.descriptor(entry.symbol)[0] == code.symbols[entry.symbol]
        assert kernel[".wavefront_size"] == lanes and entry.num_warps == 1024 // lanes
        assert kernel[".reqd_workgroup_size"] == list(entry.block) == [1024, 1, 1]
        assert kernel[".group_segment_fixed_size"] == entry.shared_bytes > 0
        assert kernel[".vgpr_count"] == entry.registers
        kinds = [(x[".value_kind"], x[".size"]) for x in kernel[".args"]]
        assert kinds[: len(entry.args) + 1] == [
            *(
                ("global_buffer", 8) if x.type == "ptr" else ("by_value", ELEMENT_BYTES[x.type])
                for x in entry.args
            ),
            ("hidden_block_count_x", 4),
        ]
        assert not {"hidden_hostcall_buffer", "hidden_printf_buffer"} & dict(kinds).keys()


MFMA = {"f32_16x16x16_f16", "f32_16x16x16_bf16", "i32_16x16x32_i8", "f32_16x16x4_f32"}
DEEP_MFMA = {"f32_16x16x32_f16", "f32_16x16x32_bf16", "i32_16x16x64_i8", "f32_16x16x4_f32"}
WMMA = {"f32_16x16x16_f16", "f32_16x16x16_bf16", "i32_16x16x16_iu8"}


@pytest.mark.parametrize(
    ("target", "checked"),
    [("gfx942", MFMA), ("gfx950", DEEP_MFMA), ("gfx1100", WMMA), ("gfx1201", WMMA)],
    ids=CHIPS,
)
def test_dots_use_the_instructions_that_ran_on_the_emulator(compiled, target, checked):
    *_, text = compiled(PRODUCT, target, fast_only=True)
    assert set(re.findall(r"v_(?:mfma|wmma)_(\w+)", text)) == checked
    assert "fp8" not in text  # on gfx942 that is another type


WORKLOADS = [
    ("matmul", {"T": "f16"}),
    ("attention", {"T": "f16", "D": 128, "CAUSAL": True}),
]


@on_every_target
@pytest.mark.parametrize(("name", "defines"), WORKLOADS, ids=dict(WORKLOADS))
def test_the_first_entries_spill_nothing(compiled, target, name, defines):
    options = {"kernels": [name], "defines": defines, "fast_only": True}
    entries, image, text = compiled(EXAMPLES / f"{name}.tk", target, **options)
    assert_spills_nothing(entries, image, text)
    assert not re.search(r"ds_(read|load)_u16", text)  # operands are transposed as they are written


@pytest.mark.full
@on_every_target
@pytest.mark.parametrize("name", dict(WORKLOADS))
def test_no_entry_spills(compiled, target, name):
    assert_spills_nothing(*compiled(EXAMPLES / f"{name}.tk", target))


def assert_spills_nothing(entries, image, text):
    stacks = [x[".private_segment_fixed_size"] for x in CodeObject(image).kernels.values()]
    assert stacks == [entry.spill_bytes for entry in entries] == [0] * len(entries)
    assert "scratch_store" not in text


def test_a_spill_is_reported(compiled):
    source = """
    kernel k(x: f32[139264]):
        grid(1)
        options(num_warps=16, fast_only=True)
        y = load(x[:])
        store(x[:], y - max(y))
    """
    with pytest.warns(tkc.CompileWarning, match="for gfx942 spills"):
        (entry,), _, text = compiled(source, "gfx942")
    assert entry.spill_bytes >= 4 * (136 - 128) and "scratch_store" in text


@on_every_target
def test_operands_are_written_and_read_without_conflicts(compiled, target):
    """Even the right one, which is transposed. The banks are counted here, from each address."""
    source = """
    kernel k[T: (f16, i8)](a: T[16, 128], b: T[128, 128], c: f32[16, 128]):
        grid(1)
        options(num_warps=4)
        store(c[:, :], dot(load(a[:, :]), load(b[:, :])).to(f32))
    """
    with mock.patch("tkc.lower.shared_memory.shared", wraps=shared) as spied:
        compiled(source, target, fast_only=True)
    accesses = [call.args for call in spied.plan_access.call_args_list if call.args[1].size < 4]
    assert len(accesses) == 8
    for layout, buffer in accesses:
        size = buffer.size << len(shared.plan_access(layout, buffer, matrices=False).moved)
        starts = (buffer.offset(layout.position(0, lane)) for lane in range(128 // size))
        words = {start // 4 + n for start in starts for n in range(size // 4)}
        assert size >= 4 and np.bincount([word % 32 for word in words]).max() == 1


@on_every_target
def test_a_barrier_waits_for_the_writes_before_it(compiled, target):
    """The emulator has no latencies, and could not show this."""
    *_, text = compiled(PRODUCT, target, defines={"T": "f16"}, fast_only=True)
    pending, barriers = False, 0
    for line in text.splitlines():
        if re.match(r"\s*ds_(write|store)", line):
            pending = True
        elif re.search(r"lgkmcnt\(0\)|dscnt 0x0\b", line):
            pending = False
        elif "s_barrier" in line:
            barriers += 1
            assert not pending
    assert barriers


def test_a_read_stays_before_its_barrier(compiled):
    """LLVM would sink the reads that convert `a` to the loop, where other waves overwrite them."""
    source = """
    kernel k(a: bf16[64, 32], b: bf16[32, 160], c: bf16[160, 16], out: f32[64, 16], n: i32):
        grid(1)
        options(num_warps=4)
        left, total = load(a[:, :]), zeros((64, 16), f32)
        for k in range(0, n):
            i = k % 5 * 32
            scores = dot(left, load(b[:, i : i + 32]))
            total = dot(scores.to(bf16), load(c[i : i + 32, :]), total)
        store(out[:, :], total)
    """
    *_, text = compiled(source, "gfx1100", fast_only=True)
    written, read, *_ = text.split("s_barrier")
    assert "ds_store" in written and "ds_load" in read


@on_every_target
def test_every_lane_runs_a_matrix_instruction(compiled, target):
    """Only some lanes store a result of three rows, and LLVM would make the dot in those alone."""
    source = """
    kernel k(a: f16[2, 3, 16], b: f16[2, 16, 24], out: f16[2, 3, 24]):
        grid(1)
        options(num_warps=1)
        store(out[:, :, :], dot(load(a[:, :, :]), load(b[:, :, :])))
    """
    *_, text = compiled(source, target, fast_only=True)
    # Each block of a branch on some lanes starts after a change of EXEC, and ends at a label.
    masked = re.findall(r"saveexec.*?^\.LBB", text, re.DOTALL | re.MULTILINE)
    product = re.compile("v_wmma|v_mfma")
    assert masked and product.search(text)
    assert not any(map(product.search, masked))


def test_print_asks_the_runtime_for_its_buffer(compiled):
    source = """
    kernel quiet(x: i32[1]):
        grid(1)
        store(x[0], 1)

    kernel loud(x: i32[1]):
        grid(1)
        print("x is", load(x[0]))
    """
    code = CodeObject(compiled(source, "gfx942", fast_only=True, lineinfo=True)[1])
    offsets = {x[".value_kind"]: x[".offset"] for x in code.kernels["loud_0"][".args"]}
    assert offsets["hidden_printf_buffer"] - offsets["hidden_block_count_x"] == 72
    assert code.notes[0]["amdhsa.printf"]


def test_the_bytes_repeat_and_hold_the_lines(compiled, tmp_path):
    first, second = (compiled(TOTAL, "gfx1100", fast_only=True, lineinfo=True)[1] for _ in "12")
    assert first == second
    command = ["readelf", "--debug-dump=decodedline", tmp_path / "kernel.gfx1100.hsaco"]
    assert re.search(r"kernel.tk +6 ", subprocess.check_output(command, text=True))


@on_every_target
def test_too_much_lds_is_a_located_error(compiled, target):
    source = """
    kernel k(x: f32[65536], i: i32[64], out: f32[64]):
        grid(1)
        options(num_warps=16, fast_only=True)
        store(out[:], gather(load(x[:]), load(i[:]), 0))
    """
    limit = f"the limit on {target} is {CHIPS[target][2] * 1024}"
    with pytest.raises(tkc.CompileError, match=f"kernel.tk:1:8: error: .* {limit}"):
        compiled(source, target)


def test_a_linker_that_fails_is_named(compiled, tmp_path):
    (broken := tmp_path / "zig").write_text("#!/bin/sh\necho no room >&2\nexit 3\n")
    broken.chmod(0o755)
    failure = pytest.raises(tkc.CompileError, match=r"(?s)`zig -cc1as` failed.*no room")
    with mock.patch.object(link, "zig", lambda: broken), failure:
        compiled(TOTAL, "gfx942", fast_only=True)
    assert not list(tmp_path.glob("*.hsaco"))
