"""Resolves presets, model names and settings to configured models."""

from collections.abc import Mapping
from typing import Any

from foldwise.core.errors import UsageError, build_unknown_name_error, require_known
from foldwise.core.options import PRESETS, Options
from foldwise.data.competition import Competition, validate_name
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.custom.conversion import to_model
from foldwise.models.settings import configure_model
from foldwise.models.spec import ModelSpec
from foldwise.pretrained.checkpoints import is_version_of
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.portfolio import PRESET_SECONDS, load_portfolio
from foldwise.selection.presets import select_preset_models
from foldwise.selection.settings import Settings, SettingsByModel, split_model_key
from foldwise.selection.variants import get_vector_network_name

DEFAULT_PRESET = "standard"
# By task family, the specialized model type that replaces each general model type.
MODEL_TYPES_BY_FAMILY = {"retrieval": {"encoder": "cross_encoder", "llm": "llm_reranker", "frozen": "frozen_retriever"}}
# Each key depends on the setting in its value: overriding `name`, for example, drops the preset's `depth`.
DEPENDENT_SETTINGS = {
    "learning_rate": "name",
    "depth": "name",
    "lora_rank": "name",
    "quantization": "name",
    "max_fits": "max_rows",
    "compare": "fields",
}


def get_preset_models(
    competition: Competition, preset: str, data: DataProfile, names: frozenset[str] | None = None
) -> SettingsByModel:
    """Return the models of the adapter's `preset`, or else of the built-in `preset`.

    Models not in `names` may be omitted.
    """
    require_known("preset", preset, list(dict.fromkeys([*PRESETS, *competition.presets])))
    models = competition.presets.get(preset)
    models = models or select_preset_models(preset, data, names) | {name: {} for name in competition.models}
    return {key: dict(models[key]) if isinstance(models, Mapping) else {} for key in models}


def get_requested_models(competition: Competition, options: Options, data: DataProfile) -> SettingsByModel:
    """Return the models of `options.models` or `options.preset`, with the settings that the presets give them."""
    models: SettingsByModel = {}
    if isinstance(options.models, Mapping) and options.models:
        for key, value in options.models.items():
            models |= resolve_model_name(competition, key, data, value) if isinstance(value, Mapping) else {key: {}}
        return models
    if options.models:
        keys = options.models.split(",") if isinstance(options.models, str) else options.models
        for key in filter(str.strip, keys):
            models |= resolve_model_name(competition, key.replace(" ", "").lower(), data)
        return models
    preset = (options.preset or DEFAULT_PRESET).lower()
    models = get_preset_models(competition, preset, data)
    if preset in PRESET_SECONDS and preset not in competition.presets:
        # A command with --set must not fail on a slower machine, where the selector omits that model.
        configured_names = set(map(_parse_model_name, options.settings))
        for key in (entry.key for entry in load_portfolio(data, preset) if entry.key not in models):
            if split_model_key(key)[0] in configured_names:
                models |= resolve_model_name(competition, key, data, preset=preset)
    if options.vectors and preset != "fast" and not any(map(_reads_vectors, models)):
        models[get_vector_network_name(data)] = {}
    return models


def resolve_model_name(
    competition: Competition,
    key: str,
    data: DataProfile,
    settings: Mapping[str, Any] | None = None,
    preset: str = DEFAULT_PRESET,
) -> SettingsByModel:
    """Return the model `key` with the type and settings that it has in `preset`, or else in another preset."""
    name, requested_type = split_model_key(key)
    base = MODEL_TYPES_BY_FAMILY.get(data.task.family, {}).get(requested_type, requested_type)
    model_type, inherited = (
        _find_preset_model(competition, data, preset, name.lower(), base)
        or _find_preset_model(competition, data, preset, base.lower())
        or (base, {})
    )
    return {
        key if model_type == requested_type else f"{name}={model_type}": _override_settings(inherited, settings or {})
    }


