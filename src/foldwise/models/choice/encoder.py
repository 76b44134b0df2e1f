"""Cross-encoders with a listwise loss: a softmax over each row's options and ties."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.machine import Precision
from foldwise.core.ragged import Instances, Ragged
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.options import Layout, OptionLayout
from foldwise.features.tokenized.choices import MAX_SEQUENCE_LENGTH, OptionPromptTokens, OptionsWithPrompt
from foldwise.features.tokenized.phrases import deduplicate_passages
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.base import Inputs, TrainingSet, declare_minimum
from foldwise.models.choice.base import OptionModel
from foldwise.models.deep.learner import Learner
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.llm import LanguageModel
from foldwise.models.transformer.packing import PackedBatch
from foldwise.models.transformer.phrases import PhraseEncoder
from foldwise.models.transformer.token_batches import TokenBatch
from foldwise.tasks.choice.options import build_default_labels
from foldwise.tasks.choice.task import Choice
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.tasks.target import Target

if TYPE_CHECKING:
    import keras

SEPARATOR_POSITION = 32  # the position id of the SEP token that the sequences of a packed row share


@dataclass(frozen=True, kw_only=True)
class OptionLists(Sequences):
    """One entry per data row, so that no batch separates its options. An entry holds the row's distinct sequences."""

    records: Sequences
    instances: Instances

    @classmethod
    def from_records(cls, records: Sequences, instances: Instances) -> Self:
        row_indices = instances.row_indices
        _, first_indices = np.unique(row_indices * len(records) + deduplicate_passages(records)[1], return_index=True)
        distinct = records[first_indices]
        offsets = distinct.offsets[np.searchsorted(row_indices[first_indices], np.arange(len(instances) + 1))]
        return cls(distinct.ids, offsets, records.table, records=records, instances=instances)

    def __getitem__(self, rows: Array) -> Self:
        tokens, records = Sequences(self.ids, self.offsets)[rows], self.records[self.instances.get_indices(rows)]
        return replace(self, ids=tokens.ids, offsets=tokens.offsets, records=records, instances=self.instances[rows])


@dataclass(kw_only=True)
class ListwiseEncoder(Encoder, OptionModel):
    """The training loop receives `OptionLists`, and the labels of a choice task whose classes are positions."""

    def get_input_features(self) -> tuple[Feature, ...]:
        return *super().get_input_features(), OptionLayout()

    def build_instances(self, rows: Sequences) -> Instances:
        assert isinstance(rows, OptionLists)
        return rows.instances

    def build_learner(self, rows: Sequences, shape: State, output_count: int, precision: Precision) -> Learner:
        return super().build_learner(rows, shape, 1, precision)

    def _fit(self, training: TrainingSet) -> State:
        records, *other_inputs, layout_rows = training.inputs
        instances = Layout.from_feature(layout_rows).instances
        first_records = instances.row_offsets[:-1]
        y_true = Ragged(training.target.to_matrix()[:, 1:], instances).to_padded()
        task = Choice(build_default_labels(y_true.shape[1]), option_count=y_true.shape[1])
        target = Target(task, y_true.argmax(axis=1), training.target.groups[first_records], y_true)
        inputs = (OptionLists.from_records(records, instances), *other_inputs)
        return super()._fit(TrainingSet(inputs, target, training.weights[first_records], METRICS["accuracy"]))

    def _predict(self, inputs: Inputs) -> Array:
        layout = Layout.from_feature(inputs[-1])
        return self._to_scores(self._predict_logits(OptionLists.from_records(inputs[0], layout.instances)), layout)


@dataclass(kw_only=True)
class OptionEncoder(PhraseEncoder, ListwiseEncoder):
    """An encoder that reads the prompt once with several options, and scores each option's tokens."""

    supports_sampling = True

    max_tokens: int = declare_minimum(8, 254)
    options_per_sequence: int = declare_minimum(1, 8)

    def build_input_feature(self) -> Feature:
        return OptionsWithPrompt(self.name, self.schema.texts, self.max_tokens, self.options_per_sequence)

    def get_epoch_count(self, row_count: int) -> int:
        return self.epochs or (10 if self.patience else 2)

    def _choose_window_length(self, rows: Sequences) -> int:
        return max(self.max_tokens, MAX_SEQUENCE_LENGTH) + 2

    def build_network(self, rows: Sequences, shape: State, output_count: int) -> "keras.Model":
        return super().build_network(rows, shape | {"width": None}, output_count)

    def build_inputs(self, batch: Sequences, shape: State) -> tuple[Array, ...]:
        """Pad `batch` only to the length of its longest sequence."""
        records = _get_records(batch)
        packed = PackedBatch(*super().build_inputs(records, {"width": int(records.lengths.max()) + 2}))
        packed.positions[:, 1] = SEPARATOR_POSITION  # the default depends on the width, which varies by batch
        return packed

    def build_torch_batch(self, rows: Sequences, shape: State) -> TokenBatch:
        return super().build_torch_batch(_get_records(rows), shape)


@dataclass(kw_only=True)
class OptionLanguageModel(LanguageModel, ListwiseEncoder):
    """A decoder that reads the prompt with one option at a time, since its attention is causal."""

    def build_input_feature(self) -> Feature:
        return self.build_token_feature(self.schema.texts, self.schema.categories, OptionPromptTokens)

    def get_epoch_count(self, row_count: int) -> int:
        return self.epochs or (10 if self.patience else 2)

    def build_torch_batch(self, rows: Sequences, shape: State) -> TokenBatch:
        return super().build_torch_batch(_get_records(rows), shape)


def _get_records(rows: Sequences) -> Sequences:
    assert isinstance(rows, OptionLists)
    return rows.records
