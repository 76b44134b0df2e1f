"""Training steps and predictions of a transformer in PyTorch. Import this only in the PyTorch process."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from foldwise.core.arrays import Array
from foldwise.core.errors import FoldwiseError
from foldwise.core.machine import Precision
from foldwise.core.state import State
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.deep.learner import Labels, Learner, Loss, restore_row_order
from foldwise.models.transformer.settings import EncoderSettings
from foldwise.models.transformer.token_batches import TokenBatch
from foldwise.models.transformer.torch.backbone import Backbone
from foldwise.models.transformer.torch.cuda_graphs import GraphedStep, to_device
from foldwise.models.transformer.torch.loading import DEVICE, release_memory
from foldwise.models.transformer.torch.losses import compute_instance_losses
from foldwise.models.transformer.torch.optimizer import Optimizer
from foldwise.models.transformer.torch.parameters import compute_rate_multipliers, prepare_stored_parameters
from foldwise.pretrained.checkpoints import resolve_checkpoint

Result = TypeVar("Result")
GPU_MICRO_BATCH_TOKEN_COUNT = 16_384
CPU_MICRO_BATCH_TOKEN_COUNT = 2048
PADDED_CPU_MICRO_BATCH_TOKEN_COUNT = 512  # a lower count per micro-batch reduces padding
MAX_QUEUED_STEP_COUNT = 2  # steps that the host may queue before it waits for the GPU


class TorchLearner(Learner):
    """A batch is computed in micro-batches that fit in memory, with gradient accumulation."""

    def __init__(self, recipe: EncoderSettings, shape: State, output_count: int, precision: Precision) -> None:
        self.recipe, self.shape = recipe, shape
        dropout = 0.0 if recipe.get_lora_rank() else recipe.dropout
        directory = resolve_checkpoint(recipe.name)
        self.backbone = Backbone(directory, recipe.depth, precision, dropout, recipe.is_quantized)
        # Seed after loading, which consumes random numbers only if the checkpoint is not cached yet.
        torch.manual_seed(recipe.get_initialization_seed())
        self.backbone_parameters = prepare_stored_parameters(self.backbone, recipe)
        self.head = self.build_head(output_count).to(DEVICE)
        self.stored_parameters = [*self.backbone_parameters, *self.head.parameters()]
        if DEVICE.type == "cuda":
            self.micro_batch_token_count = GPU_MICRO_BATCH_TOKEN_COUNT
        elif self.backbone.is_padding_free:
            self.micro_batch_token_count = CPU_MICRO_BATCH_TOKEN_COUNT
        else:
            self.micro_batch_token_count = PADDED_CPU_MICRO_BATCH_TOKEN_COUNT
        can_capture = self.backbone.is_padding_free and not (recipe.is_quantized or recipe.checkpointing)
        self.graphed_backward = GraphedStep(DEVICE, recipe.cuda_graphs and can_capture)

    def build_head(self, output_count: int) -> Any:
        return self.recipe.build_torch_head(self.backbone.model, output_count)

    def build_batch(self, rows: Sequences) -> TokenBatch:
        return self.recipe.build_torch_batch(rows, self.shape)

    def start_training(self, loss: Loss, base_logits: Array) -> None:
        self.head.start_training(loss, base_logits)
        multipliers = compute_rate_multipliers(self.backbone, self.backbone_parameters, self.recipe)
        multipliers |= dict.fromkeys(self.head.parameters(), 1.0) | {self.head.output.weight: self.recipe.head_speed}
        self.optimizer = Optimizer(multipliers, self.recipe, self.backbone.dtype)
        self.batch_loss, self.epoch_loss = torch.zeros((), device=DEVICE), torch.zeros((), device=DEVICE)
        self.step_count, self.queued_steps = 0, deque[Any]()
        if self.recipe.checkpointing:
            self.backbone.enable_checkpointing()
        torch.manual_seed(self.recipe.seed)

    def train_batch(self, rows: Sequences, labels: Labels, learning_rate: float) -> None:
        if not self.backbone.model.training:
            self.backbone.model.train()
        self._retry_on_out_of_memory(lambda: self._accumulate_gradients(rows, labels))
        self.optimizer.apply_gradients(learning_rate)
        self.epoch_loss += self.batch_loss
        self.step_count += 1
        if DEVICE.type == "cuda":  # bound the queue, so that the training loop measures GPU time
            self.queued_steps.append(torch.cuda.current_stream().record_event())
            if len(self.queued_steps) > MAX_QUEUED_STEP_COUNT:
                self.queued_steps.popleft().synchronize()

    def _accumulate_gradients(self, rows: Sequences, labels: Labels) -> None:
        self.batch_loss.zero_()
        min_grid_width = self.shape["width"] if self.graphed_backward.is_enabled else 0
        for row_indices in self.recipe.split_micro_batches(rows, self.shape["width"], self.micro_batch_token_count):
            batch, batch_labels = self.build_batch(rows[row_indices]), labels[row_indices]
            arrays = self.backbone.build_arrays(batch, min_grid_width) | {
                "y_true": batch_labels.y_true.astype(np.float32, copy=False),
                "row_ids": batch_labels.row_ids,
                "instance_weights": batch_labels.instance_weights / np.float32(len(rows)),
            }
            self.graphed_backward.run_step(self._backpropagate_loss, arrays)

    def _backpropagate_loss(self, inputs: dict[str, Tensor]) -> None:
        loss = self.head.compute_loss(self.backbone.compute_states(inputs)[0], inputs)
        self.optimizer.accumulate_gradients(loss)
        self.batch_loss += loss.detach()

    def get_epoch_loss(self) -> float:
        return float(self.epoch_loss) / self.step_count

    def end_epoch(self) -> None:
        self.epoch_loss.zero_()
        self.step_count = 0
        self.optimizer.assign_averages()

    def predict_logits(self, rows: Sequences) -> Array:
        if self.backbone.model.training:
            self.backbone.model.eval()
        with torch.no_grad():
            return self._retry_on_out_of_memory(lambda: self._predict_micro_batches(rows))

    def _predict_micro_batches(self, rows: Sequences) -> Array:
        batches = self.recipe.split_micro_batches(rows, self.shape["width"], self.micro_batch_token_count)
        logits = []
        for row_indices in batches:
            batch = self.build_batch(rows[row_indices])
            inputs = to_device(self.backbone.build_arrays(batch), DEVICE)
            logits.append(self.head(self.backbone.compute_states(inputs)[0], inputs))
        return restore_row_order([torch.cat(logits).cpu().numpy()], batches, self.recipe.count_instances(rows))

    def _retry_on_out_of_memory(self, compute: Callable[[], Result]) -> Result:
        """Call `compute`; on out-of-memory, drop the CUDA graphs, halve the micro-batches, then use checkpointing."""
        is_training = self.backbone.model.training
        while True:
            try:
                return compute()
            except torch.OutOfMemoryError as error:
                if self.graphed_backward.is_enabled:
                    self.graphed_backward.disable_graphs()
                elif self.micro_batch_token_count > self.shape["width"]:
                    self.micro_batch_token_count //= 2
                elif is_training and not self.backbone.uses_checkpointing:
                    self.backbone.enable_checkpointing()
                else:
                    raise FoldwiseError("one text does not fit in the GPU's memory; lower its max_tokens") from error
            if is_training:
                self.optimizer.clear_gradients()
            release_memory()

    def compute_loss(self, logits: Array, labels: Labels) -> float:
        tensors = map(torch.tensor, (logits, labels.y_true.astype(np.float32), labels.row_ids))
        return float(compute_instance_losses(self.head.loss, *tensors).sum()) / len(labels)

    def get_weights(self) -> list[Array]:
        dtype = getattr(torch, np.dtype(self.recipe.storage_dtype).name)
        return [parameter.detach().to(dtype, copy=True).cpu().numpy() for parameter in self.stored_parameters]

    def set_weights(self, weights: list[Array]) -> None:
        for parameter, value in zip(self.stored_parameters, weights, strict=True):
            parameter.data.copy_(torch.as_tensor(value, device=DEVICE))

    def describe_layers(self) -> list[list[Any]]:
        modules = [*self.backbone.model.named_children(), ("head", self.head)]
        return [[name, type(module).__name__, sum(map(Tensor.numel, module.parameters()))] for name, module in modules]
