"""Keeps idle worker processes between the stages of a run, since starting a process takes seconds of imports."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from foldwise.core.machine import list_visible_gpus
from foldwise.core.processes import WorkerProcess

MAX_REUSED_STAGE_SECONDS = 30  # after a longer stage, the process is closed to free its memory

_idle_processes: ContextVar[list[WorkerProcess] | None] = ContextVar("idle_processes", default=None)


@contextmanager
def keep_processes_alive() -> Iterator[None]:
    """Within this context, closing a `ReusableProcess` can return its process to an idle pool."""
    idle_processes: list[WorkerProcess] = []
    token = _idle_processes.set(None if list_visible_gpus() else idle_processes)  # an idle process holds GPU memory
    try:
        yield
    finally:
        _idle_processes.reset(token)
        for process in idle_processes:
            process.close()


def has_idle_pool() -> bool:
    return _idle_processes.get() is not None


def count_idle_processes() -> int:
    return len(_idle_processes.get() or [])


class ReusableProcess:
    """A lazily acquired `WorkerProcess`, which reuses an idle process with the same `environment` if one exists."""

    def __init__(self, environment: dict[str, str] | None) -> None:
        self.environment = environment
        self._process: WorkerProcess | None = None
        self._start_time = 0.0

    @property
    def is_started(self) -> bool:
        return self._process is not None

    @property
    def is_idle(self) -> bool:
        return self._process is None or self._process.is_idle

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._ensure_process().submit(function, *arguments)

    def preload_module(self, name: str) -> None:
        self._ensure_process().preload_module(name)

    def close(self) -> None:
        process, self._process, idle_processes = self._process, None, _idle_processes.get()
        is_short_stage = time.monotonic() - self._start_time < MAX_REUSED_STAGE_SECONDS
        if process and process.is_idle and is_short_stage and idle_processes is not None:
            idle_processes.append(process)
        elif process:
            process.close()

    def _ensure_process(self) -> WorkerProcess:
        if self._process is None:
            self._process, self._start_time = self._acquire_process(), time.monotonic()
        return self._process

    def _acquire_process(self) -> WorkerProcess:
        idle_processes = _idle_processes.get() or []
        for process in idle_processes:
            if process.environment == self.environment:
                idle_processes.remove(process)
                return process
        return WorkerProcess(self.environment)
