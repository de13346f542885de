"""A stub must do just what the long way does, or decline."""

import random
from collections import Counter

import pytest
from runtime.stand_ins import Tensor, entry, expressions, kernel, save, tensor

import tkc
from tkc.artifact.manifest import Parameter, TensorMap

TILES = TensorMap("f16", *expressions("x.ptr"), expressions("n", "m"), expressions("32"), (8, 8), 0)
ARGUMENTS = [
    "ptr x.ptr", "ptr out.ptr", "ptr bias.ptr", "ptr p", "i64 x.strides[0]", "i64 out.strides[0]",
    "i64 out.strides[1]", "i32 m * n - step", "i8 step", "f16 gain", "bf16 shift", "bool flag",
    "i64 step * 1152921504606846976 + (m // step if step else next_power_of_2(n)) % 3",
]  # fmt: skip
SIZES = [8, 8, 8, 8, 8, 8, 8, 4, 1, 2, 2, 1, 8]


def entries(element, absent, mode):
    case = {"generics": {"T": element, "MODE": mode}, "absent": absent, "args": ARGUMENTS}
    name = f"{element}_{len(absent)}_{mode}"
    aligned = ["x.ptr % 16 == 0", "(step % 2 == 0 or m < 3) and n != 5"]
    return [
        entry(f"{name}_huge", constants={"B": 2}, shared_bytes=1 << 20, **case),
        entry(
            f"{name}_fast",
            when=aligned,
            grid=("cdiv(m, 4)", "n - 1", 1),
            constants={"B": 2},
            **case | {"args": [*ARGUMENTS, TILES]},
        ),
        entry(
            name,
            when=["12 // (step + 1) > 1"],
            grid=(1, "step * 9000", 1),
            constants={"B": 3},
            **case,
        ),
    ]


SPEC = kernel(
    tensor("x", "T", "m", "n"),
    tensor("out", "T", "m + 1", "n", strided=True, written=True),
    tensor("bias", "f32", "n * B", optional=True),
    Parameter("p", "pointer", "i32"),
    Parameter("step", "scalar", "i8"),
    Parameter("gain", "scalar", "f16", default=0.1),
    Parameter("shift", "scalar", "bf16", default=0.0),
    Parameter("flag", "scalar", "bool", default=False),
    dimensions="m n",
    generics={"T": ("f16", "f32"), "MODE": (1, 2)},
    entries=[
        each
        for element in ("f16", "f32")
        for absent in ((), ("bias",))
        for mode in (1, 2)
        for each in entries(element, absent, mode)
    ],
)


def random_call(rng, gpus):
    def mostly(usual, *others):
        return rng.choice(others) if rng.random() < 0.03 else usual

    def array(dtype, *shape):
        shape = mostly(shape, shape[1:], (*shape[:-1], shape[-1] + 1), (1 << 31, *shape[1:]))
        dense = [7, 1][-len(shape) :][: len(shape)] or [1]
        return Tensor(
            *shape,
            address=rng.randrange(1, 1 << 40) * 16 + mostly(rng.choice([0, 0, 0, 4]), 1, 2),
            dtype=mostly(dtype, "float32", "int32"),
            gpu=mostly(0, gpus - 1, -1),
            strides=tuple(mostly(step, 0, 3) for step in dense),
        )

    dtype = rng.choice(["float16", "float32"])
    m, n = mostly(rng.randrange(1, 9), 0), mostly(rng.randrange(1, 7), 0)
    args = [
        array(dtype, m, n),
        array(dtype, m + 1, n),
        rng.choice([None, array("float32", n * rng.choice([2, 3]))]),
        rng.choice([array("int32", mostly(4, 0)), mostly(4096, 2, -4, 1 << 64)]),
        mostly(rng.randrange(-2, 9), 128, -129, 1.0, None),
    ]
    named = {"MODE": mostly(1, 2, True, 3), "stream": mostly(None, 5, "x"), "grid": mostly(None, 1)}
    if rng.random() < 0.5:
        numbers = [-0.0, 65519.9, 65520.0, 1e39, float("inf"), 3, 10**400]
        named |= {name: mostly(rng.uniform(-9, 9), *numbers) for name in ("gain", "shift")}
        named["flag"] = mostly(True, False, 1, 2)
    return args, named


@pytest.mark.parametrize("gpus", [1, 2])
def test_stubs_agree_with_the_long_way(install, tmp_path, monkeypatch, gpus):
    driver = install(*[90] * gpus)
    manifest, rng = save(tmp_path, SPEC), random.Random(0)
    quick, slow = tkc.load(manifest).k, tkc.load(manifest).k
    monkeypatch.setattr(slow, "_learn", lambda *_: None)
    driver.sizes = SIZES

    def outcome(k, args, named):
        driver.launches.clear()
        try:
            k(*args, **named)
        except tkc.LaunchError as error:
            return str(error)
        return [vars(launch) | {"addresses": None} for launch in driver.launches]

    launched = 0
    for _ in range(3000):
        call = random_call(rng, gpus)
        wanted = outcome(slow, *call)
        assert outcome(quick, *call) == wanted
        launched += isinstance(wanted, list) and len(wanted)
    # Only the long way remembers what it prepared, so most launches took a stub.
    assert len(quick._prepared) < len(slow._prepared) - launched * 0.7 and launched > 400


