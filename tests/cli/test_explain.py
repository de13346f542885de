import re

import pytest

SOURCE = """
kernel scale[T: (f16, f32)](x: T[n], out: T[n], BLOCK: const = 1024):
    i = program_id(0) * BLOCK  # \x1b]0;title\x07
    store(out[i : i + BLOCK], load(x[i + 1 : i + 1 + BLOCK]) * 2)

kernel other(x: *f32):
    store(x, 1.0)
"""


@pytest.fixture(autouse=True)
def source(write):
    return write(SOURCE)


def test_it_takes_the_options_of_compile_and_writes_nothing(cli, tmp_path):
    said = cli("explain kernel.tk --kernel scale --sm 80,90 -D T=f16 -D BLOCK=512 --num-warps 2")
    titles = re.findall(r"(?m)^(\w+)\((.*)\) for (sm_\d+): \d fast paths? missed", said)
    assert titles == [("scale", "T=f16, BLOCK=512", sm) for sm in ("sm_80", "sm_90")]
    assert re.search(r"threads +64 ", said)
    assert re.search(r"3 \|     store\(out.*\n.*> load +f16\[512\]: 2 bytes", said)
    assert [path.name for path in tmp_path.iterdir()] == ["kernel.tk"]


def test_slower_entries_are_brief_unless_all_are_asked_for(cli, write):
    write(SOURCE.replace("i + 1", "i"))
    line = "explain kernel.tk --kernel scale -D T=f32"
    brief, full = cli(line), cli(f"{line} --all")
    assert "store on line 3: 4 bytes per thread (was 16 bytes per thread)" in brief
    assert brief.count("kernel scale") == 1
    assert full.count("kernel scale") == 1 + brief.count("loses this") > 1


def test_a_comment_cannot_command_the_terminal(cli):
    said = cli("explain kernel.tk --kernel scale -D T=f32 --fast-only")
    assert "]0;title" in said
    assert not {"\x1b", "\x07"} & set(said)


def test_html_writes_one_file(cli, tmp_path):
    assert cli("explain kernel.tk --kernel other --html pages/out.html") == ""
    (page,) = (tmp_path / "pages").iterdir()
    assert "one f32" in page.read_text(encoding="utf-8")


def test_a_page_replaces_only_an_earlier_page(cli, write, tmp_path):
    write("", "tuned.tk")
    write("<!doctype html>\n<title>Mine</title>\n", "mine.html")
    line = "explain kernel.tk --kernel other --variants tuned.tk --html"
    for name in "kernel.tk", "tuned.tk", "mine.html":
        before = (tmp_path / name).read_text()
        assert f"cannot write `{name}`" in cli(f"{line} {name}", status=1)
        assert (tmp_path / name).read_text() == before
    for target in 80, 90:
        cli(f"{line} page.html --sm {target}")
        assert f"sm_{target}" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_mistakes_are_reported_as_by_compile(cli, write):
    write("kernel k(x: *f32):\n    store(x, y)\n", "bad.tk")
    for arguments in ("bad.tk", "missing.tk", "kernel.tk -D NOTHING=1"):
        assert cli(f"explain {arguments}", status=1) == cli(f"compile {arguments}", status=1)
