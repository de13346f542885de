"""What tkc compiles for a case: one kernel of an example, through the `tkc compile` command."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
COMPILE_SECONDS = 120
OPTION_FLAGS = {"num_warps": "--num-warps", "num_stages": "--num-stages"}


@dataclass(frozen=True)
class Build:
    file: Path
    kernel: str
    settings: tuple[tuple[str, str], ...]  # generics, tunables and options
    sm: int | None = None  # None: the target of the whole run
    environment: tuple[tuple[str, str], ...] = ()  # the compiler's, such as another PYTHONPATH
    fast_only: bool = False


@dataclass(frozen=True)
class Artifact:
    manifest: Path | None  # None: the build failed
    messages: str  # the compiler's errors or warnings


@dataclass(frozen=True)
class Trial:
    """An extra contender, written as `matmul: BM=128 num_warps=8`."""

    word: str
    changes: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str) -> "Trial":
        word, _, rest = text.partition(":")
        pairs = [item.partition("=") for item in rest.split()]
        if not pairs or not all(name and value for name, _, value in pairs):
            raise ValueError(f"expected `WORD: NAME=VALUE...`, got `{text}`")
        return cls(word.strip(), tuple((name, value) for name, _, value in pairs))

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.changes)

    def apply(self, build: Build) -> Build:
        changes = dict(self.changes)
        if "file" in changes:
            file = Path(changes.pop("file"))
            build = replace(build, file=file if file.exists() else EXAMPLES / file)
        if "kernel" in changes:
            build = replace(build, kernel=changes.pop("kernel"))
        return replace(build, settings=tuple((dict(build.settings) | changes).items()))


def example(stem: str, kernel: str = "", *, sm: int | None = None, **settings: object) -> Build:
    pairs = tuple((name, str(value)) for name, value in settings.items())
    return Build(EXAMPLES / f"{stem}.tk", kernel or stem, pairs, sm)


def compile_build(build: Build, default_sm: int | str, out_dir: Path) -> Artifact:
    command = [sys.executable, "-m", "tkc", "compile", str(build.file), "--kernel", build.kernel]
    command += ["--sm", str(build.sm or default_sm), "-o", str(out_dir)]
    if build.fast_only:
        command.append("--fast-only")
    for name, value in build.settings:
        command += (
            [OPTION_FLAGS[name], value] if name in OPTION_FLAGS else ["-D", f"{name}={value}"]
        )
    environment = os.environ | dict(build.environment)
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=COMPILE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return Artifact(None, f"still compiling after {COMPILE_SECONDS} s")
    if done.returncode != 0:
        return Artifact(None, done.stderr.strip() or f"exit status {done.returncode}")
    return Artifact(out_dir / f"{build.file.stem}.yaml", done.stderr.strip())
