"""The constraints that a time budget puts on the scheduler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from foldwise.training.jobs import FoldJob

OVER_BUDGET_REASON = "it did not fit in the budget"
PRUNED_REASON = "its first fold added nothing to the blend"


@dataclass(frozen=True)
class TimeLimits:
    """A deadline, and the policy for models that may exceed the deadline.

    Attributes:
        deadline: A value of `time.monotonic()`.
        requires_one_model: Whether to try the fastest model even if its estimate exceeds the deadline.
        time_ratios: Measured / estimated time by model name, for the models that have been timed.
        should_prune: Called with the first finished fit of a model that still needs more than `MIN_PRUNING_SECONDS`.
            True cancels the model's other fits.
        continue_on_error: Whether a usage error fails only its model, because a blend exists already.
    """

    deadline: float
    requires_one_model: bool = True
    time_ratios: Mapping[str, float] = field(default_factory=dict)
    should_prune: Callable[[FoldJob], bool] | None = None
    continue_on_error: bool = False
