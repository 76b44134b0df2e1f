"""The `Metric` class. The built-in metrics are in `catalogue.py`."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError


@dataclass(frozen=True)
class Metric:
    """An evaluation metric: `function(y_true, y_pred)`.

    `takes` specifies `y_pred`: decoded `labels`, ordinal `grades`, a `ranking` of the `top_k` most probable
    classes, calibrated `probabilities`, or the blend's uncalibrated `scores`. For `probabilities` and `scores`,
    binary tasks pass the positive class's column.

    With `columns`, the call is `function(y_true, y_pred, rows)`, where `rows` is a pandas DataFrame of those columns of
    the scored rows.

    >>> from sklearn.metrics import fbeta_score
    >>> f2 = Metric("f2", lambda y_true, y_pred: fbeta_score(y_true, y_pred, beta=2))
    """

    name: str
    function: Callable[..., float]
    greater_is_better: bool = True
    takes: Literal["labels", "grades", "ranking", "probabilities", "scores"] = "labels"
    tasks: frozenset[str] | None = None  # the names of the supported tasks; None for all
    _: KW_ONLY
    loss: Literal["squared", "absolute", "logarithmic"] | None = None  # the training loss of a regression metric
    top_k: int = 1
    beta: float = 1  # the weight of recall relative to precision in an F-beta score
    accepts_soft_labels: bool = False  # whether `y_true` may hold soft labels, without rounding
    columns: Sequence[str] = ()  # the training table's columns that `function` receives in `rows`

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", (self.columns,) if isinstance(self.columns, str) else tuple(self.columns))

    def bind_columns(self, columns: Array | None) -> "Metric":
        """Return this metric as a function of `y_true` and `y_pred` only. `columns` is a `Target.columns`."""
        if not self.columns:
            return self
        import pandas as pd

        if columns is None or not set(self.columns) <= set(columns.dtype.names or ()):
            raise UsageError(f"The metric {self.name} needs the columns {', '.join(self.columns)} of the scored rows.")
        rows = pd.DataFrame({name: columns[name] for name in self.columns})
        return replace(self, columns=(), function=lambda y_true, y_pred: self.function(y_true, y_pred, rows.copy()))

    def supports_task(self, task: str) -> bool:
        return self.tasks is None or task in self.tasks

    @property
    def takes_labels(self) -> bool:
        return self.takes in ("labels", "grades", "ranking")

    @property
    def sign(self) -> int:
        return 1 if self.greater_is_better else -1


MetricLike = str | Metric | Callable[[Array, Array], float]
