"""Rebuilds a stored run's plan: the same models, settings, seeds and folds."""

from dataclasses import replace
from typing import Any

from foldwise.core.errors import UsageError
from foldwise.core.options import Options
from foldwise.models.spec import ModelSpec
from foldwise.selection.plan import Plan, add_source_notes, find_vectors, prepare_model, require_model_allowed
from foldwise.store.runs import Run
from foldwise.workflows.steps.pseudo_labels import PSEUDO_SUFFIX
from foldwise.workflows.steps.trained_models import load_unfitted_model
from foldwise.workflows.steps.workspace import Workspace

REPLAYED_OPTIONS = ("vectors", "blend", "fold_seed", "extra", "pseudo", "all_rows", "allow_external", "repeats")


def build_replay_options(options: Options, run: Run) -> Options:
    """Return `options`, with `folds` and the `REPLAYED_OPTIONS` that the user did not set taken from `run`."""
    if run.manifest.choices is None:
        raise UsageError(f"Run {run.id} does not record its options, so it cannot be replayed.")
    if options.vectors or options.seed or options.seeds > 1:
        raise UsageError("--replay trains the run's stored models. Remove --vectors, --seed and --seeds.")
    stored: dict[str, Any] = {"folds": run.manifest.folds}  # the adapter's fold count may have changed
    stored |= {name: value for name, value in run.manifest.choices.items() if name in REPLAYED_OPTIONS}
    given = options.get_training_choices() or {}
    return replace(options, **{name: value for name, value in stored.items() if name not in given})


def build_replay_plan(workspace: Workspace, run: Run) -> Plan:
    """Return the models of `run`. The adapter's settings and presets do not apply, as they may have changed."""
    competition, options, records = workspace.competition, workspace.options, run.manifest.models
    had_pseudo_labels = (run.manifest.choices or {}).get("pseudo")
    pseudo_names = {name + PSEUDO_SUFFIX for name in records} if had_pseudo_labels else set()
    plan = Plan()
    for name in (name for name in records if name not in pseudo_names):
        model = load_unfitted_model(run, name).bind_fields(workspace.profile.fields)
        spec = ModelSpec(name, records[name].kind, model, name, records[name].seed_count, options.all_rows)
        # The model's second round failed or was over budget.
        if had_pseudo_labels and name + PSEUDO_SUFFIX not in records:
            spec = replace(spec, has_second_round=False)
        require_model_allowed(spec, competition, options)
        plan.models.append(prepare_model(spec, workspace.profile.task))
    add_source_notes(plan, competition, options, find_vectors(competition, workspace.data_directory))
    return plan
