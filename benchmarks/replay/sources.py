"""The libraries' code. Each piece is downloaded once, into a folder of its own."""

import hashlib
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from benchmarks.collection import REQUIREMENT, unpack

TRITON_FILES = "https://raw.githubusercontent.com/triton-lang/triton"


@dataclass(frozen=True)
class Wheel:
    requirement: str

    @property
    def name(self) -> str:
        return self.requirement.replace("==", "-")

    def download(self, scratch: Path) -> Path:
        return unpack(None, scratch, self.requirement)


@dataclass(frozen=True)
class Tutorial:
    """One of Triton's tutorials, which are in no package."""

    name: str
    commit: str
    sha256: str

    def download(self, scratch: Path) -> Path:
        url = f"{TRITON_FILES}/{self.commit}/python/tutorials/{self.name}.py"
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise OSError(f"{url} does not have the expected SHA-256")
        (folder := scratch / self.name).mkdir()
        (folder / f"{self.name}.py").write_bytes(content)
        return folder


Source = Wheel | Tutorial

EINOPS = Wheel("einops==0.8.2")
FLA = Wheel("fla-core==0.6.0")
OLD_FLA = Wheel("fla-core==0.4.2")
LIGER = Wheel(REQUIREMENT)

_TRITON_3_6 = "5c846f015d9cfbe94480fea890545888ea33b827"
_WITH_BLOCK_POINTERS = "de1aad23b118e41cf64f75c4a0e1143e69d9edd1"  # and with descriptors too
MATMUL = Tutorial(
    "03-matrix-multiplication",
    _TRITON_3_6,
    "f88a9506694c58d483ad3cdb4aa672c23df0300803bcfaca13b9396184825008",
)
LAYER_NORM = Tutorial(
    "05-layer-norm",
    _TRITON_3_6,
    "31cda7bf7bb9b637ea662b789188d37ff5981c3973626d4e2a293db633f3bb87",
)
ATTENTION = Tutorial(
    "06-fused-attention",
    _WITH_BLOCK_POINTERS,
    "e37413c76db704433e0bd2ee72bfd41dcedef3f8725d5905f2a7449cc6eb8230",
)
GROUPED_MATMUL = Tutorial(
    "08-grouped-gemm",
    _TRITON_3_6,
    "16647534382b116fda2a034acef5fb59bba8d803df56863596f4bc7b444abb16",
)
PERSISTENT_MATMUL = Tutorial(
    "09-persistent-matmul",
    _TRITON_3_6,
    "26b19072955dd4472f9821d68c97943f625137f89850be1c5d9451cae3011aa3",
)


def fetch(source: Source, cache: Path) -> Path:
    """The folder in `cache` that holds `source`. It appears only when it is whole."""
    folder = cache / source.name
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            source.download(Path(scratch)).rename(folder)
    return folder
