"""A manifest reads back as it was written, and any damage to it or its files is named."""

import contextlib
import errno
import math
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from runtime.stand_ins import entry, expressions, kernel, save, tensor

import tkc
from tkc.artifact.manifest import Parameter, TensorMap
from tkc.artifact.reader import parse_manifest, read_artifact

ENTRY = entry(
    generics={"T": "f16", "on": True},
    absent=("bias",),
    constants={"BLOCK": 64, "SHAPE": (1, (2, 3)), "LOW": -math.inf, "MODE": "no", "ACT": None},
    when=["n <= 64"],
    guard=["x.ptr % 16 == 0"],
    grid=("cdiv(n, 64)", 1, 1),
    args=[
        "ptr x.ptr",
        "f32 eps",
        TensorMap("f16", *expressions("x.ptr"), expressions("n", 3), expressions(64), (8, 8), 0),
    ],
)
KERNEL = replace(
    kernel(
        tensor("x", "T", "n", "BLOCK + 1", strided=True, written=True),
        Parameter("bias", "pointer", "f32", optional=True),
        Parameter("eps", "scalar", "f32", default=1e-5),
        dimensions="n:i64",
        generics={"T": ("f16", "bf16"), "on": (False, True)},
        entries=[ENTRY, replace(ENTRY, symbol="k_1", grid=None)],
    ),
    doc='Ça "marche": #1\n\n  end: true',
)


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "a folder", KERNEL)


def refusal(path):
    with pytest.raises(tkc.ArtifactError) as caught:
        read_artifact(path)
    return str(caught.value)


def test_what_is_written_is_read(path):
    artifact = read_artifact(path)
    assert artifact.manifest.kernels == (KERNEL,)
    assert artifact.files == {name: name.encode() for name in ("k.sm_80.cubin", "k.sm_80.ptx")}
    assert sorted(file.name for file in path.parent.iterdir()) == [*artifact.files, "k.yaml"]


def test_the_text_is_plain_yaml_and_always_the_same(path, tmp_path):
    text = path.read_text(encoding="utf-8")
    first = yaml.safe_load(text)["kernels"]["k"]["entries"][0]
    assert first["grid"] == ["cdiv(n, 64)", 1, 1]
    assert first["args"][0] == {"type": "ptr", "value": "x.ptr"}
    assert text.startswith("format: 2\n") and text.endswith("\nend: true\n")
    again = read_artifact(path).manifest.kernels
    assert save(tmp_path, *again).read_bytes() == path.read_bytes()


def test_a_cut_anywhere_is_noticed(path):
    data = path.read_bytes()
    for length in [*range(len("format: "), len(data) - 1, 13), len(data) - 2]:
        with pytest.raises(tkc.ArtifactError, match="cut short"):
            parse_manifest(data[:length])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format: 2", "format: 99", "format 99, but this tkc reads up to 2"),
        ("format: 2", "title: notes", "not a tkc manifest"),
        ("format: 2", "format: [", "not valid YAML"),
        ("format: 2", "format: !!python/name:os.getcwd", "not valid YAML"),
        (
            "cubin, file: k",
            "cubin, file: ../k",
            "`binaries[0].images[0].file` should be a path inside",
        ),
        (
            "cubin, file: k",
            "cubin, file: /k",
            "`binaries[0].images[0].file` should be a path inside",
        ),
        ("cubin, file: k", "cubin, file: other", "other.sm_80.cubin` is missing"),
        ("cubin, sha256", "cubin, other", "`binaries[0].images[0].sha256` is missing"),
        ("target: sm_80", "target: voodoo2", "`binaries[0].target` should be a target"),
        ("[128, 1, 1]", "[128, 1]", "`kernels.k.entries[0].block` should have 3 items"),
        ("shared_bytes: 0", "shared_bytes: lots", "shared_bytes` should be an integer"),
        ("n <= 64", "open(n)", "when[0]` should be a launch expression, but is `open(n)`"),
        ("n <= 64", "m <= 64", "reads `m`, which is not a known integer"),
        ("n <= 64", "'grid[0] < 9'", "reads `grid[0]`, which is not a known integer"),
        ("n <= 64", "eps < 1", "reads `eps`, which is not a known integer"),
        ("value: eps", "value: n", "passes `n`, which is not a scalar `f32`"),
        ("type: T", "type: f12", "gives `x` the unknown type `f12`"),
        ("name: eps", "name: bias", "names `bias` twice"),
    ],
)
def test_an_edit_is_named(path, old, new, words):
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode(), 1))
    assert words in refusal(path)


def test_no_value_of_the_wrong_type_crashes_the_reader(path):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    document = yaml.safe_load(path.read_bytes())
    del document["kernels"]["k"]["entries"][1]
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    for node, key in list(places(document)):
        original = node[key]
        for wrong in None, -1, "?", [[]], {1: 2}:
            node[key] = wrong
            with contextlib.suppress(tkc.ArtifactError):
                parse_manifest(yaml.dump(document, Dumper=dumper).encode())
        node[key] = original


def test_unknown_keys_and_windows_line_ends_are_harmless(tmp_path):
    path = save(tmp_path, KERNEL, ptx="one\ntwo\n")
    wanted = read_artifact(path)
    path.write_bytes(b"\xef\xbb\xbfnote: hello\n" + path.read_bytes())
    for file in path, tmp_path / "k.sm_80.ptx":
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert read_artifact(path) == wanted


def test_missing_and_changed_files_are_named(path):
    assert "nothing.yaml` is missing" in refusal(path.with_name("nothing.yaml"))
    assert "Is a directory" in refusal(path.parent)
    path.with_name("k.sm_80.ptx").write_text("edited")
    assert "k.sm_80.ptx` does not match its hash" in refusal(path)


def test_a_folder_that_cannot_be_made_is_named(path):
    with pytest.raises(tkc.ArtifactError, match=r"k\.yaml`: it is not a folder"):
        save(path, KERNEL)


def test_a_full_disk_leaves_the_previous_build(path, monkeypatch):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    write = Path.write_bytes

    def fill_up(file, data):
        write(file, data[:100])
        if len(data) > 100:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(tkc.ArtifactError, match=r"k\.yaml`: No space left"):
        save(path.parent, KERNEL, ptx="new")
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
