"""How a launch's answer is judged. Host tensors stand in for a GPU's."""

import math
import time

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture
def error():
    """The error of `ours`, as a share of what is allowed, when `theirs` is meant to write `out`."""
    from tkc.tools.recording.contest import Contest

    def judge(ours, theirs, out, *inputs):
        return (
            Contest(theirs, [out, *inputs], has_products=False).compare("ours", ours, [out]).error
        )

    return judge


def test_doing_nothing_is_wrong_even_if_the_answer_was_there(error):
    x = torch.arange(1.0, 9.0)
    out = 2 * x

    def double():
        out.copy_(2 * x)

    assert error(lambda: None, double, out, x) > 1
    assert error(double, double, out, x) == 0


def test_each_contender_starts_from_the_same_contents(error):
    out = torch.ones(8)
    assert error(lambda: out.mul_(3), lambda: out.add_(2), out) == 0


def test_an_error_is_measured_against_what_was_written(error):
    whole = torch.full((8,), 1e30)
    out = whole[:4]
    assert error(lambda: out.fill_(100.5), lambda: out.fill_(100), out) == pytest.approx(50)


def test_a_write_beside_a_view_or_to_an_input_is_seen(error):
    whole, x = torch.zeros(8), torch.ones(8)
    out = whole[:4]
    assert error(lambda: whole.fill_(1), lambda: out.fill_(1), out) > 1
    assert error(lambda: (out.fill_(1), x.add_(1e-6)), lambda: out.fill_(1), out, x) > 1


@pytest.mark.parametrize(
    ("ours", "theirs", "agree"),
    [
        (math.nan, 1.0, False),
        (1.0, math.nan, False),
        (math.inf, -math.inf, False),
        (math.inf, math.inf, True),
        (-math.nan, math.nan, True),
        (-0.0, 0.0, True),
    ],
)
def test_special_values(error, ours, theirs, agree):
    out = torch.full((2,), 7.0)

    def writing(value):
        return lambda: out.copy_(torch.tensor([value, 3.0]))

    assert (error(writing(ours), writing(theirs), out) <= 1) == agree


def test_integers_must_be_equal_and_are_never_scrambled(error):
    out = torch.zeros(4, dtype=torch.int32)
    assert error(lambda: out.fill_(2**30 + 1), lambda: out.fill_(2**30), out) > 1

    lock, seen = torch.zeros(4, dtype=torch.int32), []
    error(lambda: seen.extend(lock.tolist()), lambda: None, lock)
    assert seen == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("second", "ours", "agree"),
    [(101.0, 101.5, True), (101.0, 103.0, False), (math.nan, 103.0, False)],
)
def test_twice_the_references_own_noise_is_allowed(error, second, ours, agree):
    out, answers = torch.zeros(4), iter([100.0, second])
    assert (error(lambda: out.fill_(ours), lambda: out.fill_(next(answers)), out) <= 1) == agree


def test_doubles_are_compared_as_doubles(error):
    out = torch.zeros(4, dtype=torch.float64)
    assert error(lambda: out.fill_(1 + 2e-16), lambda: out.fill_(1), out) <= 1
    assert error(lambda: out.fill_(1 + 1e-9), lambda: out.fill_(1), out) > 1


def test_a_slow_launcher_gets_a_longer_head_start():
    from tkc.tools.recording.timing import HEAD_START_CYCLES, cycles_to_queue

    assert cycles_to_queue([int], calls=1) >= HEAD_START_CYCLES
    # Six calls take 12 ms to queue, which is 24 million cycles at 2 GHz.
    assert cycles_to_queue([int, lambda: time.sleep(0.002)], calls=6) > 24e6
