"""Fold and feature jobs, which are functions of serializable inputs and can run in any worker process."""

import multiprocessing
import time
import warnings
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.errors import FoldwiseError
from foldwise.core.machine import list_visible_gpus
from foldwise.core.ragged import Instances, Scores, get_values
from foldwise.core.state import State, save_state
from foldwise.core.time_limit import call_with_time_limit
from foldwise.core.torch_process import close_torch_processes
from foldwise.core.user_code import locate_user_errors
from foldwise.data.instances import RowMapping
from foldwise.data.records import Records
from foldwise.data.validation.folds import Folds
from foldwise.features.base import Feature
from foldwise.features.cache import use_cache_directory
from foldwise.models.base import Inputs, Model, take_rows
from foldwise.store.store import Store
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.target import Target


@dataclass(frozen=True)
class CrossValidation:
    """The inputs that all jobs of a run share."""

    target: Target
    metric: Metric
    folds: Folds
    test_row_count: int
    pseudo_labels: tuple[Target, ...] = ()  # for each fold, the test rows labelled by that fold's models
    mapping: RowMapping = field(default_factory=RowMapping)  # maps training and test rows to feature rows


@dataclass(frozen=True)
class FoldJob:
    key: str
    model: Model
    fold: int
    input_keys: tuple[str, ...]
    on_all_rows: bool = False
    time_limit: float | None = None  # in seconds, for training only


@locate_user_errors()
def fit_fold(job: FoldJob, inputs: Inputs, validation: CrossValidation) -> State:
    """Fit `job.model` on one fold's training rows. Return its state with its validation and test predictions."""
    import scipy.linalg  # noqa: F401  (the thread limit applies only to loaded libraries)

    start_time = time.perf_counter()
    folds = validation.folds.merge_folds(job.model.max_fits)
    train_indices, validation_indices = folds.get_training_indices(job.fold), folds.get_validation_indices(job.fold)
    if job.model.is_stacker:  # only `scored_indices` have out-of-fold predictions
        train_indices = np.intersect1d(train_indices, folds.scored_indices)
    test_indices = len(validation.target) + np.arange(validation.test_row_count)
    model = job.model.bind_fold(job.fold)
    target = validation.target
    if validation.pseudo_labels:
        train_indices = np.concatenate([train_indices, test_indices])
        target = target.append_rows(validation.pseudo_labels[job.fold])
    mapping = validation.mapping
    if model.max_rows:  # rows are sampled before `take_rows` copies the inputs
        sample_size = mapping.count_rows_within(model.max_rows)
        train_indices = train_indices[sample_row_indices(len(train_indices), sample_size, model.seed)]
    with threadpool_limits(None if model.is_deep else 1), warnings.catch_warnings(record=True) as caught:
        call_with_time_limit(
            job.time_limit,
            model.fit,
            take_rows(inputs, mapping.get_record_indices(train_indices)),
            mapping.expand_target(target, train_indices),
            validation.metric,
        )
        predictions = {
            "held_out": predict_row_scores(model, inputs, validation_indices, validation),
            "test": predict_row_scores(model, inputs, test_indices, validation),
        }
    if not all(np.isfinite(get_values(scores)).all() for scores in predictions.values()):
        raise FoldwiseError("its predictions are not finite")
    # The category is compared by name, because importing scikit-learn's `ConvergenceWarning` takes a second.
    messages = {
        str(warning.message).splitlines()[0] for warning in caught if warning.category.__name__ == "ConvergenceWarning"
    }
    return model.state | predictions | {"seconds": time.perf_counter() - start_time, "warnings": sorted(messages)}


def predict_row_scores(model: Model, inputs: Inputs, rows: Array, validation: CrossValidation) -> Scores:
    task, mapping = validation.target.task, validation.mapping
    if not len(rows):  # many estimators reject an empty table
        return task.collect_scores(np.empty((0, task.output_count), dtype=np.float32), Instances.from_lengths(rows))
    return mapping.collect_scores(model.predict(take_rows(inputs, mapping.get_record_indices(rows))), rows)


def fit_and_store(store: Store, job: FoldJob, validation: CrossValidation) -> None:
    # A worker keeps its PyTorch process between jobs, unless a non-PyTorch job needs the same GPU or host memory.
    backend = job.model.get_backend()
    if multiprocessing.parent_process() and backend != "torch" and (backend or not list_visible_gpus()):
        close_torch_processes()
    save_state(store.get_fit_directory(job.key), fit_fold(job, tuple(map(store.load_rows, job.input_keys)), validation))


def build_feature(store: Store, feature: Feature, keys: dict[Feature, str], records: Records) -> None:
    start_time = time.perf_counter()
    with use_cache_directory(store.cache_directory):
        state, rows = feature.fit_transform(*feature.get_inputs(records, lambda source: store.load_rows(keys[source])))
    store.save_feature(
        keys[feature],
        state | {"seconds": time.perf_counter() - start_time, "signature": feature.compute_signature()},
        rows,
    )
