"""The settings and inputs that all models on n-gram matrices share."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.sparse.crossed import CrossedNgrams
from foldwise.features.sparse.ngrams import CharNgrams, Weighting, WordNgrams
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.features.tabular.columns import Indicators
from foldwise.features.tokenized.words import Tokens
from foldwise.models.base import FoldSize, TrainingSet, WordModel, declare_minimum
from foldwise.tasks.base import Task

NgramUnits = Literal["words", "chars", "both"]


@dataclass(kw_only=True)
class SparseModel(WordModel):
    max_coefficients: ClassVar[int] = 20_000_000  # n-grams times outputs

    features: NgramUnits = "words"
    word_ngrams: tuple[int, int] = (1, 2)
    char_ngrams: tuple[int, int] = (2, 5)
    weighting: Weighting = "tfidf"
    max_ngrams: int | None = declare_minimum(1, None)
    crossed: bool = False  # adds word n-grams crossed with the prompt

    def get_input_features(self) -> tuple[Feature, ...]:
        """Return separate n-gram features per varied text. A text in `schema.repeated` is treated as a category."""
        schema = self.schema
        text_groups = [schema.texts] if schema.joined else [(name,) for name in schema.varied_texts]
        features = [
            feature for texts in text_groups for feature in self._build_ngram_features(self.build_tokens_feature(texts))
        ]
        if self.crossed and schema.repeated:
            features += [
                CrossedNgrams(feature, schema.repeated) for feature in features if isinstance(feature, WordNgrams)
            ]
        if (side_fields := schema.select(set(schema.names) - set(schema.varied_texts))).names:
            features.append(Indicators(side_fields))
        return tuple(features)

    def _build_ngram_features(self, tokens: Tokens) -> list[Feature]:
        min_count = self.min_count or 2
        words = WordNgrams(tokens, self.word_ngrams, min_count, self.weighting, self.max_words)
        chars = CharNgrams(tokens, self.char_ngrams, min_count, self.weighting)
        units: dict[str, list[Feature]] = {"words": [words], "chars": [chars], "both": [words, chars]}
        return units[self.features]

    def validate_settings(self, task: Task) -> None:
        super().validate_settings(task)
        for setting, (min_size, max_size) in (("word_ngrams", self.word_ngrams), ("char_ngrams", self.char_ngrams)):
            if not 1 <= min_size <= max_size <= 10:
                raise UsageError(f"{setting}={min_size},{max_size} must be in ascending order and between 1 and 10.")

    def _select_columns(self, training: TrainingSet) -> State:
        """Return the "columns" with the highest chi-squared-like scores, or {} if at most `max_column_count` exist."""
        max_column_count = min(
            self.max_ngrams or self.max_coefficients, self.max_coefficients // training.target.output_count
        )
        if not isinstance(training.inputs[0], TermMatrix):
            return {}
        terms = TermMatrix.concatenate_columns(training.inputs)
        if terms.column_count <= max_column_count:
            return {}
        y_true = training.target.to_matrix()
        standardized = (y_true - y_true.mean(axis=0)) / np.maximum(y_true.std(axis=0), 1e-6)
        column_sums = terms.multiply_transposed(np.ones(len(terms), dtype=np.float32))
        # Blocks of 16 outputs bound the memory use.
        blocks = np.array_split(standardized, math.ceil(standardized.shape[1] / 16), axis=1)
        association = sum((terms.multiply_transposed(block) ** 2).sum(axis=1) for block in blocks) / (column_sums + 2)
        return {"columns": np.sort(np.argsort(-association, kind="stable")[:max_column_count])}

    def _count_training_words(self, size: FoldSize) -> float:
        return self._count_training_rows(size) * size.words_per_row
