"""The training loop and batched prediction of all deep models, in either backend."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.errors import FoldwiseError
from foldwise.core.ragged import get_values
from foldwise.core.state import State
from foldwise.core.time_limit import ProgressMonitor
from foldwise.data.validation.folds import split_inner_validation
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.base import TrainingSet
from foldwise.models.deep.learner import Labels, Learner, Loss, restore_row_order
from foldwise.models.deep.recipe import TrainingRecipe
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.probability import compute_roc_auc
from foldwise.tasks.target import Target

WARMUP_FRACTION = 0.1
MAX_MONITORED_TOKEN_COUNT = 20_000
MAX_MONITORED_FRACTION = 0.1
LOSS_CHECK_INTERVAL = 50  # in steps; reading the loss synchronizes with the device


def train_network(recipe: TrainingRecipe, training: TrainingSet, initial_weights: Sequence[Array] = ()) -> State:
    """Return the fitted state. `initial_weights` replace the first `len(initial_weights)` weight arrays."""
    rows, target, weights = training.inputs[0], training.target, training.weights
    monitored_sets = {}
    if recipe.patience or recipe.validation:
        train_indices, validation_indices = split_inner_validation(target, recipe.validation or 0.1, recipe.seed)
        monitored_sets["val_"] = (rows[validation_indices], target[validation_indices])
        rows, target, weights = rows[train_indices], target[train_indices], weights[train_indices]
    monitored_fraction = min(MAX_MONITORED_FRACTION, MAX_MONITORED_TOKEN_COUNT / len(rows.ids))
    sample_indices = sample_row_indices(len(rows), max(50, int(monitored_fraction * len(rows))))
    monitored_sets["train_"] = (rows[sample_indices], target[sample_indices])

    shape, labels = recipe.infer_shape(rows), _build_labels(recipe, rows, target, weights)
    learner = recipe.build_learner(rows, shape, target.output_count, recipe.precision)
    if initial_weights:
        learner.set_weights([*initial_weights, *learner.get_weights()[len(initial_weights) :]])
    base_logits = target.task.activation.to_logits(labels.y_true.mean(axis=0).clip(1e-3))
    learner.start_training(Loss.from_task(target.task), base_logits)
    history: list[dict[str, float]] = []
    checkpoints: list[list[Array]] = []
    for epoch, metrics in enumerate(run_epochs(recipe, learner, rows, labels)):
        for prefix, (monitored_rows, monitored_target) in monitored_sets.items():
            results = _compute_metrics(recipe, learner, shape, monitored_rows, monitored_target, training.metric)
            metrics |= {prefix + name: value for name, value in results.items()}
        history.append(metrics)
        if recipe.patience:
            epochs_since_best = epoch - int(np.argmin([entry["val_loss"] for entry in history]))
            if epochs_since_best == recipe.patience:
                break
            is_kept = epochs_since_best == 0
        else:
            is_kept = epoch >= recipe.get_epoch_count(len(rows)) - recipe.average_last
        if is_kept:
            checkpoints = [*checkpoints, learner.get_weights()][-recipe.average_last :]
    averages = (_average_arrays(arrays, recipe.storage_dtype) for arrays in zip(*checkpoints, strict=True))
    weights_by_name = {f"weight_{index}": average for index, average in enumerate(averages)}
    return {"shape": shape, "history": history, "layers": learner.describe_layers()} | weights_by_name


def _average_arrays(arrays: Sequence[Array], dtype: type) -> Array:
    average = arrays[0] if len(arrays) == 1 else np.mean(arrays, axis=0, dtype=np.float32)
    return np.asarray(average, dtype=dtype)


def average_fitted_states(states: list[State]) -> State:
    """Return one state with the mean weights and target scaling of fits that started from the same weights."""
    names = [name for name in states[0] if name.startswith(("weight_", "target_"))]
    averages = {name: _average_arrays([state[name] for state in states], states[0][name].dtype) for name in names}
    return {"shape": states[0]["shape"]} | averages


class LearnerCache:
    """Predicts from saved weights. Folds share one `Learner`, as building a network is slower than loading weights."""

    def __init__(self) -> None:
        self.learners: dict[str, Learner] = {}  # keyed by `repr(state["shape"])`
        self.loaded_states: dict[str, State] = {}
        self.lock = threading.Lock()

    def predict_logits(self, fitted: TrainingRecipe, rows: Sequences) -> Array:
        state, key = fitted.state, repr(fitted.state["shape"])
        recipe = replace(fitted)  # a copy without the state, so that no reference cycle keeps the network alive
        with self.lock:
            if key not in self.learners:
                precision = recipe.inference_precision if recipe.precision == "auto" else recipe.precision
                self.learners[key] = recipe.build_learner(rows, state["shape"], fitted.task.output_count, precision)
            if self.loaded_states.pop(key, None) is not state:
                self.learners[key].set_weights(get_saved_weights(state))
            self.loaded_states[key] = state
            return _predict_in_batches(recipe, self.learners[key], state["shape"], rows)


def get_saved_weights(state: State) -> list[Array]:
    """Return the weights in their storage dtype, in the order of `Learner.get_weights`."""
    return [state[f"weight_{index}"] for index in range(sum(name.startswith("weight_") for name in state))]


def run_epochs(recipe: TrainingRecipe, learner: Learner, rows: Sequences, labels: Labels) -> Iterator[dict[str, float]]:
    """Train `learner`, and yield each epoch's mean "loss" and duration in "seconds"."""
    rng, epoch_count = np.random.default_rng(recipe.seed), recipe.get_epoch_count(len(rows))
    peak_rate, monitor = recipe.get_learning_rate(), ProgressMonitor()
    for epoch in range(epoch_count):
        start_time = time.perf_counter()
        batches = recipe.split_training_batches(rows, rng)
        for step, row_indices in enumerate(batches, 1):
            progress = (epoch + (step - 0.5) / len(batches)) / epoch_count
            multiplier = min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
            learning_rate = peak_rate * (multiplier if recipe.schedule == "one_cycle" else 1)
            learner.train_batch(rows[row_indices], labels[row_indices], learning_rate)
            is_checked = step % LOSS_CHECK_INTERVAL == 0 or step == len(batches)
            if is_checked and not math.isfinite(loss := learner.get_epoch_loss()):
                raise FoldwiseError(
                    f"the loss became {loss} in epoch {epoch + 1}; lower its learning_rate, or set precision=float32"
                )
            if not recipe.patience:  # early stopping makes the step count unknown
                monitor.record_step(step_count=epoch_count * len(batches))
        learner.end_epoch()
        yield {"loss": loss, "seconds": time.perf_counter() - start_time}


