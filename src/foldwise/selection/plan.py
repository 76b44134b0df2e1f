"""Selects the requested models that the task, the rules and the available weights allow."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from foldwise.core.errors import UsageError
from foldwise.core.files import find_outer_file, list_archive_paths
from foldwise.core.options import Options
from foldwise.data.competition import Competition
from foldwise.data.tables import list_files
from foldwise.models.settings import get_settings
from foldwise.models.spec import ModelSpec
from foldwise.pretrained.checkpoints import pin_revision
from foldwise.pretrained.hub import MissingWeightsError
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.model_specs import build_model_specs, check_setting_names
from foldwise.selection.settings import SettingsByModel
from foldwise.store.manifest import Diagnostics
from foldwise.tasks.base import Task

FORBIDDEN_REASON = "the rules forbid external models (see --allow-external)"
MISSING_WEIGHTS_REASON = "its weights are not available"
FALLBACK_MODELS: SettingsByModel = {"bigru": {}}  # added if a preset's omitted models leave no deep model


class RulesError(UsageError):
    """A model needs something that the competition's rules forbid."""


@dataclass
class Plan:
    models: list[ModelSpec] = field(default_factory=list)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


def choose_models(
    competition: Competition,
    options: Options,
    models: SettingsByModel,
    data: DataProfile,
    prepare: Callable[[ModelSpec], ModelSpec] = lambda model_spec: model_spec,
) -> Plan:
    """Configure `models` and apply `prepare` to each. A preset omits an unavailable model; --models raises an error."""
    plan, is_preset = Plan(), not options.models
    specs = build_model_specs(competition, options, models, data)
    if not specs:
        raise UsageError("No model was named. Give --models a,b or --preset NAME.")
    check_setting_names(competition, options, [spec.name for spec in specs], data)
    for spec in specs:
        if is_preset and not spec.model.supports_task(data.task):
            continue
        try:
            require_model_allowed(spec, competition, options)
            plan.models.append(prepare(spec))
        except (MissingWeightsError, RulesError) as error:
            if not is_preset:
                raise
            is_rule_violation = isinstance(error, RulesError)
            plan.diagnostics.left_out[spec.name] = FORBIDDEN_REASON if is_rule_violation else MISSING_WEIGHTS_REASON
    if plan.diagnostics.left_out and not any(spec.model.is_deep for spec in plan.models):
        fallbacks = build_model_specs(competition, options, FALLBACK_MODELS, data)
        plan.models += [prepare(spec) for spec in fallbacks if spec.model.supports_task(data.task)]
    return plan


def is_forbidden(model_spec: ModelSpec, competition: Competition, options: Options) -> bool:
    return bool(model_spec.model.get_encoder_names()) and not (competition.rules.pretrained or options.allow_external)


def require_model_allowed(model_spec: ModelSpec, competition: Competition, options: Options) -> None:
    if is_forbidden(model_spec, competition, options):
        raise RulesError(f"{model_spec.name} uses {model_spec.model.get_encoder_names()[0]}, and {FORBIDDEN_REASON}.")


def build_plan(
    competition: Competition, options: Options, models: SettingsByModel, data: DataProfile, data_directory: Path
) -> Plan:
    """Return the available `models`, with their vectors and weights located and their settings validated."""
    competition_vectors = find_vectors(competition, data_directory)

    def attach_and_prepare(model_spec: ModelSpec) -> ModelSpec:
        return prepare_model(attach_vectors(model_spec, options.vector_paths or competition_vectors), data.task)

    plan = choose_models(competition, options, models, data, attach_and_prepare)
    add_source_notes(plan, competition, options, competition_vectors)
    return plan


def prepare_model(model_spec: ModelSpec, task: Task) -> ModelSpec:
    """Download the model's encoder, pin its revision for later predictions, and validate the model's settings."""
    settings, encoders = get_settings(model_spec.model), model_spec.model.get_encoder_names()
    pinned = {
        key: pin_revision(settings[key]) for key in ("name", "table", "retriever") if settings.get(key) in encoders
    }
    model_spec = _replace_settings(model_spec, **pinned)
    try:
        model_spec.model.validate_settings(task)
    except UsageError as error:
        raise UsageError(f"{model_spec.name}: {error}") from error
    return model_spec


def attach_vectors(model_spec: ModelSpec, vectors: list[Path]) -> ModelSpec:
    """Return `model_spec` with `vectors`, if the model is a network whose `vectors` and `table` settings are unset."""
    if model_spec.model.category != "network":
        return model_spec
    settings = get_settings(model_spec.model)
    if settings["vectors"] or settings["table"]:
        vectors = [Path(path).expanduser().resolve() for path in settings["vectors"]]
    return _replace_settings(model_spec, vectors=tuple(map(str, vectors)))


def _replace_settings(model_spec: ModelSpec, **settings: Any) -> ModelSpec:
    return replace(model_spec, model=replace(model_spec.model, **settings))


def add_source_notes(plan: Plan, competition: Competition, options: Options, competition_vectors: list[Path]) -> None:
    """Add notes on embeddings and unused options to `plan.diagnostics`, and set `outside_rules` if needed."""
    notes = plan.diagnostics.notes
    if names := [spec.name for spec in plan.models if spec.model.lacks_vectors]:
        notes.append(f"No word vectors were given, so embeddings are learned for {', '.join(names)}.")
    networks = [get_settings(spec.model) for spec in plan.models if spec.model.category == "network"]
    vectors = {
        Path(path) for settings in networks if settings["embedding"] != "learned" for path in settings["vectors"]
    }
    if options.vectors and not vectors:
        notes.append("No model of this run reads word vectors, so --vectors has no effect.")
    if options.seeds > 1 and not any(spec.model.is_deep for spec in plan.models):
        notes.append("This run has no network or fine-tuned encoder, so --seeds has no effect.")
    provided_files = {find_outer_file(path) for path in competition_vectors}
    external_names = [path.name for path in vectors if find_outer_file(path) not in provided_files]
    external_names += dict.fromkeys(name for spec in plan.models for name in spec.model.get_encoder_names())
    if external_names and not competition.rules.pretrained:
        plan.diagnostics.outside_rules = True
        notes.append(f"This result is outside the rules of {competition.name}: it uses {', '.join(external_names)}.")


def find_vectors(competition: Competition, data_directory: Path) -> list[Path]:
    """Return the competition's vector files: extracted, in their archive, or in an archive inside the download."""
    if not competition.vectors:
        return []
    paths = [*sorted(data_directory.glob("*/*")), *sorted(data_directory.glob("*/*/*")), *list_files(data_directory)]
    paths_by_name = {path.name: path for path in reversed(paths)}
    for archive in (path for path in paths if path.suffix.lower() == ".zip" and not path.exists()):
        if not paths_by_name.keys() >= set(competition.vectors):
            paths_by_name = {member.name: member for member in list_archive_paths(archive)} | paths_by_name
    return [paths_by_name[name].resolve() for name in competition.vectors if name in paths_by_name]
