"""Boosted trees over the other models' predictions and a table of each row's fields, statistics and similarities."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.features.base import Feature, OutOfFold
from foldwise.features.tabular.table import MAX_PAIRS, build_table_features
from foldwise.models.balance import SYNTHETIC_RESAMPLING
from foldwise.models.base import FoldSize, Inputs, Model, TrainingSet, declare_minimum
from foldwise.models.linear.stack import compute_stacked_logits, fit_linear_stack
from foldwise.models.trees.residual import fit_corrections, predict_corrections
from foldwise.tasks.base import Task

SMALL_DATA_ROW_COUNT = 10_000


@dataclass(kw_only=True)
class Booster(Model):
    """Trees that boost from a linear stack of the other models, and so learn only its residuals."""

    libraries: ClassVar[tuple[str, ...]] = ("lightgbm", "scipy")

    max_rows: int | None = declare_minimum(10, 500_000)
    trees: int = declare_minimum(1, 150)
    learning_rate: float | None = declare_minimum(1e-6, None)
    leaves: int | None = declare_minimum(2, None)
    min_leaf: int = declare_minimum(1, 30)
    column_share: float = declare_minimum(0.01, 0.3)
    alone: bool = False  # whether the booster ignores the other models' predictions

    def get_input_features(self) -> tuple[Feature, ...]:
        tables = build_table_features(self.schema)
        return tuple(tables) if self.alone else (OutOfFold(), *tables)

    def validate_settings(self, task: Task) -> None:
        super().validate_settings(task)
        if self.resample in SYNTHETIC_RESAMPLING:
            raise UsageError(
                f"resample={self.resample} would interpolate other models' predictions. Use over or under."
            )

    def estimate_seconds(self, size: FoldSize) -> float:
        text_count = len(self.schema.texts)
        column_count = 45 * (text_count + min(text_count * (text_count - 1) // 2, MAX_PAIRS))  # approximately
        column_count += 0 if self.alone else size.base_model_count * size.logit_count
        return 0.1 + (3e-4 + self._count_training_rows(size) * column_count * 3e-9) * self.trees * size.logit_count

    def _fit(self, training: TrainingSet) -> State:
        target = training.target
        state: State = {}
        # `target.soft` is standardized already, and the base predictions are in the units of `target.values`.
        if standardization := self.task.compute_standardization(replace(target, soft=None)):
            state["centre"], state["unit"] = standardization
        activation, y_true = self.task.get_linear_problem(target.to_matrix())
        logits = self._compute_base_logits(state, self._ensure_base_scores(training.inputs)[0])
        state |= fit_linear_stack(logits, y_true, activation, training.weights)
        initial_logits, table = self._build_booster_inputs(state, training.inputs)
        is_small = len(target) < SMALL_DATA_ROW_COUNT
        # Binary labels carry less information than regression targets, so they get fewer `leaves` if `is_small`.
        leaves = 31 if not is_small else 4 if y_true.shape[1] == 1 and activation.yields_probabilities else 15
        settings = {
            "learning_rate": self.learning_rate or (0.05 if is_small else 0.1),
            "num_leaves": self.leaves or leaves,
            "min_data_in_leaf": self.min_leaf,
            "feature_fraction": min(self.column_share, 1),
            "extra_trees": True,  # random thresholds fit smooth trends and overfit less
            "lambda_l2": 1,
            "max_bin": 63,
            "num_threads": 1,
            "seed": self.seed,
        }
        is_absolute = training.metric.loss == "absolute"
        trees = fit_corrections(
            table, initial_logits, y_true, activation, settings, self.trees, training.weights, is_absolute
        )
        return state | {"booster": trees}

    def _predict(self, inputs: Inputs) -> Array:
        initial_logits, table = self._build_booster_inputs(self.state, inputs)
        return self.task.compute_linear_scores(initial_logits + predict_corrections(self.state["booster"], table))

    def _ensure_base_scores(self, inputs: Inputs) -> Inputs:
        empty_scores = np.empty((len(inputs[0]), 0, self.task.output_count))
        return (empty_scores, *inputs) if self.alone else inputs

    def _compute_base_logits(self, state: State, scores: Array) -> Array:
        """Convert scores (row_count, model_count, output_count) to logits (model_count, row_count, logit_count)."""
        row_count, model_count, output_count = scores.shape
        if "centre" in state:
            scores = (scores - state["centre"]) / state["unit"]
        activation, columns = self.task.get_linear_problem(scores.swapaxes(0, 1).reshape(-1, output_count))
        return activation.to_logits(columns).reshape(model_count, row_count, columns.shape[1]).astype(np.float32)

    def _build_booster_inputs(self, state: State, inputs: Inputs) -> tuple[Array, Array]:
        scores, *tables = self._ensure_base_scores(inputs)
        logits = self._compute_base_logits(state, scores)
        initial_logits = compute_stacked_logits(state, logits)
        return initial_logits, np.hstack([initial_logits, *logits, *tables])
