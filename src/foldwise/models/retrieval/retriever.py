"""Retrieves candidates by text similarity and by the labels of similar queries, and reranks them with boosted trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.ragged import Instances, Ragged, Scores
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.retrieval.lexical import LexicalSearch
from foldwise.features.retrieval.matches import Matches
from foldwise.models.base import FoldSize, Inputs, Model, TrainingSet, declare_minimum
from foldwise.models.retrieval.candidates import LabelIndex, iter_candidate_blocks
from foldwise.models.trees.residual import fit_corrections, predict_corrections
from foldwise.tasks.activations import Sigmoid
from foldwise.tasks.retrieval.keys import deserialize_documents
from foldwise.tasks.retrieval.task import MIN_CANDIDATE_COUNT

BASE_LOGIT = -3.5
TIE_BREAK_LOGIT = 1e-4  # per rank, so that candidates in the same leaves keep their fused order
MAX_RERANKER_PAIR_COUNT = 900_000  # before negative sampling; every query still serves as a neighbor
HARD_NEGATIVE_COUNT = 8  # the top candidates of a query, which are never sampled out
NEGATIVE_SAMPLE_FRACTION = 0.12


@dataclass(kw_only=True)
class Retriever(Model):
    task_families: ClassVar[tuple[str, ...]] = ("retrieval",)
    libraries: ClassVar[tuple[str, ...]] = ("lightgbm",)

    candidates: int = declare_minimum(MIN_CANDIDATE_COUNT, MIN_CANDIDATE_COUNT)
    trees: int = declare_minimum(1, 32)
    learning_rate: float = declare_minimum(1e-6, 0.24)
    leaves: int = declare_minimum(2, 8)

    def get_input_features(self) -> tuple[Feature, ...]:
        return (LexicalSearch(self.schema.texts, self.candidates),)

    def estimate_seconds(self, size: FoldSize) -> float:
        row_count = min(self._count_training_rows(size), MAX_RERANKER_PAIR_COUNT / self.candidates)
        return 0.3 + (row_count + size.predicted_row_count) * self.candidates * (3e-6 + self.trees * 3e-8)

    def fit_and_rank(self, training: TrainingSet, rows: Array) -> tuple[State, Ragged]:
        """Return the fitted state, and the candidates of the training `rows` with their logits.

        A row's candidates are selected and featurized without the labels of its group. If a row's weight is zero, the
        reranker is not trained on that row either.
        """
        self.task = training.target.task
        state, searches = self._fit_searches(training)
        self.state = state | self._fit_reranker(training, searches)
        return self.state, self._rank_candidates(searches, rows, training.target.groups)

    def predict_logits(self, inputs: Inputs) -> Ragged:
        """Return the same number of candidates for each row, with their logits."""
        return self._rank_candidates(self._run_searches(inputs), np.arange(len(inputs[0])))

    def _fit(self, training: TrainingSet) -> State:
        state, searches = self._fit_searches(training)
        return state | self._fit_reranker(training, searches)

    def _predict(self, inputs: Inputs) -> Scores:
        logits = self.predict_logits(inputs)
        return Ragged(Sigmoid().apply(logits.values), logits.instances)

    def _fit_searches(self, training: TrainingSet) -> tuple[State, Sequence[Matches]]:
        """Return the state of the searches that read labels, and all searches' out-of-fold matches of the rows."""
        return {}, training.inputs

    def _run_searches(self, inputs: Inputs) -> Sequence[Matches]:
        return inputs

    def _count_candidates(self) -> int:
        return max(self.candidates, self.task.estimate_scores_per_row(0))

    def _fit_reranker(self, training: TrainingSet, searches: Sequence[Matches]) -> State:
        target, random = training.target, np.random.default_rng(self.seed)
        relevant = deserialize_documents(target.values)
        labels, rows = LabelIndex.from_labels(searches[0], relevant, target.groups), np.flatnonzero(training.weights)
        rows = rows[sample_row_indices(len(rows), MAX_RERANKER_PAIR_COUNT // self._count_candidates(), self.seed)]
        parts = []
        for block in iter_candidate_blocks(searches, labels, self._count_candidates(), rows, target.groups):
            ids = block.document_ids
            is_relevant = np.isin(_to_instances(ids).keys, relevant[block.rows].keys).reshape(ids.shape)
            is_certain = is_relevant | (np.arange(ids.shape[1]) < HARD_NEGATIVE_COUNT)
            weights = np.where(is_certain, 1, 1 / NEGATIVE_SAMPLE_FRACTION) * training.weights[block.rows, None]
            is_kept = is_certain | (random.random(ids.shape) < NEGATIVE_SAMPLE_FRACTION)
            parts.append((block.table[is_kept.ravel()], is_relevant[is_kept][:, None], weights[is_kept]))
        table, y_true, weights = map(np.concatenate, zip(*parts, strict=True))
        parameters = {
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "lambda_l2": 20,
            "max_delta_step": 3,
            "max_bin": 63,
            "bin_construct_sample_cnt": 5000,
            "feature_fraction": 0.4,
            "num_threads": 1,
            "seed": self.seed,
        }
        logits = np.full(y_true.shape, BASE_LOGIT)
        booster = fit_corrections(table, logits, y_true, Sigmoid(), parameters, self.trees, weights)
        return labels.to_state() | {"booster": booster}

    def _rank_candidates(self, searches: Sequence[Matches], rows: Array, groups: Array | None = None) -> Ragged:
        labels, ids, corrections = LabelIndex.from_state(self.state, searches[0].is_in_corpus), [], []
        for block in iter_candidate_blocks(searches, labels, self._count_candidates(), rows, groups):
            ids.append(block.document_ids)
            corrections.append(predict_corrections(self.state["booster"], block.table))
        instances = _to_instances(np.concatenate(ids))
        logits = BASE_LOGIT + np.concatenate(corrections) - TIE_BREAK_LOGIT * instances.positions[:, None]
        return Ragged(logits, instances)


def _to_instances(document_ids: Array) -> Instances:
    return Instances.from_lengths(np.full(len(document_ids), document_ids.shape[1]), document_ids.ravel())
