"""Reads span runs of format 2, which padded each row to a fixed token count, as runs with ragged scores.

Such a run has the task labels `start 0`, ..., `end 0`, ..., and scores in the layout of `Ragged.to_padded`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.blending.blends import Blend, BlendInputs
from foldwise.core.ragged import Ragged, Scores, get_values
from foldwise.core.state import State
from foldwise.data.dataset import Dataset
from foldwise.store.predictions import serialize_model_scores
from foldwise.tasks.multitarget import MultiTarget
from foldwise.tasks.spans.task import Spans

OUTPUT_COUNT = 2
PADDED_METHODS = ("stack", "rank")  # the blend methods that have parameters for each token position


def get_padded_width(stored_task: dict[str, Any]) -> int:
    """Return the padded instance count of a format-2 span run, or 0 for any other run."""
    return len(stored_task["labels"]) // OUTPUT_COUNT if stored_task["name"] == Spans.name else 0


def unpad_task(stored_task: dict[str, Any]) -> dict[str, Any]:
    return stored_task | {"labels": []} if get_padded_width(stored_task) else stored_task


def unpad_state(state: State, stored_task: dict[str, Any]) -> State:
    """Convert any padded scores in a run's predictions, in its repeats, or in a fit of the `prior` model.

    A run of a later format can contain padded `prior` fits too, if that run blends a run of format 2.
    """
    if stored_task["name"] != Spans.name:
        return state
    converted, padded = dict(state), {name for name, value in state.items() if isinstance(value, np.ndarray)}
    for name in padded & {"blend_scores", "means", "mean"}:
        converted[name] = Ragged.from_padded(np.atleast_2d(state[name]), OUTPUT_COUNT)
    for name in padded & {"out_of_fold", "test"}:
        if state[name].ndim == 3:  # one matrix per model; the 2-D `test` entry of a fit is never read again
            inputs = BlendInputs.from_models([Ragged.from_padded(scores, OUTPUT_COUNT) for scores in state[name]])
            converted[name] = serialize_model_scores(inputs)
    return converted


def compute_stored_train_key(dataset: Dataset, stored_task: dict[str, Any]) -> str:
    """Return the `train_key` that a run with `stored_task` gave this dataset. Format 2 clipped long passages."""
    if not get_padded_width(stored_task):
        return dataset.train_key
    task = replace(dataset.task, labels=tuple(stored_task["labels"]))
    values = np.minimum(dataset.target.values, get_padded_width(stored_task) - 1)
    return replace(dataset, target=replace(dataset.target, task=task, values=values)).train_key


@dataclass(frozen=True)
class PaddedBlend(Blend):
    """A blend whose method is in `PADDED_METHODS`. Scores are padded to `width`, as they were during fitting."""

    width: int = 0

    def combine_scores(self, inputs: BlendInputs) -> Scores:
        padded = [scores.to_padded(self.width) for scores in inputs.model_scores if isinstance(scores, Ragged)]
        softmax_per_output = MultiTarget((), classes=(("",) * self.width,) * OUTPUT_COUNT)
        blend = Blend(self.method, softmax_per_output, self.parameters, self.rule)
        scores = blend.combine_scores(BlendInputs(np.stack(padded), inputs.context))
        return Ragged.from_padded(get_values(scores), OUTPUT_COUNT)
