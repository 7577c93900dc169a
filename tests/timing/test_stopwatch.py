"""The timing loop."""

import pytest

from pytest_perfguard.timing.stopwatch import make_loop


@pytest.mark.parametrize("times", [0, 1, 19, 20, 47])
@pytest.mark.parametrize("repeats", [True, False])
def test_the_loop_makes_exactly_the_calls_asked_for(times, repeats):
    seen = []
    job = (lambda a, b, c: seen.append((a, b, c)), 1, 2, {"c": 3})
    make_loop(2, True, False, False, repeats)([job], times, None)
    assert seen == [(1, 2, 3)] * times
