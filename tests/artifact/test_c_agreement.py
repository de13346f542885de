"""The C and Python launchers do the same with generated arguments: the same launch, byte for byte,
or the same message.
"""

import ctypes
import json
import math
import random
import re
import shutil
import struct
import types
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from artifact.c_harness import (
    DEVICE_ERROR,
    DTYPE,
    Launcher,
    Plan,
    StandIn,
    Tensor,
    build_launcher,
    build_with_stand_in,
)
from artifact.plain_launcher import PlainLauncher
from runtime.stand_ins import FakeDriver, entry, expressions, kernel, save

import tkc
from tkc.artifact.c import c_files
from tkc.artifact.manifest import ELEMENT_BYTES, TensorMap, integer_range
from tkc.artifact.reader import read_artifact
from tkc.cli import main
from tkc.runtime.device import HostDevice, Limits
from tkc.runtime.driver import CudaDriver, open_driver
from tkc.runtime.elements import element_name, numpy_dtype
from tkc.runtime.kernels import Kernels

SOURCE = Path(__file__).with_name("launchers.tk")
CALLS = 400
SIZES = {**ELEMENT_BYTES, "ptr": 8, "tensor_map": 128}


class Recorder(HostDevice):
    """Records launches as the stand-in driver does."""

    def __init__(self):
        super().__init__("sm_90")
        self.launches = []

    def limits(self, gpu):
        return Limits("sm_90", shared_bytes=227 * 1024, num_sms=132)

    def run(self, launch):
        entry = launch.entry
        numbers = (*launch.grid, *entry.block, entry.shared_bytes)
        self.launches.append((entry.symbol, numbers, launch.packed(self.encode)))

    @staticmethod
    def encode(values):
        kinds = {"f16": 6}[values.spec.element] | {128: 3}[values.spec.swizzle] << 8
        words = [kinds, values.base, *values.dims, *values.strides, *values.spec.box]
        return struct.pack(f"<{len(words)}Q", *words).ljust(128, b"\0")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreement")
    return tkc.compile(SOURCE, sm=90, emit=["c", "cubin"], out_dir=folder)


@pytest.fixture(scope="module")
def both(manifest):
    specs = read_artifact(manifest).manifest.kernels
    sizes = {
        entry.symbol: [SIZES[argument.type] for argument in entry.args]
        for spec in specs
        for entry in spec.entries
    }
    trap = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    library = build_with_stand_in(manifest.with_suffix(".c"), *trap)
    c = Launcher(library, manifest.with_suffix(".h"))
    driver, device = StandIn(c.library, sizes.get), Recorder()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STAND_IN", str(library))
        assert c("load") == (0, "")
    return types.SimpleNamespace(c=c, driver=driver, python=Kernels(specs, device), device=device)


