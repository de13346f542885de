"""How large a shipped model's code is, and how soon it answers, beside `torch.compile`.

    python -m benchmarks.first_token

It needs a GPU and a C compiler. Both run two layers of the 1B shape on a prompt of one token, in a
fresh process, from its start to the first token, less the time that they spend on the weights.
`torch.compile` has its default settings, and compiles one layer for all. It runs with an empty
cache, and then with the cache that it left.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from benchmarks import decoder
from examples.llama import llama

SHAPE = decoder.MODELS["1B"]._replace(layers=2, vocabulary=8192, context=1)
PEER = f"""
import os, time, torch
from benchmarks.decoder import *
torch.set_default_device("cuda")
torch.set_grad_enabled(False)
tokens, start = torch.ones(1, dtype=torch.int32), time.perf_counter()
model, caches = Model({SHAPE}), random_caches({SHAPE}, 1)
torch.cuda.synchronize()
print(time.perf_counter() - start, "s of making weights", flush=True)
parts = tuple(torch.compile(part, dynamic=False) for part in (torch_layer, torch_head))
print("first token", int(torch_step(model, tokens, caches, parts).argmax()), flush=True)
"""


def time_to_first_token(*command: str | Path, **environment: str) -> float:
    """Until it prints "first token", less the seconds that it says it gave to the weights."""
    start, said = time.perf_counter(), ""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, env=os.environ | environment, **streams) as process:
        while "first token" not in said and (line := process.stdout.readline()):
            said += line
        seconds = time.perf_counter() - start
        said += process.stdout.read()
    if process.returncode:
        raise SystemExit(said)
    return seconds - float(re.findall(r"(\S+) s of \w+ weights", said)[0])


def installed_bytes() -> int:
    """Of PyTorch, Triton and NVIDIA's libraries."""
    wanted = re.compile(r"torch$|triton$|nvidia")
    packages = (each for each in metadata.distributions() if wanted.match(each.name))
    files = {Path(file.locate()) for package in packages for file in package.files or ()}
    return sum(file.stat().st_size for file in files if file.exists())


def main(folder: Path) -> None:
    make = ["make", "-s", "-C", llama.SOURCE.parent, f"TKC_OUT={folder}", "TARGET=native"]
    subprocess.run([*make, folder / "llama"], check=True)
    with (folder / "weights").open("wb") as file:
        llama.export(decoder.Model(SHAPE).arranged(), decoder.EPS, file)
    seconds = time_to_first_token(folder / "llama", folder / "weights", "1")
    print(f"C: {(folder / 'llama').stat().st_size / 1e6:.1f} MB, {seconds:.2f} s", flush=True)
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    cold, warm = (time_to_first_token(sys.executable, "-c", PEER, **cache) for _ in range(2))
    print(f"torch.compile: {installed_bytes() / 1e6:.0f} MB, {cold:.1f} s, or {warm:.1f} s cached")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
