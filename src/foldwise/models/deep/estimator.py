"""The base class of deep models. Keras or PyTorch is imported only for fitting or prediction."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from foldwise.core.arrays import Array
from foldwise.core.machine import Precision
from foldwise.core.ragged import Scores
from foldwise.core.state import State
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.base import Inputs, TrainingSet
from foldwise.models.deep.learner import Learner
from foldwise.models.deep.loop import LearnerCache, train_network
from foldwise.models.deep.recipe import TrainingRecipe
from foldwise.tasks.base import Task


@dataclass(kw_only=True)
class DeepModel(TrainingRecipe):
    def build_learner(self, rows: Sequences, shape: State, output_count: int, precision: Precision) -> Learner:
        from foldwise.models.deep.keras_learner import KerasLearner

        return KerasLearner(self, rows, shape, output_count, precision)

    def _fit(self, training: TrainingSet) -> State:
        vars(self).pop("_learner_cache", None)  # discards the learners of an earlier fit
        state = self._train_network(training)
        if self.tensorboard:
            _write_tensorboard_logs(Path(self.tensorboard) / f"seed-{self.seed}", state["history"])
        return state

    def _train_network(self, training: TrainingSet) -> State:
        return train_network(self, training)

    def _predict(self, inputs: Inputs) -> Scores:
        return self.task.compute_scores(self._predict_logits(inputs[0]), self.build_instances(inputs[0]))

    def _predict_logits(self, rows: Sequences) -> Array:
        return self._learner_cache.predict_logits(self, rows)

    @cached_property
    def _learner_cache(self) -> LearnerCache:
        return LearnerCache()

    def restore_folds(self, states: list[State], task: Task) -> list[Self]:
        folds = super().restore_folds(states, task)
        for fold in folds:
            fold._learner_cache = folds[0]._learner_cache
        return folds


def _write_tensorboard_logs(log_directory: Path, history: list[dict[str, float]]) -> None:
    import tensorflow as tf

    with tf.summary.create_file_writer(str(log_directory)).as_default():
        for epoch, metrics in enumerate(history, 1):
            for name, value in metrics.items():
                tf.summary.scalar(name, value, step=epoch)