def test_stubs_refuse_the_same_overlaps(driver, tmp_path, monkeypatch):
    spec = kernel(
        tensor("x", "f32", "m", "n"),
        tensor("out", "f32", "m", "n", strided=True, written=True),
        Parameter("p", "pointer", "f16", written=True),
        dimensions="m n",
        may_overlap=False,
    )
    manifest, rng, driver.sizes = save(tmp_path, spec), random.Random(0), []
    quick, slow = tkc.load(manifest).k, tkc.load(manifest).k
    monkeypatch.setattr(slow, "_learn", lambda *_: None)

    def outcome(k, layouts):
        tensors = [Tensor(*shape, **rest) for shape, rest in layouts]
        try:
            k(*tensors)
        except tkc.LaunchError as error:
            return str(error)
        assert [each._version for each in tensors] == [0, 1, 1]
        return "launched"

    seen = Counter()
    for _ in range(2000):
        m, n = rng.randint(1, 3), rng.randint(1, 3)
        layouts = [
            (
                (m, n),
                {
                    "address": rng.choice([0, *range(4096, 4096 + 160, 4)]),
                    "strides": (rng.choice([n, n, n, 6, 6, 2, 1]), rng.choice(steps)),
                    "dtype": dtype,
                },
            )
            for dtype, steps in [("float32", [1]), ("float32", [1, 1, 3]), ("float16", [1, 1, 2])]
        ]
        seen[wanted := outcome(slow, layouts)] += 1
        assert outcome(quick, layouts) == wanted, layouts
    assert len(quick._prepared) == 1 and seen["launched"] > 500
    assert sum(count for text, count in seen.items() if "overlaps" in text) > 200


def test_a_stub_takes_the_callers_grid_and_fresh_tensor_maps(driver, tmp_path):
    entries = [entry(grid=None, args=[TILES])]
    spec = kernel(tensor("x", "f16", "m", "n"), dimensions="m n", entries=entries)
    k, driver.sizes = tkc.load(save(tmp_path, spec)).k, [128]
    for index, grid in enumerate([1, (2, 3), 0, 4], 1):
        k(Tensor(index, 16, dtype="float16", address=256 * index), grid=grid)
    assert [launch.grid for launch in driver.launches] == [(1, 1, 1), (2, 3, 1), (4, 1, 1)]
    assert [each[1:3] for each in driver.maps] == [[256, [16, 1]], [512, [16, 2]], [1024, [16, 4]]]
    assert [launch.params for launch in driver.launches] == [[bytes([n]) * 128] for n in (1, 2, 3)]
    with pytest.raises(tkc.LaunchError, match="must pass `grid=`"):
        k(Tensor(1, 16, dtype="float16"))


def test_a_stub_chooses_by_the_callers_grid(driver, tmp_path):
    entries = [entry("small", grid=None, when=["grid[1] <= 2"]), entry("any", grid=None)]
    k = tkc.load(save(tmp_path, kernel(tensor("x", "f32", "n"), dimensions="n", entries=entries))).k
    driver.sizes = []
    for rows in 1, 2, 3, 2:
        k(Tensor(4), grid=(5, rows))
    assert [launch.symbol for launch in driver.launches] == ["small", "small", "any", "small"]
    assert len(k._prepared) == 1


def test_a_stub_tries_the_cheapest_entry_first(driver, tmp_path):
    fixed, rising = expressions("10", "n")
    entries = [
        entry("fixed", cost=fixed),
        entry("rising_even", cost=rising, when=["n % 2 == 0"]),
        entry("rising", cost=rising, when=["n != 5"]),
        entry("tuned", when=["n == 3"]),
    ]
    k = tkc.load(save(tmp_path, kernel(tensor("x", "f32", "n"), dimensions="n", entries=entries))).k
    driver.sizes = []
    wanted = {1: "rising", 2: "rising_even", 3: "tuned", 5: "fixed", 10: "fixed", 11: "fixed"}
    for n in wanted:
        k(Tensor(n))
    assert [launch.symbol for launch in driver.launches] == list(wanted.values())
    assert len(k._prepared) == 1


def test_no_text_of_the_manifest_is_in_a_stub(driver, tmp_path):
    spec = kernel(
        tensor("secret", "f32", "length"),
        dimensions="length",
        entries=[entry(when=["length % 12345 != 0"], args=["ptr secret.ptr"])],
    )
    k, driver.sizes = tkc.load(save(tmp_path, spec)).k, [8]
    k(secret=Tensor(4))
    (code,) = (stub.__code__ for stub in k._stubs)
    assert not {"secret", "length", 12345} & {*code.co_names, *code.co_varnames, *code.co_consts}


def test_a_stub_holds_to_the_generic_that_an_extent_gave(driver, tmp_path):
    entries = [entry(f"d{d}", generics={"D": d}, args=["i32 D"]) for d in (4, 8)]
    spec = kernel(tensor("x", "f32", "D + 1"), generics={"D": (4, 8)}, entries=entries)
    k, driver.sizes = tkc.load(save(tmp_path, spec)).k, [4]
    for index, d in enumerate([4, 8, 4, 8], 1):
        k(Tensor(d + 1, address=256 * index))
        assert (driver.launches[-1].symbol, driver.launches[-1].params[0][0]) == (f"d{d}", d)
    assert len(k._stubs) == len(k._prepared) == 2
    with pytest.raises(tkc.LaunchError, match="gives `D` = 6"):
        k(Tensor(7))
