"""The hardware properties for time and memory estimates. `estimation/calibration.py` measures them."""

from collections.abc import Callable
from dataclasses import dataclass

# The assumed time of a GPU without a `GpuProfile`, relative to one reference core, until a run has timed a model.
DEFAULT_GPU_TIME_RATIO = 0.1


@dataclass(frozen=True)
class GpuProfile:
    """The measured properties of one GPU, which are stored as JSON."""

    name: str
    memory_bytes: int
    matmul_flops: float  # floating-point operations per second, in mixed precision
    supports_bfloat16: bool
    memory_bandwidth: float = 2.5e11  # bytes per second; the default is that of a T4


@dataclass(frozen=True)
class Hardware:
    """The machine that an estimate is for. The defaults are the reference machine: two cores with bfloat16.

    `count_gpus` and `find_gpu` take a backend name, such as "torch", and are lazy because they load that backend.
    """

    core_count: int = 2
    memory_bytes: float = 16e9
    cpu_time_ratio: float = 1.0  # neural network time on one core, relative to a reference core
    count_gpus: Callable[[str], int] = lambda backend: 0
    find_gpu: Callable[[str], GpuProfile | None] = lambda backend: None

    def get_time_ratio(self, backend: str) -> float:
        """Return the time of a neural network on `backend`, relative to one reference core."""
        return DEFAULT_GPU_TIME_RATIO if self.count_gpus(backend) else self.cpu_time_ratio


REFERENCE_HARDWARE = Hardware()
