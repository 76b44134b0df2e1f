"""A pretrained encoder, fine-tuned on each fold."""

import uuid
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.machine import Precision
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.base import FoldSize, TrainingSet
from foldwise.models.deep.estimator import DeepModel
from foldwise.models.deep.learner import Learner
from foldwise.models.deep.loop import get_saved_weights
from foldwise.models.transformer.costs import CostModel
from foldwise.models.transformer.engines import (
    ENGINE_LIBRARIES,
    Engine,
    get_engine_backend,
    predict_engine,
    resolve_engine,
)
from foldwise.models.transformer.masked_lm import MaskedLmWeights
from foldwise.models.transformer.numpy_encoder import NumpyEncoder, is_small_batch
from foldwise.models.transformer.packing import (
    PackedBatch,
    choose_window_length,
    pack_sequences,
    split_by_token_count,
    split_sequential_batches,
)
from foldwise.models.transformer.settings import EncoderSettings
from foldwise.models.transformer.token_batches import TokenBatch, build_text_batch
from foldwise.models.transformer.torch_calls import predict_in_torch_processes, train_in_torch_process
from foldwise.pretrained.checkpoints import load_config, resolve_checkpoint
from foldwise.pretrained.config import get_context_length, is_decoder, require_transformers
from foldwise.tasks.base import Task

if TYPE_CHECKING:
    import keras

MAX_SHALLOW_DEPTH = 4
PREDICTION_BATCH_TOKEN_COUNT = 200_000  # PyTorch splits a batch into micro-batches that suit the device
MLM_SETTINGS = ("name", "depth", "frozen_layers", "train_embeddings", "precision")
TORCH_ONLY_SETTINGS = (
    "layer_decay",
    "checkpointing",
    "dropout",
    "train_embeddings",
    "pooling",
    "mlm_epochs",
    "average_folds",
)


