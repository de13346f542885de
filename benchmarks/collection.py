"""A published collection of Triton kernels, fetched when a script needs it."""

import argparse
import subprocess
import sys
import zipfile
from pathlib import Path

REQUIREMENT = "liger-kernel==0.8.7"


def add_wheel_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wheel", type=Path, help=f"a wheel on disk; default: fetch {REQUIREMENT}")


def unpack(wheel: Path | None, folder: Path, requirement: str = REQUIREMENT) -> Path:
    """The folder that holds the wheel's packages. Nothing is installed."""
    if wheel is None:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*download, "--only-binary=:all:", "-d", folder, requirement], check=True)
        (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "packages")
    return folder / "packages"
