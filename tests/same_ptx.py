"""Check that a refactoring changes no generated code.

    python tests/same_ptx.py main                   every example and 200 fuzzed kernels
    python tests/same_ptx.py main softmax 7 15      only these examples and seeds

Each is compiled for sm_80 and sm_90, by this tree and by the given commit. What a commit gave is
kept, so only the first run pays for both. Where the two differ, both files are left for `diff`.
"""

import argparse
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuzz.generator import generate

ROOT = Path(__file__).resolve().parent.parent
TARGETS = (80, 90)
SEEDS = 200


def sources(names):
    texts = {path.stem: path.read_text() for path in sorted(ROOT.glob("examples/*.tk"))}
    names = names or [*texts, *map(str, range(SEEDS))]
    return {name: generate(int(name)).source if name.isdigit() else texts[name] for name in names}


def check_out(revision, cache):
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=ROOT, check=True, capture_output=True).stdout

    folder = cache / git("rev-parse", f"{revision}^{{commit}}").decode().strip()
    if not (folder / "tkc").exists():
        with tarfile.open(fileobj=io.BytesIO(git("archive", revision, "tkc"))) as archive:
            archive.extractall(folder, filter="data")
    return folder


def compiled(tree, source, sm):
    """The PTX, or else the message with which the compiler refuses."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.tk").write_text(source)
        command = [sys.executable, "-m", "tkc", "compile", "kernel.tk", "--sm", str(sm), "-j", "1"]
        environment = os.environ | {"PYTHONPATH": str(tree), "TKC_CACHE_MB": "0"}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            return f"refused: {done.stderr.splitlines()[0]}\n"
        return Path(folder, f"kernel.sm_{sm}.ptx").read_text()


def compare(base, name, source, sm):
    before = base / f"{name}.{hashlib.sha256(source.encode()).hexdigest()[:8]}.sm_{sm}.ptx"
    if not before.exists():
        before.write_text(compiled(base, source, sm))
    if (now := compiled(ROOT, source, sm)) == before.read_text():
        return "refused by both" if now.startswith("refused") else "same"
    (after := before.with_suffix(".now.ptx")).write_text(now)
    print(f"diff {before} {after}", flush=True)
    return "different"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("revision")
    parser.add_argument("names", nargs="*", help="stems of examples, and seeds")
    parser.add_argument("-j", "--jobs", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=ROOT / "build" / "same-ptx")
    options = parser.parse_args()

    base = check_out(options.revision, options.cache.resolve())
    cases = [(name, text, sm) for name, text in sources(options.names).items() for sm in TARGETS]
    with ThreadPoolExecutor(options.jobs) as threads:
        outcomes = list(threads.map(lambda case: compare(base, *case), cases))
    print(", ".join(f"{outcomes.count(each)} {each}" for each in sorted(set(outcomes))))
    return "different" in outcomes


if __name__ == "__main__":
    sys.exit(main())
