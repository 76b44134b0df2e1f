"""Encoders that encode a shared passage once, and predict from each row's token span in that passage."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.tokenized.anchors import TargetsWithAnchor
from foldwise.features.tokenized.phrases import PhrasesInPassages, deduplicate_passages
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.base import declare_minimum
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.numpy_encoder import NumpyEncoder
from foldwise.models.transformer.packing import (
    PackedBatch,
    encode_lengths,
    pack_sequences,
    split_by_token_count,
    split_sequential_batches,
)
from foldwise.models.transformer.token_batches import TokenBatch, build_pooling, build_windows
from foldwise.tasks.base import Task

if TYPE_CHECKING:
    import keras


@dataclass(kw_only=True)
class PhraseEncoder(Encoder):
    """A fine-tuned encoder for rows that are phrases of a row above them. `batch_size` counts passages."""

    supports_sampling = False  # a sample of the phrases still covers most passages
    unsupported_settings: ClassVar[tuple[str, ...]] = ("thin", "context_tokens", "window", "prefix", "pooling")

    max_tokens: int = declare_minimum(8, 94)

    def build_input_feature(self) -> Feature:
        return PhrasesInPassages(self.name, self.max_tokens, texts=self.schema.texts)

    def get_epoch_count(self, row_count: int) -> int:
        return self.epochs or (10 if self.patience else 3)

    def _choose_window_length(self, rows: Sequences) -> int:
        return self.max_tokens + 2

    def split_training_batches(self, rows: Sequences, rng: np.random.Generator) -> list[Array]:
        passages, passage_indices = deduplicate_passages(rows)
        batch_size = self.batch_size or int(np.clip(len(passages) // 400, 8, 32))
        token_count = int(batch_size * passages.lengths.mean())
        batches = split_by_token_count(rng.permutation(len(passages)), passages.lengths, token_count)
        return _expand_passage_batches(batches, passage_indices)

    def split_prediction_batches(self, rows: Sequences, shape: State) -> list[Array]:
        if shape.get("in_torch"):
            return super().split_prediction_batches(rows, shape)
        passages, passage_indices = deduplicate_passages(rows)
        return _expand_passage_batches(split_sequential_batches(passages.lengths), passage_indices)

    def split_micro_batches(self, rows: Sequences, width: int, token_count: int) -> list[Array]:
        passages, passage_indices = deduplicate_passages(rows)
        return _expand_passage_batches(super().split_micro_batches(passages, width, token_count), passage_indices)

    def build_network(self, rows: Sequences, shape: State, output_count: int) -> "keras.Model":
        from foldwise.models.transformer.keras.networks import build_phrase_encoder

        return build_phrase_encoder(self, shape["width"], output_count)

    def build_inputs(self, batch: Sequences, shape: State) -> tuple[Array, ...]:
        passages, passage_indices = deduplicate_passages(batch)
        packed = pack_sequences(passages, shape["width"], add_special_tokens=False)
        starts = packed.pooling.reshape(len(passages), -1).argmax(axis=1)
        cells = concatenate_ranges(starts[passage_indices], batch.lengths)
        is_in_phrase = np.zeros((len(batch), packed.ids.size), dtype=np.float32)
        is_in_phrase[np.repeat(np.arange(len(batch)), batch.lengths), cells] = batch.ids < 0
        pooling = is_in_phrase / is_in_phrase.sum(axis=1, keepdims=True)
        return packed._replace(pooling=pooling.reshape(-1, *packed.ids.shape))

    def compute_numpy_logits(self, weights: list[Array], batch: PackedBatch) -> Array:
        return NumpyEncoder.from_pretrained(self.name).compute_phrase_logits(self, weights, batch)

    def build_torch_head(self, backbone: Any, output_count: int) -> Any:
        from foldwise.models.transformer.torch.heads import PhraseHead

        return PhraseHead(backbone.config.hidden_size, output_count)

    def build_torch_batch(self, rows: Sequences, shape: State) -> TokenBatch:
        passages, passage_indices = deduplicate_passages(rows)
        windows, is_in_phrase = build_windows(passages, shape["width"]), rows.ids < 0
        passage_tokens = concatenate_ranges(passages.offsets[passage_indices], rows.lengths)
        phrase_tokens = windows.text_token_indices[passage_tokens[is_in_phrase]]
        row_indices = np.arange(len(rows))
        token_rows = np.repeat(row_indices, rows.lengths)[is_in_phrase]
        lengths = np.bincount(token_rows)
        ends = np.cumsum(lengths)
        pooling = build_pooling(  # the mean, the first token and the last token
            np.concatenate([phrase_tokens, phrase_tokens[ends - lengths], phrase_tokens[ends - 1]]),
            np.concatenate([3 * token_rows, 3 * row_indices + 1, 3 * row_indices + 2]),
            len(rows),
        )
        return TokenBatch(windows, pooling | {"length_features": encode_lengths(lengths)})


@dataclass(kw_only=True)
class AnchorEncoder(PhraseEncoder):
    """A fine-tuned encoder that encodes an anchor once with several of its targets, so that it can compare them."""

    max_tokens: int = declare_minimum(8, 62)

    def build_input_feature(self) -> Feature:
        return TargetsWithAnchor(self.name, self.schema.texts, self.schema.categories, self.max_tokens)

    def validate_settings(self, task: Task) -> None:
        if len(self.schema.texts) < 2:
            raise UsageError("it needs two texts: an anchor that rows share, and then each row's target.")
        super().validate_settings(task)


def _expand_passage_batches(batches: list[Array], passage_indices: Array) -> list[Array]:
    """Convert batches of passage indices into batches of row indices."""
    order, row_counts = np.argsort(passage_indices, kind="stable"), np.bincount(passage_indices)
    offsets = np.cumsum(row_counts) - row_counts
    return [order[concatenate_ranges(offsets[batch], row_counts[batch])] for batch in batches]
