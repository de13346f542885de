"""What only the C launcher has: its interface, its contexts, and a driver that it opens itself."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from artifact.c_harness import (
    ARTIFACT_ERROR,
    DEVICE_ERROR,
    DTYPE,
    LAUNCH_ERROR,
    STRICT,
    Launcher,
    StandIn,
    Tensor,
    build_with_stand_in,
    run,
)
from runtime.stand_ins import entry, kernel, save, tensor

import tkc
from tkc.artifact.c import c_files
from tkc.artifact.reader import read_artifact

X = Tensor(4096, DTYPE["f32"], 1, (8,), (1,))
TARGETS = ("80", "86", "90a", "100")


def entries(sm):
    aligned = {"sm": sm, "when": ["n <= 64"], "guard": ["x.ptr % 16 == 0"]}
    return entry(f"big_{sm}", shared_bytes=150_000, **aligned), entry(
        f"small_{sm}", shared_bytes=60_000, **aligned
    )


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Each of its binaries holds only its own name."""
    all_entries = [each for target in TARGETS for each in entries(int(target.rstrip("a")))]
    spec = kernel(tensor("x", "f32", "n"), dimensions="n", entries=all_entries, name="run")
    path = save(tmp_path_factory.mktemp("launcher"), spec, targets=TARGETS)
    for name, data in c_files([read_artifact(path)], "k").items():
        path.with_name(name).write_bytes(data)
    return path


@pytest.fixture(scope="module")
def built(manifest):
    return build_with_stand_in(manifest.with_suffix(".c"))


@pytest.fixture
def c(manifest, built, tmp_path, monkeypatch):
    """A copy of the library, which has never been called."""
    library = shutil.copy(built, tmp_path)
    monkeypatch.setenv("STAND_IN", library)
    return Launcher(library, manifest.with_suffix(".h"))


@pytest.fixture
def driver(c):
    return StandIn(c.library, sizes=lambda symbol: [])


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (None, "the argument `x` is missing"),
        (Tensor(), "`x` must hold `f32`, but holds `an unknown type`"),
        (Tensor(4096, DTYPE["f32"], 99), "`x` must have rank 1, but has rank 99"),
        (Tensor(4096, DTYPE["f32"], 1, (-8,), (1,)), "`x` has the negative extent -8"),
        (Tensor(None, DTYPE["f32"], 1, (8,), (1,)), "`x` is not empty, but its `data` is NULL"),
        (Tensor(4096, DTYPE["f32"], 1, (65,), (1,)), "it requires `n <= 64` (`n` is 65)"),
        (Tensor(4100, DTYPE["f32"], 1, (8,), (1,)), "needs `x.ptr % 16 == 0` (`x.ptr` is 0x1004)"),
    ],
)
def test_arguments_are_checked_before_the_driver_is_touched(c, driver, x, words):
    status, message = c("run", None, x)
    assert status == LAUNCH_ERROR and words in message
    assert c("unload") == (0, "") and driver.state.inits == 0


def test_each_failure_of_the_driver_is_named_and_can_be_retried(c, driver, monkeypatch, capfd):
    def failure():
        status, message = c("run", None, X)
        assert status == DEVICE_ERROR
        return message

    with monkeypatch.context() as patch:
        patch.setenv("STAND_IN", "nowhere.so")
        assert "no usable GPU (the NVIDIA driver is missing: nowhere.so" in failure()
        patch.setenv("STAND_IN", "libm.so.6")
        assert "the driver has no `cuInit`" in failure()
    steps = {"init": "cuInit", "load": "cuModuleLoadData", "launch": "cuLaunchKernel"}
    for step, function in steps.items():
        setattr(driver.state, f"{step}_result", 100)
        assert f"`{function}` failed with CUDA_ERROR_STAGED: it went wrong" in failure()
        setattr(driver.state, f"{step}_result", 0)
    assert c("run", None, X) == (0, "")
    assert capfd.readouterr() == ("", "")


CHOICES = {
    80: "80.cubin", 86: "86.cubin", 87: "86.ptx", 89: "86.cubin", 90: "90.cubin", 91: "86.ptx",
    100: "100.cubin", 101: "100.ptx", 103: "100.cubin", 120: "100.ptx", 200: "100.ptx",
}  # fmt: skip


@pytest.mark.parametrize(("sm", "wanted"), CHOICES.items())
def test_the_best_binary_is_loaded(c, driver, sm, wanted):
    driver.state.sm = sm
    assert c("run", None, X) == (0, "")
    assert driver.state.image.decode() == f"k.sm_{wanted}"
    assert driver.launches[0][0] == f"big_{wanted.partition('.')[0]}"


def test_a_gpu_with_no_fitting_binary_is_named(c, driver):
    driver.state.sm = 75
    status, message = c("load")
    assert status == ARTIFACT_ERROR and "sm_90a PTX" not in message
    assert "`k.tk` runs on the Fake GPU, which is sm_75; there is sm_100 cubin, sm_90a" in message


