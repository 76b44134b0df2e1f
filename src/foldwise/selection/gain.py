"""A model's expected gain for a blend, estimated before training from the constants in `priors.py`."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from foldwise.models.base import Model
from foldwise.models.settings import get_settings
from foldwise.pretrained.backbones import KNOWN_CONFIGS, ROBERTA_BASE
from foldwise.pretrained.checkpoints import is_version_of
from foldwise.selection import priors
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.settings import Settings
from foldwise.tasks.base import LARGE_OUTPUT_COUNT

DEFAULT_LAYER_COUNT = 12  # assumed for an unknown backbone


class ExpectedGain(NamedTuple):
    value: float  # the gain if the model were the only member of the blend
    model_type: str
    backbone: str | None = None


def compute_blend_gain(members: Iterable[ExpectedGain]) -> float:
    """Return a blend's expected gain: the best member's full gain, plus the discounted gains of the others."""
    values, seen = [], set[object]()
    for value, model_type, backbone in sorted(members, key=lambda member: -member.value):
        similarity = (model_type in seen) + ((model_type, backbone) in seen)
        values.append(value * priors.SIMILAR_MODEL_FACTOR**similarity)
        seen.update((model_type, (model_type, backbone)))
    values.sort(reverse=True)
    return sum(value * (priors.SECOND_MODEL_FACTOR / rank if rank else 1) for rank, value in enumerate(values))


def estimate_gain(model: Model, model_type: str, inputs: InputProfile, training_fraction: float = 1.0) -> ExpectedGain:
    """Return the prior gain of `model`, which gets `training_fraction` of its default row count times epochs."""
    if model.category == "shallow":
        return ExpectedGain(
            priors.STATIC_EMBEDDING_GAIN if model.get_encoder_names() else priors.SHALLOW_GAIN, model_type
        )
    settings, data = get_settings(model), inputs.data
    exponent = priors.NETWORK_TRAINING_EXPONENT if model.category == "network" else priors.FINE_TUNING_EXPONENT
    factor = training_fraction ** (exponent if training_fraction <= 1 else priors.EXTRA_TRAINING_EXPONENT)
    relation_factor = priors.RELATED_TEXTS_FACTOR if inputs.relates_texts else 1
    if model.category == "network":
        gain = priors.TABLE_NETWORK_GAIN if settings["table"] else priors.NETWORK_GAIN
        gain = priors.VECTOR_NETWORK_GAIN if settings["vectors"] else gain
        return ExpectedGain(gain * relation_factor * factor, model_type)
    if model.category == "frozen":
        log_row_counts, factors = zip(*priors.FROZEN_FACTOR_BY_LOG_ROW_COUNT.items(), strict=True)
        factor *= relation_factor * float(np.interp(np.log10(data.row_count), log_row_counts, factors))
    elif model.max_rows and data.task.output_count > LARGE_OUTPUT_COUNT:
        factor *= min(model.max_rows / data.row_count, 1) ** priors.CLASS_SAMPLE_EXPONENT
    factor *= priors.LORA_FACTOR if settings.get("lora_rank") else 1
    factor *= priors.QUANTIZATION_FACTOR if settings.get("quantization") == "4bit" else 1
    gain = _estimate_backbone_gain(settings, inputs, is_frozen=model.category == "frozen")
    return ExpectedGain(gain * factor, model_type, settings["name"])


@cache
def find_known_backbone(name: str) -> str | None:
    """Return the key of `BACKBONE_PRIORS` that `name` is a revision or a local copy of, or None."""
    return next((known for known in priors.BACKBONE_PRIORS if is_version_of(name, known)), None)


def _estimate_backbone_gain(settings: Settings, inputs: InputProfile, is_frozen: bool) -> float:
    backbone = find_known_backbone(settings["name"])
    prior = priors.BACKBONE_PRIORS[backbone] if backbone else priors.UNKNOWN_BACKBONE_PRIOR
    layer_count = KNOWN_CONFIGS[backbone]["num_hidden_layers"] if backbone else DEFAULT_LAYER_COUNT
    default_depth = prior.depth or layer_count
    depth_fraction = min(settings.get("depth") or default_depth, layer_count) / default_depth
    length_fraction = inputs.count_tokens(settings["max_tokens"]) / inputs.count_tokens()
    return float(
        prior.gain
        * (priors.GRADED_PROSE_FACTOR if backbone == ROBERTA_BASE and inputs.is_graded_prose else 1)
        * depth_fraction ** (priors.FROZEN_DEPTH_EXPONENT if is_frozen else priors.FINE_TUNED_DEPTH_EXPONENT)
        * length_fraction ** (priors.GRADED_PROSE_LENGTH_EXPONENT if inputs.is_graded_prose else priors.LENGTH_EXPONENT)
    )
