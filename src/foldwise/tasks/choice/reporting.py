"""The errors and the per-option table of a choice task, for the report."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Ragged
from foldwise.tasks.reporting import Evaluation, Reporter, SummaryTable


class ChoiceReporter(Reporter):
    def compute_errors(self, evaluation: Evaluation) -> Array:
        return np.where(evaluation.predicted_values == self.target.values, 0, super().compute_errors(evaluation))

    def build_tables(self, evaluation: Evaluation) -> list[SummaryTable]:
        scores, values, labels = evaluation.scores, self.target.values, self.target.task.labels
        assert isinstance(scores, Ragged)
        mean_scores = np.bincount(scores.instances.ids, scores.values[:, 0], minlength=len(labels)) / len(values)
        rows = [
            [label, float(is_true.mean()), float(mean_score), float(np.mean(evaluation.predicted_values[is_true] == i))]
            for i, (label, mean_score) in enumerate(zip(labels, mean_scores, strict=True))
            if (is_true := values == i).any()
        ]
        caption = "The models do not see positions, so a gap between the fraction and the score is a position bias."
        return [SummaryTable("By option", ["label", "fraction of rows", "mean score", "recall"], rows, caption)]
