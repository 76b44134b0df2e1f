"""A frozen BERT-style encoder with dynamic int8 quantization, in ONNX Runtime."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from foldwise.core.arrays import Array
from foldwise.models.transformer.numpy_encoder import Block, NumpyEncoder, WeightAndBias
from foldwise.models.transformer.packing import PackedBatch

MAX_QUANTIZED_WEIGHT = 64  # not 127: without VNNI, a CPU adds two products in 16 bits, which would overflow
MAX_QUANTIZED_INPUT = 127
ZERO_POINT = np.uint8(128)
INPUT_TYPES = {"embeddings": TensorProto.FLOAT, "mask": TensorProto.INT32, "pooling": TensorProto.FLOAT}
OPSET_VERSIONS = {"": 18, "com.microsoft": 1}


def build_int8_forward(encoder: NumpyEncoder, layers: Sequence[int]) -> Callable[[PackedBatch], Array]:
    """Return a thread-safe function from a batch with one window per row to its pooled states after `layers`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # ONNX Runtime would fuse each residual sum with its layer norm, and the fused operator is slower.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = _GraphBuilder(encoder).build_model(layers)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def compute_pooled_states(batch: PackedBatch) -> Array:
        inputs = {"embeddings": encoder.embed_tokens(batch), "mask": (batch.windows != 0).astype(np.int32)}
        return np.hstack(session.run(None, inputs | {"pooling": batch.pooling.reshape(len(batch.pooling), -1)}))

    return compute_pooled_states


class _GraphBuilder:
    """Builds the ONNX graph. Methods take and return the names of graph values.

    Hidden states have shape (token_count, hidden_size), except within attention.
    """

    def __init__(self, encoder: NumpyEncoder) -> None:
        self.encoder = encoder
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def build_model(self, layers: Sequence[int]) -> bytes:
        states = [self._add_layer_norm(self._add_node("Flatten", "embeddings", axis=2), self.encoder.embedding_norm)]
        for block in self.encoder.blocks[: max(layers)]:
            states.append(self._add_block(states[-1], block))
        inputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in INPUT_TYPES.items()]
        # Pooling is part of the graph, because NumPy's BLAS threads would busy-wait and slow the encoding threads.
        pooled_states = (self._add_node("MatMul", "pooling", states[layer]) for layer in layers)
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in pooled_states]
        graph = helper.make_graph(self.nodes, "encoder", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSET_VERSIONS.items()]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString())

    def _add_block(self, states: str, block: Block) -> str:
        def add_residual(states: str, source: str, linear: WeightAndBias, norm: WeightAndBias) -> str:
            update = self._add_node("Add", self._add_quantized_matmul(source, linear[0]), linear[1])
            return self._add_layer_norm(self._add_node("Add", states, update), norm)

        context = self._add_attention(states, block)
        states = add_residual(states, context, block["attention_output"], block["attention_norm"])
        kernel, bias = block["intermediate"]
        intermediate = self._add_node("com.microsoft.BiasGelu", self._add_smoothed_matmul(states, kernel), bias)
        return add_residual(states, intermediate, block["output"], block["output_norm"])

    def _add_attention(self, states: str, block: Block) -> str:
        kernels, biases = zip(block["query"], block["key"], block["value"], strict=True)
        fused, shape = self._add_smoothed_matmul(states, np.hstack(kernels)), self._add_node("Shape", "embeddings")
        bounds = np.arange(4)[:, None] * len(biases[0])
        projections = [self._add_node("Slice", fused, *bounds[index : index + 2], np.array([1])) for index in range(3)]
        context = self._add_node(
            "com.microsoft.MultiHeadAttention",
            *(self._add_node("Reshape", projection, shape) for projection in projections),
            np.hstack(biases),
            "mask",
            num_heads=self.encoder.config["num_attention_heads"],
        )
        return self._add_node("Flatten", context, axis=2)

    def _add_smoothed_matmul(self, values: str, kernel: Array) -> str:
        """Add `values @ kernel`, with each input channel rescaled by the norm of its `kernel` row.

        Outlier channels with near-zero weights would otherwise determine the quantization scale.
        """
        norms = np.linalg.norm(kernel, axis=1) + np.float32(1e-6)
        return self._add_quantized_matmul(self._add_node("Mul", values, norms), kernel / norms[:, None])

    def _add_quantized_matmul(self, values: str, kernel: Array) -> str:
        """Add an int8 `values @ kernel`. Quantization scales are per token, so results do not depend on the batch."""
        weight_scales = np.abs(kernel).max(axis=0) / MAX_QUANTIZED_WEIGHT + np.float32(1e-12)
        weights = np.round(kernel / weight_scales).astype(np.int8)
        maxima = self._add_node("ReduceMax", self._add_node("Abs", values), np.array([1]))
        scales = self._add_node("Div", maxima, np.float32(MAX_QUANTIZED_INPUT))
        flat_scales = self._add_node("Reshape", scales, np.array([-1]))
        zero_points = self._add_node("Expand", ZERO_POINT, self._add_node("Shape", flat_scales))
        quantized = self._add_node("QuantizeLinear", values, flat_scales, zero_points, axis=0)
        operands = (quantized, weights, np.float32(1), weight_scales, ZERO_POINT)
        return self._add_node("Mul", self._add_node("com.microsoft.MatMulIntegerToFloat", *operands), scales)

    def _add_layer_norm(self, values: str, norm: WeightAndBias) -> str:
        return self._add_node("LayerNormalization", values, *norm, epsilon=self.encoder.epsilon)

    def _add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        domain, _, operator_type = operator.rpartition(".")
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output_name = f"value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator_type, input_names, [output_name], domain=domain, **attributes))
        return output_name

    def _add_constant(self, value: Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
