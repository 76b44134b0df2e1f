"""The base class of retrieval models that fine-tune a transformer, whose scores correct a retriever's logits."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.ragged import Instances, Ragged, Scores
from foldwise.core.state import State
from foldwise.data.fields import Fields
from foldwise.data.validation.folds import split_inner_validation
from foldwise.features.base import Feature
from foldwise.features.retrieval.documents import QueryAndDocumentTexts, Texts
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import TOKENS_PER_WORD, SubwordTokens
from foldwise.models.base import FoldSize, Inputs, TrainingSet, declare_minimum
from foldwise.models.retrieval.embedding_retriever import FrozenRetriever
from foldwise.models.retrieval.retriever import Retriever
from foldwise.models.transformer.encoder import Encoder
from foldwise.tasks.activations import Sigmoid
from foldwise.tasks.binary import Binary
from foldwise.tasks.retrieval.keys import deserialize_documents
from foldwise.tasks.retrieval.task import MIN_CANDIDATE_COUNT

CALIBRATION_FRACTION = 1 / 7
MAX_CALIBRATION_QUERY_COUNT = 1500
CALIBRATION_L2_PENALTY = 1.0
UNSUPPORTED_SETTINGS = (
    "context_tokens",
    "thin",
    "mlm_epochs",
    "average_folds",
    "patience",
    "validation",
    "tensorboard",
)


class TrainingQueries(NamedTuple):
    """The queries that the transformer is trained on. Each query has a relevant document in the corpus."""

    texts: Texts
    relevant: Instances
    negatives: Instances  # the retriever's top candidates that are not relevant, best first
    weights: Array


class ScoredCandidates(NamedTuple):
    logits: Ragged  # the retriever's logits of all candidates
    indices: Array  # the instance indices in `logits` that the transformer has scored
    features: Array  # shape (len(indices), feature_count)


@dataclass(kw_only=True)
class FineTunedRetriever(Encoder):
    """Each fit trains its own retriever, so neither the candidates nor the mined negatives depend on validation labels.

    Some training groups are held out from the transformer and the retriever's trees. On these groups, a logistic
    regression learns how much the transformer's scores add to the retriever's logits.
    """

    task_families: ClassVar[tuple[str, ...]] = ("retrieval",)
    unsupported_settings: ClassVar[tuple[str, ...]] = UNSUPPORTED_SETTINGS
    supports_sampling = False
    supports_truncation = False
    network_type: ClassVar[type[Encoder]] = Encoder

    candidates: int = declare_minimum(MIN_CANDIDATE_COUNT, MIN_CANDIDATE_COUNT)
    retriever: str | None = None  # the checkpoint of a `frozen_retriever`; None retrieves by shared terms only
    max_queries: int = declare_minimum(10, 30_000)  # limits the transformer's training queries

    @abstractmethod
    def _fit_network(self, queries: TrainingQueries) -> State: ...

    @abstractmethod
    def _score_candidates(self, texts: Texts, logits: Ragged) -> ScoredCandidates:
        """Score a subset of the candidates in `logits`, or add candidates. All rows of `logits` have equal length."""

    @abstractmethod
    def _count_mined_candidates(self) -> int:
        """Return how many of the retriever's top candidates may serve as negatives."""

    @abstractmethod
    def _estimate_network_seconds(self, size: FoldSize, query_count: int, predicted_count: int) -> float: ...

    def get_input_features(self) -> tuple[Feature, ...]:
        return (*self._build_retriever().get_input_features(), QueryAndDocumentTexts(self.schema.texts, self.name))

    def get_encoder_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.name, *self._build_retriever().get_encoder_names())))

    @property
    def libraries(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*super().libraries, *Retriever.libraries)

    def estimate_seconds(self, size: FoldSize) -> float:
        row_count = self._count_training_rows(size)
        calibration_count = min(int(CALIBRATION_FRACTION * row_count), MAX_CALIBRATION_QUERY_COUNT)
        query_count = min(row_count - calibration_count, self.max_queries)
        ranked = replace(size, predicted_row_count=size.predicted_row_count + calibration_count + query_count)
        network_seconds = self._estimate_network_seconds(
            size, query_count, size.predicted_row_count + calibration_count
        )
        return self._build_retriever().estimate_seconds(ranked) + network_seconds

    def _estimate_token_counts(self, size: FoldSize) -> tuple[float, float]:
        """Return the mean tokens of a query and of a document, before truncation."""
        document_count, word_count = size.corpus_size
        query_token_count = TOKENS_PER_WORD * size.words_per_row + len(self.schema.texts)
        return query_token_count, TOKENS_PER_WORD * word_count / max(document_count, 1) + 2

    def _fit(self, training: TrainingSet) -> State:
        *searches, texts = training.inputs
        relevant = deserialize_documents(training.target.values)
        relevant = relevant.select_instances(relevant.ids < len(texts.documents))
        fraction = min(CALIBRATION_FRACTION, MAX_CALIBRATION_QUERY_COUNT / len(texts))
        rows, calibration_rows = split_inner_validation(training.target, fraction, self.seed)
        rows = rows[relevant.lengths[rows] > 0]
        rows = rows[sample_row_indices(len(rows), self.max_queries, self.seed)]

        weights = training.weights.copy()
        weights[calibration_rows] = 0
        state, logits = self._build_retriever().fit_and_rank(
            replace(training, inputs=tuple(searches), weights=weights), np.concatenate([rows, calibration_rows])
        )
        mined = logits[: len(rows)].instances
        indices = mined.select_top_k(logits[: len(rows)].values[:, 0], self._count_mined_candidates())
        mined = Instances.from_lengths((indices >= 0).sum(axis=1), mined.ids[indices[indices >= 0]])
        negatives = mined.select_instances(~np.isin(mined.keys, relevant[rows].keys))
        for attribute in ("_network", "_documents"):  # cached by an earlier fit
            vars(self).pop(attribute, None)
        self.state = state | {"trained_documents": np.unique(relevant[rows].ids)}
        self.state |= self._fit_network(TrainingQueries(texts[rows], relevant[rows], negatives, weights[rows]))

        scored = self._score_candidates(texts[calibration_rows], logits[len(rows) :])
        y_true = np.isin(scored.logits.instances.keys[scored.indices], relevant[calibration_rows].keys)
        coefficients = fit_calibration(self._build_table(scored), scored.logits.values[scored.indices, 0], y_true)
        return self.state | {"coefficients": coefficients}

    def _predict(self, inputs: Inputs) -> Scores:
        *searches, texts = inputs
        retriever = self._build_retriever().restore_fit(self.state, self.task)
        scored = self._score_candidates(texts, retriever.predict_logits(tuple(searches)))
        logits = scored.logits.values.copy()
        logits[scored.indices, 0] += self._build_table(scored) @ self.state["coefficients"]
        return Ragged(Sigmoid().apply(logits), scored.logits.instances)

    def _build_table(self, scored: ScoredCandidates) -> Array:
        """Return the calibration features. `is_trained` offsets the transformer's bias to its training documents."""
        is_trained = np.isin(scored.logits.instances.ids[scored.indices], self.state["trained_documents"])
        logits = scored.logits.values[scored.indices]
        return np.column_stack([scored.features, logits, is_trained, np.ones(len(logits))])

    def _build_retriever(self) -> Retriever:
        if self.retriever:
            return FrozenRetriever(name=self.retriever, seed=self.seed, schema=self.schema, candidates=self.candidates)
        return Retriever(seed=self.seed, schema=self.schema, candidates=self.candidates)

    def _build_network(self) -> Encoder:
        """Return an unfitted transformer with the settings of this model."""
        settings = {field.name: getattr(self, field.name) for field in fields(self.network_type) if field.init}
        return replace(self.network_type(**settings), max_rows=None)

    @cached_property
    def _network(self) -> Encoder:
        network = self._build_network().restore_fit(self.state, Binary())
        network._learner_cache = self._learner_cache
        return network

    def _tokenize_columns(self, names: Sequence[str], columns: Sequence[pl.Series]) -> Sequences:
        """Return one sequence per row of `columns`. A decoder's prompt introduces each column by its name."""
        feature = replace(self._build_network(), schema=Fields(texts=tuple(names))).build_input_feature()
        assert isinstance(feature, SubwordTokens)
        return feature.fit_transform(*(column.alias("") for column in columns))[1]


def fit_calibration(table: Array, logits: Array, y_true: Array) -> Array:
    """Return the coefficients of a logistic regression that adds to `logits`. The L2 penalty shrinks them to 0."""
    from scipy.optimize import minimize
    from scipy.special import expit

    scales = np.sqrt(np.mean(table**2, axis=0)) + 1e-9
    table = table / scales

    def compute_loss(coefficients: Array) -> tuple[float, Array]:
        corrected, penalties = logits + table @ coefficients, CALIBRATION_L2_PENALTY * coefficients
        loss = np.sum(np.logaddexp(0, corrected) - y_true * corrected) + coefficients @ penalties / 2
        return loss, table.T @ (expit(corrected) - y_true) + penalties

    return np.asarray(minimize(compute_loss, np.zeros(table.shape[1]), method="BFGS", jac=True).x / scales)
