"""Decides which work runs in the main process, where starting a worker process would cost more time than it saves."""

import time
from typing import NamedTuple

import joblib

from foldwise.training.limits import TimeLimits
from foldwise.training.processes import count_idle_processes
from foldwise.training.schedule import ModelSteps

MAX_INLINE_SECONDS = 30  # longer work runs in a subprocess, which frees its memory and isolates a crash
MAX_SERIAL_SECONDS = 6  # the inline limit for parallelizable fits, and for features that load a neural network
# The limits on all inline work and on one inline step, as fractions of the time until the deadline. A deadline cannot
# interrupt the main process.
MAX_TOTAL_FRACTION, MAX_STEP_FRACTION = 0.7, 0.1
MIN_REMAINING_SECONDS = 4  # the lower bound of `remaining_seconds`, about a worker's startup time


class InlineWork(NamedTuple):
    features: bool = False
    fits: bool = False


def select_inline_work(models: list[ModelSteps], jobs: int | None, limits: TimeLimits | None) -> InlineWork:
    """Return whether the pending features and fits of `models` run inline. Fits never do if `jobs` exceeds 1."""
    specs = [model.model_spec for model in models]
    is_shallow = all(spec.model.category == "shallow" for spec in specs)
    has_reliable_estimates = is_shallow and all(spec.model_type for spec in specs)  # a custom model has no type
    if any(model.is_deep for model in models) or (limits and not has_reliable_estimates):
        return InlineWork()
    features = {step for model in models for step in model.features if not step.is_done}
    feature_seconds = sum(step.estimated_seconds for step in features)
    fit_seconds = sum(step.estimated_seconds for model in models for step in model.folds if not step.is_done)
    max_seconds: float = MAX_INLINE_SECONDS if is_shallow else MAX_SERIAL_SECONDS
    if limits:
        remaining_seconds = max(limits.deadline - time.monotonic(), MIN_REMAINING_SECONDS)
        longest_seconds = max(step.estimated_seconds for model in models for step in model.pending)
        if longest_seconds > MAX_STEP_FRACTION * remaining_seconds:
            return InlineWork()
        max_seconds = min(max_seconds, MAX_TOTAL_FRACTION * remaining_seconds)
    avoids_startup = jobs is None and fit_seconds < MAX_SERIAL_SECONDS and count_idle_processes() < 2
    is_serial = (jobs or joblib.cpu_count()) == 1 or avoids_startup
    return InlineWork(feature_seconds < max_seconds, is_serial and feature_seconds + fit_seconds < max_seconds)
