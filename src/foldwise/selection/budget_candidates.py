"""The models that --budget can select from: the adapter's presets and the task's portfolio, in all sizes."""

from itertools import product

from foldwise.core.options import Options
from foldwise.data.competition import Competition
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.spec import ModelSpec
from foldwise.pretrained.backbones import MINILM
from foldwise.selection.candidates import Candidate, list_size_variants
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.model_specs import build_model_specs, get_preset_models, get_user_settings
from foldwise.selection.portfolio import PRESET_SECONDS, PortfolioEntry, load_portfolio
from foldwise.selection.settings import Settings, split_model_key
from foldwise.selection.variants import get_vector_network_name, list_fine_tuning_backbones

Variant = tuple[str, Settings]  # a model key and its settings


def list_budget_models(competition: Competition, options: Options, data: DataProfile) -> list[ModelSpec]:
    """Return each model at its default size. A --preset other than `best` allows only that preset's model types."""
    preset, inputs = (options.preset or "best").lower(), InputProfile.from_profile(data)
    variants: list[Variant] = []
    literal_variants: list[Variant] = []
    for name in PRESET_SECONDS if preset == "best" else (preset,):
        if name in PRESET_SECONDS and name not in competition.presets:
            variants += _expand_entries(load_portfolio(data, name), inputs)
            variants += [(custom_name, {}) for custom_name in competition.models]
        else:
            models = get_preset_models(competition, name, data).items()
            variants += models
            literal_variants += models
    if options.vectors and preset != "fast":
        variants.append((get_vector_network_name(data), {}))

    extras = _expand_entries([entry for entry in load_portfolio(data) if entry.tier != "fast"], inputs)
    if encoders := [variant for variant in literal_variants if _is_fine_tuned(variant[0])]:
        extras = [variant for variant in extras if not _is_fine_tuned(variant[0])]
        extras += _list_backbone_variants(encoders, list_fine_tuning_backbones(data, inputs.is_pair))
    model_types = {split_model_key(key)[1] for key, _ in variants}
    extras = [variant for variant in extras if preset == "best" or split_model_key(variant[0])[1] in model_types]

    model_specs: list[ModelSpec] = []
    seen: list[Variant] = []
    for index, (key, settings) in enumerate(variants + extras):
        # `encoder_deep` repeats the variants of `encoder`, and would bypass the user's settings for `encoder`.
        if (identity := (split_model_key(key)[1], settings)) in seen and (key, settings) not in literal_variants:
            continue
        seen.append(identity)
        (model_spec,) = build_model_specs(competition, options, {key: settings}, data)
        is_usable = model_spec.model.supports_task(data.task) and (
            index < len(variants) or not model_spec.model.is_stacker
        )
        if is_usable and not any(_is_duplicate(model_spec, other) for other in model_specs):
            model_specs.append(model_spec)
    return model_specs


def list_budget_candidates(
    model_specs: list[ModelSpec], competition: Competition, options: Options, data: DataProfile
) -> list[Candidate]:
    """Return the distinct size variants of `model_specs`. A setting from --set or the adapter is not varied."""
    inputs, candidates = InputProfile.from_profile(data), dict[object, Candidate]()
    for model_spec in model_specs:
        fixed_settings = frozenset(get_user_settings(competition, options, model_spec.name))
        for size in list_size_variants(model_spec, inputs, fixed_settings):
            # A preset's reduced model duplicates a size variant of the full model. The lower gain is kept, since only
            # that estimate accounts for the reduced size.
            key = size.title if size.model_spec.model_type else size
            if key not in candidates or size.gain.value < candidates[key].gain.value:
                candidates[key] = size
    return list(candidates.values())


def _expand_entries(entries: list[PortfolioEntry], inputs: InputProfile) -> list[Variant]:
    return [(entry.key, settings) for entry in entries for settings in entry.expand_settings(inputs)]


def _is_fine_tuned(key: str) -> bool:
    model = CATALOGUE.get(split_model_key(key)[1])
    return model is not None and model.category == "fine_tuned"


def _list_backbone_variants(encoders: list[Variant], backbones: list[str]) -> list[Variant]:
    """Return `encoders` on each of `backbones` that is not already used, with the default `learning_rate`."""
    used = {(split_model_key(key)[1], settings.get("name", MINILM)) for key, settings in encoders}
    variants = []
    for (key, settings), backbone in product(encoders, backbones):
        if (identity := (split_model_key(key)[1], backbone)) not in used:
            used.add(identity)
            variants.append((key, settings | {"name": backbone, "learning_rate": None}))
    return variants


def _is_duplicate(model_spec: ModelSpec, other: ModelSpec) -> bool:
    """Return whether both specs are the same model. Custom models, which may lack `==`, are compared by `name`."""
    return (
        model_spec.model == other.model if model_spec.model_type and other.model_type else model_spec.name == other.name
    )