@dataclass(kw_only=True)
class Encoder(EncoderSettings, DeepModel):
    """A pretrained encoder, fine-tuned."""

    category = "fine_tuned"
    storage_dtype: ClassVar[type] = np.float16
    inference_precision: ClassVar[Precision] = "auto"
    unsupported_settings: ClassVar[tuple[str, ...]] = ()
    supports_numpy_inference: ClassVar[bool] = True  # whether the model supports `compute_numpy_logits`

    def get_input_features(self) -> tuple[Feature, ...]:
        if not self.mlm_epochs:
            return (self.build_input_feature(),)
        recipe = Encoder(engine="torch", epochs=self.mlm_epochs, **{name: getattr(self, name) for name in MLM_SETTINGS})
        return self.build_input_feature(), MaskedLmWeights(self.build_token_feature(self.schema.texts), recipe)

    def build_input_feature(self) -> Feature:
        """Return the feature that tokenizes the rows."""
        return self.build_token_feature(self.schema.texts, self.schema.categories)

    def validate_settings(self, task: Task) -> None:
        super().validate_settings(task)
        for setting in self._find_changed_settings(self.unsupported_settings):
            raise UsageError(f"it does not support {setting}. Remove the setting.")
        for setting in self._find_changed_settings(TORCH_ONLY_SETTINGS):
            if self.engine == "keras":
                raise UsageError(f"{setting} needs engine=torch.")
            require_transformers(self.name, f"is to train with {setting}")
        if self.train_embeddings and self.frozen_layers:
            raise UsageError(
                f"frozen_layers={self.frozen_layers} also freezes the embeddings. Remove train_embeddings."
            )
        self.validate_backbone()
        self._resolve_engine()

    def validate_backbone(self) -> None:
        if is_decoder(load_config(self.name)):
            raise UsageError(f"name={self.name} is a decoder language model. Use the model llm or frozen.")

    def _find_changed_settings(self, names: tuple[str, ...]) -> list[str]:
        """Return `name=value` for each setting in `names` that is neither empty nor its default."""
        values = {name: getattr(self, name) for name in names}
        return [f"{name}={value}" for name, value in values.items() if value not in (getattr(type(self), name), "")]

    @property
    def _requested_engine(self) -> Engine:
        return "torch" if self._find_changed_settings(TORCH_ONLY_SETTINGS) else self.engine

    def _resolve_engine(self) -> str:
        return resolve_engine(self.name, self._requested_engine)

    @property
    def libraries(self) -> tuple[str, ...]:  # type: ignore[override]
        return ENGINE_LIBRARIES[self._resolve_engine()]

    def get_backend(self) -> str:
        return get_engine_backend(predict_engine(self.name, self._requested_engine))

    def estimate_seconds(self, size: FoldSize) -> float:
        costs, row_count, tokens_per_row = (
            self._build_cost_model(size),
            self._count_training_rows(size),
            size.tokens_per_row,
        )
        token_count = row_count * min(tokens_per_row, 0.85 * self.thin if self.thin else tokens_per_row)
        epoch_seconds = costs.estimate_epoch_seconds(token_count, row_count, self.get_batch_size(row_count))
        prediction_seconds = costs.estimate_inference_seconds(size.predicted_row_count * tokens_per_row)
        return costs.estimate_startup_seconds() + self.get_epoch_count(row_count) * epoch_seconds + prediction_seconds

    def estimate_memory(self, size: FoldSize) -> float:
        """Return the host bytes of the library, and of the weights with their gradients and optimizer states."""
        costs = self._build_cost_model(size)
        trained_count = costs.trained_fraction * costs.parameter_count
        if costs.gpu:  # the host holds only stored weights
            return 3e9 + 8 * trained_count
        return 1e9 + 32 * trained_count + 4 * (costs.parameter_count - trained_count)

    def estimate_gpu_memory(self, size: FoldSize) -> float:
        return self._build_cost_model(size).estimate_training_bytes(self.max_tokens, self.is_quantized)

    def _build_cost_model(self, size: FoldSize) -> CostModel:
        lora_fraction = 1.5 * self.get_lora_rank() / load_config(self.name).get("hidden_size", 1)
        return CostModel(
            self.name, self.depth, self._requested_engine, size.hardware, lora_fraction or 1, self.cuda_graphs
        )

    def get_epoch_count(self, row_count: int) -> int:
        return self.epochs or (10 if self.patience else 1 if row_count > 60_000 else 2 if row_count > 3000 else 4)

    def get_learning_rate(self) -> float:
        """Return `learning_rate`, or a default that is lower for wider and deeper models, which diverge sooner."""
        if self.learning_rate is not None:
            return self.learning_rate
        hidden_size = load_config(self.name)["hidden_size"]
        learning_rate = 1.5e-4 if hidden_size <= 512 else 5e-5 if hidden_size <= 768 else 2e-5
        return 2 * learning_rate if self.depth and self.depth <= MAX_SHALLOW_DEPTH else learning_rate

    def infer_shape(self, rows: Sequences) -> State:
        width = min(self._choose_window_length(rows), get_context_length(load_config(self.name)))
        return {"width": width, "in_torch": self._resolve_engine() == "torch"}

    def _choose_window_length(self, rows: Sequences) -> int:
        return self.window or choose_window_length(rows)

    def build_learner(self, rows: Sequences, shape: State, output_count: int, precision: Precision) -> Learner:
        if not shape.get("in_torch"):
            return super().build_learner(rows, shape, output_count, precision)
        from foldwise.models.transformer.torch.learner import TorchLearner

        return TorchLearner(self, shape, output_count, precision)

    def split_training_batches(self, rows: Sequences, rng: np.random.Generator) -> list[Array]:
        order, lengths = rng.permutation(len(rows)), rows.lengths
        if self.thin:
            is_kept = rng.random(len(rows)) < self.thin / lengths[order]
            order = order[is_kept] if is_kept.any() else order
        return split_by_token_count(order, lengths, int(self.get_batch_size(len(order)) * lengths[order].mean()))

    def split_prediction_batches(self, rows: Sequences, shape: State) -> list[Array]:
        if shape.get("in_torch"):
            return self.split_micro_batches(rows, shape["width"], PREDICTION_BATCH_TOKEN_COUNT)
        return split_sequential_batches(rows.lengths)

    def build_network(self, rows: Sequences, shape: State, output_count: int) -> "keras.Model":
        from foldwise.models.transformer.keras.networks import build_encoder

        return build_encoder(self, shape["width"], output_count)

    def get_graph_settings(self) -> object:
        return replace(self, seed=0), load_config(self.name)

    def build_inputs(self, batch: Sequences, shape: State) -> tuple[Array, ...]:
        return pack_sequences(batch, shape["width"], add_special_tokens=False)

    def compute_numpy_logits(self, weights: list[Array], batch: PackedBatch) -> Array:
        """Return the logits of the network from `build_network`, computed in NumPy without building that network."""
        return NumpyEncoder.from_pretrained(self.name).compute_logits(self, weights, batch)

    def build_torch_head(self, backbone: Any, output_count: int) -> Any:
        from foldwise.models.transformer.torch.heads import TextHead

        uses_attention = self.pooling == "attention"
        return TextHead(backbone.config.hidden_size, output_count, uses_attention, is_decoder(load_config(self.name)))

    def build_torch_batch(self, rows: Sequences, shape: State) -> TokenBatch:
        return build_text_batch(rows, shape["width"], self.pooling)

    def _train_network(self, training: TrainingSet) -> State:
        for attribute in ("_fit_id", "_float32_weights"):  # cached by an earlier fit
            vars(self).pop(attribute, None)
        if self._resolve_engine() == "keras":
            return super()._train_network(training)
        initial_weights = get_saved_weights(training.inputs[1].state) if self.mlm_epochs else []
        training = replace(training, inputs=training.inputs[:1])
        return train_in_torch_process(self._copy_for_torch_process({}), self._fit_id, training, initial_weights)

    def _predict_logits(self, rows: Sequences) -> Array:
        shape = self.state["shape"]
        if shape.get("in_torch"):
            require_transformers(self.name, "was fine-tuned with engine=torch")
            return predict_in_torch_processes(self._copy_for_torch_process(self.state), self._fit_id, rows)
        if self.supports_numpy_inference and is_small_batch(rows):
            return self.compute_numpy_logits(self._float32_weights, PackedBatch(*self.build_inputs(rows, shape)))
        return super()._predict_logits(rows)

    @cached_property
    def _fit_id(self) -> str:
        return uuid.uuid4().hex

    @cached_property
    def _float32_weights(self) -> list[Array]:
        return [weight.astype(np.float32) for weight in get_saved_weights(self.state)]

    def _copy_for_torch_process(self, state: State) -> Self:
        """Return a copy with `state` and an absolute `name`, as the PyTorch process may resolve paths differently."""
        directory = resolve_checkpoint(self.name).resolve()
        return replace(self, name=str(directory), engine="torch").restore_fit(state, self.task)
