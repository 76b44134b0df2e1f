"""The cost model: each model's `estimate_seconds` for a workload, corrected by the times measured in this run."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from foldwise.estimation.wall_clock import Cost
from foldwise.estimation.workload import Workload
from foldwise.features.base import Feature
from foldwise.models.spec import ModelSpec

# The time ratio of a neural model before any timing. It exceeds 1, as a fit that misses the deadline is lost.
UNMEASURED_TIME_RATIO = 1.15
BACKEND_IMPORT_SECONDS = 4  # on the reference CPU


@dataclass(frozen=True)
class CostEstimator:
    workload: Workload
    worker_count: int
    time_ratios: dict[Hashable, float] = field(default_factory=dict)  # measured / estimated time, by similarity key
    built_features: set[Feature] = field(default_factory=set)

    def estimate_cost(self, model_spec: ModelSpec, stored_fit_count: int = 0, base_model_count: int = 0) -> Cost:
        """Return the cost of all folds and seeds of `model_spec`.

        `stored_fit_count` is the number of fits that are already stored. `base_model_count` is the number of models
        that a stacker reads.
        """
        model, workload, time_ratio = model_spec.model, self.workload, self.get_time_ratio(model_spec)
        size = workload.get_fold_size(model, base_model_count)
        folds = [*range(workload.count_fits(model)), *([None] if model_spec.all_rows else [])]
        sizes = [workload.compute_fit_size(size, model, fold) for fold in folds]
        seconds_by_size = {size: time_ratio * model.estimate_seconds(size) for size in set(sizes)}
        fit_seconds = (tuple(seconds_by_size[size] for size in sizes) * model_spec.seed_count)[stored_fit_count:]
        features = [feature for feature in model.get_lineage() if fit_seconds and feature not in self.built_features]
        core_seconds = {feature: time_ratio * workload.estimate_feature_seconds(feature) for feature in features}
        setup_seconds: dict[Hashable, float] = {
            feature: seconds / workload.count_feature_cores(feature) for feature, seconds in core_seconds.items()
        }
        if model.is_deep and fit_seconds:  # all workers import a backend at once, so models share it like a feature
            setup_seconds[model.get_backend()] = BACKEND_IMPORT_SECONDS * workload.hardware.cpu_time_ratio**0.5
        footprint = workload.estimate_footprint(model, size)
        return Cost(fit_seconds, self.worker_count, footprint, setup_seconds, sum(core_seconds.values()))

    def get_time_ratio(self, model_spec: ModelSpec) -> float:
        """Return measured / estimated time of the most similar model that has been timed."""
        keys = _get_similarity_keys(model_spec)
        default = 1.0 if model_spec.model.category == "shallow" else UNMEASURED_TIME_RATIO
        return next((self.time_ratios[key] for key in keys if key in self.time_ratios), default)

    def record_time_ratio(self, model_spec: ModelSpec, time_ratio: float) -> None:
        self.time_ratios.update(dict.fromkeys(_get_similarity_keys(model_spec), time_ratio))


def _get_similarity_keys(model_spec: ModelSpec) -> list[Hashable]:
    """Return the keys that models with a similar time ratio share, the most specific first."""
    model, model_type = model_spec.model, model_spec.model_type or model_spec.name
    return [(model_type, model.get_encoder_names()), model_type, (model.category,)]
