"""Machines with AMD's GPUs."""

import shutil

import pytest
from runtime.hip.machine import Machine, build_stand_in, compile_disguised

from tkc.runtime import hip


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    library = tmp_path_factory.mktemp("hip") / "libamdhip64.so.6"
    return build_stand_in(library)  # with no soname, so no other test can come upon it


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return compile_disguised(tmp_path_factory.mktemp("k"), "gfx942", "gfx1100", "sm_80")


@pytest.fixture
def install_hip(stand_in, manifest, tmp_path, monkeypatch):
    """Afterwards nothing may have faulted, leaked, or been left for the next caller to find."""
    machines = []

    def install_hip(*archs):
        path = shutil.copy(stand_in, tmp_path / "hip.so")  # a copy starts afresh
        machines.append(machine := Machine(path, manifest, *archs))
        monkeypatch.setenv("STAND_IN_HIP", str(path))
        monkeypatch.setattr(hip, "_find_library", lambda: machine.library)
        hip.open_hip.cache_clear()
        return machine

    yield install_hip
    hip.open_hip.cache_clear()
    for machine in machines:
        assert not machine.failures, machine.failures[0]
        assert machine.allocations.keys() == machine.lent
        assert (machine.state.last_error, machine.state.events, machine.current_gpu) == (0, 0, 0)
