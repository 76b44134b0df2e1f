"""Selects a default preset's models from time estimates only, so the same data and hardware give the same models."""

from dataclasses import replace
from functools import lru_cache

from foldwise.estimation.estimator import CostEstimator
from foldwise.estimation.wall_clock import estimate_wall_seconds
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.spec import ModelSpec
from foldwise.selection.candidates import Candidate, list_size_variants
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.portfolio import PRESET_SECONDS, PortfolioEntry, load_portfolio
from foldwise.selection.priors import MIN_PRESET_GAIN
from foldwise.selection.selector import ScoredCandidate, select_candidates
from foldwise.selection.settings import Settings, SettingsByModel, split_model_key

MIN_WORKER_COUNT = 2  # a single-core machine selects the same models as a dual-core one


def select_preset_models(preset: str, data: DataProfile, names: frozenset[str] | None = None) -> SettingsByModel:
    """Return the settings of each model of a default preset, in portfolio order.

    `names` limits the result to the named models. The selector is skipped if no named model has variants.
    """
    if preset == "all":
        excluded = ["prior"] if len(data.fields.texts) > 1 else ["prior", "anchor_encoder"]
        return {name: {} for name in CATALOGUE if name not in excluded}
    models: SettingsByModel = {}
    for entry in load_portfolio(data, preset):
        if entry.key in models or (names is not None and split_model_key(entry.key)[0] not in names):
            continue
        if not entry.list_variants:
            models[entry.key] = dict(entry.settings)
        elif selected := _select_variants(preset, data).get(entry.key):
            models[entry.key] = dict(selected[1])
    return models


@lru_cache(maxsize=4)
def _select_variants(preset: str, data: DataProfile) -> dict[str, tuple[Candidate, Settings]]:
    """Return the selected variants by key. A preset keeps the previous preset's variants, to reuse their fits."""
    previous_presets = [name for name, seconds in PRESET_SECONDS.items() if seconds < PRESET_SECONDS[preset]]
    selected = dict(_select_variants(previous_presets[-1], data)) if previous_presets else {}
    inputs = InputProfile.from_profile(data)
    included = [candidate for candidate, _ in selected.values()]
    families = {candidate.family for candidate in included}
    variants: dict[Candidate, Settings] = {}
    entries = {entry.key: entry for entry in reversed(load_portfolio(data, preset))}
    for entry in (entry for entry in reversed(entries.values()) if entry.key not in selected):
        sizes = _list_entry_candidates(entry, inputs)
        if entry.list_variants and all(size.model_spec.model.category != "shallow" for size in sizes):
            variants |= {size: settings for size, settings in sizes.items() if size.family not in families}
        elif sizes:
            first_size = next(iter(sizes))
            included.append(first_size)
            selected[entry.key] = first_size, sizes[first_size]

    estimator = CostEstimator(data.workload, max(data.hardware.core_count, MIN_WORKER_COUNT))
    costs = [estimator.estimate_cost(candidate.model_spec, base_model_count=len(entries)) for candidate in included]
    seconds = PRESET_SECONDS[preset] - estimate_wall_seconds(costs)
    scored = (
        ScoredCandidate(size, size.gain, estimator.estimate_cost(size.model_spec), size.model_spec.key)
        for size in variants
    )
    feasible = [size for size in scored if size.cost.wall_seconds <= seconds and not size.cost.footprint.exceeds_memory]
    if any(size.gain.backbone and size.gain.value >= MIN_PRESET_GAIN for size in feasible):
        feasible = [size for size in feasible if size.gain.value >= MIN_PRESET_GAIN]
    selection = select_candidates(feasible, [candidate.gain for candidate in included], seconds)
    for size in (candidate.candidate for candidate in selection):
        selected[size.model_spec.key] = size, variants[size] | size.changed_settings
    return selected


def _list_entry_candidates(entry: PortfolioEntry, inputs: InputProfile) -> dict[Candidate, Settings]:
    """Return each size of each variant that the task supports, with the variant's settings."""
    (name, model_type), data = split_model_key(entry.key), inputs.data
    sizes: dict[Candidate, Settings] = {}
    for settings in entry.expand_settings(inputs):
        model = replace(CATALOGUE[model_type], **settings).bind_fields(data.fields)
        if model.supports_task(data.task):
            candidates = list_size_variants(ModelSpec(name, model_type, model, entry.key), inputs)
            sizes |= {candidate: settings for candidate in candidates if not candidate.has_extra_epochs}
    return sizes
