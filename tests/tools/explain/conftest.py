import pytest

from tkc.driver import Settings, compile_file
from tkc.passes.schedule import search
from tkc.tools.explain import explain


@pytest.fixture(autouse=True)
def choose(monkeypatch):
    """Have the scheduler prefer the schedules that pass a test, and then those that keep TMA.

    So what is reported does not hang on which of two close schedules seems cheaper.
    """

    def choose(is_wanted):
        def rank(schedule):
            shuns_tma = any(remark.decision == "copier" for remark in schedule.loads.remarks)
            return not is_wanted(schedule), shuns_tma, schedule.cycles

        monkeypatch.setattr(search, "cheapest", lambda schedules: min(schedules, key=rank))

    choose(lambda _: True)
    return choose


@pytest.fixture
def study(write, monkeypatch):
    """The report on the one variant of some source, and the PTX that it is a report on."""
    builds = []

    def compile_and_keep(path, settings):
        builds.append(compile_file(path, settings))
        return builds[-1]

    monkeypatch.setattr("tkc.tools.explain.compile_file", compile_and_keep)

    def study(source, sm=80, fast_only=True, **settings):
        settings = Settings(targets=(f"sm_{sm}",), fast_only=fast_only, **settings)
        (variant,) = explain(write(source), settings).variants
        return variant, builds[-1].files[f"kernel.sm_{sm}.ptx"].decode()

    return study