def test_entries_that_need_too_much_shared_memory_are_skipped(c, driver):
    driver.state.shared_bytes = 99 * 1024
    assert c("run", None, X) == (0, "") and driver.launches[0][0] == "small_90"
    driver.state.shared_bytes = 50_000
    driver.enter(2)
    assert "needs 60000 bytes of shared memory, but this GPU allows 50000" in c("run", None, X)[1]


def test_each_context_loads_once_and_each_thread_has_its_own_message(c, driver):
    def work(index):
        driver.enter(1 + index % 2)
        wrong = Tensor(4096, DTYPE["f32"], 1, (100 + index,), (1,))
        for _ in range(50):
            assert c("run", None, X) == (0, "")
            assert f"`n` is {100 + index}" in c("run", None, wrong)[1]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert (driver.state.inits, driver.state.loads, driver.state.launches) == (1, 2, 400)


def test_unloading_touches_only_the_current_context(c, driver):
    for context in 1, 2:
        driver.enter(context)
        assert c("load") == c("load") == (0, "")
    assert c("unload") == c("unload") == (0, "")
    for context, loads in (1, 2), (3, 3), (2, 4):
        driver.enter(context)
        assert c("run", None, X) == (0, "")
        assert (driver.state.loads, driver.state.unloads) == (loads, 1)


def test_a_thread_with_no_context_borrows_one_and_gives_it_back(c, driver):
    assert c("run", None, X) == c("run", 5, X) == (0, "")  # the stream of context 5
    assert driver.state.loads == 2 and driver.context() is None
    assert "`cuStreamGetCtx` failed" in c("run", 999, X)[1]


def test_a_device_that_was_reset_is_started_again_unless_its_context_is_current(c, driver):
    assert c("run", None, X) == (0, "")
    driver.state.was_reset = True
    driver.enter(1)
    assert "`cuCtxGetId` failed" in c("run", None, X)[1]
    driver.enter(None)
    assert c("run", None, X) == (0, "")


AWKWARD = '''
kernel load(int: *f32, new: i32, new_: i32, EOF: i32, plan: i32, größe: f32, int8_t: i8):
    """Ça */ marche /* ??/
    back\\\\
    """
    store(int, größe)

kernel load_plan():
    grid(1)
'''


@pytest.mark.parametrize("stem", ["9 café's", 'say "hi"??'])
def test_awkward_names_stay_text(write, tmp_path, stem):
    source = write(AWKWARD, f"{stem}.tk")
    manifest = tkc.compile(source, out_dir=tmp_path / "o u't", emit=["c", "ptx"], lineinfo=True)
    assert read_artifact(manifest).manifest.source.file == source.name
    assert list(tkc.load(manifest, device="sim")) == ["load", "load_plan"]
    header = " ".join(manifest.with_suffix(".h").read_text(encoding="utf-8").split())
    assert "_load_( void *stream, const uint32_t grid[3], const void *int_, int32_t new_," in header
    assert (
        "int32_t new__, int32_t EOF_, int32_t plan_, float gru00f6u00dfe, int8_t int8_t_)" in header
    )
    for compiler in ["gcc", "-std=c99"], ["g++", "-std=c++17", "-x", "c++"]:
        run(*compiler, *STRICT, "-fsyntax-only", manifest.with_suffix(".c"))


SIGNATURE = """
kernel k[T: (f16, f32), U: (f16, f64), D: (2, 4), CAUSAL: (False, True)](
    x: T[n, D], bias: *U | None, scale: U, half: f16, B: const = 1
):
    grid(n)
    if bias is not None:
        store(bias, scale)
"""


def test_the_header_does_not_depend_on_defines_or_targets(write, tmp_path):
    def header(**options):
        path = tkc.compile(write(SIGNATURE), out_dir=tmp_path, emit="c", c_prefix="my", **options)
        return path.with_suffix(".h").read_text()

    narrow = {"T": "f16", "U": "f16", "D": 2, "CAUSAL": True}
    first = header(defines=narrow | {"bias": None})
    assert first == header(defines=narrow | {"T": "f32", "bias": "present", "B": 2}, sm=90)
    assert (
        "int my_k( void *stream, const tkc_tensor *x, const void *bias, double scale, float half,"
        " int32_t U_, bool CAUSAL_);"
    ) in " ".join(first.split())
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".c", ".h", ".tk", ".yaml"]


def test_a_header_from_another_build_does_not_compile(tmp_path):
    for names, suffix in ("ab", "k.h"), ("ba", "k.c"):
        spec = kernel(*(tensor(name, "f32", 4) for name in names))
        (tmp_path / suffix).write_bytes(c_files([read_artifact(save(tmp_path, spec))], "k")[suffix])
    done = subprocess.run(["gcc", "-E", tmp_path / "k.c"], capture_output=True, text=True)
    assert done.returncode and "come from different builds" in done.stderr


def test_a_prefix_must_be_an_identifier_and_have_a_use():
    with pytest.raises(tkc.CompileError, match="`a-b` is not a C identifier"):
        tkc.compile("k.tk", emit="c", c_prefix="a-b")
    with pytest.raises(tkc.CompileError, match="no use without `--emit c`"):
        tkc.compile("k.tk", c_prefix="a")
