"""Worker processes. Each worker has a separate pool, so that its crash does not affect other workers."""

import marshal
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from importlib import import_module
from types import CodeType
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.process_executor import TerminatedWorkerError

from foldwise.core.machine import reduce_garbage_collection

# cloudpickle erases the filename of a code object, which the message of a failed user function must show.
JOB_REDUCERS = {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}


def initialize_worker(parent_id: int) -> None:
    def exit_when_orphaned() -> None:
        while os.getppid() == parent_id:
            time.sleep(0.2)
        os._exit(1)

    reduce_garbage_collection()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and stops its workers
    os.dup2(2, 1)  # the parent's stdout is reserved for results
    threading.Thread(target=exit_when_orphaned, daemon=True).start()


class WorkerProcess:
    """One process, started when first needed. If `environment` is None, calls run in the calling process."""

    def __init__(self, environment: dict[str, str] | None) -> None:
        self.environment = environment
        self.pool: ProcessPoolExecutor | None = None
        self.latest_future: Future[Any] | None = None

    @property
    def is_idle(self) -> bool:
        return self.latest_future is None or self.latest_future.done()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self.environment is None:
            return _call_in_process(function, *arguments)
        if self.latest_future and isinstance(self.latest_future.exception(), TerminatedWorkerError):
            self.close()
        try:
            future: Future[Any] = self._ensure_pool().submit(function, *arguments)
        except TerminatedWorkerError:  # the worker was killed while idle
            self.close()
            return self.submit(function, *arguments)
        self.latest_future = future
        return future

    def preload_module(self, name: str) -> None:
        """If the process is not running, start it and import the module `name` there asynchronously."""
        if self.environment is not None and self.pool is None:
            self._ensure_pool().submit(_import_module, name)

    def _ensure_pool(self) -> ProcessPoolExecutor:
        if self.pool is None:
            # loky warns when it restarts a worker whose memory usage has grown. That restart is harmless.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            self.pool = ProcessPoolExecutor(
                1,
                job_reducers=JOB_REDUCERS,
                initializer=initialize_worker,
                initargs=(os.getpid(),),
                env=self.environment,
            )
        return self.pool

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown(kill_workers=True)
        self.pool = self.latest_future = None


def _import_module(name: str) -> None:
    import_module(name)  # the result is discarded, because a module cannot be pickled for the parent


def _call_in_process(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    future = Future[Any]()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future
