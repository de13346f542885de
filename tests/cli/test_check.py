"""`tkc check` from the shell. `tests/interpreter/test_checking.py` covers what it finds."""

SOURCE = """
kernel fill(x: f32[n], STEP: const = 8):
    store(x[program_id(0) * STEP : program_id(0) * STEP + 8], program_id(0) + 80 / SM)
kernel other(n: i32):
    grid(1)
    assert n < SM
"""


def test_a_bug_is_status_1_and_success_is_quiet(cli, write):
    write(SOURCE)
    assert cli("check kernel.tk fill n=30 --grid 4") == ""
    said = cli("check kernel.tk fill n=30 --grid 4 -D STEP=7", status=1)
    assert said.startswith("kernel.tk:2:5: error: this store races")


def test_each_target_is_checked(cli, write):
    write(SOURCE)
    cli("check kernel.tk other n=85 --sm 90")
    assert "`85 < 80` is false" in cli("check kernel.tk other n=85 --sm 90,80", status=1)


def test_without_values_only_the_source_is_checked(cli, write, tmp_path):
    write(SOURCE)
    assert cli("check kernel.tk") == cli("check kernel.tk fill") == ""
    assert "there is no kernel `fil`" in cli("check kernel.tk fil", status=1)
    write(SOURCE.replace("n < SM", "m < SM"))
    assert cli("check kernel.tk", status=1).startswith("kernel.tk:5:12: error:")
    assert [file.name for file in tmp_path.iterdir()] == ["kernel.tk"]


def test_a_manifest_is_refused(cli):
    assert "not a manifest" in cli("check kernel.yaml", status=2)
