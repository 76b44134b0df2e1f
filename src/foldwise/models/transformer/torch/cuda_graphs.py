"""CUDA graph replay for batches of varying size. Import this only in the PyTorch process.

A small model's training step is bound by kernel launches from Python. A CUDA graph launches the whole step at once,
but needs static shapes, so inputs are zero-padded along their first axis to the capacity of a captured graph.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foldwise.core.arrays import Array

Arrays = dict[str, Array]
Step = Callable[[dict[str, Tensor]], None]
ALIGNMENT_BYTES = 16
MAX_GRAPH_COUNT = 16
CAPACITY_HEADROOM = 1.1  # a new graph's capacity, relative to the batch that it is captured for
# No graph is captured once peak GPU memory exceeds this fraction, as the graphs' pool can double activation memory.
MAX_MEMORY_FRACTION = 0.35


def to_device(arrays: Arrays, device: torch.device) -> dict[str, Tensor]:
    """Copy `arrays` to `device` without synchronizing."""
    tensors = {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}
    if device.type != "cuda":
        return tensors
    return {name: tensor.pin_memory().to(device, non_blocking=True) for name, tensor in tensors.items()}


class GraphedStep:
    """Runs a step eagerly once, to initialize lazy state, and then replays the step from CUDA graphs.

    The step must write its results in place, must not synchronize, and must ignore zero padding in its inputs.
    """

    def __init__(self, device: torch.device, is_enabled: bool) -> None:
        self.device, self.is_enabled = device, is_enabled and device.type == "cuda"
        self._memory_pool = torch.cuda.graph_pool_handle() if self.is_enabled else None
        self._graphs: dict[Any, list[_Graph]] = {}  # by the inputs' trailing axes, in order of growing capacity

    @property
    def graph_count(self) -> int:
        return sum(map(len, self._graphs.values()))

    def run_step(self, step: Step, arrays: Arrays) -> None:
        """Call `step` with `arrays` as tensors. Every call must pass the same `step`."""
        key = tuple(array.shape[1:] for array in arrays.values())
        graph = self._get_or_capture_graph(self._graphs[key], step, arrays) if key in self._graphs else None
        if graph is not None:
            graph.replay_batch(arrays)
            return
        step(to_device(arrays, self.device))
        if self.is_enabled:
            self._graphs.setdefault(key, [])

    def disable_graphs(self) -> None:
        """Release the graphs, and run eagerly from now on."""
        self.is_enabled, self._graphs = False, {}

    def _get_or_capture_graph(self, graphs: list["_Graph"], step: Step, arrays: Arrays) -> "_Graph | None":
        """Return the smallest of `graphs` that holds `arrays`, or else capture a new graph.

        Return None if `MAX_GRAPH_COUNT` or `MAX_MEMORY_FRACTION` prevents the capture.
        """
        for graph in graphs:
            if all(len(array) <= graph.capacities[name] for name, array in arrays.items()):
                return graph
        memory_limit = MAX_MEMORY_FRACTION * torch.cuda.get_device_properties(self.device).total_memory
        if self.graph_count == MAX_GRAPH_COUNT or torch.cuda.max_memory_allocated(self.device) > memory_limit:
            return None
        capacities = dict(graphs[-1].capacities) if graphs else dict.fromkeys(arrays, 0)
        for name, array in arrays.items():
            if len(array) > capacities[name]:
                capacities[name] = math.ceil(CAPACITY_HEADROOM * len(array))
        graphs.append(_Graph(step, arrays, capacities, self.device, self._memory_pool))
        return graphs[-1]


class _Graph:
    """A captured step. Its inputs are views of one buffer, so that a batch takes one host-to-device copy."""

    def __init__(self, step: Step, arrays: Arrays, capacities: dict[str, int], device: torch.device, pool: Any) -> None:
        self.capacities, self.byte_offsets, byte_count = capacities, {}, 0
        layout = {}
        for name, array in arrays.items():
            shape = (capacities[name], *array.shape[1:])
            size = math.prod(shape) * array.itemsize
            layout[name] = slice(byte_count, byte_count + size), getattr(torch, array.dtype.name), shape
            self.byte_offsets[name] = byte_count
            byte_count += ALIGNMENT_BYTES * math.ceil(size / ALIGNMENT_BYTES)
        self.buffer = torch.zeros(max(byte_count, 1), dtype=torch.uint8, device=device)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, pool=pool):
            step({name: self.buffer[extent].view(dtype).view(shape) for name, (extent, dtype, shape) in layout.items()})

    def replay_batch(self, arrays: Arrays) -> None:
        staging = torch.empty(len(self.buffer), dtype=torch.uint8, pin_memory=True)
        staged_bytes = staging.numpy()
        staged_bytes[:] = 0
        for name, array in arrays.items():
            start = self.byte_offsets[name]
            staged_bytes[start : start + array.nbytes] = array.ravel().view(np.uint8)
        self.buffer.copy_(staging, non_blocking=True)
        self.graph.replay()
