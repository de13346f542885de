"""Jobs get the cores that the machine or Make allows, and Make gets every token back."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tkc
from tkc.cli import main
from tkc.driver import pool, workers

TOKENS = b"ab"
FILL = "kernel fill[T: (i32, f32)](x: T[32]):\n    grid(1)\n    store(x[0:32], 1)\n"


def most_at_once():
    """A process is added only if all the others are busy."""
    with workers.open_executor(None) as executor:
        tasks = [executor.submit(os.getpid) for _ in range(6)]
        return len({task.result() for task in tasks} - {os.getpid()}) or 1


@pytest.fixture(autouse=True)
def cores(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    monkeypatch.setattr(pool, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.delenv("MAKEFLAGS")


@pytest.fixture(params=["pipe", "fifo"])
def jobserver(request, tmp_path, monkeypatch):
    """The two ends of one that holds `TOKENS`."""
    if request.param == "pipe":
        ends = os.pipe()
        address = f"{ends[0]},{ends[1]}"
    else:
        os.mkfifo(path := tmp_path / "make fifo")
        ends = os.open(path, os.O_RDWR), os.open(path, os.O_WRONLY)
        address = f"fifo:{path}".replace(" ", r"\ ")
    for end in ends:
        os.set_inheritable(end, True)
    monkeypatch.setenv("MAKEFLAGS", f"k -j3 --jobserver-auth={address} -- A=--jobserver-auth=0,0")
    os.write(ends[1], TOKENS)
    yield ends
    for end in ends:
        os.close(end)


def drain(jobserver):
    os.write(jobserver[1], b"!")  # so that reading does not wait
    return bytes(sorted(os.read(jobserver[0], 100).replace(b"!", b"")))


def test_the_cores_are_used_up_to_a_containers_quota(tmp_path):
    assert most_at_once() == 4
    for quota, expected in ("max", 4), ("150000", 2):
        (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
        assert pool.usable_cores() == expected


def test_each_further_job_takes_a_token(jobserver):
    assert most_at_once() == 3
    assert os.get_blocking(jobserver[0]) and drain(jobserver) == TOKENS
    assert most_at_once() == 1  # now there are none


@pytest.mark.parametrize(
    "flags", ["-j1", "-j4 --jobserver-auth=fifo:{0}", "--jobserver-auth={1},{2}",
              "--jobserver-auth=-2,-2", "--jobserver-auth=fifo:{0}.gone", "--jobserver-fds=x"],
)  # fmt: skip
def test_a_make_that_shares_nothing_gets_one_job(flags, write, monkeypatch):
    """Files that only seem to be a jobserver are left alone."""
    path, (reader, writer) = write("text"), os.pipe()
    with open(reader, "rb") as ours:
        with open(writer, "wb", 0) as other_end:
            other_end.write(b"ours")
            monkeypatch.setenv("MAKEFLAGS", flags.format(path, reader, writer))
            assert most_at_once() == 1
        assert ours.read() == b"ours" and path.read_text() == "text"


def test_tokens_come_back_when_a_worker_dies_among_others(jobserver):
    with pytest.raises(tkc.Error, match="worker process died"), workers.open_executor(None) as x:
        doomed = x.submit(os._exit, 3)
        x.submit(time.sleep, 60)
        x.submit(time.sleep, 60)
        doomed.result()
    assert drain(jobserver) == TOKENS


# Its workers say when they are busy. It has no main guard, and a thread, so they are not forked.
BUSY = """
import os, subprocess, sys, threading
from tkc.driver.workers import open_executor, run_jobs
os.sched_getaffinity = lambda _: range(2)
threading.Thread(target=threading.Event().wait, daemon=True).start()
print("once", flush=True)
jobs = [["sh", "-c", f"echo $$ > {sys.argv[1]}/{n}.pid; exec sleep 60"] for n in range(2)]
with open_executor(None) as executor:
    list(run_jobs(subprocess.run, jobs, executor, "work"))
"""


@pytest.mark.parametrize(
    ("jobserver", "number"),
    [("pipe", signal.SIGINT), ("fifo", signal.SIGTERM)],
    indirect=["jobserver"],
)
def test_a_signal_ends_the_work_and_gives_the_tokens_back(jobserver, number, write, tmp_path):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + BUSY
    command = [sys.executable, write(script, "busy.py"), tmp_path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "pass_fds": jobserver}
    with subprocess.Popen(command, **pipes) as process:
        while len(pids := [n for x in tmp_path.glob("*.pid") for n in x.read_text().split()]) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
        assert process.stdout.read() == b"once\n"
    assert drain(jobserver) == TOKENS
    assert not any(Path("/proc", pid).exists() for pid in pids)


def test_what_cannot_reach_a_worker_runs_here(monkeypatch):
    nested = ()
    for _ in range(20_000):
        nested = (nested,)
    with contextlib.closing(pool.Pool(2)) as executor:
        assert list(workers.run_jobs(len, [nested, nested], executor, "work")) == [1, 1]

        def no_more_processes(*_, **__):
            raise BlockingIOError

        monkeypatch.setattr(pool, "Isolated", no_more_processes)
        assert list(workers.run_jobs(abs, [-1, -2], executor, "work")) == [1, 2]


@pytest.mark.parametrize(("stores", "started"), [(1, 0), (100, 2)])
def test_workers_start_by_default_unless_the_work_is_small(
    stores, started, write, tmp_path, monkeypatch
):
    processes, start = [], pool.Isolated
    monkeypatch.setattr(pool, "Isolated", lambda *x, **y: processes.append(x) or start(*x, **y))
    source = write(FILL + "".join(f"    store(x[0:32], {n})\n" for n in range(stores)))
    with pytest.raises(SystemExit, match="0"):
        main(["compile", str(source), "--fast-only", "-o", str(tmp_path)])
    assert len(processes) == started


def test_files_are_written_in_order_up_to_the_first_mistake(write, tmp_path, capsys):
    files = [write(FILL, "a.tk"), write(FILL, "b.tk"), write("kernel", "c.tk"), write(FILL, "d.tk")]
    built = {}
    for jobs in "-j1", "-j2":
        with pytest.raises(SystemExit, match="1"):
            main(["compile", *map(str, files), jobs, "-o", str(tmp_path / jobs)])
        assert "c.tk:1" in capsys.readouterr().err
        built[jobs] = {path.name: path.read_bytes() for path in (tmp_path / jobs).iterdir()}
    assert built["-j1"] == built["-j2"] and {name[0] for name in built["-j2"]} == {"a", "b"}


def test_the_make_fragment_lends_the_jobserver_but_not_to_a_dry_run(write, tmp_path):
    stand_in = f"""
        #!{sys.executable}
        import sys
        from tkc.driver.jobserver import find_jobserver
        if sys.argv[1] == "compile":
            server = find_jobserver()
            print("tokens:", server.hold(9))
            server.close()
    """
    write(stand_in, "tkc").chmod(0o755)
    write(FILL, "k.tk")
    fragment = Path(tkc.__file__).parent / "share/tkc.mk"
    command = ["make", "-j3", "-f", fragment, "TKC=./tkc", "TKC_SOURCES=k.tk", "build/k.yaml"]
    for flags, lends in (["-n"], False), (["--no-print-directory"], True):
        done = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        assert ("tokens: 2" in done.stdout) == lends
