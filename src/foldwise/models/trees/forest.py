"""scikit-learn's decision tree and random forest."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.models.base import FoldSize, declare_minimum
from foldwise.models.scikit import Arrays, PortableModel
from foldwise.tasks.base import Task
from foldwise.tasks.target import Target

NODE_FIELDS = {
    "left_child": "children_left",
    "right_child": "children_right",
    "feature": "feature",
    "threshold": "threshold",
}


@dataclass(kw_only=True)
class Tree(PortableModel):
    """One decision tree."""

    max_ngrams: int | None = declare_minimum(1, 3000)
    max_rows: int | None = declare_minimum(10, 200_000)
    max_depth: int | None = declare_minimum(1, 100)
    min_leaf: int = declare_minimum(1, 5)

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.2 + self._count_training_words(size) * 4e-6

    def _build_estimator(self, target: Target) -> Any:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        estimator_class = target.task.select_estimator(DecisionTreeClassifier, DecisionTreeRegressor)
        return estimator_class(max_depth=self.max_depth, min_samples_leaf=self.min_leaf, random_state=self.seed)

    def _export_arrays(self, estimator: Any) -> Arrays:
        """Concatenate the nodes of all trees; "starts" holds each tree's offset."""
        trees = [member.tree_ for member in getattr(estimator, "estimators_", [estimator])]
        nodes = {name: np.concatenate([getattr(tree, key) for tree in trees]) for name, key in NODE_FIELDS.items()}
        values = np.concatenate([tree.value[:, 0] for tree in trees], dtype=np.float32)
        return nodes | {"values": values, "starts": np.cumsum([0, *(tree.node_count for tree in trees)])}

    def _compute_outputs(self, arrays: Arrays, matrix: Any, task: Task) -> Array:
        matrix, node_ranges = matrix.astype(np.float32), list(pairwise(arrays["starts"]))
        total = sum(arrays["values"][start + _find_leaves(arrays, start, end, matrix)] for start, end in node_ranges)
        return np.asarray(total / len(node_ranges))


def _find_leaves(arrays: Arrays, start: int, end: int, matrix: Any) -> Array:
    """Return each row's leaf index in one tree.

    The private `_tree` module traverses many times faster than NumPy, so pyproject.toml bounds scikit-learn's version.
    """
    from sklearn.tree import _tree

    nodes = np.zeros(end - start, dtype=_tree.NODE_DTYPE)
    for name in NODE_FIELDS:
        nodes[name] = arrays[name][start:end]
    tree = _tree.Tree(matrix.shape[1], np.ones(1, dtype=np.intp), 1)
    tree.__setstate__(
        {"max_depth": 0, "node_count": len(nodes), "nodes": nodes, "values": np.zeros((len(nodes), 1, 1))}
    )
    return np.asarray(tree.apply(matrix))


@dataclass(kw_only=True)
class Forest(Tree):
    """A random forest."""

    trees: int = declare_minimum(1, 100)
    min_leaf: int = declare_minimum(1, 3)

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.3 + (self._count_training_words(size) * 1e-7 + size.predicted_row_count * 3e-7) * self.trees

    def _build_estimator(self, target: Target) -> Any:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        estimator_class = target.task.select_estimator(RandomForestClassifier, RandomForestRegressor)
        limits = {"max_depth": self.max_depth, "min_samples_leaf": self.min_leaf, "max_features": "sqrt"}
        return estimator_class(self.trees, random_state=self.seed, **limits)
