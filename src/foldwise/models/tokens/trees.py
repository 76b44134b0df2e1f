"""A fast token model: linear SVMs on token windows, and gradient-boosted trees on their out-of-fold margins."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.ragged import Instances, Ragged, Scores, concatenate_rows
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokens.attributes import INSTANCE_ID, TokenAttributes
from foldwise.models.base import FoldSize, Inputs, Model, TrainingSet, declare_minimum
from foldwise.models.tokens import margins as linear
from foldwise.models.tokens.context import TokenContexts
from foldwise.models.tokens.screening import fit_screen, look_up_rates, screen_tokens
from foldwise.models.tokens.table import build_candidate_table, compute_candidate_priorities
from foldwise.models.trees.residual import fit_corrections, predict_corrections
from foldwise.tasks.activations import Sigmoid
from foldwise.tasks.tokens.base import TokenTask

INNER_FOLD_COUNT = 3
SCREEN_FOLD_COUNT = 12
SCREENED_TOKENS_PER_CANDIDATE = 2.5
MIN_CANDIDATE_COUNT = 10_000
MAX_TRAINING_TOKEN_COUNT = 500_000  # after screening
MAX_TABLE_ROW_COUNT = 300_000
# Below this count of labelled tokens, `C` is increased so that the margins do not become nearly equal.
FEW_LABEL_COUNT = 1000
LOGIT_SCALE = 3  # the trees boost from LOGIT_SCALE * margin
START_TREE_COUNT = 8


@dataclass(kw_only=True)
class TokenTrees(Model):
    task_families: ClassVar[tuple[str, ...]] = ("tokens",)
    libraries: ClassVar[tuple[str, ...]] = ("lightgbm", "scikit-learn")

    C: float = declare_minimum(1e-6, 0.1)
    passes: int = declare_minimum(1, 2)  # the minimum pass count of the SVM solver
    candidates: float = declare_minimum(1, 2.5)  # candidates that the trees score, per labelled token
    trees: int = declare_minimum(1, 30)
    learning_rate: float = declare_minimum(1e-6, 0.2)
    leaves: int = declare_minimum(2, 24)

    def get_input_features(self) -> tuple[Feature, ...]:
        return (TokenAttributes(self.schema),)

    def estimate_seconds(self, size: FoldSize) -> float:
        token_count = (self._count_training_rows(size) + size.predicted_row_count) * size.words_per_row
        # `screened_count` is assumed to equal `token_count` up to 30,000, and then to grow as its square root.
        screened_count = min(token_count, math.sqrt(30_000 * token_count))
        seconds_per_output = 1.5e-6 + 4e-7 * self.passes + 1.6e-8 * self.trees * self.candidates
        return 0.3 + 2e-7 * token_count + screened_count * seconds_per_output * (1 + size.output_count)

    def estimate_memory(self, size: FoldSize) -> float:
        token_count = self._count_training_rows(size) * size.words_per_row
        return token_count * (80 + 8 * size.output_count) + 1200 * min(token_count, MAX_TRAINING_TOKEN_COUNT)

    def _fit(self, training: TrainingSet) -> State:
        (tokens,) = training.inputs
        y_true = training.target.to_matrix(_build_instances(tokens))
        groups = np.unique(training.target.groups, return_inverse=True)[1]
        screen_folds = np.repeat(groups % SCREEN_FOLD_COUNT, tokens.lengths)
        is_labelled = y_true[:, :-1].max(axis=1) > 0
        state, rates = fit_screen(tokens, is_labelled, screen_folds, SCREENED_TOKENS_PER_CANDIDATE * self.candidates)
        contexts = TokenContexts.from_indices(tokens, screen_tokens(state, tokens, rates))
        row_keys = np.random.default_rng(self.seed).random(len(tokens)) * len(contexts.rows)
        contexts = contexts[row_keys[contexts.rows] < MAX_TRAINING_TOKEN_COUNT]
        y_true, weights = y_true[contexts.indices], training.weights[contexts.rows]
        linear_state, margins = self._fit_linear_svms(
            contexts, y_true, weights, groups[contexts.rows] % INNER_FOLD_COUNT
        )

        priorities = compute_candidate_priorities(contexts, margins)
        candidate_count = max(MIN_CANDIDATE_COUNT, self.candidates * y_true[:, :-1].sum())
        cutoff = float(np.quantile(priorities, max(0, 1 - candidate_count / priorities.size)))
        indices, types = np.nonzero(priorities >= cutoff)
        table = build_candidate_table(contexts, margins, rates, indices, types)
        labels, weights = y_true[indices, types], weights[indices]
        state |= {"cutoff": cutoff, "booster": self._fit_trees(table, table[:, 0], labels, weights, self.trees)}
        inside = np.flatnonzero(labels) if labels.any() else np.arange(len(labels))
        starts = (margins[indices[inside], -1], y_true[indices[inside], -1], weights[inside])
        return state | linear_state | {"start_booster": self._fit_trees(table[inside], *starts, START_TREE_COUNT)}

    def _fit_linear_svms(
        self, contexts: TokenContexts, y_true: Array, weights: Array, folds: Array
    ) -> tuple[State, Array]:
        """Return the SVM coefficients averaged over the inner `folds`, and every token's out-of-fold margins."""
        hashes = linear.hash_windows(contexts)
        known = np.flatnonzero(np.bincount(hashes.ravel()) > 1)
        matrix, margins, fits = linear.build_matrix(hashes, known), np.empty_like(y_true), []
        matrix.sum_duplicates()  # once, instead of in every SVM fit
        C = self.C * math.sqrt(max(FEW_LABEL_COUNT / max(y_true[:, :-1].sum(), 1), 1))
        for fold in range(INNER_FOLD_COUNT):
            training = np.flatnonzero(folds != fold)
            fits.append(
                linear.fit_svm_coefficients(
                    matrix[training], y_true[training], weights[training], C, self.passes, self.seed
                )
            )
            margins[folds == fold] = linear.compute_margins(matrix[folds == fold], fits[-1])
        return {"hashes": known.astype(np.int32), "coefficients": np.mean(fits, axis=0).astype(np.float16)}, margins

    def _fit_trees(self, table: Array, margins: Array, labels: Array, weights: Array, tree_count: int) -> bytes:
        parameters = {
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "lambda_l2": 10,
            "max_bin": 63,
            "enable_bundle": False,
            "bin_construct_sample_cnt": 10_000,
            "feature_fraction": 0.5,
            "num_threads": 1,
            "seed": self.seed,
        }
        rows = sample_row_indices(len(table), MAX_TABLE_ROW_COUNT, self.seed)
        logits, y_true = LOGIT_SCALE * margins[rows, None], labels[rows, None]
        return fit_corrections(table[rows], logits, y_true, Sigmoid(), parameters, tree_count, weights[rows])

    def _predict(self, inputs: Inputs) -> Scores:
        return concatenate_rows([self._predict_block(block) for block in inputs[0].split_into_blocks()])

    def _predict_block(self, tokens: Sequences) -> Ragged:
        state, task = self.state, self.task
        assert isinstance(task, TokenTask)
        rates = look_up_rates(state, tokens)
        contexts = TokenContexts.from_indices(tokens, screen_tokens(state, tokens, rates))
        matrix = linear.build_matrix(linear.hash_windows(contexts), state["hashes"])
        margins = linear.compute_margins(matrix, state["coefficients"])
        is_candidate = compute_candidate_priorities(contexts, margins) >= state["cutoff"]
        if task.labels_every_token:
            is_candidate[np.arange(len(margins)), margins[:, :-1].argmax(axis=1)] = True
        indices, types = np.nonzero(is_candidate)
        scores, all_scores = np.zeros_like(margins), np.zeros((len(rates), task.output_count), dtype=np.float32)
        if len(indices):
            table = build_candidate_table(contexts, margins, rates, indices, types)
            probabilities = _predict_probabilities(state["booster"], table, table[:, 0])
            starts = _predict_probabilities(state["start_booster"], table, margins[indices, -1])
            scores[indices, types] = probabilities
            scores[:, -1] = np.bincount(indices, probabilities * starts, len(scores))
            all_scores[contexts.indices] = scores / np.maximum(scores[:, :-1].sum(axis=1, keepdims=True), 1)
        return task.prune_scores(Ragged(all_scores, _build_instances(tokens)))


def _build_instances(tokens: Sequences) -> Instances:
    return Instances(tokens.offsets - tokens.offsets[0], tokens.ids[:, INSTANCE_ID])


def _predict_probabilities(booster: bytes, table: Array, margins: Array) -> Array:
    return Sigmoid().apply(LOGIT_SCALE * margins + predict_corrections(booster, table)[:, 0])
