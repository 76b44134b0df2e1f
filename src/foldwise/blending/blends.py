"""The blend methods. A fitted blend holds only stored parameters, so a row's result is independent of its batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.blending.stacker import apply_stack, fit_stack
from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.ragged import Instances, Scores, build_scores, count_scores_per_row, stack_scores
from foldwise.core.state import State
from foldwise.tasks.base import Task
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.target import Target

QUANTILE_LEVELS = np.linspace(0, 1, 501)
QUANTILE_SAMPLE_COUNT = 20_000
TIE_BREAK_WEIGHT = 1e-3
MAX_SEARCH_CELL_COUNT = 200_000
MIN_SEARCH_ROW_COUNT = 5000
MIN_WEIGHT = 1e-9
WEIGHT_STEP = 0.15
MIN_GROUP_COUNT = 10  # with fewer groups, fitting a blend would overfit each model's bias in each group


@dataclass(frozen=True)
class BlendInputs:
    """The inputs of a blend. Indexing an instance with row indices selects those rows.

    Attributes:
        scores: Shape (model_count, instance_count, output_count).
        context: The result of the adapter's `context`, with shape (row_count, feature_count).
        instances: The instances of each row, or None if every row has exactly one instance.
        has_few_groups: Whether all folds together have fewer than `MIN_GROUP_COUNT` groups.
    """

    scores: Array
    context: Array | None = None
    instances: Instances | None = None
    has_few_groups: bool = False

    @classmethod
    def from_models(cls, model_scores: Sequence[Scores]) -> Self:
        scores, instances = stack_scores(model_scores)
        return cls(scores, None, instances)

    def __getitem__(self, rows: Array) -> "BlendInputs":
        context = None if self.context is None else self.context[rows]
        if self.instances is None:
            return replace(self, scores=self.scores[:, rows], context=context)
        scores = self.scores[:, self.instances.get_indices(rows)]
        return replace(self, scores=scores, context=context, instances=self.instances[rows])

    @property
    def model_scores(self) -> list[Scores]:
        return [build_scores(values, self.instances) for values in self.scores]

    @property
    def scores_per_row(self) -> int:
        """The mean number of scores that one model gives a row."""
        return count_scores_per_row(build_scores(self.scores[0], self.instances))

    @property
    def has_unscored_instances(self) -> bool:
        """Whether a model omitted some instances. Omitted instances all score 0, so their ranks are meaningless."""
        return self.instances is not None and not self.scores.any(axis=2).all()

    @property
    def instance_context(self) -> Array | None:
        """`context`, with each row repeated for its instances."""
        if self.context is None or self.instances is None:
            return self.context
        return self.context[self.instances.row_indices]


@dataclass(frozen=True)
class Blend:
    """A method from `BLENDS` with its fitted `parameters`, and the decision rule for its scores."""

    method: str
    task: Task
    parameters: State
    rule: DecisionRule

    @classmethod
    def fit(cls, method: str, inputs: BlendInputs, target: Target, metric: Metric) -> Self:
        """Fit on the out-of-fold `inputs` of the rows of `target`."""
        task = target.task
        parameters: State = {}
        if method == "weighted":
            parameters = {"weights": _search_weights(inputs, target, metric)}
        elif method == "stack":
            parameters = fit_stack(inputs.scores, inputs.instance_context, target.to_matrix(inputs.instances), task)
        elif method == "rank" and not inputs.has_unscored_instances:
            sample = inputs.scores[:, sample_row_indices(inputs.scores.shape[1], QUANTILE_SAMPLE_COUNT)]
            parameters = {"ranks": _compute_quantiles(sample), "scale": _compute_quantiles(sample.mean(axis=0))}
        elif method == "vote" and task.supports_majority_vote(metric):
            rules = [task.fit_decision_rule(metric, target, scores) for scores in inputs.model_scores]
            return cls(method, task, {"rules": [[rule.name, rule.parameters] for rule in rules]}, task.default_rule)
        blend = cls(method, task, parameters, task.default_rule)
        return replace(blend, rule=task.fit_decision_rule(metric, target, blend.combine_scores(inputs)))

    def combine_scores(self, inputs: BlendInputs) -> Scores:
        """Return the blended scores of the rows of `inputs`."""
        return self.task.collect_scores(self._combine_instances(inputs), inputs.instances)

    def _combine_instances(self, inputs: BlendInputs) -> Array:
        scores, parameters, activation = inputs.scores, self.parameters, self.task.activation
        match self.method:
            case "weighted":
                return _compute_weighted_mean(parameters["weights"], scores)
            case "stack":
                return apply_stack(parameters, scores, inputs.instance_context, self.task)
            case "rank" if "ranks" in parameters:
                return activation.normalize_scores(_compute_rank_mean(scores, parameters["ranks"], parameters["scale"]))
            case "vote" if "rules" in parameters:
                votes = self._compute_vote_fractions(inputs)
                return np.asarray((1 - TIE_BREAK_WEIGHT) * votes + TIE_BREAK_WEIGHT * scores.mean(axis=0))
            case "vote":  # the median is the majority vote on continuous predictions
                return activation.normalize_scores(np.median(scores, axis=0))
        return np.asarray(scores.mean(axis=0))

    def _compute_vote_fractions(self, inputs: BlendInputs) -> Array:
        """Return the fraction of the models that predict each output."""
        votes = np.zeros(inputs.scores.shape[1:], dtype=np.float32)
        for (name, parameters), scores in zip(self.parameters["rules"], inputs.model_scores, strict=True):
            y_pred = self.task.decode_scores(DecisionRule(name, tuple(parameters)), scores)
            votes += Target.from_values(self.task, y_pred).to_matrix(inputs.instances)
        return votes / len(inputs.scores)

    @property
    def uses_context(self) -> bool:
        return "booster_000" in self.parameters

    def decode_scores(self, scores: Scores) -> Array:
        return self.task.decode_scores(self.rule, scores)

    def to_state(self) -> State:
        return {"kind": self.method, "decision": [self.rule.name, self.rule.parameters], **self.parameters}

    @classmethod
    def from_state(cls, state: State, task: Task) -> Self:
        rule_name, rule_parameters = state["decision"]
        return cls(state["kind"], task, state, DecisionRule(rule_name, tuple(rule_parameters)))


def _compute_weighted_mean(weights: Array, scores: Array) -> Array:
    return np.asarray(np.einsum("m,mij->ij", (weights / weights.sum()).astype(scores.dtype), scores))


def _compute_quantiles(scores: Array) -> Array:
    """Convert shape (..., instance_count, output_count) to (..., output_count, quantile_count)."""
    ordered = np.sort(np.swapaxes(scores, -1, -2))
    return np.ascontiguousarray(ordered[..., np.rint(QUANTILE_LEVELS * (ordered.shape[-1] - 1)).astype(int)])


def _compute_rank_mean(scores: Array, model_quantiles: Array, mean_quantiles: Array) -> Array:
    """Return the mean rank, mapped back through `mean_quantiles` to the scale of a probability or value."""
    columns = []
    for output, output_quantiles in enumerate(mean_quantiles):
        ranks = [
            np.interp(model_scores[:, output], quantiles[output], QUANTILE_LEVELS)
            for model_scores, quantiles in zip(scores, model_quantiles, strict=True)
        ]
        columns.append(np.interp(np.mean(ranks, axis=0), QUANTILE_LEVELS, output_quantiles))
    return np.column_stack(columns)


def _search_weights(inputs: BlendInputs, target: Target, metric: Metric) -> Array:
    """Start from non-negative least squares, and change a weight only if the metric improves by more than `margin`."""
    from scipy.optimize import nnls

    rows = sample_row_indices(len(target), max(MIN_SEARCH_ROW_COUNT, MAX_SEARCH_CELL_COUNT // inputs.scores_per_row))
    inputs, target, model_count = inputs[rows], target[rows], len(inputs.scores)

    def evaluate_weights(weights: Array) -> float:
        scores = target.task.collect_scores(_compute_weighted_mean(weights, inputs.scores), inputs.instances)
        return metric.sign * target.compute_tuned_metric(metric, scores)

    build_problem = _build_worst_case_problem if inputs.has_few_groups else _build_least_squares_problem
    design, y_true = build_problem(inputs, target)
    weights = nnls(design, y_true, maxiter=100 * model_count)[0] + MIN_WEIGHT
    weights /= weights.sum()
    best_score = evaluate_weights(weights)
    margin = 0.2 * abs(best_score) / len(target) ** 0.5 if target.task.decodes_to_labels(metric) else 0
    # Least squares fits uncalibrated scores, so a single model may beat its solution.
    for candidate in np.eye(model_count) + MIN_WEIGHT:
        if (score := evaluate_weights(candidate)) > best_score + margin:
            weights, best_score = candidate, score
    for direction in () if inputs.has_few_groups else np.eye(model_count):
        for step in (WEIGHT_STEP, -WEIGHT_STEP):
            candidate = np.maximum(weights + step * direction, MIN_WEIGHT)
            if (score := evaluate_weights(candidate)) > best_score + margin:
                weights, best_score = candidate / candidate.sum(), score
                break
    return np.asarray(weights)


def _build_least_squares_problem(inputs: BlendInputs, target: Target) -> tuple[Array, Array]:
    """Return a design matrix with a column per model, and the vector that it should reproduce."""
    design = inputs.scores.reshape(len(inputs.scores), -1).T.astype(np.float64)
    return design, target.to_matrix(inputs.instances).ravel()


def _build_worst_case_problem(inputs: BlendInputs, target: Target) -> tuple[Array, Array]:
    """Return a least-squares problem whose normalized solution minimizes the error if the group biases never cancel.

    A model's bias is its mean error in a group. Biases that cancel in a few groups need not cancel in a new group.
    """
    errors = inputs.scores - target.to_matrix(inputs.instances).astype(np.float64)
    groups = target.groups if inputs.instances is None else target.groups[inputs.instances.row_indices]
    biases = np.zeros_like(errors)
    for group in np.unique(groups):
        biases[:, groups == group] = errors[:, groups == group].mean(axis=1, keepdims=True)
    within_groups, biases = (values.reshape(len(errors), -1).T for values in (errors - biases, biases))
    # The last equation fixes the sum of the weights. Its scale affects only that sum.
    design = np.vstack([within_groups, np.linalg.norm(biases, axis=0), np.full(len(errors), np.linalg.norm(errors))])
    return design, np.append(np.zeros(len(design) - 1), design[-1, 0])
