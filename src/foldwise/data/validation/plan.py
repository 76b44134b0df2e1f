"""The validation plan, which is derived from comparing the test rows with the training rows."""

from dataclasses import dataclass, field, replace

from foldwise.core.arrays import Array


@dataclass(frozen=True, kw_only=True)
class ValidationPlan:
    """How the folds are split, and which columns the models do not read. A run stores its plan.

    The plan and the training rows determine the folds, so test files that lead to equal plans share all fits.
    """

    # No value of these columns is both trained on and validated; the first is the main group.
    groups: tuple[str, ...] = ()
    time_column: str | None = None  # each fold is a contiguous block of this column's values
    duplicate_similarity: float | None = None  # the minimum cosine similarity that links two near-duplicate texts
    duplicate_fraction: float = 0.0  # the fraction of the near-duplicate clusters that stay in one fold
    unused_columns: dict[str, str] = field(default_factory=dict)  # maps each dropped column to the reason

    def is_equivalent(self, other: "ValidationPlan") -> bool:
        """Return whether both plans give the same folds and input columns, ignoring the reasons."""
        has_same_columns = self.unused_columns.keys() == other.unused_columns.keys()
        return has_same_columns and replace(self, unused_columns=other.unused_columns) == other


@dataclass(frozen=True, kw_only=True)
class ValidationSetup:
    """A plan evaluated on a dataset. Each array has shape (train_row_count,)."""

    plan: ValidationPlan = field(default_factory=ValidationPlan)
    links: tuple[Array, ...] = ()  # the rows' ids for each of `plan.groups[1:]`, and by near-duplicate cluster
    times: Array | None = None  # the values of `plan.time_column`, NaN where missing
    messages: tuple[str, ...] = ()  # one per detected shift, with the action that `plan` takes
