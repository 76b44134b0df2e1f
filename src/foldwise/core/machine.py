"""This machine's GPUs, CPU features and threads, queried without importing a deep learning backend."""

import atexit
import gc
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

Precision = Literal["auto", "float32", "float16"]
CONTENTION_PROBE_SECONDS = 0.06  # spans many time slices of the operating system's scheduler


class Backend(NamedTuple):
    title: str
    gpu_check_expression: str  # evaluated after importing the backend
    install_command: str


BACKENDS = {
    "tensorflow": Backend(
        "TensorFlow", "tensorflow.config.list_physical_devices('GPU')", 'pip install "tensorflow[and-cuda]"'
    ),
    "jax": Backend("JAX", "jax.default_backend() == 'gpu'", 'pip install "jax[cuda12]"'),
    "torch": Backend("PyTorch", "torch.cuda.is_available()", "pip install --force-reinstall torch"),
}


def get_keras_backend() -> str:
    return os.environ.get("KERAS_BACKEND", "tensorflow")


@cache
def list_visible_gpus() -> tuple[str, ...]:
    """Return the ids of the GPUs that NVIDIA's driver lists, filtered by CUDA_VISIBLE_DEVICES."""
    if shutil.which("nvidia-smi") is None:
        return ()
    listing = _capture_output("nvidia-smi", "-L")
    gpu_ids = [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(gpu_ids))
    return tuple(device for device in visible.split(",") if gpu_ids and device not in ("", "-1"))


@cache
def describe_gpu(gpu_id: str) -> str:
    """Return the GPU's model name and memory size."""
    return _capture_output(
        "nvidia-smi", f"--id={gpu_id}", "--query-gpu=name,memory.total", "--format=csv,noheader"
    ).strip()


def list_usable_gpus(backend: str | None = None) -> tuple[str, ...]:
    """Return the ids of the GPUs that `backend`, by default the Keras backend, can use."""
    return list_visible_gpus() if list_visible_gpus() and _can_use_gpu(backend or get_keras_backend()) else ()


def get_gpu_install_hint(backend: str) -> str | None:
    """Return a message with an install command if this machine has a GPU that `backend` cannot use."""
    if not list_visible_gpus() or list_usable_gpus(backend) or backend not in BACKENDS:
        return None
    title, _, install_command = BACKENDS[backend]
    return f"This machine has a GPU, but {title} cannot use it, so its models train on the CPU. Run: {install_command}"


@cache
def _can_use_gpu(backend: str) -> bool:
    """Test `backend` in a subprocess, since importing `backend` takes seconds and allocates GPU memory."""
    if backend not in BACKENDS:
        return False
    if os.environ.get(variable := f"FOLDWISE_{backend.upper()}_HAS_GPU"):
        return True
    script = f"import {backend}; print(bool({BACKENDS[backend].gpu_check_expression}))"
    if has_gpu := _capture_output(sys.executable, "-c", script).endswith("True\n"):
        os.environ[variable] = "1"  # workers inherit `variable`, and skip the check
    return has_gpu


def _capture_output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


@cache
def has_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ("AVX", "AVX2", "AVX512_CORE", "AVX512_CORE_VNNI"):
        return False
    info = Path("/proc/cpuinfo")
    return info.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(info.read_text().split())


def map_in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Apply `function` to `items` with one thread per core, and return the results in order."""
    import joblib

    with ThreadPoolExecutor(joblib.cpu_count()) as threads:
        return list(threads.map(function, items))


def measure_cpu_contention() -> float:
    """Return wall-clock time divided by CPU time, which is 1 unless other processes compete for this core."""
    start_time, start_cpu_time = time.perf_counter(), time.thread_time()
    while (cpu_seconds := time.thread_time() - start_cpu_time) < CONTENTION_PROBE_SECONDS:
        pass
    return max(1.0, (time.perf_counter() - start_time) / cpu_seconds)


def reduce_garbage_collection() -> None:
    """Raise the `gc` threshold and skip collection at exit. With the defaults, `gc` takes 20% of a small run."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextmanager
def pause_garbage_collector() -> Iterator[None]:
    """Disable garbage collection, which makes importing a large library 20% faster.

    In a child process, `gc.freeze` is called afterwards, which saves almost a second of garbage collection per fit.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if multiprocessing.parent_process():
            gc.collect()  # frozen garbage would keep the callers' frames alive, with their data
            gc.freeze()
        if was_enabled:
            gc.enable()


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    original_descriptor = os.dup(2)
    try:
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), 2)
        yield
    finally:
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)
