import pytest

from tkc.driver import Settings, compile_file
from tkc.tools.explain import explain


@pytest.fixture
def study(write, monkeypatch):
    """The report on the one variant of some source, and the PTX that it is a report on."""
    builds = []

    def compile_and_keep(path, settings):
        builds.append(compile_file(path, settings))
        return builds[-1]

    monkeypatch.setattr("tkc.tools.explain.compile_file", compile_and_keep)

    def study(source, sm=80, fast_only=True, **settings):
        settings = Settings(targets=(sm,), fast_only=fast_only, **settings)
        (variant,) = explain(write(source), settings).variants
        return variant, builds[-1].files[f"kernel.sm_{sm}.ptx"].decode()

    return study
