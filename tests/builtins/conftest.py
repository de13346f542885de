import numpy as np
import pytest

NVIDIA_DEVICES = ("interpret", "sim", "cuda")


@pytest.fixture(autouse=True)
def quiet_numpy():
    """The references overflow and make NaNs on purpose."""
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def only_nvidia(request):
    """For clusters and inline PTX, which other vendors' targets refuse."""
    if "device" in request.fixturenames and request.getfixturevalue("device") not in NVIDIA_DEVICES:
        pytest.skip("only NVIDIA's GPUs have this")
