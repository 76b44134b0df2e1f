"""A candidate is one model in one size: a depth, a number of epochs and fits, and a row sample."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from foldwise.models.base import Model
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.settings import get_settings
from foldwise.models.spec import ModelSpec
from foldwise.pretrained.backbones import CROSS_ENCODER, MINILM, MULTILINGUAL_MINILM
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.gain import ExpectedGain, estimate_gain, find_known_backbone
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.settings import Settings

SAMPLE_FRACTIONS = (0.75, 0.62, 0.5, 0.4, 0.3, 0.2, 0.12, 0.06, 0.03, 0.01)
MIN_SAMPLE_ROW_COUNT = 2000
EPOCH_FACTORS = (1, 1.5, 0.7, 0.5)
TRUNCATED_DEPTHS = (4, 3, 2, 1)
TRUNCATED_BACKBONES = (MINILM, CROSS_ENCODER, MULTILINGUAL_MINILM)  # the only backbones that get `TRUNCATED_DEPTHS`
DEPTH_SETTINGS = frozenset({"depth", "layers"})
TRAINING_SETTINGS = frozenset({"epochs", "max_rows", "max_fits", "patience"})


@dataclass(frozen=True, eq=False)
class Candidate:
    model_spec: ModelSpec
    gain: ExpectedGain
    family: str  # an identifier that all size variants of one model share
    has_extra_epochs: bool = False  # whether the model trains for more than the default number of epochs
    is_extra_seed: bool = False  # whether the candidate adds one more seed to a model that is already in the blend
    has_improved_blend: bool = False  # whether the model's latest seed improved the blend
    stored_fit_count: int = 0

    def with_seed_count(self, seed_count: int) -> Self:
        return replace(self, model_spec=replace(self.model_spec, seed_count=seed_count))

    @property
    def changed_settings(self) -> Settings:
        """The settings that differ from the catalogue's defaults."""
        model_type, settings = self.model_spec.model_type, get_settings(self.model_spec.model)
        defaults = get_settings(CATALOGUE[model_type]) if model_type else {}
        return {key: settings[key] for key, default in defaults.items() if settings[key] != default}

    @property
    def title(self) -> str:
        model_spec = self.model_spec
        settings = self.changed_settings | ({"seeds": model_spec.seed_count} if model_spec.seed_count > 1 else {})
        return " ".join(
            [model_spec.model_type or model_spec.name, *(f"{key}={value}" for key, value in settings.items())]
        )


def list_size_variants(
    model_spec: ModelSpec, inputs: InputProfile, fixed_settings: frozenset[str] = frozenset()
) -> list[Candidate]:
    """Return a candidate for each size variant of the model. Settings named in `fixed_settings` are not varied."""
    model = model_spec.model
    if model.category in ("frozen", "fine_tuned"):
        model_type = model_spec.model_type or model_spec.name
        family = f"{model_type} {model.get_encoder_names()[0]}"
    else:  # a named variant, such as `crossed`, counts as a separate model type
        model_type = model_spec.name
        family = f"{model_type} {get_settings(_reset_training_settings(model))}"
    sizes = [(size, 1.0) for size in ([model] if fixed_settings & DEPTH_SETTINGS else _list_depth_variants(model))]
    if model.category in ("network", "fine_tuned") and not fixed_settings & TRAINING_SETTINGS:
        sizes = [size for base, _ in sizes for size in _list_training_variants(base, inputs.data)]
    return [
        Candidate(
            replace(model_spec, model=size), estimate_gain(size, model_type, inputs, fraction), family, fraction > 1
        )
        for size, fraction in sizes
    ]


def build_minimal_candidate(candidate: Candidate, data: DataProfile) -> Candidate | None:
    """Return `candidate` with only word n-grams and a row sample, or None for a model without n-grams.

    The planner uses the result if the full model exceeds the budget.
    """
    model_spec, model = candidate.model_spec, candidate.model_spec.model
    if not (model_spec.model_type and "word_ngrams" in get_settings(model)):
        return None
    row_count = min(max(data.row_count // 8, MIN_SAMPLE_ROW_COUNT), model.max_rows or data.row_count)
    minimal = _resize_model(model, features="words", max_rows=row_count, max_fits=data.get_min_fit_count(row_count))
    return Candidate(replace(model_spec, model=minimal), candidate.gain, f"{candidate.family} minimal")


def _resize_model(model: Model, **settings: Any) -> Model:
    return replace(model, **settings)


def _reset_training_settings(model: Model) -> Model:
    """Return `model` with `epochs`, `max_rows` and `max_fits` unset, if `model` is a deep model with a reduced size."""
    is_reduced = model.category in ("network", "fine_tuned") and (model.max_rows or model.max_fits)
    return _resize_model(model, epochs=None, max_rows=None, max_fits=None) if is_reduced else model


def _list_depth_variants(model: Model) -> list[Model]:
    settings = get_settings(model)
    is_truncatable = model.category in ("frozen", "fine_tuned") and model.supports_truncation
    if not is_truncatable or settings["depth"] or settings.get("frozen_layers"):
        return [model]
    depths = TRUNCATED_DEPTHS if find_known_backbone(settings["name"]) in TRUNCATED_BACKBONES else ()
    top_layer_only = {"layers": 1} if model.category == "frozen" else {}
    return [model, *(_resize_model(model, depth=depth, **top_layer_only) for depth in depths)]


def _list_training_variants(model: Model, data: DataProfile) -> list[tuple[Model, float]]:
    """Return each distinct size variant of `model`, with its rows times epochs as a fraction of the default."""
    row_count = data.count_training_rows()
    default_epochs = _reset_training_settings(model).get_epoch_count(row_count)
    epoch_counts = [*(math.ceil(factor * default_epochs) for factor in EPOCH_FACTORS), 1]
    fit_counts = data.reduced_fit_counts if model.category == "fine_tuned" else []
    sizes = [model]
    for max_fits in (None, *fit_counts):
        sizes += [
            _resize_model(model, epochs=epochs, max_rows=None, max_fits=max_fits)
            for epochs in dict.fromkeys(epoch_counts)
            if max_fits is None or epochs <= default_epochs
        ]
    for sample_size in (int(fraction * row_count) for fraction in SAMPLE_FRACTIONS if model.supports_sampling):
        if sample_size >= MIN_SAMPLE_ROW_COUNT:
            max_fits = data.get_min_fit_count(sample_size)
            sizes.append(_resize_model(model, epochs=1, max_rows=sample_size, max_fits=max_fits))

    sizes_by_example_count: dict[int, Model] = {}
    min_epochs = min(model.get_min_epoch_count(row_count), model.get_epoch_count(row_count))
    for size in (size for size in sizes if size.get_epoch_count(row_count) >= min_epochs):
        used_row_count = min(row_count, size.max_rows or data.count_training_rows(size.max_fits))
        sizes_by_example_count.setdefault(used_row_count * size.get_epoch_count(used_row_count), size)
    return [(size, count / (default_epochs * row_count)) for count, size in sizes_by_example_count.items()]
