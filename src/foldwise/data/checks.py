"""Data warnings that are shown before training."""

import numpy as np

from foldwise.data.dataset import Dataset

MIN_ROWS_PER_LABEL = 10


def check_data(dataset: Dataset) -> list[str]:
    warnings = _check_duplicate_texts(dataset)
    if dataset.unlabelled_row_count:
        warnings.append(f"Training rows left out {dataset.task.unlabelled_reason}: {dataset.unlabelled_row_count:,}.")
    if (is_empty := dataset.texts.str.strip_chars() == "").any():
        train_count, test_count = is_empty[: dataset.train_row_count].sum(), is_empty[dataset.train_row_count :].sum()
        warnings.append(f"Empty texts: {train_count:,} in training, {test_count:,} in the test set.")
    counts = dataset.task.count_rows_per_label(dataset.target)
    if rare_labels := [f"{name} ({count})" for name, count in counts.items() if count < MIN_ROWS_PER_LABEL]:
        ellipsis = ", ..." if len(rare_labels) > 10 else ""
        warnings.append(f"Labels with fewer than {MIN_ROWS_PER_LABEL} rows: {', '.join(rare_labels[:10])}{ellipsis}.")
    group_sizes = np.bincount(dataset.target.groups)
    if (max_fraction := group_sizes.max() / dataset.train_row_count) > max(0.3, 1.5 / np.count_nonzero(group_sizes)):
        warnings.append(f"One group holds {max_fraction:.0%} of the training rows, so the folds will be uneven.")
    return [*warnings, *dataset.validation.messages]


def _check_duplicate_texts(dataset: Dataset) -> list[str]:
    warnings, values = [], dataset.target.values
    train, test = np.split(dataset.text_ids, [dataset.train_row_count])
    _, first_indices, inverse = np.unique(train, return_index=True, return_inverse=True)
    has_prompts = dataset.records.fields.passage and dataset.records.fields.categories  # prompts repeat a passage
    if not has_prompts and (duplicate_count := len(train) - len(first_indices)):
        has_other_label = (values != values[first_indices[inverse]]).reshape(len(train), -1).any(axis=1)
        conflict_count = len(np.unique(train[has_other_label]))
        columns = " and ".join(dataset.records.fields.texts)
        warnings.append(
            f"Repeated training texts (equal in {columns}, ignoring case): {duplicate_count:,}. "
            f"Texts with conflicting labels: {conflict_count:,}."
        )
    if overlap_count := int(np.isin(test, train, kind="table").sum()):
        warnings.append(f"Test texts that also occur in training: {overlap_count:,} ({overlap_count / len(test):.1%}).")
    return warnings
