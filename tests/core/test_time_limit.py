import time

import pytest

from foldwise.core import time_limit
from foldwise.core.time_limit import (
    ProgressMonitor,
    TimeLimitError,
    call_with_time_limit,
    get_start_time,
    record_command_start,
)


@pytest.fixture
def slow_function(monkeypatch):
    """A function that makes 100 steps of one second each, after ten seconds of compilation."""
    clock, finished_steps = [0.0], []
    monkeypatch.setattr(time_limit.time, "monotonic", lambda: clock[0])

    def run_steps():
        monitor = ProgressMonitor()
        for step in range(100):
            clock[0] += 1 if step else 11
            finished_steps.append(step)
            monitor.record_step(step_count=100)

    run_steps.finished_steps = finished_steps
    return run_steps


def test_overrunning_work_stops_early_and_reports_its_excess(slow_function):
    with pytest.raises(TimeLimitError) as caught:
        call_with_time_limit(100, slow_function)
    assert (caught.value.excess_seconds, len(slow_function.finished_steps)) == (10, 9)
    assert time_limit.get_remaining_seconds() is None


@pytest.mark.parametrize("limit", [None, 111])
def test_compilation_time_is_not_extrapolated(slow_function, limit):
    call_with_time_limit(limit, slow_function)
    assert len(slow_function.finished_steps) == 100


def test_start_time_is_fixed_within_a_command():
    with record_command_start():
        start_time = get_start_time()
        time.sleep(0.02)
        assert get_start_time() == start_time
    assert get_start_time() > start_time
