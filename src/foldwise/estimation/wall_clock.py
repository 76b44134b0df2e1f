"""Estimates the wall-clock time of a set of models, for both the selector and the scheduler."""

import heapq
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Footprint:
    """The resources that one fit occupies besides a worker, as fractions of the usable total."""

    memory_fraction: float = 0
    gpu_fraction: float = 0  # of the GPU count
    gpu_memory_fraction: float = 0  # of one GPU's memory

    @property
    def exceeds_memory(self) -> bool:
        return max(self.memory_fraction, self.gpu_memory_fraction) > 1

    def get_concurrency(self, worker_count: int) -> int:
        """Return the number of fits with this footprint that can run in parallel, from 1 to `worker_count`."""
        fraction = min(max(self.memory_fraction, self.gpu_fraction), 1)
        return worker_count if worker_count * fraction <= 1 else int(1 / fraction)


@dataclass(frozen=True)
class Cost:
    """The remaining work of one model."""

    fit_seconds: tuple[float, ...]  # the duration of each fit
    worker_count: int
    footprint: Footprint = Footprint()
    feature_seconds: Mapping[Hashable, float] = field(default_factory=dict)  # wall-clock time, by feature
    feature_worker_seconds: float = 0  # the time to build the features, summed over all cores

    @property
    def worker_seconds(self) -> float:
        return self.feature_worker_seconds + sum(self.fit_seconds)

    @cached_property
    def wall_seconds(self) -> float:
        """Wall-clock time if the model runs alone: its features in sequence, then its fits, longest first."""
        end_times = [0.0] * self.footprint.get_concurrency(self.worker_count)
        for seconds in sorted(self.fit_seconds, reverse=True):
            heapq.heapreplace(end_times, end_times[0] + seconds)
        return sum(self.feature_seconds.values()) + max(end_times)

    @cached_property
    def amortized_seconds(self) -> float:
        """Wall-clock time if other models use the workers that this one leaves idle."""
        concurrency = self.footprint.get_concurrency(self.worker_count)
        return sum(self.feature_seconds.values()) + sum(self.fit_seconds) / concurrency


def estimate_wall_seconds(costs: Iterable[Cost]) -> float:
    """Return the wall-clock time to train these models together.

    The estimate is the maximum over the slowest model and the worker, GPU and memory totals. A feature that several
    models share counts once.
    """
    feature_seconds: dict[Hashable, float] = {}
    slowest_seconds = worker_seconds = gpu_seconds = memory_seconds = 0.0
    for cost in costs:
        feature_seconds.update(cost.feature_seconds)
        slowest_seconds = max(slowest_seconds, cost.wall_seconds)
        fit_seconds = sum(cost.fit_seconds)
        worker_seconds += fit_seconds / cost.worker_count
        gpu_seconds += fit_seconds * cost.footprint.gpu_fraction
        memory_seconds += fit_seconds * min(cost.footprint.memory_fraction, 1)
    return max(slowest_seconds, sum(feature_seconds.values()) + max(worker_seconds, gpu_seconds, memory_seconds))
