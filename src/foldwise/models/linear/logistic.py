"""Logistic and ridge regression on n-grams, optionally scaled by naive Bayes log-count ratios."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.validation.folds import split_inner_validation
from foldwise.features.base import Feature
from foldwise.features.sparse.gram import MAX_ROW_COUNT, GramMatrix
from foldwise.features.sparse.ngrams import Weighting
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.models.balance import SYNTHETIC_RESAMPLING
from foldwise.models.base import FoldSize, Inputs, TrainingSet, declare_minimum
from foldwise.models.linear.adagrad import fit_adagrad
from foldwise.models.linear.dual import fit_dual_ridge
from foldwise.models.linear.pruning import prune_coefficients, restore_coefficients
from foldwise.models.linear.solver import fit_linear, scale_coefficients, search_c
from foldwise.models.linear.subspace import SubspaceSolver
from foldwise.models.sparse import NgramUnits, SparseModel
from foldwise.tasks.activations import Softmax
from foldwise.tasks.base import LARGE_OUTPUT_COUNT, Task
from foldwise.tasks.target import Target

# `C` is searched only between these row counts. With fewer rows, an inner split cannot rank the values of `C`;
# with more rows, `C` has little effect on the score.
MIN_SEARCH_ROW_COUNT, MAX_SEARCH_ROW_COUNT = 500, 20_000
# Above this value of `row_count * logit_count`, `fit_linear` is faster than `SubspaceSolver`.
MAX_SUBSPACE_LOGIT_COUNT = 400_000
C_GRID = (0.3, 1.2, 4.8, 19.2)
ONE_HOT_C = 4.0  # for ridge regression on class labels, whose accuracy varies little with C
MIN_STORED_COEFFICIENT_COUNT = 600_000


@dataclass(kw_only=True)
class LogisticRegression(SparseModel):
    """Logistic regression; ridge regression for numeric targets."""

    libraries: ClassVar[tuple[str, ...]] = ("scipy",)
    is_stochastic: ClassVar[bool] = False
    max_coefficients: ClassVar[int] = 100_000_000

    features: NgramUnits = "both"
    C: float | None = declare_minimum(1e-6, None)
    dual: bool = False  # if True, fit ridge regression on a shared Gram matrix; see `should_use_dual`

    @property
    def _uses_gram_matrix(self) -> bool:
        """Whether the shared Gram matrix applies. `max_ngrams` and synthetic resampling use labels and rule it out."""
        return self.dual and not self.max_ngrams and self.resample not in SYNTHETIC_RESAMPLING

    def _searches_c(self, row_count: int) -> bool:
        return self.C is None and MIN_SEARCH_ROW_COUNT <= row_count <= MAX_SEARCH_ROW_COUNT

    def _uses_subspace_solver(self, row_count: int, logit_count: int) -> bool:
        return self._searches_c(row_count) or row_count * logit_count <= MAX_SUBSPACE_LOGIT_COUNT

    def get_input_features(self) -> tuple[Feature, ...]:
        ngrams = super().get_input_features()
        return (*ngrams, GramMatrix(ngrams)) if self._uses_gram_matrix else ngrams

    def estimate_seconds(self, size: FoldSize) -> float:
        row_count = self._count_training_rows(size)
        if self._uses_gram_matrix and size.row_count <= MAX_ROW_COUNT:
            prediction_seconds = (row_count + size.predicted_row_count) * size.words_per_row * size.logit_count * 5e-9
            return 0.05 + row_count**2 * (4e-8 + row_count * 8e-12 + size.logit_count * 6e-11) + prediction_seconds
        word_count = self._count_training_words(size) * (1.5 if self.features == "both" else 1)
        if size.output_count > LARGE_OUTPUT_COUNT:
            return 0.1 + word_count * (1e-6 + 1.2e-7 * size.output_count)
        # Character n-grams cost time per unique word, and the vocabulary grows as the square root of the word count.
        vocabulary_seconds = 0 if self.features == "words" else 2e-4 * word_count**0.5
        seconds = word_count * 2.5e-7 + vocabulary_seconds
        if not self._uses_subspace_solver(row_count, size.logit_count):
            return 2 * seconds * size.logit_count
        return 0.02 + seconds * size.logit_count**0.75  # the logits share each pass over the matrix

    def _fit(self, training: TrainingSet) -> State:
        if not self._uses_gram_matrix:
            return self._fit_primal(training)
        ngrams, gram_rows = training.inputs[:-1], training.inputs[-1]
        if not gram_rows.is_precomputed:  # more than MAX_ROW_COUNT rows, or pseudo-labelled test rows
            return self._fit_primal(replace(training, inputs=ngrams))
        c_grid = (self.C or ONE_HOT_C,) if self.C or self.task.activation.yields_probabilities else C_GRID
        return fit_dual_ridge(gram_rows, training.target, training.weights, c_grid)

    def _fit_primal(self, training: TrainingSet) -> State:
        state = self._select_columns(training)
        terms = TermMatrix.concatenate_columns(training.inputs).select_columns(state.get("columns"))
        target, weights = training.target, training.weights
        scale, default_c = self._compute_feature_scale(terms, target), self._compute_default_c(terms)
        if target.output_count > LARGE_OUTPUT_COUNT and self.task.activation.yields_probabilities:
            # Classes with fewer than 300 rows on average need weaker regularization than `default_c` gives.
            C = self.C or default_c * max(1, 300 * target.output_count / len(target))
            coefficients, intercept = fit_adagrad(terms, scale, target.to_matrix(), weights, self.task.activation, C)
            stored_count = max(MIN_STORED_COEFFICIENT_COUNT, int(terms.entries_per_row * len(terms)))
            return state | prune_coefficients(coefficients, stored_count) | {"intercept": intercept}
        activation, y_true = self.task.get_linear_problem(target.to_matrix())
        if scale is None and len(self.schema.varied_texts) > 1 and not self.schema.joined:
            scale = _compute_block_scale(SubspaceSolver(terms, y_true, activation), weights, default_c)
        if self._uses_subspace_solver(*y_true.shape):
            solver = SubspaceSolver(terms, y_true, activation, scale)
            C = _select_c(solver, target, weights) if self._searches_c(len(target)) else self.C or default_c
            solver.minimize_loss(weights, C)
            coefficients, intercept = solver.compute_solution()
        else:
            unscaled, intercept = fit_linear(terms, target.to_matrix(), weights, self.task, self.C or default_c, scale)
            coefficients = scale_coefficients(unscaled, scale)
        return state | {"coefficients": coefficients, "intercept": intercept}

    def _compute_default_c(self, terms: TermMatrix) -> float:
        """Return a `C` that grows with `terms.entries_per_row`, since longer rows of unit norm have smaller values."""
        text_count = 1 if self.schema.joined else max(1, len(self.schema.varied_texts))
        return float(2 * max(1, terms.entries_per_row / text_count / 60) / text_count**0.5)

    def _compute_feature_scale(self, terms: TermMatrix, target: Target) -> Array | None:
        """Return feature multipliers of shape (ngram_count, logit_count), or None for no scaling."""
        return None

    def _predict(self, inputs: Inputs) -> Array:
        terms = TermMatrix.concatenate_columns(inputs[:-1] if self._uses_gram_matrix else inputs)
        if "dual_coefficients" in self.state:
            products = inputs[-1].multiply_kernel(terms, self.state["dual_coefficients"])
        else:
            products = terms.select_columns(self.state.get("columns")) @ restore_coefficients(self.state)
        return self.task.compute_linear_scores(products + self.state["intercept"])


@dataclass(kw_only=True)
class NbSvm(LogisticRegression):
    """A linear model on n-grams scaled by their naive Bayes log-count ratios."""

    task_families: ClassVar[tuple[str, ...]] = ("classification",)
    max_coefficients: ClassVar[int] = SparseModel.max_coefficients

    features: NgramUnits = "words"
    weighting: Weighting = "binary"
    C: float | None = declare_minimum(1e-6, 0.1)
    alpha: float = declare_minimum(1e-6, 1.0)
    # A shared Gram matrix cannot be used, because `_compute_feature_scale` depends on the labels.
    dual: bool = field(default=False, init=False)

    def _compute_feature_scale(self, terms: TermMatrix, target: Target) -> Array:
        _, y_true = self.task.get_linear_problem(target.to_matrix())
        return np.abs(compute_log_count_ratios(terms, y_true, self.alpha))


def should_use_dual(task: Task, row_count: int, words_per_row: float) -> bool:
    """Return whether `dual=true` is faster than the primal solvers at an equal or better score."""
    if row_count > MAX_ROW_COUNT:
        return False
    if not task.activation.yields_probabilities:
        # The primal solver's time grows with `words_per_row * output_count`, and the dual's with `row_count ** 3`.
        return task.output_count > 2 and words_per_row * task.output_count > (row_count / 400) ** 2
    # With more than 12 rows per class, logistic regression has a lower log loss than dual ridge regression.
    return isinstance(task.activation, Softmax) and task.output_count > max(LARGE_OUTPUT_COUNT, row_count / 12)


def compute_log_count_ratios(terms: TermMatrix, y_true: Array, alpha: float) -> Array:
    """Return log(P(n-gram | label) / P(n-gram | not label)), of shape (ngram_count, output_count)."""
    positive, negative = terms.multiply_transposed(y_true) + alpha, terms.multiply_transposed(1 - y_true) + alpha
    return np.asarray(np.log(positive / positive.sum(axis=0)) - np.log(negative / negative.sum(axis=0)))


def _compute_block_scale(solver: SubspaceSolver, weights: Array, C: float) -> Array:
    """Scale each column block by its coefficient norm in an approximate fit, so that uninformative texts shrink."""
    solver.minimize_loss(weights, C, is_approximate=True)
    coefficients, widths = solver.compute_solution()[0], [right.shape[1] for _, right in solver.terms.factors]
    norms = np.array([np.linalg.norm(block) for block in np.split(coefficients, np.cumsum(widths)[:-1])]) + 1e-6
    # The norm also grows with the block's width, so the 0.4 floor keeps a narrow category block from vanishing.
    factors = np.maximum(norms / np.sqrt(np.mean(norms**2)), 0.4)
    return np.repeat(factors, widths).astype(np.float32)[:, None]


def _select_c(solver: SubspaceSolver, target: Target, weights: Array) -> float:
    """Return the value of `C_GRID` that an inner validation split selects."""
    _, validation = split_inner_validation(target, 0.25, seed=0)
    train_weights = weights.copy()
    train_weights[validation] = 0

    def compute_loss(C: float) -> float:
        solver.minimize_loss(train_weights, C, is_approximate=True)
        losses = solver.activation.compute_loss(solver.logits[validation], solver.y_true[validation])
        return float((weights[validation] @ losses).sum())

    return search_c(C_GRID, compute_loss, min_reduction=0.005)
