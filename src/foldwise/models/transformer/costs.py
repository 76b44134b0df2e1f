"""Time and memory estimates for transformers, from a checkpoint's config and a hardware description."""

import math
from dataclasses import dataclass
from functools import cached_property

from foldwise.core.hardware import GpuProfile, Hardware
from foldwise.models.transformer.engines import Engine, get_engine_backend, predict_engine
from foldwise.pretrained.checkpoints import count_used_layers, load_config
from foldwise.pretrained.config import Config, check_architecture_supported, count_layer_parameters, is_decoder

# Inference seconds per token by engine, on the reference CPU core, for MiniLM (6 layers, hidden size 384).
CPU_SECONDS_PER_TOKEN = {"keras": 7.5e-5, "torch": 1e-4}
MINILM_LAYER_PARAMETER_COUNT = 12 * 384**2
OPTIMIZER_COST_IN_TOKENS = 100_000  # the time of an epoch's optimizer steps, in forward-pass tokens
TRAINING_COST_FACTOR = 2.6  # a training step's time, in forward passes

# The GPU constants below are mostly assumed. Estimates combine them with a GPU's measured FLOPS and bandwidth.
GPU_MATMUL_EFFICIENCY = 0.6
ACTIVATION_TRAFFIC_BYTES = 150  # per token, layer and hidden unit, in a forward pass
OPTIMIZER_TRAFFIC_BYTES = 70  # per trained parameter and step
LAUNCH_SECONDS_PER_LAYER = 2e-3  # host time per step and layer, a lower bound on the step time
GRAPH_STEP_SECONDS = 3e-3  # replaces that bound with CUDA graphs; MiniLM's whole step on an H200
GPU_STARTUP_SECONDS = 3
ACTIVATION_BYTES = 40  # stored for the backward pass, per token, layer and hidden unit


@dataclass(frozen=True)
class CostModel:
    """Estimates time and memory for the lowest `depth` layers of the checkpoint `name`, without its weights."""

    name: str
    depth: int | None
    requested_engine: Engine
    hardware: Hardware
    trained_fraction: float = 1.0  # the trained fraction of the layers' parameters; below 1 with LoRA
    cuda_graphs: bool = False

    @cached_property
    def config(self) -> Config:
        check_architecture_supported(self.name, config := load_config(self.name))
        return config

    @cached_property
    def layer_count(self) -> int:
        return count_used_layers(self.name, self.depth)

    @property
    def parameter_count(self) -> int:
        """The parameter count of the used layers, without the embeddings."""
        return count_layer_parameters(self.config) * self.layer_count

    @cached_property
    def engine(self) -> str:
        return predict_engine(self.name, self.requested_engine, self.hardware)

    @cached_property
    def gpu(self) -> GpuProfile | None:
        return self.hardware.find_gpu("torch") if self.engine == "torch" else None

    def estimate_inference_seconds(self, token_count: float) -> float:
        if self.gpu:
            compute_seconds = 2 * self.parameter_count / (GPU_MATMUL_EFFICIENCY * self.gpu.matmul_flops)
            traffic_bytes = ACTIVATION_TRAFFIC_BYTES * self.config["hidden_size"] * self.layer_count
            return float(token_count * (compute_seconds + traffic_bytes / self.gpu.memory_bandwidth))
        # The exponent is below 1 because wide layers use a core more efficiently.
        size_ratio = (
            (count_layer_parameters(self.config) / MINILM_LAYER_PARAMETER_COUNT) ** 0.925 * self.layer_count / 6
        )
        return float(token_count * CPU_SECONDS_PER_TOKEN[self.engine] * size_ratio * self._time_ratio)

    def estimate_epoch_seconds(self, token_count: float, row_count: int, batch_size: int) -> float:
        seconds = TRAINING_COST_FACTOR * self.estimate_inference_seconds(token_count)
        if self.gpu:
            traffic_bytes = OPTIMIZER_TRAFFIC_BYTES * self.trained_fraction * self.parameter_count
            step_count = row_count / batch_size
            device_seconds = seconds + step_count * traffic_bytes / self.gpu.memory_bandwidth
            launch_seconds = GRAPH_STEP_SECONDS if self.cuda_graphs else LAUNCH_SECONDS_PER_LAYER * self.layer_count
            return max(device_seconds, step_count * launch_seconds)
        # The optimizer always computes in float32, so its time grows only as the square root of `_time_ratio`.
        optimizer_token_count = min(OPTIMIZER_COST_IN_TOKENS, 40 * row_count) / math.sqrt(self._time_ratio)
        return seconds + self.estimate_inference_seconds(optimizer_token_count)

    def estimate_startup_seconds(self) -> float:
        """Return the seconds per fit to build or copy the network and to store its weights."""
        if self.gpu:
            return GPU_STARTUP_SECONDS + 2e-8 * self.trained_fraction * self.parameter_count
        return 5 + self.layer_count

    def estimate_training_bytes(self, window_length: int, is_quantized: bool = False) -> float:
        """Return the minimum device memory: the weights, the optimizer's state and one checkpointed window."""
        hidden_size = self.config["hidden_size"]
        weight_bytes = 2 if is_decoder(self.config) else 4
        embedding_bytes = weight_bytes * hidden_size * self.config.get("vocab_size", 0)
        loaded_count = count_layer_parameters(self.config) * self.config["num_hidden_layers"]
        loaded_bytes = (0.57 if is_quantized else weight_bytes) * loaded_count + embedding_bytes
        activation_bytes = window_length * hidden_size * (4 * self.layer_count + 2 * ACTIVATION_BYTES)
        return float(1e9 + loaded_bytes + 18 * self.trained_fraction * self.parameter_count + activation_bytes)

    @property
    def _time_ratio(self) -> float:
        return self.hardware.get_time_ratio(get_engine_backend(self.engine))
