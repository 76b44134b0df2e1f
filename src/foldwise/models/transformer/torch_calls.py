"""Training and prediction in the PyTorch processes, which keep the weights of recent fits between calls."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.machine import list_visible_gpus
from foldwise.core.state import State
from foldwise.core.torch_process import TorchProcess, call_in_torch_process, map_over_devices
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.base import TrainingSet
from foldwise.models.deep.learner import restore_row_order
from foldwise.models.deep.loop import LearnerCache, get_saved_weights, train_network
from foldwise.models.deep.recipe import TrainingRecipe
from foldwise.models.transformer.packing import split_by_token_count

MAX_RESIDENT_BYTES = 3_500_000_000  # enough for the weights of five folds of a large encoder
MIN_SHARD_TOKEN_COUNT = 5000  # the minimum token count that justifies loading the model on another GPU

_resident_fits: OrderedDict[str, TrainingRecipe] = OrderedDict()  # in a PyTorch process, least recently used first


def train_in_torch_process(
    recipe: TrainingRecipe, fit_id: str, training: TrainingSet, initial_weights: Sequence[Array]
) -> State:
    """Return the fitted state, which the PyTorch process also caches under `fit_id`."""
    state: State = call_in_torch_process(_train_and_cache_fit, recipe, fit_id, training, initial_weights)
    return state


def predict_in_torch_processes(fitted: TrainingRecipe, fit_id: str, rows: Sequences) -> Array:
    """Return the logits of `rows`, computed on all visible GPUs."""

    def predict_shard(process: TorchProcess, row_indices: Array) -> Array:
        logits = process.call(_predict_logits, fit_id, rows[row_indices])
        return np.asarray(
            process.call(_predict_logits, fit_id, rows[row_indices], fitted) if logits is None else logits
        )

    shards = split_into_shards(rows)
    return restore_row_order(map_over_devices(predict_shard, shards), shards, fitted.count_instances(rows))


def split_into_shards(rows: Sequences) -> list[Array]:
    """Return consecutive row indices per GPU, in equal shards of at least about MIN_SHARD_TOKEN_COUNT tokens."""
    token_count = len(rows.ids)
    shard_count = max(1, min(len(list_visible_gpus()), token_count // MIN_SHARD_TOKEN_COUNT))
    return split_by_token_count(np.arange(len(rows)), rows.lengths, token_count // shard_count)


def release_fits() -> None:
    """In a PyTorch process, free the memory of earlier fits."""
    _resident_fits.clear()
    _get_learner_cache.cache_clear()


def _train_and_cache_fit(
    recipe: TrainingRecipe, fit_id: str, training: TrainingSet, initial_weights: Sequence[Array]
) -> State:
    from foldwise.models.transformer.torch.loading import release_memory

    release_fits()
    state = train_network(recipe, training, initial_weights)
    release_memory()
    _resident_fits[fit_id] = recipe.restore_fit(state, training.target.task)
    return state


def _predict_logits(fit_id: str, rows: Sequences, fitted: TrainingRecipe | None = None) -> Array | None:
    """Return the logits of `rows`, or None if `fitted` is None and `fit_id` is not in `_resident_fits`."""
    fitted = fitted or _resident_fits.pop(fit_id, None)
    if fitted is None:
        return None
    _resident_fits[fit_id] = fitted
    while len(_resident_fits) > 1 and sum(map(_count_weight_bytes, _resident_fits.values())) > MAX_RESIDENT_BYTES:
        _resident_fits.popitem(last=False)
    return _get_learner_cache(fit_id).predict_logits(fitted, rows)


def _count_weight_bytes(fitted: TrainingRecipe) -> int:
    return sum(weight.nbytes for weight in get_saved_weights(fitted.state))


@lru_cache(maxsize=1)
def _get_learner_cache(fit_id: str) -> LearnerCache:
    """Return the `LearnerCache` of `fit_id`.

    Only the latest fit stays on the device, as a rebuild takes milliseconds.
    """
    return LearnerCache()
