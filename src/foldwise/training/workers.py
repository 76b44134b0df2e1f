"""Worker processes on this machine, and the cores and GPUs that each can use."""

import logging
import os
import platform
from concurrent.futures import Future
from itertools import cycle, islice
from typing import Protocol

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError

from foldwise.core.machine import get_gpu_install_hint, list_usable_gpus, list_visible_gpus
from foldwise.core.torch_process import close_torch_processes
from foldwise.store.store import Store
from foldwise.training.jobs import CrossValidation, FoldJob, fit_and_store
from foldwise.training.processes import ReusableProcess

log = logging.getLogger("foldwise")


class WorkerLostError(Exception):
    """A worker crashed during a job, which may succeed on a retry."""


WORKER_CRASH_ERRORS = (TerminatedWorkerError, WorkerLostError)


class Workers(Protocol):
    """Executes fold jobs. When a job's future is done, its fit is in the store."""

    is_local: bool  # whether a feature that is being built occupies one of the workers' cores

    @property
    def worker_count(self) -> int: ...

    def start_processes(self, max_count: int) -> None:
        """Start up to `max_count` workers early, so that their imports overlap with other work."""

    def try_submit(self, job: FoldJob) -> Future[None] | None:
        """Start `job`, or return None if no suitable worker is idle."""

    def check_alive(self) -> None:
        """Raise an error if no worker is left to finish the submitted jobs."""

    def close(self) -> None: ...


def build_thread_environment(thread_count: int) -> dict[str, str]:
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
    shared_gpu = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return dict.fromkeys(names, str(thread_count)) | {"TF_NUM_INTEROP_THREADS": "1"} | shared_gpu


def build_worker_environment(thread_count: int) -> dict[str, str]:
    """Return a fit worker's environment variables, with oneDNN enabled on x86.

    TensorFlow enables oneDNN by default only on newer CPUs. On AVX2 CPUs, oneDNN also speeds up fine-tuning, but slows
    frozen encoding.
    """
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    one_dnn = {"TF_ENABLE_ONEDNN_OPTS": os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1")} if is_x86 else {}
    # A second inter-op thread overlaps single-threaded operations with the others.
    return build_thread_environment(thread_count) | one_dnn | {"TF_NUM_INTEROP_THREADS": str(min(thread_count, 2))}


def build_feature_environment() -> dict[str, str]:
    """Return the feature builder's environment variables: all cores, and one TensorFlow batch per core."""
    core_count = joblib.cpu_count()
    return build_thread_environment(core_count) | {
        "TF_NUM_INTRAOP_THREADS": "1",
        "TF_NUM_INTEROP_THREADS": str(core_count),
    }


class LocalWorkers:
    """One process per core, or `jobs` processes. If cores outnumber `fit_count`, each process gets several threads."""

    is_local = True

    def __init__(
        self, store: Store, validation: CrossValidation, jobs: int | None, inline: bool, fit_count: int
    ) -> None:
        self.store, self.validation = store, validation
        core_count = joblib.cpu_count()
        thread_count = max(1, core_count // (jobs or fit_count))
        worker_count = 1 if inline else jobs or core_count // thread_count
        if list_visible_gpus():  # an earlier prediction may have left a checkpoint in GPU memory
            close_torch_processes()
        environments = (
            build_worker_environment(thread_count) | {"CUDA_VISIBLE_DEVICES": device}
            for device in islice(cycle(list_visible_gpus() or [""]), worker_count)
        )
        self.processes = [ReusableProcess(None if inline else environment) for environment in environments]
        # The fraction of a GPU that each process's latest job occupies.
        self.gpu_fractions: dict[ReusableProcess, float] = {}
        self.checked_backends: set[str] = set()

    @property
    def worker_count(self) -> int:
        return len(self.processes)

    def start_processes(self, max_count: int) -> None:
        for process in self.processes[::-1][:max_count]:  # reversed, as in `try_submit` for fits without a backend
            process.preload_module(fit_and_store.__module__)

    def try_submit(self, job: FoldJob) -> Future[None] | None:
        backend, fits_per_gpu = job.model.get_backend(), job.model.get_fits_per_gpu()
        gpu_count = self._count_gpus(backend) if backend else 0
        if gpu_count:
            processes = self._list_gpu_processes(gpu_count, fits_per_gpu)
        else:
            # CPU fits without a backend start from the end of `processes`, since the first processes run GPU fits or
            # have already imported a deep learning library.
            processes = self.processes if backend and not list_visible_gpus() else self.processes[::-1]
        if not (process := next((process for process in processes if process.is_idle), None)):
            return None
        self.gpu_fractions[process] = 1 / fits_per_gpu if gpu_count else 0
        return process.submit(fit_and_store, self.store, job, self.validation)

    def _count_gpus(self, backend: str) -> int:
        if backend not in self.checked_backends and (hint := get_gpu_install_hint(backend)):
            log.warning(hint)
        self.checked_backends.add(backend)
        return len(list_usable_gpus(backend))

    def _list_gpu_processes(self, gpu_count: int, fits_per_gpu: int) -> list[ReusableProcess]:
        """Return the first `fits_per_gpu` processes of each GPU that has capacity for another such fit."""
        occupied = [0.0] * gpu_count
        for index, process in enumerate(self.processes):
            occupied[index % gpu_count] += 0 if process.is_idle else self.gpu_fractions[process]
        candidates = enumerate(self.processes[: gpu_count * fits_per_gpu])
        return [
            process for index, process in candidates if round(occupied[index % gpu_count] + 1 / fits_per_gpu, 6) <= 1
        ]

    def check_alive(self) -> None:
        """Do nothing, because a crashed process sets the exception of its own future."""

    def close(self) -> None:
        for process in self.processes:
            process.close()
