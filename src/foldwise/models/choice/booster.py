"""Boosted trees that compare a row's options by the other models' scores and by relative statistics."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.features.base import Feature, OutOfFold
from foldwise.features.options import Layout, OptionLayout
from foldwise.features.tabular.choice_statistics import OptionStatistics
from foldwise.features.tabular.columns import ColumnTable
from foldwise.models.base import FoldSize, Inputs, TrainingSet, declare_minimum
from foldwise.models.choice.base import (
    OptionModel,
    RowSoftmax,
    compute_dense_logits,
    fit_dense_logit,
    get_labels_and_weights,
)
from foldwise.models.trees.residual import fit_corrections, predict_corrections
from foldwise.tasks.activations import PROBABILITY_EPSILON

LINEAR_C = 5e-4
BASE_MODEL_SCALE = 10.0  # so that the weight of another model's score is only weakly regularized


@dataclass(kw_only=True)
class OptionBooster(OptionModel):
    """Trees that boost from a conditional logit model of the same inputs, under the same softmax."""

    libraries: ClassVar[tuple[str, ...]] = ("lightgbm", "scipy")

    max_rows: int | None = declare_minimum(10, 500_000)
    trees: int = declare_minimum(1, 60)
    learning_rate: float = declare_minimum(1e-6, 0.08)
    leaves: int = declare_minimum(2, 12)
    min_leaf: int = declare_minimum(1, 50)
    column_share: float = declare_minimum(0.01, 0.12)

    def get_input_features(self) -> tuple[Feature, ...]:
        side_fields = self.schema.select(set(self.schema.names) - set(self.schema.texts))
        return OptionLayout(), OutOfFold(), OptionStatistics(self.contexts), ColumnTable(side_fields)

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.2 + self._count_training_rows(size) * (2e-5 + 3e-7 * self.trees)

    def _fit(self, training: TrainingSet) -> State:
        layout, table = Layout.from_feature(training.inputs[0]), _build_linear_table(training.inputs)
        multipliers = np.where(np.arange(table.shape[1]) < training.inputs[1].shape[1], BASE_MODEL_SCALE, 1)
        state = fit_dense_logit(table, training, LINEAR_C, multipliers)
        logits, features = _build_tree_inputs(state, table, training.inputs[-1], layout)
        y_true, weights = get_labels_and_weights(training, layout)
        settings = {
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "min_data_in_leaf": self.min_leaf,
            "feature_fraction": min(self.column_share, 1),
            "bin_construct_sample_cnt": 3000,
            "lambda_l2": 10,
            "max_bin": 15,
            "num_threads": 1,
            "seed": self.seed,
        }
        softmax = RowSoftmax(layout.instances)
        trees = fit_corrections(features, logits, y_true[:, None], softmax, settings, self.trees, weights)
        return state | {"booster": trees}

    def _predict(self, inputs: Inputs) -> Array:
        layout = Layout.from_feature(inputs[0])
        logits, features = _build_tree_inputs(self.state, _build_linear_table(inputs), inputs[-1], layout)
        return self._to_scores(logits + predict_corrections(self.state["booster"], features), layout)


def _build_linear_table(inputs: Inputs) -> Array:
    _, base_scores, statistics, _ = inputs
    return np.hstack([np.log(base_scores[:, :, 1] + PROBABILITY_EPSILON), statistics], dtype=np.float32)


def _build_tree_inputs(state: State, table: Array, side_table: Array, layout: Layout) -> tuple[Array, Array]:
    """Return the linear model's logits, of shape (instance_count, 1), and the trees' features."""
    logits = compute_dense_logits(state, table, layout)[:, None]
    differences = side_table - layout.average_options(np.nan_to_num(side_table))  # relative to the row mean
    features = [RowSoftmax(layout.instances).apply(logits), table, side_table, differences]
    return logits, np.hstack(features, dtype=np.float32)
