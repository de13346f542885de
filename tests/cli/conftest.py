import pytest

from tkc.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run `tkc` in an empty folder, check its exit status, and give all that it printed."""
    monkeypatch.chdir(tmp_path)

    def cli(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        said = "".join(capsys.readouterr())
        assert stop.value.code == status, said
        return said

    return cli
