"""What a call does is stated once, in the launch plan, and every launcher obeys it."""

import sys
from dataclasses import replace

import cuda.bindings
import pytest
from artifact import c_harness
from runtime.stand_ins import TORCH, FakeDriver, Tensor, entry, kernel, save, tensor

import tkc
from tkc.artifact.c import c_files
from tkc.artifact.expressions import parse
from tkc.artifact.plan import _Planner
from tkc.artifact.reader import read_artifact
from tkc.artifact.steps import Check, Let, Show
from tkc.runtime.driver import open_driver

RULES = {
    "early": ("n % 3", lambda n: n % 3),
    "late": ("n % BLOCK", lambda n: n % 5),
}


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(cuda.bindings, "driver", fake := FakeDriver([80]))
    monkeypatch.setitem(sys.modules, "torch", TORCH)
    open_driver.cache_clear()
    yield fake
    open_driver.cache_clear()


def launchers(folder, monkeypatch, entries):
    manifest = save(folder, kernel(tensor("x", "f32", "n"), dimensions="n", entries=entries))
    for name, data in c_files([read_artifact(manifest)], "k").items():
        manifest.with_name(name).write_bytes(data)
    library = c_harness.build_with_stand_in(manifest.with_suffix(".c"))
    monkeypatch.setenv("STAND_IN", str(library))
    return c_harness.Launcher(library, manifest.with_suffix(".h")), tkc.load(manifest).k


def in_c_memory(n):
    return c_harness.Tensor(4096, c_harness.DTYPE["f32"], 1, (n,), (1,))


@pytest.mark.parametrize("phase", RULES)
def test_a_new_check_is_obeyed_by_python_its_stub_and_c(driver, tmp_path, monkeypatch, phase):
    formula, rest = RULES[phase]
    added = Let("rest", parse(formula)), Check(parse("rest < 2"), (Show("rest"), "% is left"))

    usual = getattr(_Planner, phase)
    monkeypatch.setattr(_Planner, phase, lambda self: (*usual(self), *added))
    entries = [entry(constants={"BLOCK": 5})]
    c, python = launchers(tmp_path, monkeypatch, entries)
    python(Tensor(15))
    (stub,) = python._stubs

    for n in range(1, 16):
        in_c = c("k", None, in_c_memory(n))
        assert stub([Tensor(n)], {}, None, None) == (rest(n) < 2)
        if rest(n) < 2:
            assert in_c == (0, "")
            continue
        with pytest.raises(tkc.LaunchError) as caught:
            python(Tensor(n))
        assert in_c[1] == str(caught.value) == f"cannot launch `k`: {rest(n)}% is left"


def test_a_new_rule_of_choice_or_of_launch_is_obeyed_by_all(driver, tmp_path, monkeypatch):
    usual = _Planner.case

    def changed(*arguments):
        first, second = usual(*arguments)
        *checks, launch = second.steps
        last = replace(launch, condition=parse("n % 3"))
        only_even = replace(first, guard=(parse("n % 2 == 0"),))
        return only_even, replace(second, steps=(*checks, last))

    monkeypatch.setattr(_Planner, "case", changed)
    c, python = launchers(tmp_path, monkeypatch, [entry("even"), entry("odd")])
    in_c = c_harness.StandIn(c.library, sizes=lambda symbol: [])
    python(Tensor(2))
    (stub,) = python._stubs
    monkeypatch.setattr(python, "_stubs", [])

    for n in range(1, 13):
        driver.launches.clear(), in_c.launches.clear()
        wanted = ["even"] if n % 2 == 0 else ["odd"] if n % 3 else []
        assert c("k", None, in_c_memory(n)) == (0, "")
        assert [launch[0] for launch in in_c.launches] == wanted
        python(Tensor(n))
        assert stub([Tensor(n)], {}, None, None) == bool(wanted)
        assert [launch.symbol for launch in driver.launches] == wanted + wanted
