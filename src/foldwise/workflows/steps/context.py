"""Applies and stores the adapter's `context`, which computes additional features for the stacking blend."""

from dataclasses import replace

import numpy as np
import polars as pl

from foldwise.blending.blends import BlendInputs
from foldwise.core.arrays import Array
from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.portable_pickle import PYTHON_VERSION, pickle_user_code
from foldwise.core.ragged import Ragged, average_scores
from foldwise.core.renames import unpickle
from foldwise.core.state import State
from foldwise.data.competition import Context
from foldwise.store.runs import Run


def add_context(
    context: Context | None, inputs: BlendInputs, texts: pl.Series, groups: Array | None, padded_width: int = 0
) -> BlendInputs:
    """Return `inputs` with the result of `context`, which receives ragged scores padded to one matrix."""
    if context is None or not len(texts):
        return inputs
    groups = np.arange(len(texts)) if groups is None else groups
    mean = average_scores(inputs.model_scores)
    scores = mean.to_padded(padded_width) if isinstance(mean, Ragged) else mean
    features = np.asarray(context(texts.to_list(), groups, scores), dtype=np.float32)
    if len(features) != len(texts):
        raise UsageError(f"The adapter's context returned {len(features)} rows for {len(texts)} texts.")
    return replace(inputs, context=features.reshape(len(texts), -1))


def serialize_context(context: Context) -> State:
    content, required_versions = pickle_user_code(context)
    return {"context": content, "python": required_versions.get("Python")}


def load_context(run: Run, blend_state: State) -> Context | None:
    """Return the `context` function of the run's blend. For run format 1, return the current adapter's function."""
    if "context" not in blend_state:
        return run.competition.context
    if blend_state["python"] not in (None, PYTHON_VERSION):
        raise FoldwiseError(
            f"Run {run.id} stores its `context` as bytecode of Python {blend_state['python']}. "
            f"Run `foldwise blend {run.competition.name} {run.id}` to blend its models again."
        )
    return unpickle(blend_state["context"])
