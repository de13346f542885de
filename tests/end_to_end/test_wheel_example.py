"""The wheel of `examples/wheel` holds its compiled kernels, and loads them from where it lands."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tkc

EXAMPLE = Path(__file__).parents[2] / "examples" / "wheel"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that the wheel has been unpacked in."""
    folder = tmp_path_factory.mktemp("wheel")
    project = shutil.copytree(EXAMPLE, folder / "project")
    # As an earlier build would leave it: newer than the source, but from another tkc.
    stale = tkc.compile(project / "kernels.tk", out_dir=project / "build/lib/fastops")
    stale.write_text(stale.read_text().replace(tkc.__version__, "0.1.2", 1))
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=project, check=True)
    shutil.rmtree(project)
    with zipfile.ZipFile(folder / "fastops-1.0-py3-none-any.whl") as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_its_artifacts(site):
    x = np.array([-1, 3], np.float32)
    tkc.load(site / "fastops" / "kernels.yaml", device="sim", sm=90).squared_relu(x, x)
    assert x.tolist() == [0, 9]


def test_it_does_not_send_pip_to_the_stranger_that_has_the_name_tkc():
    settings = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())
    needs = settings["build-system"]["requires"] + settings["project"]["dependencies"]
    assert not [need for need in needs if need.startswith("tkc")]


def test_it_carries_the_runtime_and_asks_for_what_that_needs(site):
    needed = (site / "fastops/_tkc/requirements.txt").read_text().splitlines()[1:]
    settings = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())
    assert settings["project"]["dependencies"] == ["torch", *needed]


@pytest.mark.gpu
def test_the_installed_package_runs(site, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(site)
    import fastops

    x = torch.randn(30, 70, device="cuda").T
    compiled = torch.compile(fastops.squared_relu, fullgraph=True)
    torch.testing.assert_close(compiled(x), x.relu() ** 2)
