"""Measures this machine's speed once and stores the result, so that every run selects the same preset models."""

import hashlib
import json
import logging
import os
import platform
import re
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import joblib
import numpy as np

from foldwise.core.files import write_json
from foldwise.core.hardware import GpuProfile, Hardware
from foldwise.core.machine import describe_gpu, has_bfloat16, list_usable_gpus, map_in_threads
from foldwise.core.memory import get_memory_limit
from foldwise.core.torch_process import close_torch_processes
from foldwise.models.transformer.engines import is_torch_gpu_available
from foldwise.models.transformer.throughput import measure_gpu

log = logging.getLogger("foldwise")
Profile = TypeVar("Profile")

CALIBRATION_VARIABLE = "FOLDWISE_CALIBRATION"
REFERENCE_FLOPS = 4.1e11  # the float32 FLOPS per core at which `cpu_time_ratio` is 1
BFLOAT16_SPEEDUP = 3.5  # the throughput of bfloat16 matrix multiplication relative to float32


def load_hardware() -> Hardware:
    """Return this machine's `Hardware`. Without a stored calibration, measure the CPU now and the GPU on first use."""
    path = get_calibration_path()
    return replace(
        _load_or_measure(path, "cpu", Hardware, _measure_cpu),
        count_gpus=lambda backend: len(list_usable_gpus(backend)),
        find_gpu=cache(partial(_find_gpu, path)),
    )


def _find_gpu(path: Path, backend: str) -> GpuProfile | None:
    """Return the first usable GPU's profile, or None if `backend` is not "torch" or no GPU can be measured."""
    if backend != "torch" or not is_torch_gpu_available():
        return None
    try:
        return _load_or_measure(path, describe_gpu(list_usable_gpus(backend)[0]), GpuProfile, _measure_gpu)
    except RuntimeError as error:  # out of memory, for example
        log.warning("The GPU could not be measured, so its speed is assumed: %s", error)
        return None


def _measure_gpu() -> dict[str, Any]:
    try:
        return dict(vars(measure_gpu()))
    finally:
        close_torch_processes()  # an idle process would hold GPU memory


def get_calibration_path() -> Path:
    """Return `$FOLDWISE_CALIBRATION`, or else a cache file path.

    The file name includes a hardware digest, because several machines can share a home directory.
    """
    if path := os.environ.get(CALIBRATION_VARIABLE):
        return Path(path)
    cache_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache_directory, "foldwise", f"calibration-{_compute_hardware_digest()}.json")


def _compute_hardware_digest() -> str:
    cpu_info = Path("/proc/cpuinfo")
    cpu_names = re.findall(r"model name.*", cpu_info.read_text()) if cpu_info.exists() else [platform.processor()]
    identity = (cpu_names[:1], has_bfloat16(), joblib.cpu_count(), round(get_memory_limit() / 2**30))
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


def _load_or_measure(
    path: Path, device: str, profile_type: Callable[..., Profile], measure: Callable[[], dict[str, Any]]
) -> Profile:
    calibration: dict[str, Any] = {}
    with suppress(OSError, ValueError, TypeError, KeyError):  # the file is missing, corrupt or of another version
        calibration = dict(json.loads(path.read_bytes()))
        return profile_type(**calibration[device])
    calibration[device] = measure()
    with suppress(OSError):  # a read-only cache must not stop a run
        write_json(path, calibration)
    return profile_type(**calibration[device])


@cache
def _measure_cpu() -> dict[str, Any]:
    """Time an encoder-sized matrix multiplication on all cores at once, as hyperthreads share their arithmetic units.

    The timer measures CPU time, except on Windows, so that other processes barely affect the result.
    """
    from threadpoolctl import threadpool_limits

    inputs, weights = np.ones((512, 384), dtype=np.float32), np.ones((384, 1536), dtype=np.float32)
    timer = time.perf_counter if platform.system() == "Windows" else time.thread_time  # coarse CPU clock on Windows

    def time_products(_: int) -> list[float]:
        return timeit.repeat(lambda: inputs @ weights, timer=timer, number=1, repeat=20)

    with threadpool_limits(1):
        seconds = float(np.median(map_in_threads(time_products, range(joblib.cpu_count()))))
    flops = 2 * len(inputs) * weights.size / seconds * (BFLOAT16_SPEEDUP if has_bfloat16() else 1)
    return {
        "core_count": joblib.cpu_count(),
        "memory_bytes": get_memory_limit(),
        "cpu_time_ratio": round(max(1.0, REFERENCE_FLOPS / flops), 1),
    }
