"""Activation functions from logits to scores, each with its canonical loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError

PROBABILITY_EPSILON = 1e-6  # probabilities are clipped this far from 0 and 1, so that logits are finite


class Activation(ABC):
    """An activation function and its loss. All arrays have shape (instance_count, output_count)."""

    loss_name: ClassVar[str]  # the name under which the deep learning backends implement `compute_loss`
    max_curvature: ClassVar[float] = 0.25
    yields_probabilities: ClassVar[bool] = True

    @abstractmethod
    def apply(self, logits: Array) -> Array: ...

    @abstractmethod
    def to_logits(self, scores: Array) -> Array:
        """The inverse of `apply`."""

    @abstractmethod
    def compute_loss(self, logits: Array, y_true: Array) -> Array:
        """Return the elementwise loss. Its gradient with respect to `logits` is `apply(logits) - y_true`."""

    @abstractmethod
    def compute_hessian_product(self, scores: Array, direction: Array) -> Array:
        """Return the product of the loss's Hessian at `scores` with `direction`, a change of the logits.

        `direction` can have a leading batch axis.
        """

    def compute_hessian_diagonal(self, scores: Array) -> Array:
        """Return the second derivative of the loss with respect to each logit."""
        return scores * (1 - scores)

    def normalize_scores(self, scores: Array) -> Array:
        """Restore the constraints on `scores`, such as a sum of 1, after their columns were transformed separately."""
        return scores

    def validate_scores(self, scores: Array, description: str) -> Array:
        """Return `scores` with the stored dtype. Raise `UsageError` if a score is outside the range of `apply`."""
        if not ((scores >= 0) & (scores <= 1)).all():
            raise UsageError(f"{description} must be finite probabilities from 0 to 1.")
        return scores.astype(np.float32)


class Identity(Activation):
    loss_name = "squared_error"
    max_curvature: ClassVar[float] = 1.0
    yields_probabilities: ClassVar[bool] = False

    def validate_scores(self, scores: Array, description: str) -> Array:
        if not np.isfinite(scores).all():
            raise UsageError(f"{description} must be finite.")
        return scores

    def apply(self, logits: Array) -> Array:
        return logits

    def to_logits(self, scores: Array) -> Array:
        return scores

    def compute_loss(self, logits: Array, y_true: Array) -> Array:
        return (logits - y_true) ** 2 / 2

    def compute_hessian_product(self, scores: Array, direction: Array) -> Array:
        return direction

    def compute_hessian_diagonal(self, scores: Array) -> Array:
        return np.ones_like(scores)


class Sigmoid(Activation):
    loss_name = "binary_cross_entropy"

    def apply(self, logits: Array) -> Array:
        return 1 / (1 + np.exp(-np.clip(logits, -50, 50)))

    def to_logits(self, scores: Array) -> Array:
        clipped = np.clip(scores, PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
        return np.log(clipped / (1 - clipped))

    def compute_loss(self, logits: Array, y_true: Array) -> Array:
        # This form of softplus is several times as fast as `np.logaddexp`, which has no SIMD implementation.
        return np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - y_true * logits

    def compute_hessian_product(self, scores: Array, direction: Array) -> Array:
        return direction * (scores * (1 - scores))


class Softmax(Activation):
    loss_name = "cross_entropy"

    def apply(self, logits: Array) -> Array:
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def to_logits(self, scores: Array) -> Array:
        logs = np.log(np.clip(scores, PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON))
        return logs - logs.mean(axis=-1, keepdims=True)

    def compute_loss(self, logits: Array, y_true: Array) -> Array:
        shifted = logits - logits.max(axis=1, keepdims=True)
        return y_true * (np.log(np.exp(shifted).sum(axis=1, keepdims=True)) - shifted)

    def compute_hessian_product(self, scores: Array, direction: Array) -> Array:
        return scores * (direction - np.einsum("...j,...j->...", scores, direction)[..., None])

    def normalize_scores(self, scores: Array) -> Array:
        return (scores + 1e-9) / (scores + 1e-9).sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class BlockSoftmax(Activation):
    """A softmax over each consecutive block of outputs."""

    loss_name = "block_cross_entropy"

    sizes: tuple[int, ...]

    @property
    def blocks(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise([0, *accumulate(self.sizes)])]

    def apply(self, logits: Array) -> Array:
        return self._apply_per_block(Softmax().apply, logits)

    def to_logits(self, scores: Array) -> Array:
        return self._apply_per_block(Softmax().to_logits, scores)

    def compute_loss(self, logits: Array, y_true: Array) -> Array:
        return self._apply_per_block(Softmax().compute_loss, logits, y_true)

    def compute_hessian_product(self, scores: Array, direction: Array) -> Array:
        return self._apply_per_block(Softmax().compute_hessian_product, scores, direction)

    def normalize_scores(self, scores: Array) -> Array:
        return self._apply_per_block(Softmax().normalize_scores, scores)

    def _apply_per_block(self, function: Any, *arrays: Array) -> Array:
        return np.concatenate([function(*(array[..., block] for array in arrays)) for block in self.blocks], axis=-1)
