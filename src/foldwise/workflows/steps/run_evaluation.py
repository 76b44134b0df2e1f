"""Evaluates a run's out-of-fold predictions: the margin of error of the CV score, and each model's contribution."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from foldwise.blending.blends import BlendInputs
from foldwise.blending.cross_validation import cross_validate_blend
from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.validation.folds import Folds
from foldwise.store.predictions import deserialize_model_scores, deserialize_values, load_target
from foldwise.store.runs import Run
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.target import Target

MAX_SAMPLE_CELL_COUNT = 200_000
MIN_SAMPLE_ROW_COUNT = 5000
BOOTSTRAP_SAMPLE_COUNT = 200


@dataclass(frozen=True)
class RunEvaluation:
    run: Run
    metric: Metric
    labels: Target  # the target of all training rows, including unscored rows

    @classmethod
    def from_stored_target(cls, run: Run, metric: Metric) -> Self:
        return cls(run, metric, load_target(run.directory / "predictions", run.task))

    @cached_property
    def stored(self) -> State:
        return self.run.load_state("predictions")

    @cached_property
    def out_of_fold(self) -> BlendInputs:
        return deserialize_model_scores(self.stored["out_of_fold"])

    @cached_property
    def scored_rows(self) -> Array:
        """The indices of the training rows with out-of-fold predictions. Other indices are relative to these."""
        return Folds(self.stored["folds"]).scored_indices

    @cached_property
    def folds(self) -> Array:
        return self.stored["folds"][self.scored_rows]

    @cached_property
    def target(self) -> Target:
        return self.labels[self.scored_rows]

    @cached_property
    def y_pred(self) -> Array:
        return deserialize_values(self.stored["blend_decided"])

    @property
    def model_names(self) -> list[str]:
        return list(self.run.manifest.models)

    @cached_property
    def sampled_rows(self) -> Array:
        """A random sample of whole groups, for curves, the bootstrap and refitted blends."""
        groups = self.target.groups
        fraction = max(MIN_SAMPLE_ROW_COUNT, MAX_SAMPLE_CELL_COUNT // self.out_of_fold.scores_per_row) / len(
            self.target
        )
        rows = np.flatnonzero(np.random.default_rng(0).random(groups.max() + 1)[groups] < fraction)
        # Use all rows if sampling whole groups selects fewer than two folds.
        return rows if len(np.unique(self.folds[rows])) > 1 else np.arange(len(groups))

    def compute_bootstrap_scores(self, predictions: list[Array]) -> Array:
        """Return scores of shape (sample_count, len(predictions)), from a paired bootstrap over groups."""
        target, predictions = self.target[self.sampled_rows], [y_pred[self.sampled_rows] for y_pred in predictions]
        groups = np.unique(target.groups, return_inverse=True)[1]
        rng, scores = np.random.default_rng(0), []
        for _ in range(BOOTSTRAP_SAMPLE_COUNT):
            group_counts = np.bincount(
                rng.integers(groups.max() + 1, size=groups.max() + 1), minlength=groups.max() + 1
            )
            rows = np.repeat(np.arange(len(target)), group_counts[groups])
            scores.append([target[rows].compute_metric(self.metric, y_pred[rows]) for y_pred in predictions])
        return np.array(scores)

    def compute_margin_of_error(self, values: Array) -> float:
        """Return the half-width of a 95% interval of bootstrap `values`, scaled from the sample to all rows."""
        return float(1.96 * values.std() * (len(self.sampled_rows) / len(self.target)) ** 0.5)

    @cached_property
    def ablation_losses(self) -> dict[str, float]:
        """The score lost by removing each model from the blend, by name.

        A stacker that reads a model is left out of both blends, since it would keep that model's signal in the second.
        The loss is NaN if no other model remains. The `context` features are ignored.
        """
        score_blend, losses = cache(self._score_blend), {}
        for index, name in enumerate(self.model_names):
            records = enumerate(self.run.manifest.models.values())
            members = tuple(position for position, record in records if name not in record.stacks_on)
            others = tuple(member for member in members if member != index)
            losses[name] = self.metric.sign * (score_blend(members) - score_blend(others)) if others else float("nan")
        return losses

    def _score_blend(self, models: tuple[int, ...]) -> float:
        rows, method = self.sampled_rows, self.run.manifest.results.blend
        inputs = self.out_of_fold[rows]
        inputs = replace(inputs, scores=inputs.scores[list(models)])
        return cross_validate_blend(method, inputs, self.target[rows], self.folds[rows], self.metric).score
