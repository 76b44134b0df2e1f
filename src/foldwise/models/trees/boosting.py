"""Gradient boosting on selected n-grams, stored in each library's native format."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from foldwise.core.arrays import Array
from foldwise.models.base import FoldSize, declare_minimum
from foldwise.models.scikit import ColumnModel
from foldwise.models.trees.lightgbm_import import import_lightgbm
from foldwise.models.trees.residual import predict_booster
from foldwise.tasks.base import Task
from foldwise.tasks.target import Target

# Each library's objective name, keyed by `Activation.loss_name`.
LIGHTGBM_OBJECTIVES = {"squared_error": "regression", "binary_cross_entropy": "xentropy", "cross_entropy": "multiclass"}
XGBOOST_OBJECTIVES = {
    "squared_error": "reg:squarederror",
    "binary_cross_entropy": "binary:logistic",
    "cross_entropy": "multi:softprob",
}


@dataclass(kw_only=True)
class Boosting(ColumnModel):
    max_ngrams: int | None = declare_minimum(1, 3000)
    max_rows: int | None = declare_minimum(10, 500_000)
    trees: int = declare_minimum(1, 200)
    learning_rate: float = declare_minimum(1e-6, 0.1)
    column_share: float = declare_minimum(0.01, 0.3)

    def estimate_seconds(self, size: FoldSize) -> float:
        row_count = self._count_training_rows(size) + size.predicted_row_count
        column_count = min(self.max_ngrams or math.inf, row_count) * min(self.column_share, 1)
        seconds_per_tree = column_count * 1.2e-5 + row_count * 2e-7 + self._count_training_words(size) * 8e-9
        return 0.5 + seconds_per_tree * self.trees * size.logit_count


def _build_objective(target: Target, objectives: dict[str, str]) -> tuple[dict[str, Any], Array]:
    """Return a library's objective settings, and the class indices or the single column of possibly soft labels."""
    if target.output_count > 2:
        return {"objective": objectives[target.task.loss_name], "num_class": target.output_count}, target.values
    activation, y_true = target.task.get_linear_problem(target.to_matrix())
    return {"objective": objectives[activation.loss_name]}, y_true[:, 0]


def _to_scores(predicted: Array, task: Task) -> Array:
    return task.convert_external_scores(predicted.reshape(len(predicted), -1))


@dataclass(kw_only=True)
class LightGbm(Boosting):
    """LightGBM."""

    libraries: ClassVar[tuple[str, ...]] = ("lightgbm",)

    leaves: int = declare_minimum(2, 31)

    def _fit_single_target(self, matrix: Any, target: Target, weights: Array) -> bytes:
        lightgbm = import_lightgbm()
        objective, labels = _build_objective(target, LIGHTGBM_OBJECTIVES)
        settings = objective | {
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "feature_fraction": min(self.column_share, 1),
            "min_data_in_leaf": 5,
            "lambda_l2": 1,
            "max_bin": 15,
            "force_row_wise": True,
            "deterministic": True,
            "seed": self.seed,
            "num_threads": 1,
            "verbose": -1,
        }
        booster = lightgbm.train(settings, lightgbm.Dataset(matrix, labels, weight=weights), self.trees)
        return booster.model_to_string().encode()

    def _predict_single_target(self, fitted: bytes, matrix: Any, task: Task) -> Array:
        return _to_scores(predict_booster(fitted, matrix), task)


@dataclass(kw_only=True)
class XgBoost(Boosting):
    """XGBoost."""

    libraries: ClassVar[tuple[str, ...]] = ("xgboost", "xgboost-cpu")

    learning_rate: float = declare_minimum(1e-6, 0.25)
    max_depth: int = declare_minimum(1, 8)

    def _fit_single_target(self, matrix: Any, target: Target, weights: Array) -> bytes:
        import xgboost

        objective, labels = _build_objective(target, XGBOOST_OBJECTIVES)
        settings = objective | {
            "eta": self.learning_rate,
            "max_depth": self.max_depth,
            "colsample_bytree": min(self.column_share, 1),
            "min_child_weight": 0.3,
            "max_bin": 16,
            "nthread": 1,
            "seed": self.seed,
        }
        return bytes(xgboost.train(settings, xgboost.DMatrix(matrix, labels, weight=weights), self.trees).save_raw())

    def _predict_single_target(self, fitted: bytes, matrix: Any, task: Task) -> Array:
        import xgboost

        return _to_scores(xgboost.Booster(model_file=bytearray(fitted)).predict(xgboost.DMatrix(matrix)), task)
