"""Measures the GPU that PyTorch uses."""

from collections.abc import Callable
from itertools import pairwise

from foldwise.core.hardware import GpuProfile
from foldwise.core.torch_process import call_in_torch_process
from foldwise.models.transformer.engines import is_torch_gpu_available

MATRIX_SIZE = 4096
COPIED_BYTE_COUNT = 1 << 28  # several times the size of any GPU's cache


def measure_gpu() -> GpuProfile | None:
    """Return the first visible GPU's profile, or None if PyTorch has no GPU."""
    if not is_torch_gpu_available():
        return None
    profile: GpuProfile = call_in_torch_process(_measure_gpu_profile)
    return profile


def _measure_gpu_profile() -> GpuProfile:
    import torch

    def measure_seconds(operation: Callable[[], object]) -> float:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(20)]
        for event in events:
            operation()
            event.record()
        torch.cuda.synchronize()
        intervals = sorted(start.elapsed_time(end) for start, end in pairwise(events))
        return float(intervals[len(intervals) // 2] / 1000)

    supports_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    dtype = torch.bfloat16 if supports_bfloat16 else torch.float16
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE, dtype=dtype, device="cuda")
    buffer = torch.zeros(COPIED_BYTE_COUNT, dtype=torch.uint8, device="cuda")
    properties = torch.cuda.get_device_properties(0)
    return GpuProfile(
        name=properties.name,
        memory_bytes=properties.total_memory,
        matmul_flops=2 * MATRIX_SIZE**3 / measure_seconds(lambda: matrix @ matrix),
        supports_bfloat16=supports_bfloat16,
        memory_bandwidth=2 * COPIED_BYTE_COUNT / measure_seconds(buffer.clone),
    )
