"""The store keys of fits. A key covers everything that determines a fit's result, and nothing else."""

from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.core.code_versions import get_library_version
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.machine import get_keras_backend
from foldwise.data.dataset import Dataset
from foldwise.models.base import Model
from foldwise.models.spec import ModelSpec
from foldwise.store.store import compute_feature_key
from foldwise.tasks.metrics.base import Metric
from foldwise.training.jobs import CrossValidation, FoldJob, fit_fold


def compute_labels_key(validation: CrossValidation) -> str:
    return compute_fingerprint(validation.target, validation.folds, validation.pseudo_labels, fit_fold)


def build_fold_jobs(
    model_spec: ModelSpec, labels_key: str, input_keys: tuple[str, ...], validation: CrossValidation
) -> list[FoldJob]:
    """Return a job for each fold and seed."""
    model, folds, jobs = model_spec.model, validation.folds.merge_folds(model_spec.model.max_fits), []
    fold_indices = [*range(folds.fold_count), *([folds.refit_fold_index] if model_spec.all_rows else [])]
    for seeded in (replace(model, seed=model.seed + offset) for offset in range(model_spec.seed_count)):
        key = compute_fingerprint(
            labels_key, seeded, input_keys, _list_environment_dependencies(model, validation.metric)
        )
        jobs += [
            FoldJob(f"{key}-{fold}", seeded, fold, input_keys, fold == folds.refit_fold_index) for fold in fold_indices
        ]
    return jobs


def compute_recipe_keys(
    model_specs: list[ModelSpec], dataset: Dataset, validation: CrossValidation, base_fits: list[list[str]]
) -> dict[str, str]:
    """Return a key per model name that, unlike a fit's key, does not depend on the test rows."""
    target, folds, training = validation.target, validation.folds, dataset.records[: dataset.train_row_count]
    # Renumber the group ids, which otherwise depend on the test rows.
    groups = [np.unique(ids, return_inverse=True)[1] for ids in (target.groups, *folds.links)]
    labels_key = compute_fingerprint(
        replace(target, groups=groups[0]), groups[1:], folds.assignment, fit_fold, base_fits
    )
    return {
        spec.name: compute_fingerprint(
            labels_key,
            (spec.model, spec.seed_count, spec.all_rows, validation.pseudo_labels),
            [compute_feature_key(feature, training) for feature in spec.model.get_input_features()],
            _list_environment_dependencies(spec.model, validation.metric),
        )
        for spec in model_specs
    }


def _list_environment_dependencies(model: Model, metric: Metric) -> list[Any]:
    """Return the library versions, loss and backend that determine a fit.

    Deep models also depend on `metric.name`, because they record the metric after each epoch.
    """
    versions: list[Any] = [get_library_version(name) for name in model.libraries]
    return [*versions, metric.loss, *([metric.name, get_keras_backend()] if model.is_deep else [])]
