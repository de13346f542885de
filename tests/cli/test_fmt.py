import errno
import io
import os
from pathlib import Path

import pytest

from tkc.support.errors import ArtifactError
from tkc.tools.fmt.files import format_bytes

UNTIDY = "kernel k( x:*f32 ):\n\tgrid( 1 ) #é\n"
TIDY = "kernel k(x: *f32):\n    grid(1)  # é\n"


@pytest.fixture
def save(tmp_path):
    def save(name, text=UNTIDY, encoding="utf-8"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return save


def test_check_and_diff_write_nothing(cli, save):
    path, _ = save("a.tk"), save("b.tk", TIDY)
    assert cli("fmt --check .", 1) == "would format a.tk\n"
    assert "-kernel k( x:*f32 ):\n-\tgrid( 1 ) #é\n+kernel k(x: *f32):" in cli("fmt --diff .", 1)
    assert path.read_text() == UNTIDY
    assert cli("fmt .") == "formatted a.tk\n"
    written = path.stat()
    assert cli("fmt --check .") == cli("fmt .") == ""
    assert path.stat().st_ino == written.st_ino and path.read_text() == TIDY


def test_a_folder_gives_only_its_visible_sources(cli, save):
    paths = [save(name) for name in ("sub/a.tk", ".venv/a.tk", ".a.tk", "a.py")]
    cli("fmt .")
    assert [path.read_text() for path in paths] == [TIDY, UNTIDY, UNTIDY, UNTIDY]


def test_bad_files_are_left_alone_and_do_not_stop_the_rest(cli, save):
    bad = [save("a.tk", UNTIDY + "x = ("), save("b.tk", encoding="latin-1")]
    saved, good = [path.read_bytes() for path in bad], save("d.tk")
    said = cli("fmt a.tk b.tk c.tk d.tk", 1)
    assert "a.tk:3:5: error" in said and "neither UTF-8" in said and "cannot read `c.tk`" in said
    assert [path.read_bytes() for path in bad] == saved and good.read_text() == TIDY


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_stays_as_it_was_saved(cli, save, encoding, mark, newline):
    path = save("a.tk", mark + UNTIDY.replace("\n", newline), encoding)
    cli("fmt a.tk")
    assert path.read_bytes() == (mark + TIDY.replace("\n", newline)).encode(encoding)


def test_a_link_and_permissions_survive(cli, save, tmp_path):
    (path := save("a.tk")).chmod(0o640)
    (link := tmp_path / "link.tk").symlink_to(path)
    cli("fmt link.tk")
    assert link.is_symlink() and path.read_text() == TIDY and path.stat().st_mode & 0o777 == 0o640


def test_a_full_disk_loses_nothing(cli, save, tmp_path, monkeypatch):
    def write_bytes(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    path = save("a.tk")
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert "cannot write `a.tk`: No space left" in cli("fmt a.tk", 1)
    assert path.read_text() == UNTIDY and list(tmp_path.iterdir()) == [path]


def test_a_read_only_file_is_not_replaced(cli, save, monkeypatch):
    path = save("a.tk")
    monkeypatch.setattr(os, "access", lambda *_: False)  # no mode would stop root
    assert "not a writable file" in cli("fmt a.tk", 1)
    assert path.read_text() == UNTIDY


def test_an_edit_made_meanwhile_is_kept(save):
    path = save("a.tk")
    formatted = format_bytes(path.read_bytes(), path)
    save("a.tk", "x = 2\n")
    with pytest.raises(ArtifactError, match="changed since it was read"):
        formatted.write()
    assert path.read_text() == "x = 2\n"


def test_standard_input(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(UNTIDY.encode())))
    assert cli("fmt -") == TIDY


def test_the_settings_of_ruff_do_not_apply(cli, save, monkeypatch):
    save("ruff.toml", "indent-width = 2\n")
    monkeypatch.setenv("RUFF_OUTPUT_FORMAT", "nonsense")
    path = save("a.tk")
    cli("fmt a.tk")
    assert path.read_text() == TIDY
