"""Code that is known to run on Blackwell must give its right result here, and fail once broken."""

import random

import pytest
from simulator.calibration.trial import conforming
from simulator.planted import missed_faults
from simulator.watch import FORMS, calibrated_forms

full = pytest.mark.full


def cases_of(source):
    if source in ("triton", "gluon"):
        pytest.importorskip("triton")
    return list(pytest.importorskip(f"simulator.calibration.{source}_cases").cases())


@full
@pytest.mark.parametrize("source", ["triton", "gluon", "cute", "cutlass"])
def test_every_case_and_the_forms_that_they_cover(source, bless):
    forms, path = set(), FORMS / f"{source}.txt"
    for seed, case in enumerate(cases_of(source)):
        print(case)
        trial = case.trial()
        forms |= trial.run() | trial.run(shuffle=seed)
    if bless:
        path.write_text("".join(f"{form}\n" for form in sorted(forms)))
    assert forms == set(path.read_text().splitlines())


@pytest.mark.parametrize("source", ["triton", "gluon"])
def test_some_cases(source):
    for seed, case in enumerate(random.Random(0).sample(cases_of(source), 8)):
        print(case)
        assert case.trial().run(shuffle=seed) <= calibrated_forms()


def planted(source, name, harmless=None, marks=full):
    return pytest.param(source, name, [harmless] if harmless else [], marks=marks, id=name)


DEAD_STORE = "st to the next column"  # its only `st` is of zeros that the first product ignores
SPARE_COLUMNS = "half the columns"  # it takes all 512, and uses 256


@pytest.mark.parametrize(
    ("source", "name", "harmless"),
    [
        planted("gluon", "product(types=(bf16,bf16,f32),tile=(128,32,64),spans=(None", marks=()),
        planted("triton", "scaled(types=(e4m3,e4m3),tile=(128,32,128))", marks=()),
        planted("triton", "scaled(types=(e4m3,e4m3),tile=(128,128,128),tiles=True)", DEAD_STORE),
        planted("triton", "matmul(types=(tf32,tf32,f32),tile=(64,64,64),ta=False,tb=True)"),
        planted("triton", "persistent(types=(f16,f16,f32),tile=(128,64,64),roles=True", DEAD_STORE),
        planted("triton", "attention(element=f16,tile=(128,64,64),roles=False)"),
        planted("triton", "attention(element=f16,tile=(128,64,64),roles=True)"),
        planted("cutlass", "gemm(element=f16", SPARE_COLUMNS),
        planted("cutlass", "gemm(element=e4m3"),
    ],
)
def test_planted_faults_are_caught(source, name, harmless):
    trial = next(case for case in cases_of(source) if str(case).startswith(name)).trial()
    assert missed_faults(conforming(trial.ptx), trial.run) == harmless
