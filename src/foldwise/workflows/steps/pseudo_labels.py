"""Pseudo-labels: the test rows with the labels that a first round of models predicts."""

from dataclasses import replace

from foldwise.core.errors import UsageError
from foldwise.core.ragged import average_scores
from foldwise.core.state import load_state
from foldwise.models.spec import ModelSpec
from foldwise.store.store import Store
from foldwise.tasks.base import Task
from foldwise.tasks.target import Target
from foldwise.workflows.steps.trained_models import TrainedModel

PSEUDO_SUFFIX = "-pseudo"  # appended to the names of the second round's models


def require_classification(task: Task) -> None:
    if not task.supports_pseudo_labels:
        raise UsageError(f"--pseudo needs a classification task, and this task is {task.name}.")


def build_pseudo_label_spec(model_spec: ModelSpec) -> ModelSpec:
    """Return the second-round model. `max_fits` is unset: a fold's pseudo-labels would leak into any other fold."""
    return replace(model_spec, name=model_spec.name + PSEUDO_SUFFIX, model=replace(model_spec.model, max_fits=None))


def compute_pseudo_labels(models: list[TrainedModel], task: Task, fold_count: int, store: Store) -> tuple[Target, ...]:
    """Return one target per fold, and one for the fit on all rows, from the mean of that fold's models only.

    Other folds' models, the blend and the stackers are fitted on this fold's validation labels, which would leak
    into the second round. The labels are hard: a regularized model's probabilities are underconfident, and would
    give a word that occurs only in the test rows a weight of the wrong sign.
    """
    by_fold = []
    for fold in range(fold_count):
        fits = [key for model in models for key in model.record.get_fold_fits(fold)]
        by_fold.append(
            average_scores([load_state(store.get_fit_directory(key), only=["test"])["test"] for key in fits])
        )
    by_fold.append(average_scores(by_fold))  # for the fit on all rows, which is never validated
    return tuple(Target.from_values(task, task.decode_scores(task.default_rule, scores)) for scores in by_fold)
