"""The labels and errors of a retrieval task, for the report."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Instances, Ragged, Scores
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.reporting import Distribution, Evaluation, Reporter, SummaryTable
from foldwise.tasks.retrieval.keys import deserialize_documents
from foldwise.tasks.retrieval.scoring import find_hits

RECALL_CUTOFFS = (1, 5, 10, 25)
MAX_PLOTTED_QUERY_COUNT = 10


class RetrievalReporter(Reporter):
    def summarize_labels(self) -> Distribution:
        query_counts = np.bincount(self._get_relevant().ids, minlength=len(self.target.task.labels))
        counts = np.bincount(np.minimum(query_counts, MAX_PLOTTED_QUERY_COUNT), minlength=MAX_PLOTTED_QUERY_COUNT + 1)
        names = [*map(str, range(MAX_PLOTTED_QUERY_COUNT)), f"{MAX_PLOTTED_QUERY_COUNT} or more"]
        return Distribution("Documents by their number of training queries", names, counts)

    def decode_values(self, metric: Metric, scores: Scores, y_pred: Array) -> Array:
        return y_pred

    def compute_errors(self, evaluation: Evaluation) -> Array:
        """Return each row's best score, or 0 if `y_pred` has a relevant document or is correctly empty."""
        assert isinstance(evaluation.scores, Ragged)
        predicted = deserialize_documents(evaluation.y_pred)
        has_hit = predicted.compute_row_maxima(find_hits(self._get_relevant(), predicted))
        has_hit |= evaluation.y_pred == self.target.values
        return np.where(has_hit, 0, evaluation.scores.instances.compute_row_maxima(evaluation.scores.values[:, 0]))

    def build_tables(self, evaluation: Evaluation) -> list[SummaryTable]:
        return [self._summarize_recall(evaluation), self._summarize_seen_documents(evaluation)]

    def _summarize_recall(self, evaluation: Evaluation) -> SummaryTable:
        scores = evaluation.scores
        assert isinstance(scores, Ragged)
        candidates = {f"top {k}": scores.keep_top_k(k).instances for k in RECALL_CUTOFFS}
        candidates[f"all ({scores.instances.lengths.mean():.0f} per query)"] = scores.instances
        relevant = self._get_relevant()
        rows = [[name, float(np.isin(relevant.keys, found.keys).mean())] for name, found in candidates.items()]
        caption = "The fraction of the relevant documents among the candidates. The last row is the retriever's recall."
        return SummaryTable("Recall of the candidates", ["candidates", "recall"], rows, caption)

    def _summarize_seen_documents(self, evaluation: Evaluation) -> SummaryTable:
        relevant, folds = self._get_relevant(), evaluation.folds
        assert folds is not None
        folds_by_label = np.unique(np.column_stack([relevant.ids, folds[relevant.row_indices]]), axis=0)
        is_seen = relevant.compute_row_maxima(np.bincount(folds_by_label[:, 0])[relevant.ids] > 1)
        is_empty = relevant.lengths == 0
        rows = [
            [name, f"{mask.sum():,}", self.target[mask].compute_metric(evaluation.metric, evaluation.y_pred[mask])]
            for name, mask in (("seen", is_seen), ("unseen", ~is_seen & ~is_empty), ("none", is_empty))
            if mask.any()
        ]
        header = ["documents", "queries", evaluation.metric.name]
        caption = "A query counts as seen if one of its relevant documents is also a label in another fold."
        return SummaryTable("Score on seen and unseen documents", header, rows, caption)

    def _get_relevant(self) -> Instances:
        return deserialize_documents(self.target.values)
