"""Divides the cores between concurrent fits and the threads of each fit."""

from foldwise.estimation.wall_clock import Cost, Footprint
from foldwise.training.schedule import ModelSteps

# The fraction of a fine-tuning step that threads do not speed up. Two threads train MiniLM about 1.8 times as fast.
SERIAL_FRACTION = 0.12


def allocate_cores(models: list[ModelSteps], fold_count: int, core_count: int) -> int:
    """Return the number of concurrent fits that finishes `models` soonest, and set each threaded fit's `core_count`.

    Five fine-tuning fits on two cores, for example, finish sooner one at a time with two threads than two at a time,
    where the fifth fit leaves a core idle.
    """
    slowest = max(models, key=lambda model: sum(step.estimated_seconds for step in model.folds))
    if not slowest.is_deep:
        return fold_count
    fit_count = min(fold_count, slowest.model_spec.model.max_fits or fold_count)
    footprint = Footprint(slowest.footprint.memory_fraction)
    max_count = footprint.get_concurrency(fit_count)
    fits = [(step, _uses_threads(model)) for model in models for step in model.folds if not step.is_done]

    def estimate_seconds(concurrency: int) -> float:
        thread_count = max(1, core_count // concurrency)
        speedup = _compute_speedup(thread_count)
        seconds = tuple(step.estimated_seconds / (speedup if is_threaded else 1) for step, is_threaded in fits)
        return Cost(seconds, core_count // thread_count, footprint).wall_seconds

    concurrency = min(range(max_count, 0, -1), key=estimate_seconds) if _uses_threads(slowest) else max_count
    for step in (step for step, is_threaded in fits if is_threaded):
        step.core_count = _compute_speedup(max(1, core_count // concurrency))
    return concurrency


def _uses_threads(model: ModelSteps) -> bool:
    return model.model_spec.model.category == "fine_tuned" and not model.footprint.gpu_fraction


def _compute_speedup(thread_count: int) -> float:
    """Return the speedup of a fit on `thread_count` threads, by Amdahl's law."""
    return 1 / (SERIAL_FRACTION + (1 - SERIAL_FRACTION) / thread_count)
