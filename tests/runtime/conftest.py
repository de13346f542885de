"""A machine with stand-ins for the driver and for PyTorch, and the real PyTorch."""

import sys

import cuda.bindings
import pytest
from runtime.stand_ins import TORCH, FakeDriver

from tkc.runtime.driver import open_driver


@pytest.fixture
def install(monkeypatch):
    """Make a machine with these GPUs. Afterwards nothing may be left allocated or current."""
    drivers = []

    def install(*sms, **options):
        drivers.append(FakeDriver(sms, **options))
        drivers[-1].sizes = [8, 8, 4, 4]
        monkeypatch.setattr(cuda.bindings, "driver", drivers[-1])
        open_driver.cache_clear()
        return drivers[-1]

    monkeypatch.setitem(sys.modules, "torch", TORCH)
    yield install
    open_driver.cache_clear()
    assert not any(driver.allocations or driver.stack for driver in drivers)


@pytest.fixture
def driver(install):
    return install(90, 90)


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return module
