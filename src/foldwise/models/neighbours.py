"""Nearest neighbours."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import Pickled
from foldwise.models.base import FoldSize, declare_minimum
from foldwise.models.scikit import ScikitModel, deserialize_arrays, serialize_arrays
from foldwise.tasks.base import Task
from foldwise.tasks.target import Target


@dataclass(kw_only=True)
class Neighbours(ScikitModel):
    """Nearest neighbours by cosine similarity, on SVD components."""

    is_stochastic: ClassVar[bool] = False

    components: int | None = declare_minimum(1, 200)
    max_rows: int | None = declare_minimum(10, 30_000)
    neighbours: int = declare_minimum(1, 30)

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.2 + self._count_training_rows(size) * size.predicted_row_count * 6e-9

    def _build_estimator(self, target: Target) -> Any:
        from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import Normalizer

        estimator_class = target.task.select_estimator(KNeighborsClassifier, KNeighborsRegressor)
        return make_pipeline(
            Normalizer(), estimator_class(min(self.neighbours, max(1, len(target) // 4)), algorithm="brute")
        )

    def _fit_single_target(self, matrix: Any, target: Target, weights: Array) -> Any:
        """Serialize the training rows, labels and weights. The estimator is refitted from them at prediction time."""
        if isinstance(matrix, np.ndarray):
            rows = {"rows": matrix}
        else:
            rows = {"data": matrix.data, "indices": matrix.indices, "offsets": matrix.indptr}
        return serialize_arrays(rows | {"values": target.values, "weights": weights})

    def _predict_single_target(self, fitted: bytes | Pickled, matrix: Any, task: Task) -> Array:
        from scipy.sparse import csr_matrix

        if isinstance(fitted, bytes):  # otherwise `fitted` is a `Pickled` estimator, which is used as is
            arrays = deserialize_arrays(fitted)
            target, rows = Target.from_values(task, arrays["values"]), arrays.get("rows")
            if rows is None:
                rows = csr_matrix(
                    (arrays["data"], arrays["indices"], arrays["offsets"]), (len(target), matrix.shape[1])
                )
            fitted = super()._fit_single_target(rows, target, arrays["weights"])
        return super()._predict_single_target(fitted, matrix, task)
