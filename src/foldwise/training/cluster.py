"""Runs fold jobs on a Dask cluster, and saves their results in this machine's store."""

import multiprocessing
import pickle
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle

from foldwise.core.code_versions import compute_source_digest
from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.portable_pickle import pickle_user_code
from foldwise.core.processes import WorkerProcess
from foldwise.core.state import State, save_state
from foldwise.pretrained.checkpoints import list_checkpoint_files
from foldwise.store.store import Store
from foldwise.training.jobs import CrossValidation, FoldJob, fit_fold
from foldwise.training.workers import WorkerLostError, build_worker_environment

Files = dict[str, bytes]
CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 30
# A worker fits in a child process: Keras seeds itself from `random`, which Dask's threads also use.
_FIT_PROCESS = WorkerProcess(build_worker_environment(1))
_FIT_LOCK = threading.Lock()


def _compute_code_digest() -> str:
    return compute_source_digest("foldwise.models.catalogue") + compute_source_digest("foldwise.training.jobs")


def _read_encoder_files(name: str | None) -> Files:
    return {file.name: file.read_bytes() for file in list_checkpoint_files(name)} if name else {}


def _run_remote_fit(
    code_digest: str, pickled_job: bytes, validation: CrossValidation, encoder: Files, *inputs: Any
) -> State:
    from distributed import get_worker

    if code_digest != _compute_code_digest():
        raise FoldwiseError("a worker has another version of foldwise; install the same one everywhere")
    multiprocessing.current_process().daemon = False  # a daemon cannot start a child process
    job = cloudpickle.loads(pickled_job)
    with _FIT_LOCK, TemporaryDirectory(dir=get_worker().local_directory) as directory:
        for name, content in encoder.items():
            Path(directory, name).write_bytes(content)
        if encoder:
            job = replace(job, model=replace(job.model, name=directory))
        return _FIT_PROCESS.submit(fit_fold, job, inputs, validation).result()


class DaskWorkers:
    is_local = False

    def __init__(self, store: Store, validation: CrossValidation, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise UsageError(
                '--scheduler needs Dask. In the foldwise checkout, run: pip install ".[cluster]"'
            ) from error
        try:
            self.client: Any = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"No Dask scheduler answers at {address}. Start `dask scheduler`, or remove --scheduler."
            ) from error
        self.store, self.validation = store, validation
        self.receive_lock, self.is_closed = threading.Lock(), False
        self.data_futures: dict[str, Any] = {}
        self.running: dict[Future[None], Any] = {}
        # Dask's active memory manager would delete replicas of the inputs, which workers would then transfer again.
        self.had_memory_manager = self.client.amm.running()
        self.client.amm.stop()

    @property
    def worker_count(self) -> int:
        return max(1, len(self.client.nthreads()))

    def start_processes(self, max_count: int) -> None:
        """Do nothing, because the cluster's workers are already running."""

    def try_submit(self, job: FoldJob) -> Future[None] | None:
        self.running = {future: remote for future, remote in self.running.items() if not future.done()}
        self.check_alive()
        if len(self.running) >= self.worker_count:
            return None
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        needs_gpu = job.model.get_backend() and any("GPU" in worker["resources"] for worker in workers)
        # Only a fine-tuned model needs encoder files; other models use features that are built on this machine.
        encoder = job.model.get_encoder_names()[0] if job.model.category == "fine_tuned" else None
        data = [
            self._send_data("validation", lambda: self.validation),
            self._send_data(f"encoder {encoder}", partial(_read_encoder_files, encoder)),
            *(self._send_data(key, partial(self.store.load_rows, key)) for key in job.input_keys),
        ]
        remote = self.client.submit(
            _run_remote_fit,
            _compute_code_digest(),
            pickle_user_code(job).content,
            *data,
            pure=False,
            resources={"GPU": 1} if needs_gpu else None,
        )
        future = Future[None]()
        self.running[future] = remote
        remote.add_done_callback(lambda remote: self._receive_result(job, remote, future))
        return future

    def check_alive(self) -> None:
        try:
            self.client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except (OSError, RuntimeError) as error:
            raise FoldwiseError(
                "The cluster has no worker, or its scheduler is gone. Start them and run again."
            ) from error

    def _send_data(self, key: str, load: Callable[[], Any]) -> Any:
        """Send the result of `load` to the cluster once per `key`, and return its Dask future.

        The data is sent as a task, which Dask reruns after a worker crash; `Client.scatter` would wait for the crashed
        worker.
        """
        if key not in self.data_futures or self.data_futures[key].status not in ("pending", "finished", "lost"):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self.data_futures[key] = self.client.submit(pickle.loads, cloudpickle.dumps(load()), pure=False)
        return self.data_futures[key]

    def _receive_result(self, job: FoldJob, remote: Any, future: Future[None]) -> None:
        from distributed import KilledWorker

        try:
            with self.receive_lock:
                if self.is_closed:  # a closing client may never return the result
                    return
                state = remote.result()
            save_state(self.store.get_fit_directory(job.key), state)
            future.set_result(None)
        except (KilledWorker, CancelledError) as error:
            future.set_exception(WorkerLostError(str(error)))
        except Exception as error:
            future.set_exception(error)

    def close(self) -> None:
        with self.receive_lock:
            self.is_closed = True
        if self.had_memory_manager and self.client.status == "running":
            self.client.amm.start()
        self.client.close()
