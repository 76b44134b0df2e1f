"""Statistics of a run, from its stored out-of-fold predictions."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.blending.blends import Blend, BlendInputs
from foldwise.blending.cross_validation import cross_validate_blend
from foldwise.core.arrays import Array, normalize_vectors
from foldwise.core.ragged import get_values
from foldwise.data.dataset import Dataset
from foldwise.store.runs import Run
from foldwise.tasks.base import Task
from foldwise.tasks.reporting import Evaluation, Reporter
from foldwise.workflows.steps.run_evaluation import RunEvaluation


@dataclass(frozen=True)
class RunStatistics(RunEvaluation):
    """A run and its training dataset. Row indices are relative to `scored_rows`."""

    dataset: Dataset

    @classmethod
    def from_run(cls, run: Run, dataset: Dataset) -> "RunStatistics":
        return cls(run, dataset.metric, dataset.target, dataset)

    @cached_property
    def blend(self) -> Blend:
        return self.run.load_blend()

    @cached_property
    def texts(self) -> pl.Series:
        """The texts of the scored rows, without shared prompts."""
        records = self.dataset.records
        return records[self.scored_rows].join_texts(records.fields.varied_texts)

    @property
    def task(self) -> Task:
        return self.dataset.task

    @property
    def scores(self) -> Array:
        """The blend's out-of-fold scores, with shape (instance_count, output_count)."""
        return get_values(self.stored["blend_scores"])

    @cached_property
    def reporter(self) -> Reporter:
        return self.task.reporter(self.target)

    @cached_property
    def evaluation(self) -> Evaluation:
        scores = self.stored["blend_scores"]
        predicted_values = self.reporter.decode_values(self.metric, scores, self.y_pred)
        return Evaluation(self.metric, scores, self.y_pred, predicted_values, self.folds)

    @cached_property
    def ranking(self) -> list[int]:
        """The model indices, sorted from the best CV score to the worst."""
        return sorted(
            range(len(self.model_names)),
            key=lambda index: -self.metric.sign * self.run.manifest.results.by_model[self.model_names[index]].score,
        )

    def compute_blend_weights(self) -> Array:
        """Return a weight per model, normalized so that the absolute values sum to 1."""
        weights = self.blend.parameters.get("weights", np.ones(len(self.model_names)))
        return np.asarray(weights / np.abs(weights).sum())

    def compute_correlations(self) -> Array:
        """Return the correlations of the out-of-fold scores, with shape (model_count, model_count)."""
        scores = self.out_of_fold[self.sampled_rows].scores
        centered = (scores - scores.mean(axis=1, keepdims=True)).reshape(len(scores), -1)
        unit_vectors = normalize_vectors(centered)
        return np.asarray(unit_vectors @ unit_vectors.T)

    @cached_property
    def bootstrap_scores(self) -> Array:
        """Bootstrap scores of the blend and the two best models, on the same resamples of whole groups."""
        return self.compute_bootstrap_scores([self.y_pred, *map(self._predict_with_single_model, self.ranking[:2])])

    def compare_top_models(self) -> list[tuple[str, str, float, float]]:
        """Return (name, baseline, gain, margin) for the blend against the best model, and for the best two models."""
        names = ["the blend", *(self.model_names[model] for model in self.ranking[:2])]
        scores = [self.run.score, *(self.run.manifest.results.by_model[name].score for name in names[1:])]
        return [
            (
                names[i],
                names[i + 1],
                self.metric.sign * (scores[i] - scores[i + 1]),
                self.compute_margin_of_error(self.bootstrap_scores[:, i] - self.bootstrap_scores[:, i + 1]),
            )
            for i in range(len(names) - 1)
            if len(self.model_names) > 1
        ]

    def compute_scores_by_length(self) -> tuple[list[float], list[float]]:
        """Return the median word count and the score of each quantile bin of text lengths."""
        word_counts = self.texts.str.count_matches(r"[^\s|]+").to_numpy()
        bin_ids = np.searchsorted(np.unique(np.quantile(word_counts, np.linspace(0, 1, 8)[1:-1])), word_counts)
        bins = [np.flatnonzero(bin_ids == bin_id) for bin_id in np.unique(bin_ids)]
        return [float(np.median(word_counts[rows])) for rows in bins], list(map(self.score_rows, bins))

    def score_rows(self, rows: Array) -> float:
        """Return the metric on `rows`, or NaN if the metric is undefined, such as a correlation of constant labels."""
        target = self.target[rows]
        if self.metric.takes == "scores" and self.metric.loss is None and (target.values == target.values[0]).all():
            return float("nan")
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            return target.compute_metric(self.metric, self.y_pred[rows])
        return float("nan")

    def get_raw_column(self, name: str) -> pl.Series:
        """Return the scored rows' unparsed cells in the column `name`."""
        return self.dataset.tables["train"][name].gather(self.scored_rows)

    def find_largest_errors(self, row_count: int = 15) -> Array:
        """Return the indices of at most `row_count` rows with a positive error, the largest first."""
        errors = self.reporter.compute_errors(self.evaluation)
        rows = np.argsort(-errors)[:row_count]
        return np.asarray(rows[errors[rows] > 0])

    def _predict_with_single_model(self, model: int) -> Array:
        inputs = BlendInputs.from_models([self.out_of_fold.model_scores[model]])
        return np.asarray(cross_validate_blend("mean", inputs, self.target, self.folds, self.metric).y_pred)
