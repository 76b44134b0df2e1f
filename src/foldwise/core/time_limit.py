"""Cooperative time limits: a long computation times its first steps, and stops early if it would overrun."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

WARM_UP_STEP_COUNT = 3  # initial steps that are not timed, because they include compilation
MEASURED_STEP_COUNT = 5
MEASURED_SECONDS = 3

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)
_command_start_time: ContextVar[float | None] = ContextVar("command_start_time", default=None)


class TimeLimitError(Exception):
    def __init__(self, excess_seconds: float) -> None:
        super().__init__(excess_seconds)
        self.excess_seconds = excess_seconds  # the projected time beyond the deadline


@contextmanager
def record_command_start() -> Iterator[None]:
    """Within this context, `get_start_time` returns the time of entry, so that a budget includes the imports."""
    token = _command_start_time.set(time.monotonic())
    try:
        yield
    finally:
        _command_start_time.reset(token)


def get_start_time() -> float:
    """Return the `time.monotonic()` at which the command started, or its current value outside a command."""
    return _command_start_time.get() or time.monotonic()


def get_remaining_seconds() -> float | None:
    deadline = _deadline.get()
    return None if deadline is None else deadline - time.monotonic()


def check_time_limit() -> None:
    """Raise TimeLimitError if the deadline has passed."""
    if (seconds := get_remaining_seconds()) is not None and seconds < 0:
        raise TimeLimitError(-seconds)


def call_with_time_limit(seconds: float | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with a time limit of `seconds`, which only `ProgressMonitor` and `check_time_limit` enforce."""
    token = _deadline.set(None if seconds is None else time.monotonic() + seconds)
    try:
        return function(*arguments)
    finally:
        _deadline.reset(token)


class ProgressMonitor:
    """Projects the end time from equal-sized steps, which any thread may record.

    `deadline` is checked only once, so a later slowdown does not abort a partly finished computation.
    """

    def __init__(self) -> None:
        self.deadline = _deadline.get()
        self.step_times: list[float] = []

    def record_step(self, step_count: int) -> None:
        """Record one of `step_count` steps. Raise TimeLimitError if the projected end is after the deadline."""
        if (deadline := self.deadline) is None:
            return
        self.step_times.append(time.monotonic())
        times = self.step_times[WARM_UP_STEP_COUNT:]
        if len(times) <= MEASURED_STEP_COUNT or times[-1] - times[0] < MEASURED_SECONDS:
            return
        self.deadline = None
        end_time = times[-1] + (step_count - len(self.step_times)) * (times[-1] - times[0]) / (len(times) - 1)
        if end_time > deadline:
            raise TimeLimitError(end_time - deadline)