def _predict_in_batches(recipe: TrainingRecipe, learner: Learner, shape: State, rows: Sequences) -> Array:
    batches = recipe.split_prediction_batches(rows, shape)
    logits = [learner.predict_logits(rows[row_indices]) for row_indices in batches]
    return restore_row_order(logits, batches, recipe.count_instances(rows))


def _build_labels(recipe: TrainingRecipe, rows: Sequences, target: Target, weights: Array) -> Labels:
    return Labels(target.to_matrix(recipe.build_instances(rows)), recipe.count_instances(rows), weights)


def _compute_metrics(
    recipe: TrainingRecipe, learner: Learner, shape: State, rows: Sequences, target: Target, metric: Metric
) -> dict[str, float]:
    task, logits = target.task, _predict_in_batches(recipe, learner, shape, rows)
    labels, instances = _build_labels(recipe, rows, target, np.ones(len(rows))), recipe.build_instances(rows)
    metrics = {"loss": learner.compute_loss(logits, labels)}
    if task.activation.yields_probabilities:  # a regression `target` is standardized, which would rescale `metric`
        scores, hard_labels = task.compute_scores(logits, instances), replace(target, soft=None).to_matrix(instances)
        metrics["auc"] = compute_roc_auc(hard_labels, get_values(scores))
        metrics[metric.name] = target.compute_tuned_metric(metric, scores)
    return metrics
