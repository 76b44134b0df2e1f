"""A conditional logit model of n-grams: one linear scorer for all options, under a softmax over each row's options."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.options import Layout, OpeningTokens, OptionLayout
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.features.tabular.columns import Indicators
from foldwise.models.base import FoldSize, Inputs, TrainingSet, declare_minimum
from foldwise.models.choice.base import (
    OptionModel,
    fit_conditional_logit,
)
from foldwise.models.sparse import NgramUnits, SparseModel
from foldwise.tasks.choice.task import INSTANCE_COUNT_FIELD, OPTION_FIELD, TIE_FIELD


@dataclass(kw_only=True)
class OptionLogreg(OptionModel, SparseModel):
    """A linear scorer of an option's n-grams. A tie is scored from the mean n-grams of the row's options."""

    libraries: ClassVar[tuple[str, ...]] = ("scipy",)
    is_stochastic: ClassVar[bool] = False

    features: NgramUnits = "both"
    C: float = declare_minimum(1e-6, 0.5)
    first_characters: int | None = declare_minimum(1, None)  # truncates each option; None disables truncation
    crossed: bool = field(default=False, init=False)

    def get_input_features(self) -> tuple[Feature, ...]:
        tokens = self.build_tokens_feature((OPTION_FIELD,))
        if self.first_characters:
            tokens = OpeningTokens(**vars(tokens), character_count=self.first_characters)
        side_fields = self.schema.select(set(self.schema.names) - {*self.schema.texts, INSTANCE_COUNT_FIELD, TIE_FIELD})
        return OptionLayout(), *self._build_ngram_features(tokens), *[Indicators(side_fields)] * bool(side_fields.names)

    def estimate_seconds(self, size: FoldSize) -> float:
        word_count = self._count_training_rows(size) * min(size.words_per_row, (self.first_characters or math.inf) / 5)
        return 0.2 + word_count * (1e-6 if self.features == "both" else 3e-7)

    def _fit(self, training: TrainingSet) -> State:
        layout, state = Layout.from_feature(training.inputs[0]), self._select_columns(_drop_layout(training))
        terms = TermMatrix.concatenate_columns(training.inputs[1:]).select_columns(state.get("columns"))
        has_ties, is_option, instances = bool(layout.is_tie.any()), 1.0 * ~layout.is_tie, layout.instances
        option_counts = instances.broadcast_row_totals(np.add, is_option)

        def backward(residuals: Array) -> Array:
            columns = [residuals]
            if has_ties:
                columns.append(instances.broadcast_row_totals(np.add, residuals * layout.is_tie) / option_counts)
            return np.concatenate([terms.multiply_transposed((column * is_option).astype("f4")) for column in columns])

        size = terms.column_count * (1 + has_ties)
        return state | fit_conditional_logit(
            lambda coefficients: _compute_ngram_logits(terms, coefficients, layout), backward, size, training, self.C
        )

    def _predict(self, inputs: Inputs) -> Array:
        layout, state = Layout.from_feature(inputs[0]), self.state
        terms = TermMatrix.concatenate_columns(inputs[1:]).select_columns(state.get("columns"))
        logits = _compute_ngram_logits(terms, state["coefficients"], layout)
        return self._to_scores(logits + state["tie_offsets"][layout.tie_classes], layout)


def _drop_layout(training: TrainingSet) -> TrainingSet:
    return replace(training, inputs=training.inputs[1:])


def _compute_ngram_logits(terms: TermMatrix, coefficients: Array, layout: Layout) -> Array:
    """`coefficients` holds one block for options and then, if the task has ties, one block for ties."""
    logits, *tie_logits = (terms @ block for block in coefficients.astype(np.float32).reshape(-1, terms.column_count))
    if not tie_logits:
        return logits
    return np.where(layout.is_tie, layout.average_options(tie_logits[0][:, None])[:, 0], logits)
