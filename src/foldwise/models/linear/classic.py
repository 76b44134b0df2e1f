"""scikit-learn's linear classifiers: naive Bayes, the SVM and discriminant analysis."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.sparse.ngrams import Weighting
from foldwise.models.base import FoldSize, declare_minimum
from foldwise.models.linear.kernel_svm import compute_kernel_margins, export_kernel_svm
from foldwise.models.scikit import Arrays, PortableModel
from foldwise.tasks.base import Task
from foldwise.tasks.target import Target


@dataclass(kw_only=True)
class NaiveBayes(PortableModel):
    """Multinomial naive Bayes, calibrated, because its raw probabilities almost never favour a rare class."""

    task_families: ClassVar[tuple[str, ...]] = ("classification",)
    is_stochastic: ClassVar[bool] = False

    weighting: Weighting = "binary"
    alpha: float = declare_minimum(1e-9, 0.3)

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.2 + self._count_training_words(size) * (2e-7 + 2e-8 * size.output_count)

    def _build_estimator(self, target: Target) -> Any:
        from sklearn.naive_bayes import MultinomialNB

        return MultinomialNB(alpha=self.alpha)

    def _has_probabilities(self, estimator: Any) -> bool:
        return False

    def _compute_margins(self, estimator: Any, matrix: Any) -> Array:
        log_likelihoods = estimator.predict_joint_log_proba(matrix) - estimator.class_log_prior_
        return _center_rows(log_likelihoods)

    def _export_arrays(self, estimator: Any) -> Arrays:
        """Store each class's log probability of an unseen n-gram ("floors"), and sparse increments ("gains")."""
        counts = estimator.feature_count_
        floors = np.log(self.alpha / (counts.sum(axis=1) + self.alpha * counts.shape[1]))
        classes, ngrams = np.nonzero(counts)
        gains = np.log1p(counts[classes, ngrams] / self.alpha).astype(np.float32)
        return {
            "floors": floors,
            "gains": gains,
            "ngrams": ngrams.astype(np.int32),
            "classes": classes.astype(np.int16),
        }

    def _compute_outputs(self, arrays: Arrays, matrix: Any, task: Task) -> Array:
        from scipy.sparse import csr_matrix

        shape = (matrix.shape[1], len(arrays["floors"]))
        gains = csr_matrix((arrays["gains"], (arrays["ngrams"], arrays["classes"])), shape=shape)
        return _center_rows((matrix @ gains).toarray() + np.asarray(matrix.sum(axis=1)) * arrays["floors"])


def _center_rows(log_likelihoods: Array) -> Array:
    return np.asarray(log_likelihoods - log_likelihoods.mean(axis=1, keepdims=True), dtype=np.float32)


@dataclass(kw_only=True)
class Svm(PortableModel):
    """A linear SVM or, with `kernel=rbf`, a kernel SVM on SVD components of at most 10,000 rows."""

    C: float = declare_minimum(1e-6, 0.3)
    kernel: Literal["linear", "rbf"] = "linear"

    def __post_init__(self) -> None:
        if self.kernel == "rbf":
            self.components, self.max_rows = self.components or 150, self.max_rows or 10_000

    def estimate_seconds(self, size: FoldSize) -> float:
        if self.kernel == "rbf":
            return self._count_training_rows(size) * (self._count_training_rows(size) + size.predicted_row_count) * 6e-8
        return 0.2 + self._count_training_words(size) * 5e-7 * size.output_count

    def _build_estimator(self, target: Target) -> Any:
        from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

        if self.kernel == "rbf":
            return target.task.select_estimator(SVC, SVR)(C=self.C)
        return target.task.select_estimator(
            LinearSVC(C=self.C, tol=1e-2, dual=True, random_state=self.seed),
            LinearSVR(C=self.C, loss="squared_epsilon_insensitive", random_state=self.seed),
        )

    def _has_probabilities(self, estimator: Any) -> bool:
        return False

    def _export_arrays(self, estimator: Any) -> Arrays:
        return export_kernel_svm(estimator) if self.kernel == "rbf" else _export_linear_model(estimator)

    def _compute_outputs(self, arrays: Arrays, matrix: Any, task: Task) -> Array:
        return (
            compute_kernel_margins(arrays, matrix) if self.kernel == "rbf" else _compute_linear_margins(arrays, matrix)
        )


@dataclass(kw_only=True)
class Lda(PortableModel):
    """Linear discriminant analysis on SVD components."""

    task_families: ClassVar[tuple[str, ...]] = ("classification",)
    is_stochastic: ClassVar[bool] = False

    components: int | None = declare_minimum(1, 200)
    max_rows: int | None = declare_minimum(10, 300_000)
    shrinkage: float = declare_minimum(0, 0.01)

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.2 + self._count_training_rows(size) * 8e-6

    def _build_estimator(self, target: Target) -> Any:
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

        return LinearDiscriminantAnalysis(solver="lsqr", shrinkage=min(self.shrinkage, 1))

    def _export_arrays(self, estimator: Any) -> Arrays:
        return _export_linear_model(estimator)

    def _compute_outputs(self, arrays: Arrays, matrix: Any, task: Task) -> Array:
        return task.compute_linear_scores(_compute_linear_margins(arrays, matrix))


def _export_linear_model(estimator: Any) -> Arrays:
    return {"coefficients": np.atleast_2d(estimator.coef_).T, "intercept": np.asarray(estimator.intercept_)}


def _compute_linear_margins(arrays: Arrays, matrix: Any) -> Array:
    return np.asarray(matrix @ arrays["coefficients"] + arrays["intercept"])
