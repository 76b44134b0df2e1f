"""Evaluates a validation plan on a dataset."""

from dataclasses import replace

import numpy as np

from foldwise.core.errors import UsageError
from foldwise.data.dataset import Dataset
from foldwise.data.identity import compute_group_ids
from foldwise.data.validation.columns import read_times
from foldwise.data.validation.duplicate_rates import find_duplicate_clusters
from foldwise.data.validation.links import merge_groups
from foldwise.data.validation.plan import ValidationPlan, ValidationSetup


def apply_plan(dataset: Dataset, plan: ValidationPlan) -> Dataset:
    """Return `dataset` with the groups, links, times and input fields of `plan`. `dataset` must have no plan yet."""
    main_group = next(iter(plan.groups), None)
    dataset = replace(dataset.with_group(main_group), validation=ValidationSetup(plan=plan))
    links = [compute_group_ids(dataset.tables["train"], name) for name in plan.groups[1:]]
    if plan.duplicate_similarity:
        links.append(find_duplicate_clusters(dataset, plan.duplicate_similarity, plan.duplicate_fraction))
    times = read_times(dataset, plan.time_column) if plan.time_column else None
    if times is not None and len(np.unique(times[~np.isnan(times)])) < 2:
        raise UsageError(f"time_column={plan.time_column!r} needs at least two different dates or numbers.")
    target = replace(dataset.target, groups=merge_groups(dataset.target.groups, links))
    return replace(dataset, target=target, validation=ValidationSetup(plan=plan, links=tuple(links), times=times))
