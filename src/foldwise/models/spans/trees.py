"""Gradient-boosted trees that score each token as a start and as an end, from target-encoded word features."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.ragged import Instances, Scores
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.spans.tokens import PassageTokens, get_token_positions, get_token_rows
from foldwise.models.base import FoldSize, Inputs, Model, TrainingSet, declare_minimum
from foldwise.models.spans.table import build_token_table
from foldwise.models.spans.target_encoding import build_rate_keys, compute_out_of_fold_rates, fit_rates, look_up_rates
from foldwise.models.trees.residual import fit_corrections, predict_corrections
from foldwise.tasks.activations import Sigmoid

BASE_LOGIT = -2.5
NEGATIVE_SAMPLE_FRACTION = 0.25  # the sampled fraction of tokens that are neither a start nor an end
MAX_NEGATIVE_COUNT = 400_000
# "No answer" is predicted only if more than this fraction of the training answers is empty.
MIN_NO_ANSWER_FRACTION = 0.01
MIN_PROBABILITY = 1e-9


@dataclass(kw_only=True)
class SpanTrees(Model):
    task_families: ClassVar[tuple[str, ...]] = ("spans",)
    libraries: ClassVar[tuple[str, ...]] = ("lightgbm",)

    trees: int = declare_minimum(1, 60)
    learning_rate: float = declare_minimum(1e-6, 0.2)
    leaves: int = declare_minimum(2, 31)

    def get_input_features(self) -> tuple[Feature, ...]:
        return (PassageTokens(self.schema),)

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.3 + (self._count_training_rows(size) + size.predicted_row_count) * size.words_per_row * 1.5e-5

    def _fit(self, training: TrainingSet) -> State:
        (passages,) = training.inputs
        token_ids, row_indices = get_token_positions(passages) + 1, get_token_rows(passages)
        first, last = training.target.values[row_indices].T  # the answer span of each token's row
        boundaries = np.column_stack([token_ids == first, token_ids == last])
        # Each token of a short answer is more informative than one of a long answer.
        answer_weight = np.where((first <= token_ids) & (token_ids <= last), 1 / (last - first + 1), 0)
        outcomes, keys = np.column_stack([boundaries, answer_weight]), build_rate_keys(passages)
        table = build_token_table(passages, compute_out_of_fold_rates(keys, outcomes, row_indices))

        sampled, weights = self._subsample_negatives(is_boundary=(token_ids == first) | (token_ids == last))
        weights = weights * training.weights[row_indices[sampled]]
        parameters = {
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "lambda_l2": 10,
            "max_bin": 63,
            "feature_fraction": 0.5,
            "num_threads": 1,
            "seed": self.seed,
        }
        logits = np.full(boundaries[sampled].shape, BASE_LOGIT)
        booster = fit_corrections(
            table[sampled], logits, boundaries[sampled], Sigmoid(), parameters, self.trees, weights
        )
        no_answer_fraction = float(np.mean(training.target.values[:, 0] == 0))
        return fit_rates(keys, outcomes) | {"booster": booster, "unanswered": no_answer_fraction}

    def _subsample_negatives(self, is_boundary: Array) -> tuple[Array, Array]:
        """Return the indices of all boundary tokens and a sample of the others, with inverse sampling weights."""
        fraction = min(NEGATIVE_SAMPLE_FRACTION, MAX_NEGATIVE_COUNT / len(is_boundary))
        negatives = np.flatnonzero(~is_boundary)
        sampled_negatives = negatives[sample_row_indices(len(negatives), int(fraction * len(negatives)), self.seed)]
        sampled = np.union1d(np.flatnonzero(is_boundary), sampled_negatives)
        return sampled, np.where(is_boundary[sampled], 1, 1 / fraction)

    def _predict(self, inputs: Inputs) -> Scores:
        (passages,) = inputs
        instances = Instances.from_lengths(passages.lengths + 1)
        is_token, probabilities = instances.ids > 0, np.zeros((len(instances.ids), self.task.output_count))
        if is_token.any():
            table = build_token_table(passages, look_up_rates(self.state, build_rate_keys(passages)))
            probabilities[is_token] = Sigmoid().apply(BASE_LOGIT + predict_corrections(self.state["booster"], table))
        # The probability of "no answer" is 1 minus the sum over the row's tokens.
        remainder = 1 - instances.broadcast_row_totals(np.add, probabilities)[~is_token]
        allows_no_answer = self.state["unanswered"] > MIN_NO_ANSWER_FRACTION
        probabilities[~is_token] = np.maximum(remainder * allows_no_answer, MIN_PROBABILITY)
        return self.task.collect_scores(probabilities, instances)
