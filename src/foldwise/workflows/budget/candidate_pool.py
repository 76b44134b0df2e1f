"""The candidates that the planner can still select."""

from contextlib import suppress
from dataclasses import replace
from itertools import count

from foldwise.core.errors import UsageError
from foldwise.models.spec import ModelSpec
from foldwise.pretrained.checkpoints import estimate_parameter_count, is_cached
from foldwise.pretrained.hub import MissingWeightsError, download_config
from foldwise.selection.budget_candidates import list_budget_candidates, list_budget_models
from foldwise.selection.candidates import Candidate, build_minimal_candidate
from foldwise.selection.model_specs import check_setting_names, get_preset_models, get_user_settings
from foldwise.selection.plan import (
    FORBIDDEN_REASON,
    Plan,
    add_source_notes,
    attach_vectors,
    find_vectors,
    is_forbidden,
    prepare_model,
)
from foldwise.store.history import list_runs
from foldwise.store.manifest import Diagnostics
from foldwise.workflows.budget.downloads import WeightDownloader, download_uncached_checkpoints
from foldwise.workflows.steps.workspace import Workspace

MAX_SEED_COUNT = 8


class CandidatePool:
    def __init__(self, workspace: Workspace, diagnostics: Diagnostics) -> None:
        competition, options, data = workspace.competition, workspace.options, workspace.profile
        if options.in_kernel:  # `options.settings` names the attached encoders, already selected for the language
            data = replace(data, is_english_override=True)
        self.workspace, self.diagnostics = workspace, diagnostics
        self.competition_vectors = find_vectors(competition, workspace.data_directory)
        all_specs = list_budget_models(competition, options, data)
        if forbidden_names := [spec.name for spec in all_specs if is_forbidden(spec, competition, options)]:
            diagnostics.left_out[forbidden_names[0]] = FORBIDDEN_REASON
        vectors = options.vector_paths or self.competition_vectors
        specs = [attach_vectors(spec, vectors) for spec in all_specs if not is_forbidden(spec, competition, options)]

        self.fast_keys = set(get_preset_models(competition, "fast", workspace.profile))
        self.stackers = [prepare_model(spec, data.task) for spec in specs if spec.model.is_stacker]
        base_specs = [spec for spec in specs if not spec.model.is_stacker]
        self.candidates = list_budget_candidates(base_specs, competition, options, data)
        self.cached_encoders = set(filter(is_cached, self._list_encoders()))
        self.downloader = WeightDownloader()
        self.closed_families: set[str] = set()  # families in which a model failed or was pruned
        self.fully_seeded_families: set[str] = set()  # families whose last seed had no gain
        self.used_names = {spec.name for spec in self.stackers}

        if not options.in_kernel:  # report invalid settings before any training
            check_setting_names(competition, options, list(dict.fromkeys(spec.name for spec in all_specs)), data)
            for spec in base_specs:
                if get_user_settings(competition, options, spec.name) and self._has_cached_encoders(spec):
                    prepare_model(spec, data.task)

    def find_stored_candidates(self) -> list[Candidate]:
        """Return the candidates that earlier runs completed, with all their seeds.

        This also sets `stored_fit_count` on every candidate in the pool.
        """
        workspace = self.workspace
        if not workspace.store.has_fits():
            return []
        cached = [candidate for candidate in self.candidates if self._has_cached_encoders(candidate.model_spec)]
        updated = self._count_stored_fits(cached)
        runs = list_runs(workspace.competition, workspace.options.runs)
        seed_counts = {record.seed_count for run in runs for record in run.manifest.models.values()}
        deep = [candidate for candidate in cached if candidate.model_spec.model.is_deep]
        for seed_count in sorted(seed_count for seed_count in seed_counts if seed_count > workspace.options.seeds):
            originals = {candidate.with_seed_count(seed_count): candidate for candidate in deep}
            seeded = self._count_stored_fits(list(originals))
            updated |= {originals[key]: stored for key, stored in seeded.items() if self._is_complete(stored)}
        self.candidates = [updated.get(candidate, candidate) for candidate in self.candidates]
        return list(filter(self._is_complete, self.candidates))

    def list_initial_candidates(self) -> list[Candidate]:
        """Return the first round's candidates: the `fast` preset's base models, or else the first cached model."""
        cached = self._list_cached_candidates([])
        shallow = [candidate for candidate in cached if candidate.model_spec.model.category == "shallow"]
        from_scratch = [candidate for candidate in shallow if not candidate.model_spec.model.get_encoder_names()]
        fast_count = len({candidate.model_spec.key for candidate in from_scratch} & self.fast_keys)
        return from_scratch[: max(fast_count, 1)] or cached[:1]

    def list_static_candidates(self, blend: list[Candidate]) -> list[Candidate]:
        """Return the second round's candidates: at most one shallow model on cached pretrained embeddings."""
        return [
            candidate
            for candidate in self._list_cached_candidates(blend)
            if candidate.model_spec.model.category == "shallow" and candidate.model_spec.model.get_encoder_names()
        ][:1]

    def find_minimal_candidate(self, candidate: Candidate) -> Candidate | None:
        """Return the result of `build_minimal_candidate`, or None if `candidate` has user settings.

        The pool is unchanged.
        """
        workspace = self.workspace
        is_configured = get_user_settings(workspace.competition, workspace.options, candidate.model_spec.name)
        return None if is_configured else build_minimal_candidate(candidate, workspace.profile)

    def list_untried(self, blend: list[Candidate]) -> list[Candidate]:
        """Return the candidates whose prior exceeds their family's best in `blend`, plus an extra seed per deep family.

        A candidate with `has_extra_epochs` can overfit, so such a candidate is listed only once its family is in
        `blend`.
        """
        best_gains = {
            member.family: member.gain.value for member in sorted(blend, key=lambda member: member.gain.value)
        }
        untried = [
            candidate
            for candidate in self.candidates
            if candidate.gain.value > best_gains.get(candidate.family, 0)
            and (candidate.family in best_gains or not candidate.has_extra_epochs)
        ]
        ranked = sorted(blend, key=lambda member: (member.has_improved_blend, member.gain.value))
        for family, member in {member.family: member for member in ranked}.items():
            spec = member.model_spec
            if spec.model.is_deep and spec.seed_count < MAX_SEED_COUNT and family not in self.fully_seeded_families:
                stored_fit_count = self._count_fits(spec)
                seeded = member.with_seed_count(spec.seed_count + 1)
                untried.append(replace(seeded, is_extra_seed=True, stored_fit_count=stored_fit_count))
        return [candidate for candidate in untried if candidate.family not in self.closed_families]

    def take_candidate(self, candidate: Candidate) -> Candidate:
        """Remove `candidate` from the pool, and return it with a unique name."""
        if candidate.is_extra_seed:
            return candidate
        self.candidates = [other for other in self.candidates if other is not candidate]
        name = candidate.model_spec.name
        if name in self.used_names:
            name = next(f"{name}{suffix}" for suffix in count(2) if f"{name}{suffix}" not in self.used_names)
        self.used_names.add(name)
        return replace(candidate, model_spec=replace(candidate.model_spec, name=name))

    def download_configs(self, timeout: float) -> None:
        """Download each uncached encoder's config to get the parameter count, and remove unavailable encoders."""
        self._remove_encoders(download_uncached_checkpoints(download_config, self._list_encoders(), timeout))

    def download_next_encoder(self, names: set[str], timeout: float) -> None:
        """Download the encoder with the fewest parameters among `names` and an uncached `smallest_backbone`.

        On a slow connection, a larger encoder may not finish within `timeout`.
        """
        fallback = ({self.workspace.profile.smallest_backbone} & self._list_encoders()) - self.cached_encoders
        name = min(names | fallback, key=estimate_parameter_count)
        if error := self.downloader.download_weights(name, timeout):
            self._remove_encoders({name: error})
        else:
            self.cached_encoders.add(name)

    def build_plan(self, blend: list[Candidate], stackers: list[ModelSpec]) -> Plan:
        workspace = self.workspace
        members = [prepare_model(member.model_spec, workspace.profile.task) for member in blend]
        plan = Plan(members + stackers if members else [], self.diagnostics)
        add_source_notes(plan, workspace.competition, workspace.options, self.competition_vectors)
        return plan

    def _list_cached_candidates(self, blend: list[Candidate]) -> list[Candidate]:
        return [candidate for candidate in self.list_untried(blend) if self._has_cached_encoders(candidate.model_spec)]

    def _has_cached_encoders(self, model_spec: ModelSpec) -> bool:
        return self.cached_encoders.issuperset(model_spec.model.get_encoder_names())

    def _list_encoders(self) -> set[str]:
        return {name for candidate in self.candidates for name in candidate.model_spec.model.get_encoder_names()}

    def _remove_encoders(self, errors: dict[str, UsageError]) -> None:
        self.candidates = [
            candidate
            for candidate in self.candidates
            if errors.keys().isdisjoint(candidate.model_spec.model.get_encoder_names())
        ]
        if missing_names := [name for name, error in errors.items() if isinstance(error, MissingWeightsError)]:
            self.diagnostics.notes.append(f"The planner could not get the weights of {', '.join(missing_names)}.")
        self.diagnostics.notes += [str(error) for name, error in errors.items() if name not in missing_names]

    def _count_fits(self, model_spec: ModelSpec) -> int:
        return (self.workspace.workload.count_fits(model_spec.model) + model_spec.all_rows) * model_spec.seed_count

    def _is_complete(self, candidate: Candidate) -> bool:
        return candidate.stored_fit_count == self._count_fits(candidate.model_spec)

    def _count_stored_fits(self, candidates: list[Candidate]) -> dict[Candidate, Candidate]:
        """Map each candidate with valid settings to a copy with its `stored_fit_count`."""
        task, specs = self.workspace.profile.task, dict[Candidate, ModelSpec]()
        for index, candidate in enumerate(candidates):
            with suppress(UsageError):
                specs[candidate] = replace(prepare_model(candidate.model_spec, task), name=str(index))
        fit_counts = zip(specs, self.workspace.count_stored_fits(list(specs.values())), strict=True)
        return {candidate: replace(candidate, stored_fit_count=fit_count) for candidate, fit_count in fit_counts}
