"""Builds a training kernel, and the Kaggle dataset with the pretrained weights that it needs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from foldwise.core.errors import MissingDataError, UsageError
from foldwise.core.files import find_outer_file
from foldwise.core.hardware import REFERENCE_HARDWARE
from foldwise.core.options import Options, format_duration
from foldwise.data.competition import Competition
from foldwise.kaggle import script, weights
from foldwise.kaggle.inputs import resolve_kernel_competition
from foldwise.models.settings import get_settings
from foldwise.models.spec import ModelSpec
from foldwise.models.transformer.encoder import Encoder
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.model_specs import DEFAULT_PRESET, get_requested_models
from foldwise.selection.plan import choose_models
from foldwise.selection.settings import SettingsByModel
from foldwise.workflows.steps.pseudo_labels import require_classification
from foldwise.workflows.steps.workspace import Workspace

FORWARDED_OPTIONS = ("seeds", "pseudo", "all_rows", "blend", "folds", "fold_seed", "seed", "jobs", "repeats")


def select_kernel_models(competition: Competition, options: Options) -> tuple[SettingsByModel, list[ModelSpec]]:
    """Return the kernel's models, which are fixed at build time, as settings by model key and as `ModelSpec`s."""
    profile = DataProfile.from_competition(competition)
    if options.pseudo or options.models or (options.preset or DEFAULT_PRESET) not in competition.presets:
        with suppress(MissingDataError):
            profile = Workspace.open(competition, options).profile
    if options.pseudo:
        require_classification(profile.task)
    profile = replace(profile, hardware=REFERENCE_HARDWARE)
    settings_by_model = get_requested_models(competition, options, profile)
    models = choose_models(competition, options, settings_by_model, profile).models
    return {spec.key: settings_by_model.get(spec.key, {}) for spec in models}, models


def build_training_kernel(competition: Competition, options: Options, attach: list[str], gpu: bool) -> Path:
    directory = script.resolve_output_directory(competition, options, competition.name, "kernel.py")
    script.require_kernel_target(competition)
    settings_by_model, models = select_kernel_models(competition, options)
    limit, encoders = script.get_time_limit(competition, gpu), _list_encoders(models)
    _validate_plan(competition, options, models, attach, limit)
    # `encoder_settings` is passed as `settings`, which overrides encoder names from the adapter and the catalogue.
    encoder_settings = {
        f"{spec.name}.{key}": value
        for spec in models
        for key, value in get_settings(spec.model).items()
        if str(value) in encoders
    }
    # The learning rates are fixed too: on Kaggle, a preset may select the `learning_rate` of a backbone that is not in
    # `encoders`.
    learning_rates = {
        f"{spec.name}.learning_rate": spec.model.learning_rate
        for spec in models
        if isinstance(spec.model, Encoder) and spec.model.learning_rate is not None
    }
    fixed_models = {
        key: weights.replace_encoder_names(settings, encoders) for key, settings in settings_by_model.items()
    }
    plan = {
        "encoders": weights.compute_encoder_checksums(encoders),
        "vectors": [path.relative_to(find_outer_file(path).parent).as_posix() for path in options.vector_paths],
        "options": {
            **({"preset": options.preset} if _uses_planner(competition, options) else {"models": fixed_models}),
            "settings": weights.replace_encoder_names(
                {**options.settings, **learning_rates, **encoder_settings}, encoders
            ),
            "budget": options.budget_seconds or limit,
            **{key: getattr(options, key) for key in FORWARDED_OPTIONS},
        },
    }
    given = options.models.items() if isinstance(options.models, Mapping) else ()
    custom_models = {name: model for name, model in given if not isinstance(model, Mapping)}
    competition = replace(
        resolve_kernel_competition(competition, options), models={**competition.models, **custom_models}
    )
    script.write_kernel(directory, competition, script.build_script(competition, plan), attach, gpu)
    return directory


def export_weights(competition: Competition, options: Options) -> Path:
    encoders = _list_encoders(select_kernel_models(competition, options)[1])
    if not encoders:
        raise UsageError("These models need no pretrained weights; build the kernel without --attach.")
    directory = script.resolve_output_directory(
        competition, options, f"{competition.name}-weights", "dataset-metadata.json"
    )
    weights.remove_stale_encoders(encoders, directory)
    weights.copy_encoders(encoders, directory)
    script.write_dataset_metadata(directory, weights.build_weights_title(encoders))
    return directory


def _uses_planner(competition: Competition, options: Options) -> bool:
    """Return whether the kernel runs the planner.

    In a kernel-only competition, the planner is the default unless `options.preset` or `options.models` is set.
    """
    return options.uses_planner or (competition.rules.kernel_only and not options.preset and not options.models)


def _list_encoders(models: list[ModelSpec]) -> list[str]:
    return list(dict.fromkeys(name for spec in models for name in spec.model.get_encoder_names()))


def _validate_plan(
    competition: Competition, options: Options, models: list[ModelSpec], attach: list[str], limit: float
) -> None:
    name, pretrained = competition.name, [spec.name for spec in models if spec.model.get_encoder_names()]
    if not competition.rules.pretrained and (options.allow_external or options.vectors or attach or pretrained):
        raise UsageError(
            f"The rules of {name} forbid external models and data. Remove --allow-external, --vectors, "
            "--attach and any encoder."
        )
    if options.scheduler:
        raise UsageError("A kernel is offline and cannot reach a cluster. Remove --scheduler.")
    if (options.budget_seconds or 0) > limit:
        raise UsageError(
            f"--budget {options.budget} exceeds the {format_duration(limit)} that a kernel of {name} can safely use."
        )
    script.validate_attachments(attach)
    if pretrained and not attach:
        raise UsageError(
            f"A kernel is offline, and {', '.join(pretrained)} need pretrained weights. "
            f"Run `foldwise weights {name}` with the same models to prepare a dataset, and pass it as "
            "--attach OWNER/DATASET; or choose --models without them."
        )
    if options.vectors and not attach:
        raise UsageError(
            "A kernel cannot read local files. Put the vectors in a Kaggle dataset, and pass it as --attach."
        )
    for spec in models:
        settings = get_settings(spec.model)
        script.reject_int8(spec.name, settings)
        if settings.get("quantization") == "4bit":
            raise UsageError(
                f"{spec.name} has quantization=4bit, and Kaggle's image lacks bitsandbytes. Train it here and ship "
                "it with --run, which includes that library."
            )
        if settings.get("vectors") or settings.get("tensorboard") or settings.get("reduce") == "lemma":
            raise UsageError(
                f"{spec.name}: the settings vectors, tensorboard and reduce=lemma need local files. "
                "Remove them; the option --vectors is supported."
            )