class Arguments(random.Random):
    """Each method gives one kernel's positional arguments and keywords. One array may be wrong."""

    def address(self):
        return self.randrange(1, 12) * 2**40 + self.choice([0, 0, 0, 8, 16])

    def array(self, element, shape, flaw=None):
        shape, address, step = list(shape), self.address(), 1
        if flaw == "type":
            element = self.choice(["f16", "f32", "i32", "u8"])
        elif flaw == "rank":
            shape = [*shape, 2] if self.random() < 0.5 else shape[1:]
        elif flaw == "extent":
            shape[self.randrange(len(shape))] = self.choice([0, 1, 5, 2**31 + 1])
        elif flaw == "address":
            address += 1
        strides = []
        for extent in reversed(shape):
            strides.insert(0, step)
            step = step * max(extent, 1) + self.choice([0, 0, 0, 3, 8])
        if flaw == "stride":
            strides[self.randrange(len(shape))] = self.choice([0, -1, 2, -64])
        return self.view(element, shape, strides, address)

    def view(self, element, shape, strides, address):
        """An array that is never read, so its address need not exist."""
        dtype = numpy_dtype(element)
        interface = {
            "version": 3,
            "data": (address, False),
            "typestr": f"|V{dtype.itemsize}",
            "shape": tuple(shape),
            "strides": tuple(stride * dtype.itemsize for stride in strides),
        }
        return np.asarray(types.SimpleNamespace(__array_interface__=interface)).view(dtype)

    def arrays(self, *wanted):
        flawed = self.randrange(2 * len(wanted))
        flaw = self.choice(["type", "rank", "extent", "extent", "address", "stride", "stride"])
        return [
            each and self.array(*each, flaw if index == flawed else None)
            for index, each in enumerate(wanted)
        ]

    def integer(self, element):
        fits = integer_range(element)
        small = self.randrange(max(fits[0], -4), min(fits[-1], 9) + 1)
        return self.choice([fits[0], fits[-1], self.randrange(fits[0], fits[-1]), *[small] * 4])

    def real(self, least, most):
        """An f32 with few bits, so that ties are common."""
        if self.random() < 0.1:
            return self.choice([0.0, -0.0, math.nan, math.inf, -math.inf])
        bits = self.choice([4, 5, 9, 12, 24])
        fraction = self.randrange(1 - 2**bits, 2**bits) / 2**bits
        return float(np.float32(math.ldexp(fraction, self.randint(least, most))))

    def shapes(self):
        t, d = self.choice(["f16", "f32"]), self.choice([4, 8])
        m, n = self.choice([0, 1, 2, 3, 8, 9, 16, 17]), self.choice([0, 1, 2, 3, 65536, 2**33])
        bias = self.choice([None, (t, [d])])
        wanted = (t, [m, d]), ("i32", [m + 1]), (t, [n, m // 2]), bias, ("f32", [m])
        return self.arrays(*wanted), {}

    def scalars(self):
        integers = map(self.integer, ["bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"])
        ranges = [(-11, 10), (-18, 17), (-26, 17), (-136, 128), (-150, 128)]
        reals = [*(self.real(*each) for each in ranges), self.real(-9, 9) / 3]
        grid = [self.choice([0, 65535, 65536, 2**31, *[2] * 20]) for _ in range(3)]
        return [self.address(), *integers, *reals], {"grid": grid}

    def arithmetic(self):
        other = self.choice([None, self.address(), self.address() + self.choice([1, 2])])
        return [self.address(), other, self.integer("i64"), self.integer("i64")], {}

    def wide(self):
        shift = self.choice([-1, 0, 1, 2, 63, 64])
        return [self.address(), self.integer("u64"), self.integer("u64"), shift], {}

    def passed(self):
        t = self.choice(["i8", "u32", "f16", "f16", "f32"])
        value = self.choice([-129, -128, -1, 0, 127, 128, 70000, 2**32 - 1, 2**32, 0.5])
        generics = {"T": t, "ON": self.random() < 0.5, "MODE": self.choice(["up", "down"])}
        return [self.address(), value], generics

    def split(self):
        n = self.choice([0, 1, 4, 5, 200])
        partial = ("f64", [-(-n // 2), 132]) if n < 5 else ("f32", [-(-n // 8), 132])
        generics = {"SCALE": self.choice([0.5, 2.0] * 4 + [1.5]), "N": self.choice([1, 3])}
        return self.arrays(("f32", [n]), partial), generics

    def menu(self):
        return self.arrays((self.choice(["f32"] * 4 + ["f16"]), [self.choice(range(20))])), {}

    def narrowed(self):
        t, n = self.choice(["f32"] * 4 + ["f16"]), self.choice([3, 4, 5, 8, 9])
        return self.arrays((t, [n]), self.choice([None] * 4 + [(t, [1])])), {}

    def views(self):
        def view(element, shape, strides):
            return self.view(element, shape, strides, 4096 + 2 * self.choice([0, 0, *range(20)]))

        def layout():
            shape = [self.choice([1, 1, 2, 2, 3, 4, 3000]) for _ in range(3)]
            return shape, [self.choice([-9, -2, 1, 2, 4, 6, 16, 50, 12000, 18002]) for _ in shape]

        shape, strides = layout()
        out = view("i16", shape, strides)
        extra = self.choice([None, out, out[::-1], view("i16", shape, strides)])
        return [view("u8", *layout()), out, extra], {}

    def product(self):
        m, n, k = (self.choice([0, 1, 8, 64, 64, 72, 100, 200]) for _ in range(3))
        return self.arrays(("f16", [m, k]), ("f16", [k, n]), ("f16", [m, n])), {}


def for_c(keywords):
    generics = [value for name, value in keywords.items() if name != "grid"]
    return [DTYPE.get(x, x.encode()) if isinstance(x, str) else x for x in generics]


def outcome(call, *arguments, **keywords):
    try:
        return call(*arguments, **keywords), ""
    except tkc.LaunchError as error:
        return None, str(error)


def comparable(message):
    """C and Python print floats and strings differently."""
    return re.sub(r"(must fit `b?f\w+`, but is ).*", r"\1", message).replace("'", "")


@pytest.mark.parametrize(
    "name",
    [
        "shapes",
        "scalars",
        "arithmetic",
        "wide",
        "passed",
        "split",
        "menu",
        "narrowed",
        "views",
        "product",
    ],
)
def test_launches_agree(both, name):
    generate, seen = getattr(Arguments(name), name), Counter()
    for index in range(CALLS):
        arguments, keywords = generate()
        both.driver.launches.clear(), both.device.launches.clear()
        _, expected = outcome(both.python[name], *arguments, **keywords)
        grid = [(ctypes.c_uint32 * 3)(*keywords["grid"])] if "grid" in keywords else []
        status, message = both.c(name, None, *grid, *arguments, *for_c(keywords))
        assert (status, comparable(message)) == (bool(expected), comparable(expected)), index
        assert both.driver.launches == both.device.launches, index
        seen["refused" if expected else "launched" if both.device.launches else "empty"] += 1
    assert min(seen["refused"], seen["launched"]) > CALLS // 10, seen


def test_plans_agree(both):
    generate, planned = Arguments(0).split, 0
    for _ in range(CALLS // 4):
        (x, _), keywords = generate()
        expected, refusal = outcome(both.python.split.plan, x, **keywords)
        plan, partial = Plan(), Tensor(data=256)
        assert both.c("split_plan", plan, x, partial, *for_c(keywords)) == (bool(refusal), refusal)
        if expected:
            constants = plan.constants[: plan.constant_count]
            assert (plan.symbol.decode(), tuple(plan.grid)) == (expected.symbol, expected.grid)
            assert [(c.name.decode(), c.text.decode(), c.value) for c in constants] == [
                (name, str(value), DTYPE.get(value, value))
                for name, value in expected.constants.items()
            ]
            assert tuple(partial.shape[: partial.rank]) == expected.workspaces["partial"]
            assert both.c("split", None, x, partial, *for_c(keywords)) == (0, "")
            planned += 1
    assert planned > CALLS // 10


def test_a_tensor_map_is_encoded_again_only_when_it_changes(both):
    def encodings(rows):
        before, x = both.driver.state.encodings, Tensor(2**50, DTYPE["f16"], 2, (64, 64), (64, 1))
        y = Tensor(2**51, DTYPE["f16"], 2, (rows, 64), (64, 1))
        assert both.c("product", None, y, x, y) == (0, "")
        return both.driver.state.encodings - before

    assert encodings(64) > 0 and encodings(64) == 0 and encodings(128) > 0


@pytest.mark.parametrize(("sm", "kept"), [(90, 2**21), (100, 0), (120, 0)])
def test_on_blackwell_a_faulty_bit_of_a_tensor_map_is_cleared(mapped, tmp_path, sm, kept):
    """The stand-in puts the base in the word that has that bit."""
    manifest, built = mapped
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STAND_IN", library := shutil.copy(built, tmp_path))
        c = Launcher(library, manifest.with_suffix(".h"))
        driver = StandIn(c.library, sizes=lambda symbol: [128])
        driver.state.sm = sm
        assert c("run", None) == (0, "")
    (encoded,) = driver.launches[0][2]
    assert struct.unpack_from("<2Q", encoded)[1] == 2**22 + kept


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    base, extent = expressions(str(2**22 + 2**21), "64")
    entries = [entry(args=[TensorMap("f16", base, (extent,), (), (64,), 0)])]
    path = save(tmp_path_factory.mktemp("mapped"), kernel(entries=entries, name="run"))
    for name, data in c_files([read_artifact(path)], "k").items():
        path.with_name(name).write_bytes(data)
    return path, build_with_stand_in(path.with_suffix(".c"))


@pytest.mark.parametrize(
    ("sm", "kib", "version", "wanted"),
    [
        (120, 227, 13000, "100"),
        (120, 99, 13000, "86"),
        (120, 64, 13000, "86"),
        (100, 227, 13000, "100"),
        (100, 227, 12070, "100"),
        (100, 227, 12060, "of CUDA 12.6, is too old for the sm_100 PTX compiled from `k.tk`"),
    ],
)
def test_binaries_are_chosen_alike(choices, tmp_path, monkeypatch, sm, kib, version, wanted):
    manifest, built = choices
    monkeypatch.setenv("STAND_IN", library := shutil.copy(built, tmp_path))
    c = Launcher(library, manifest.with_suffix(".h"))
    driver = StandIn(c.library, sizes=lambda symbol: [])
    driver.state.sm, driver.state.shared_bytes, driver.state.version = sm, kib * 1024, version
    fake = FakeDriver([sm], kib * 1024, version)
    monkeypatch.setattr("tkc.runtime.driver.open_driver", lambda: CudaDriver(fake))
    if wanted.isdigit():
        tkc.load(manifest).run()
        assert c("run", None) == (0, "")
        assert driver.launches[0][0] == fake.launches[0].symbol == wanted
    else:
        with pytest.raises(tkc.DeviceError, match=wanted) as caught:
            tkc.load(manifest)
        assert c("run", None) == (DEVICE_ERROR, str(caught.value))


@pytest.fixture(scope="module")
def choices(tmp_path_factory):
    """Cubins that need CUDA 13, and PTX that needs 12.7."""
    needs = {80: 160, 86: 96, 100: 200}
    entries = [entry(str(sm), sm, shared_bytes=kib * 1024) for sm, kib in needs.items()]
    entries += [entry(str(sm), sm) for sm in needs]
    options = {"targets": list(map(str, needs)), "ptx": ".version 8.6", "ptxas": "13.0.88"}
    path = save(tmp_path_factory.mktemp("choices"), kernel(entries=entries, name="run"), **options)
    for name, data in c_files([read_artifact(path)], "k").items():
        path.with_name(name).write_bytes(data)
    return path, build_with_stand_in(path.with_suffix(".c"))


def test_the_launcher_for_a_gpu_is_not_the_loaded_stand_in(manifest, both):
    real = ctypes.CDLL(str(build_launcher(manifest.with_suffix(".c"))))
    assert hasattr(both.c.library, "on_launch") and not hasattr(real, "on_launch")


@pytest.mark.gpu
def test_results_agree_on_a_gpu(manifest, rng):
    if (gpu := open_driver().gpu(0)).sm != 90:
        pytest.skip("the kernels are compiled for sm_90")
    c = Launcher(build_launcher(manifest.with_suffix(".c")), manifest.with_suffix(".h"))
    python, arguments = tkc.load(manifest), Arguments(0)

    def result_from_c(call, *arrays):
        """Run on copies, and give the last array."""
        result, room = np.empty_like(arrays[-1]), 2**18
        with gpu.allocation(room * len(arrays)) as memory:
            addresses = range(memory, memory + room * len(arrays), room)
            for address, array in zip(addresses, arrays, strict=True):
                gpu.upload(address, array.ctypes.data, array.nbytes, 0)
            assert call(*map(Tensor.like, arrays, addresses)) == (0, "")
            gpu.download(result.ctypes.data, addresses[-1], result.nbytes, 0)
        return result

    for m, n, k in rng.choice([1, 8, 64, 72, 100, 200], (40, 3)):
        a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((m, k), (k, n)))
        out = np.zeros((m, n), np.float16)
        found = result_from_c(lambda *tensors: c("product", None, *tensors), a, b, out)
        python.product(a, b, out)
        assert np.array_equal(found, out) and np.array_equal(out, a @ b)

    one = (ctypes.c_uint32 * 3)(1, 1, 1)
    for _ in range(100):
        (_, *values), out = arguments.scalars()[0], np.zeros(15)
        if not outcome(python.scalars, out, *values, grid=1)[1]:
            found = result_from_c(
                lambda x, v=values: c("scalars", None, one, x.data, *v), np.ones(15)
            )
            assert np.array_equal(found, out, equal_nan=True)


def described(array, address=None):
    tensor = Tensor.like(array, address)
    return tensor.data, element_name(array.dtype), tensor.shape, tensor.strides


def test_a_launcher_that_knows_only_the_manual_agrees(manifest, both):
    both.driver.enter(1)
    plain, arrays = PlainLauncher(manifest, both.c.library), Arguments(0)
    both.driver.launches.clear(), both.device.launches.clear()
    for size in [64, 100, 200] * 10:
        operands = [arrays.array("f16", [size, size]) for _ in range(3)]
        if any(np.may_share_memory(x, operands[2]) for x in operands[:2]):
            continue
        both.python.product(*operands)
        plain.launch("product", *map(described, operands))
    assert both.driver.launches == both.device.launches
    assert len({symbol for symbol, _, _ in both.driver.launches}) > 1


@pytest.mark.gpu
def test_a_launcher_that_knows_only_the_manual_multiplies(manifest, rng):
    if (gpu := open_driver().gpu(0)).sm != 90:
        pytest.skip("the kernels are compiled for sm_90")
    a, b, c = arrays = rng.integers(-2, 3, (3, 200, 200)).astype(np.float16)
    with gpu.allocation(arrays.nbytes) as memory:
        gpu.upload(memory, arrays.ctypes.data, arrays.nbytes, 0)
        addresses = range(memory, memory + arrays.nbytes, a.nbytes)
        plain = PlainLauncher(manifest, ctypes.CDLL("libcuda.so.1"))
        plain.launch("product", *map(described, arrays, addresses))
        gpu.download(c.ctypes.data, addresses[2], c.nbytes, 0)
    assert np.array_equal(c, a @ b)


def test_the_schema_admits_all_of_this(manifest, capsys):
    jsonschema = pytest.importorskip("jsonschema")
    with pytest.raises(SystemExit):
        main(["where", "schema"])
    schema = json.loads(Path(capsys.readouterr().out.strip()).read_bytes())
    document = yaml.safe_load(manifest.read_bytes())
    jsonschema.validate(document, schema)

    # It describes every key that tkc writes, and requires those that a launcher needs.
    for definition in schema, *schema["$defs"].values():
        if "properties" in definition:
            definition["additionalProperties"] = False
    validator = jsonschema.Draft202012Validator(schema)
    document["kernels"] = {"product": (kernel := document["kernels"]["product"])}
    validator.validate(document)
    first = kernel["entries"][0]
    for part, key in (document, "end"), (first, "grid"), (first["args"][0], "box"):
        value = part.pop(key)
        assert not validator.is_valid(document)
        part[key] = value
