"""Reports a baseline's CV score per candidate group column, when a placeholder test file cannot identify the group."""

from dataclasses import replace

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.ragged import Ragged
from foldwise.data.dataset import Dataset
from foldwise.data.identity import encode_strings
from foldwise.data.validation.analysis import ShiftAnalysis
from foldwise.data.validation.folds import assign_folds, hash_keys
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.target import Target

SAMPLE_ROW_COUNT = 1500
MAX_ROWS_PER_GROUP = 100
MAX_TEXT_LENGTH = 3000
MAX_CANDIDATE_COUNT = 5
RANK_BANDWIDTH = 0.15


def describe_group_trials(analysis: ShiftAnalysis) -> list[str]:
    """Return a baseline's score with random and with grouped folds for each candidate, if the test is a placeholder."""
    dataset, competition = analysis.dataset, analysis.dataset.competition
    if isinstance(dataset.target[np.arange(1)].to_scores(), Ragged):  # the baseline scores one instance per row
        return []
    is_open = dataset.test_row_count and competition.group is None and not competition.fold_column
    if not (is_open and analysis.has_placeholder and (candidates := analysis.group_finder.candidates)):
        return []
    lines = [
        f"The test file has only {dataset.test_row_count:,} rows, so it cannot show which columns have new values in "
        "the hidden test. To choose the group yourself, name it with --group:"
    ]
    shown = sorted(candidates, key=lambda column: column.name not in analysis.plan.groups)[:MAX_CANDIDATE_COUNT]
    for column in shown:
        rows = _sample_groups(column.group_ids)
        kernel, target = _compute_kernel(dataset, rows), dataset.target[rows]
        random_score = _cross_validate_ridge(kernel, target, dataset.metric)
        grouped_score = _cross_validate_ridge(kernel, replace(target, groups=column.group_ids[rows]), dataset.metric)
        lines.append(
            f"  {column.name} ({len(np.unique(column.group_ids)):,} groups): a ridge baseline's {dataset.metric.name} "
            f"is {random_score:.3f} with the groups mixed, and {grouped_score:.3f} with whole groups held out."
        )
    return lines


def _sample_groups(group_ids: Array) -> Array:
    """Sample row indices by whole groups, since sampling single rows would hide the leakage within groups."""
    sizes = np.bincount(group_ids)
    rows_per_group = max(MAX_ROWS_PER_GROUP, SAMPLE_ROW_COUNT / np.count_nonzero(sizes))
    rows = np.flatnonzero(np.random.default_rng(0).random(len(group_ids)) < rows_per_group / sizes[group_ids])
    if len(np.unique(group_ids)) * rows_per_group <= 2 * SAMPLE_ROW_COUNT:
        return rows[sample_row_indices(len(rows), SAMPLE_ROW_COUNT)]
    return np.sort(rows[np.argsort(hash_keys(group_ids[rows], seed=0), kind="stable")][:SAMPLE_ROW_COUNT])


def _compute_kernel(dataset: Dataset, rows: Array) -> Array:
    """Return the pairwise similarity of `rows`, summed over the input fields, with shape (len(rows), len(rows))."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    records, fields = dataset.records[rows], dataset.records.fields
    vectorizer = HashingVectorizer(token_pattern=r"\w+", alternate_sign=False, norm=None)
    kernel = np.zeros((len(rows), len(rows)), dtype=np.float32)
    for name in fields.texts:
        counts = vectorizer.transform(records.get_column(name).str.head(MAX_TEXT_LENGTH))
        vectors = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
        kernel += (vectors @ vectors.T).toarray() / len(fields.texts)
    for name in fields.categories:
        codes = encode_strings(records.get_column(name))
        kernel += codes[:, None] == codes
    for name in (ordered_names := (*fields.numbers, *fields.dates)):
        ranks = (records.get_column(name).rank().fill_null(-len(rows)) / len(rows)).to_numpy().astype(np.float32)
        kernel += np.exp(-np.abs(ranks[:, None] - ranks) / RANK_BANDWIDTH) / len(ordered_names)
    return kernel


def _cross_validate_ridge(kernel: Array, target: Target, metric: Metric) -> float:
    """Return the out-of-fold score of kernel ridge regression, whose cost does not depend on the class count."""
    folds = assign_folds(target, min(5, len(np.unique(target.groups))), seed=0)
    y_true = target.to_matrix()
    y_pred = np.zeros(y_true.shape)
    for fold in np.unique(folds):
        validation, train = folds == fold, folds != fold
        mean = y_true[train].mean(axis=0)
        weights = np.linalg.solve(kernel[np.ix_(train, train)] + np.eye(train.sum()), y_true[train] - mean)
        y_pred[validation] = kernel[np.ix_(validation, train)] @ weights + mean
    if target.task.activation.yields_probabilities:
        y_pred = y_pred.clip(0.001, 0.999)
    return target.compute_tuned_metric(metric, y_pred)
