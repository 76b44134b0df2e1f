"""Simulated labels, and the predictions of models of known accuracy."""

import numpy as np
from hypothesis import strategies as st

from foldwise.tasks.binary import Binary
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.tasks.multiclass import Multiclass
from foldwise.tasks.multilabel import MultiLabel
from foldwise.tasks.ordinal import Ordinal
from foldwise.tasks.regression import Regression
from foldwise.tasks.target import Target

SEEDS = st.integers(0, 10_000)
F1 = METRICS["f1"]
BINARY, MULTICLASS, MULTILABEL = Binary(("a", "b")), Multiclass(tuple("abc")), MultiLabel(tuple("abc"))
REGRESSION, ORDINAL = Regression(tuple("abc")), Ordinal(tuple("1234"))


def simulate_scores(task=BINARY, row_count=400, seed=0, signal_strengths=(2.0, 1.0, 0.0)):
    """Return a random target, and scores of shape (model_count, row_count, output_count) with unit logit noise."""
    rng, label_count = np.random.default_rng(seed), len(task.labels)
    if task.name in ("binary", "multiclass") or task == ORDINAL:
        target = Target.from_values(task, rng.integers(label_count, size=row_count))
    else:
        target = Target.from_values(task, rng.integers(2, size=(row_count, label_count)))
    signal = target.to_matrix() - 0.5
    logits = [strength * signal + rng.normal(size=signal.shape) for strength in signal_strengths]
    return target, np.stack(list(map(task.activation.apply, logits))).astype(np.float32)
