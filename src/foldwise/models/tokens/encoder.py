"""A pretrained encoder, fine-tuned to label each token of a passage."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.machine import Precision
from foldwise.core.ragged import Instances, Ragged, Scores
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import TOKENS_PER_WORD
from foldwise.features.tokens.windows import CONTEXT_FRACTION, OverlappingWindows
from foldwise.models.base import FoldSize, Inputs, TrainingSet, declare_minimum
from foldwise.models.deep.learner import Learner
from foldwise.models.spans.batches import build_torch_windows, pack_keras_windows
from foldwise.models.tokens.batches import (
    build_token_instances,
    compute_logit_indices,
    compute_mean_window_lengths,
    deduplicate_passage_subwords,
    get_prompt_numbers,
    list_passage_rows,
    split_into_window_rows,
)
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.packing import split_by_token_count
from foldwise.models.transformer.token_batches import TokenBatch
from foldwise.tasks.tokens.base import TokenTask

if TYPE_CHECKING:
    import keras

DEFAULT_WINDOW_LENGTH = 384
PREDICTION_SUBWORD_COUNT = 1024
MAX_BATCH_SUBWORD_COUNT = 4096
MIN_PACKED_WIDTH = 64
FEW_PASSAGE_COUNT = 2000
DOUBLE_COST_LENGTH = 800  # the window length at which attention doubles the time per subword
UNLABELLED_ENTRY = -3  # replaces PROMPT_ENTRY in a training window without labels


@dataclass(kw_only=True)
class TokenEncoder(Encoder):
    """The rows of a batch that have the same windows are encoded once, and each reads the outputs of its prompt."""

    task_families = ("tokens",)
    unsupported_settings: ClassVar[tuple[str, ...]] = ("context_tokens", "prefix", "pooling", "thin", "average_folds")
    supports_numpy_inference: ClassVar[bool] = False

    head_speed: float = declare_minimum(1, 20.0)
    rows_per_passage: int = declare_minimum(1, 1)  # affects only the time estimate and the epoch count
    # The number of unlabelled windows that each epoch samples, as a fraction of the count of all windows.
    unlabelled_fraction: float = declare_minimum(0, 1.0)

    def build_input_feature(self) -> Feature:
        return OverlappingWindows(self.name, self.schema, (self.window or DEFAULT_WINDOW_LENGTH) - 2)

    def build_instances(self, rows: Sequences) -> Instances:
        return build_token_instances(rows)

    def infer_shape(self, rows: Sequences) -> State:
        prompt_count = int(get_prompt_numbers(rows).max()) + 1
        return super().infer_shape(rows) | {"prompt_count": prompt_count, "output_count": self.task.output_count}

    def _choose_window_length(self, rows: Sequences) -> int:
        length = max(MIN_PACKED_WIDTH, int(deduplicate_passage_subwords(rows)[0].lengths.max()) + 2)
        return min(length, self.window or DEFAULT_WINDOW_LENGTH)

    def get_epoch_count(self, row_count: int) -> int:
        """With `rows_per_passage` above 1, each prompt's output trains on fewer passages, and needs more epochs."""
        count, prompt_epochs = row_count / self.rows_per_passage, 2 * (self.rows_per_passage > 1)
        default = 1 if count > 60_000 else 3 if count > FEW_PASSAGE_COUNT else 4 + prompt_epochs if count > 150 else 8
        return self.epochs or (10 if self.patience else default)

    @property
    def supports_sampling(self) -> bool:  # type: ignore[override]
        """False if rows share passages, because a sample of the rows would still cover most passages."""
        return self.rows_per_passage == 1

    def get_min_epoch_count(self, row_count: int) -> int:
        """One epoch over at most FEW_PASSAGE_COUNT passages has too few steps to learn rare labels."""
        return 1 if row_count / self.rows_per_passage > FEW_PASSAGE_COUNT else 3

    def get_batch_size(self, row_count: int) -> int:
        """Return the number of distinct windows per batch. `row_count` is the number of distinct windows."""
        return self.batch_size or min(max(row_count // 200, 3), 64)

    def estimate_seconds(self, size: FoldSize) -> float:
        """Estimate the seconds per fold, assuming equal counts of labelled and sampled unlabelled windows per epoch."""
        row_count, length = self._count_training_rows(size), TOKENS_PER_WORD * size.words_per_row
        window_count = math.ceil(length / (self.window or DEFAULT_WINDOW_LENGTH))
        window_length = 2 + length / window_count * (1 + 2 * CONTEXT_FRACTION * (window_count > 1))
        trained_fraction = min(2 * self.unlabelled_fraction, 1)
        windows = replace(
            size,
            row_count=math.ceil(trained_fraction * window_count * row_count / self.rows_per_passage),
            predicted_row_count=window_count * size.predicted_row_count // self.rows_per_passage,
            tokens_per_row=window_length * (1 + window_length / DOUBLE_COST_LENGTH),
        )
        return Encoder.estimate_seconds(replace(self, epochs=self.get_epoch_count(row_count), max_rows=None), windows)

    def _train_network(self, training: TrainingSet) -> State:
        """Train with one row per window, so that windows are shuffled and sampled independently of their passage."""
        assert isinstance(self.task, TokenTask)
        self.epochs = self.get_epoch_count(len(training.target))
        windows, rows = split_into_window_rows(training.inputs[0])
        target = self.task.crop_target(training.target[rows], build_token_instances(windows))
        windows.ids[windows.offsets[:-1][target.values == ""], 1] = UNLABELLED_ENTRY
        inputs = (windows, *training.inputs[1:])
        state = super()._train_network(TrainingSet(inputs, target, training.weights[rows], training.metric))
        return state | {"odds_factor": training.metric.beta**2}

    def split_training_batches(self, rows: Sequences, rng: np.random.Generator) -> list[Array]:
        """Return batches of row indices, grouped by window length because packing cannot fill long windows' padding."""
        windows, window_indices = deduplicate_passage_subwords(rows)
        is_labelled = np.bincount(window_indices, rows.ids[rows.offsets[:-1], 1] != UNLABELLED_ENTRY) > 0
        unlabelled = rng.permutation(np.flatnonzero(~is_labelled))[: int(self.unlabelled_fraction * len(windows)) + 1]
        sampled, lengths = np.concatenate([np.flatnonzero(is_labelled), unlabelled]), windows.lengths
        subword_count = self.get_batch_size(len(sampled)) * lengths.mean()
        subword_count = subword_count if self.batch_size else min(subword_count, MAX_BATCH_SUBWORD_COUNT)
        keys = lengths[sampled].clip(MIN_PACKED_WIDTH) * rng.uniform(0.8, 1.2, len(sampled))
        batches = split_by_token_count(sampled[np.argsort(keys)], lengths, int(subword_count))
        return list_passage_rows(window_indices, [batches[index] for index in rng.permutation(len(batches))])

    def split_prediction_batches(self, rows: Sequences, shape: State) -> list[Array]:
        subword_count = PREDICTION_SUBWORD_COUNT * (32 if shape.get("in_torch") else 1)
        return self.split_micro_batches(rows, shape["width"], subword_count)

    def split_micro_batches(self, rows: Sequences, width: int, token_count: int) -> list[Array]:
        passages, passage_indices = deduplicate_passage_subwords(rows)
        order = np.argsort(compute_mean_window_lengths(passages), kind="stable")
        return list_passage_rows(passage_indices, split_by_token_count(order, passages.lengths, token_count))

    def build_learner(self, rows: Sequences, shape: State, output_count: int, precision: Precision) -> Learner:
        return super().build_learner(rows, shape, output_count * shape["prompt_count"], precision)

    def build_network(self, rows: Sequences, shape: State, output_count: int) -> "keras.Model":
        from foldwise.models.tokens.graph import build_token_encoder

        return build_token_encoder(self, output_count, shape["output_count"])

    def build_inputs(self, batch: Sequences, shape: State) -> tuple[Array, ...]:
        passages, passage_indices = deduplicate_passage_subwords(batch)
        packed, cells = pack_keras_windows(passages, MIN_PACKED_WIDTH)
        packed.positions[:, 1] = MIN_PACKED_WIDTH  # keeps SEP's position independent of the batch's width
        return *packed[:4], compute_logit_indices(batch, passages.offsets[passage_indices], cells, shape).astype(
            np.int32
        )

    def build_torch_head(self, backbone: Any, output_count: int) -> Any:
        from foldwise.models.transformer.torch.heads import TokenHead

        return TokenHead(backbone.config.hidden_size, output_count)

    def build_torch_batch(self, rows: Sequences, shape: State) -> TokenBatch:
        passages, passage_indices = deduplicate_passage_subwords(rows)
        windows, cells = build_torch_windows(passages)
        return TokenBatch(
            windows, {"logit_indices": compute_logit_indices(rows, passages.offsets[passage_indices], cells, shape)}
        )

    def _predict(self, inputs: Inputs) -> Scores:
        """Multiply the odds by "odds_factor", beta squared, which is the weight of a false negative in F-beta.

        A fine-tuned encoder is overconfident, so its false negatives would otherwise be below every threshold.
        """
        scores, factor = super()._predict(inputs), self.state["odds_factor"]
        assert isinstance(self.task, TokenTask)
        assert isinstance(scores, Ragged)
        totals = np.minimum(scores.values[:, :-1].sum(axis=1, keepdims=True), 1)
        values = np.minimum(scores.values * factor / (1 + (factor - 1) * totals), 1)
        return self.task.prune_scores(Ragged(values, scores.instances))
