"""Time cold compiler processes: tkc against Triton, and tkc against itself on ten times the input.

    python benchmarks/compile_time.py                     everything
    python benchmarks/compile_time.py matmul statements   the rows whose titles contain either word

No GPU is needed. Triton must be importable, unless only the rows about growth are chosen.

Each figure is one whole process, `ptxas` included: its CPU time, and the peak resident memory of
its largest member. Both compilers start with no kernel in their caches, and with their Python
bytecode cached, as after `pip install`. Triton imports no PyTorch. The contenders of a row take
turns, and a ratio is the median over those turns. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from builds import EXAMPLES

TRITON_COMPILE = Path(__file__).resolve().with_name("triton_compile.py")
VARIANT = re.compile(r"^variant .*(\n[ )].*)*", re.MULTILINE)  # with the lines that continue it
MEMORY_LIMIT = 300  # megabytes
GROWTH, GROWTH_LIMIT = 10, 12


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


Process = Callable[[], Cost]


@dataclass(frozen=True, kw_only=True)
class Race:
    """One kernel, as both compilers have it, with the same blocks, warps and stages."""

    kernel: str
    sm: int
    target: float  # how many times faster tkc is to be
    tunables: dict[str, object]
    options: dict[str, int]
    types: dict[str, str]  # of Triton's arguments
    generics: dict[str, str] = field(default_factory=dict)  # tkc's
    constants: dict[str, int] = field(default_factory=dict)  # Triton's

    @property
    def title(self) -> str:
        return f"{self.kernel} sm_{self.sm}"


def add(sm: int) -> Race:
    return Race(
        kernel="add",
        sm=sm,
        target=2,
        tunables={"BLOCK": 1024},
        options={"num_warps": 8},
        types={"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32"},
    )


def softmax(sm: int) -> Race:
    return Race(
        kernel="softmax",
        sm=sm,
        target=2,
        tunables={"BLOCK": 4096},
        options={"num_warps": 8},
        types={"x": "*fp16", "out": "*fp16", "cols": "i32"},
        generics={"T": "f16"},
    )


def matmul(sm: int, columns: int, warps: int) -> Race:
    return Race(
        kernel="matmul",
        sm=sm,
        target=1.5,
        tunables={"BM": 128, "BN": columns, "BK": 64},
        options={"num_warps": warps, "num_stages": 3},
        types=dict.fromkeys("abc", "*fp16") | dict.fromkeys(["M", "N", "K", "b_step_k"], "i32"),
        generics={"T": "f16"},
        constants={"b_step_n": 1},
    )


def attention(sm: int) -> Race:
    rows = {"q": 128, "k": 64, "v": 64, "out": 128}
    descriptors = {name: f"tensordesc<fp16[{count},128]>" for name, count in rows.items()}
    return Race(
        kernel="attention",
        sm=sm,
        target=1.5,
        tunables={"D": 128, "BM": 128, "BN": 64, "CAUSAL": True},
        options={"num_warps": 8, "num_stages": 2},
        types=descriptors | {"seq": "i32", "scale": "fp32"},
        generics={"T": "f16"},
    )


RACES = [
    add(90),
    softmax(90),
    matmul(80, columns=128, warps=4),
    matmul(90, columns=256, warps=8),
    attention(80),
    attention(90),
]


def many_statements(count: int) -> str:
    """A kernel in which every statement is live, and no two are the same."""
    steps = [
        "v = v * {n}.5 + load(x[{n}, i : i + 1024])",
        "v = where(v > {n}.0, v * 0.5, exp2(v))",
        "v = v - max(v) * {n}.25",
        "store(out[{n}, i : i + 1024], v)",
    ]
    lines = [
        "kernel grown(x: f32[rows, n], out: f32[rows, n]):",
        "grid(cdiv(n, 1024))",
        "i = program_id(0) * 1024",
        "v = zeros((1024,), f32)",
        *(steps[n % len(steps)].format(n=n) for n in range(count)),
    ]
    return "\n    ".join(lines) + "\n"


def many_variants(count: int) -> str:
    """A file of `count` variants, which cost the same and share no code."""
    lines = [
        "kernel grown(x: f16[rows, cols], out: f16[rows, cols], SCALE: const = 1):",
        "    grid(rows)",
        "    v = load(x[program_id(0), :4096], other=-inf).to(f32) * SCALE",
        "    e = exp(v - max(v))",
        "    store(out[program_id(0), :4096], e / sum(e))",
        *(f"variant grown(SCALE={n + 2}) if rows <= {n + 1}" for n in range(count - 1)),
    ]
    return "\n".join(lines) + "\n"


# What grows, how to write it, and how many the smaller file has.
GROWTHS = {"statements": (many_statements, 100), "variants": (many_variants, 10)}


class Bench:
    """Starts the processes, which keep everything that they write in one folder."""

    def __init__(self, folder: Path, rounds: int) -> None:
        self.folder, self.rounds = folder, rounds
        self.environment = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
        self.environment["XDG_CACHE_HOME"] = str(folder / "cache")
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def take_turns(self, *processes: Process) -> list[tuple[Cost, ...]]:
        """The costs of each round. One more, which is not counted, caches the bytecode."""
        return [tuple(run() for run in processes) for _ in range(1 + self.rounds)][1:]

    def tkc(self, source: str, flags: Sequence[str], entries: int) -> Cost:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (file := folder / "kernel.tk").write_text(source)
        shutil.rmtree(self.folder / "cache/tkc/builds", ignore_errors=True)
        cost = self._measure("-m", "tkc", "compile", file, "--fast-only", "-o", folder, *flags)
        found = sum(ptx.read_text().count(".entry ") for ptx in folder.glob("*.ptx"))
        if found != entries:
            sys.exit(f"tkc compiled {found} entries, where {entries} were to be timed")
        return cost

    def triton(self, race: Race) -> Cost:
        request = {
            "kernel": race.kernel,
            "sm": race.sm,
            "types": race.types,
            "constants": race.tunables | race.constants,
            "options": race.options,
        }
        cache = tempfile.mkdtemp(dir=self.folder)
        return self._measure(TRITON_COMPILE, json.dumps(request), TRITON_CACHE_DIR=cache)

    def _measure(self, *arguments: str | Path, **variables: str) -> Cost:
        with subprocess.Popen(
            [sys.executable, *arguments], env=self.environment | variables, stderr=subprocess.PIPE
        ) as process:
            said = process.stderr.read().decode()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"`{' '.join(map(str, arguments))}` failed:\n{said}")
        return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def run_race(bench: Bench, race: Race) -> bool:
    # Without its `variant` lines, an example has one fast entry for each choice of generics.
    source = VARIANT.sub("", (EXAMPLES / f"{race.kernel}.tk").read_text())
    source += f"\nvariant {race.kernel}()\n"  # which takes the place of a library's lines
    flags = [f"--sm={race.sm}", f"--kernel={race.kernel}"]
    flags += [f"-D{name}={value}" for name, value in (race.generics | race.tunables).items()]
    flags += [f"--{name.replace('_', '-')}={value}" for name, value in race.options.items()]
    rounds = bench.take_turns(partial(bench.tkc, source, flags, 1), partial(bench.triton, race))
    ours, theirs = map(typical, zip(*rounds, strict=True))
    speedup = statistics.median(triton.seconds / tkc.seconds for tkc, triton in rounds)
    met = speedup >= race.target and ours.megabytes < MEMORY_LIMIT
    target = f"{race.target}x, under {MEMORY_LIMIT} MB"
    print(row(race.title, ours, theirs, f"{speedup:.2f}x faster", target, met))
    return met


def run_growth(bench: Bench, title: str) -> bool:
    """Starting up hides growth, so the target is held to what a file costs beyond the smallest."""
    write, count = GROWTHS[title]

    def process(size: int) -> Process:
        flags = ["--sm=90", "-j1"]  # the time of a worker's LLVM would not be counted
        return partial(bench.tkc, write(size), flags, size if title == "variants" else 1)

    rounds = bench.take_turns(process(1), process(count), process(GROWTH * count))
    _, small, large = map(typical, zip(*rounds, strict=True))
    whole = statistics.median(more.seconds / few.seconds for _, few, more in rounds)
    beyond = statistics.median(
        seconds_each(more, one, GROWTH * count) / seconds_each(few, one, count) * GROWTH
        for one, few, more in rounds
    )
    memory = large.megabytes / small.megabytes
    met = max(whole, beyond, memory) <= GROWTH_LIMIT
    found = f"time {whole:.1f}x ({beyond:.1f}x after start-up), memory {memory:.1f}x"
    print(row(f"{count} {title}", small, large, found, f"{GROWTH_LIMIT}x", met))
    return met


def seconds_each(cost: Cost, of_one: Cost, count: int) -> float:
    return (cost.seconds - of_one.seconds) / (count - 1)


def typical(costs: Iterable[Cost]) -> Cost:
    seconds, megabytes = zip(*((cost.seconds, cost.megabytes) for cost in costs), strict=True)
    return Cost(statistics.median(seconds), max(megabytes))


def row(title: str, left: Cost, right: Cost, found: str, target: str, met: bool) -> str:
    costs = "".join(f"{x.seconds * 1000:8.0f} ms{x.megabytes:5.0f} MB" for x in (left, right))
    return f"{title:16}{costs}   {found}; {'meets' if met else 'MISSES'} {target}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD", help="run the rows with any of these")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="turns (default: 5)")
    arguments = parser.parse_args()

    def is_chosen(title: str) -> bool:
        return not arguments.words or any(word in title for word in arguments.words)

    races = [race for race in RACES if is_chosen(race.title)]
    growths = [title for title in GROWTHS if is_chosen(title)]
    if not (races or growths) or arguments.rounds < 1:
        parser.error("that leaves nothing to time")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.rounds)
        if races:
            print(f"{'':16}{'tkc':>19}{'Triton':>19}")
        met = [run_race(bench, race) for race in races]
        if growths:
            print(f"{'':16}{'tkc':>19}{f'{GROWTH} times as many':>19}")
        met += [run_growth(bench, title) for title in growths]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
