"""Run the tests, the fuzzer and the benchmarks on this machine's GPU, and print a report.

    make report
    python tests/report.py --minutes 5 --target 100

Kernels are compiled for the GPU's own target, which on Blackwell is the one with tensor memory.
This process never touches the GPU, so it outlives any kernel that hangs or faults. The report is
also written to a file as it grows. The exit status is 1 if anything failed.
"""

import argparse
import importlib.util
import os
import platform
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from isolated import run_tests

from tkc.support.targets import WITH_TENSOR_MEMORY, capability, parse_target, vendor
from tkc.version import VERSION

ROOT = Path(__file__).resolve().parent.parent
SHARES = {"tests": 0.5, "fuzzer": 0.15, "benchmarks": 0.35}  # of the time
MOST_FAILURES, MOST_LINES = 20, 150  # that are shown
FUZZ_TIMEOUT = 30
ASK_FOR_GPU = """
import sys
from tkc.devices import ANY_GPU, find_processor, first_present
device = first_present(sys.argv[1:] or ANY_GPU) or sys.exit("found no GPU")
print(device, *find_processor(device), sep="\\n")
"""


def run(command, seconds):
    """Give the exit status, or None if the time ran out, and the output."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            list(map(str, command)), cwd=ROOT, stdout=log, stderr=log, start_new_session=True
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its workers too
        log.seek(0)
        return status, log.read().strip()


def block(text):
    lines = text.splitlines()
    if len(lines) > MOST_LINES:
        lines[MOST_LINES // 2 : -MOST_LINES // 2] = ["..."]
    return "\n".join(["```text", *lines, "```"])


def script(arguments, seconds):
    """Whether it passed, and what it printed."""
    status, output = run([sys.executable, "-u", *arguments], seconds)
    ending = f"stopped after {seconds:.0f} s" if status is None else f"exit status {status}"
    return status == 0, block(f"$ python {' '.join(map(str, arguments))}\n{output}\n{ending}")


def own_target(arch):
    return f"{arch}a" if f"{arch}a" in WITH_TENSOR_MEMORY else arch


def tests(options, seconds):
    device = options.device.partition(":")[0]
    flags = ["--device", device, "-k", "cuda or gpu" if device == "cuda" else device]
    if vendor(options.target) == "nvidia":
        flags += ["--sm", options.target]
    results = run_tests(ROOT / "tests", flags, options.jobs, seconds, options.timeout)
    counts = Counter(result.outcome for result in results)
    failures = [result for result in results if result.is_failure]
    lines = [", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) + "."]
    for result in failures[:MOST_FAILURES]:
        lines += ["", f"{result.outcome}: `{result.test}`", block(result.detail)]
    lines += ["", *(f"- {x.outcome}: `{x.test}`" for x in failures[MOST_FAILURES:])]
    return bool(counts["passed"]) and not failures, "\n".join(lines).strip()


def fuzzer(options, seconds):
    kinds = [[], ["--schedules"]]
    if options.target in WITH_TENSOR_MEMORY:
        kinds.append(["--sums"])
    each, device = seconds / len(kinds), options.device.partition(":")[0]
    flags = ["--device", device, "--target", options.target, "-j", options.jobs]
    flags += ["--seeds", "0:100000", "--seconds", round(each), "--timeout", FUZZ_TIMEOUT]
    # Its last kernel may take that long to compile, and as long again to be seen to hang.
    limit = each + 3 * FUZZ_TIMEOUT
    results = [script(["tests/fuzz/run.py", *kind, *flags], limit) for kind in kinds]
    return all(passed for passed, _ in results), "\n".join(text for _, text in results)


def benchmarks(options, seconds):
    if vendor(options.target) == "intel":
        return True, "Not run: there are none for Intel's GPUs."
    if missing := [name for name in ("torch", "triton") if not importlib.util.find_spec(name)]:
        return True, f"Not run: they race against {' and '.join(missing)}, which must be installed."
    return script(["benchmarks/run.py", "--sm", options.target, *options.cases], seconds)


def describe(options, name):
    facts = {
        "GPU": f"{name}, by `{options.device}`",
        "Target": options.target,
        "tkc": VERSION,
        "Host": f"{platform.platform()}, Python {platform.python_version()}",
    }
    questions = {"Commit": ["git", "describe", "--always", "--dirty"]}
    if capability(options.target):
        questions["Driver"] = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    for fact, command in questions.items():
        with suppress(FileNotFoundError):
            status, answer = run(command, options.timeout)
            if status == 0:
                facts[fact] = answer.partition("\n")[0]
    return "\n".join(f"- {fact}: {value}" for fact, value in facts.items())


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="as for `tkc run` (default: the first GPU)")
    parser.add_argument("--target", "--sm", type=parse_target, help="default: the GPU's own")
    parser.add_argument("--minutes", type=float, default=30, help="for it all (default: 30)")
    parser.add_argument("--timeout", type=float, default=180, help="seconds for one test")
    parser.add_argument("--steps", nargs="+", choices=SHARES, default=list(SHARES))
    parser.add_argument("--cases", nargs="+", default=[], help="words that pick benchmarks")
    cores = min(len(os.sched_getaffinity(0)), 8)  # each process takes some of the GPU's memory
    parser.add_argument("-j", "--jobs", type=int, default=cores)
    parser.add_argument("-o", "--output", type=Path, default=Path("build/report.md"))
    return parser.parse_args()


def main():
    options = parse_arguments()
    named = [options.device] if options.device else []
    status, answer = run([sys.executable, "-c", ASK_FOR_GPU, *named], options.timeout)
    if status != 0:
        sys.exit(f"error: {answer or 'the driver did not answer'}")
    options.device, name, arch = answer.splitlines()[-3:]
    try:
        options.target = options.target or parse_target(own_target(arch))
    except ValueError as error:
        sys.exit(f"error: for the {name}: {error}; name one that it runs with `--target`")

    options.output.parent.mkdir(parents=True, exist_ok=True)
    with options.output.open("w") as file:

        def say(text):
            for stream in sys.stdout, file:
                print(text, end="\n\n", file=stream, flush=True)

        say(f"# Report from a GPU\n\n{describe(options, name)}")
        steps, failed = [step for step in SHARES if step in options.steps], []
        for step in steps:
            seconds = 60 * options.minutes * SHARES[step] / sum(map(SHARES.get, steps))
            say(f"## {step.capitalize()}, in {seconds:.0f} s")
            passed, text = STEPS[step](options, seconds)
            say(text)
            if not passed:
                failed.append(step)
        say(f"Did not pass: {', '.join(failed)}." if failed else "Nothing failed.")
    print(f"Please send back {options.output}.")
    return int(bool(failed))


STEPS = {"tests": tests, "fuzzer": fuzzer, "benchmarks": benchmarks}

if __name__ == "__main__":
    sys.exit(main())