def build_model_specs(
    competition: Competition, options: Options, models: SettingsByModel, data: DataProfile
) -> list[ModelSpec]:
    """Return a `ModelSpec` per entry of `models`.

    `competition.settings` overrides the settings in `models`, and `options.settings` overrides both.
    """
    passed = options.models.items() if isinstance(options.models, Mapping) else ()
    custom = {**competition.models, **{name: value for name, value in passed if not isinstance(value, Mapping)}}
    available = CATALOGUE | {name: to_model(name, value, competition) for name, value in custom.items()}
    types_by_lowercase = {name.lower(): name for name in available}
    model_specs: dict[str, ModelSpec] = {}
    for key, settings in models.items():
        name, model_type = split_model_key(key)
        model_type = model_type if model_type in available else types_by_lowercase.get(model_type.lower(), model_type)
        name = name if "=" in key else model_type
        require_known("model", model_type, available)
        validate_name("model", name)
        if name in model_specs:
            raise UsageError(f"Two models are named {name!r}. Give each variant a name, as in wide={model_type}.")
        settings = {"seed": options.seed} | _override_settings(settings, get_user_settings(competition, options, name))
        model = configure_model(name, available[model_type], settings).bind_fields(data.fields)
        seed_count = options.seeds if model.is_deep else 1
        catalogue_type = None if model_type in custom else model_type
        model_specs[name] = ModelSpec(name, catalogue_type, model, key, seed_count, options.all_rows)
    return list(model_specs.values())


def get_user_settings(competition: Competition, options: Options, name: str) -> Settings:
    """Return the settings of the model `name` from the adapter's `settings` and --set."""
    settings = [*competition.settings.items(), *options.settings.items()]
    return {key.partition(".")[2]: value for key, value in settings if _parse_model_name(key) == name.lower()}


def check_setting_names(competition: Competition, options: Options, names: list[str], data: DataProfile) -> None:
    """Raise UsageError for a setting that names an unknown model, since that setting would otherwise be ignored."""
    run_names = {name.lower() for name in names}
    for key in options.settings:
        if _parse_model_name(key) not in run_names:
            raise UsageError(f"--set {key}: write MODEL.KEY=VALUE, for one of this run's models: {', '.join(names)}.")
    preset_keys = [key for models in competition.presets.values() for key in models]
    keys = [*names, *CATALOGUE, *competition.models, *preset_keys, *(entry.key for entry in load_portfolio(data))]
    known_names = {split_model_key(key)[0].lower() for key in keys}
    for key in competition.settings:
        if _parse_model_name(key) not in known_names:
            problem = (
                build_unknown_name_error("model", key.partition(".")[0], sorted(known_names))
                if "." in key
                else "Write MODEL.KEY."
            )
            raise UsageError(f"The adapter's setting {key!r}: {problem}")


def _find_preset_model(
    competition: Competition, data: DataProfile, first_preset: str, name: str, model_type: str | None = None
) -> tuple[str, Settings] | None:
    """Return the type and settings of `name` in `first_preset`, the adapter's presets, or the default ones."""
    for preset in dict.fromkeys([first_preset, *competition.presets, *PRESETS]):
        for key, settings in get_preset_models(competition, preset, data, frozenset({name})).items():
            found_name, found_type = split_model_key(key)
            if found_name.lower() == name and model_type in (None, found_type):
                return found_type, settings
    return None


def _override_settings(preset_settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Apply `overrides` to `preset_settings`, and drop the `DEPENDENT_SETTINGS` of each changed setting."""
    compared_keys = overrides.keys() & {*preset_settings, "fields"}  # a preset omits `fields` to read all fields
    changed = {key for key in compared_keys if str(overrides[key]) != str(preset_settings.get(key))}
    if "name" in changed and is_version_of(str(overrides["name"]), str(preset_settings["name"])):
        changed.remove("name")
    kept = {key: value for key, value in preset_settings.items() if DEPENDENT_SETTINGS.get(key) not in changed}
    return kept | dict(overrides)


def _reads_vectors(key: str) -> bool:
    model = CATALOGUE.get(split_model_key(key)[1])
    return model is not None and model.lacks_vectors


def _parse_model_name(setting_key: str) -> str | None:
    return setting_key.partition(".")[0].lower() if "." in setting_key else None
