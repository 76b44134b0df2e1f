"""Keras's recurrent layers, with a faster CPU implementation that uses the same weights."""

from typing import Any

from foldwise.models.deep.keras_backend import is_gpu_available, keras, scan_time_steps
from foldwise.models.networks.layers import Tensor

ops = keras.ops


class Recurrent(keras.layers.Layer):
    """An LSTM, GRU or simple ReLU layer over right-padded rows, in one direction or both.

    On a GPU, the Keras layer runs, which uses cuDNN. On a CPU, all steps' inputs are projected in one matrix
    product, and padding stays at the end of each row in both directions, so the loop needs no mask.
    """

    def __init__(self, cell: str, units: int, returns_sequences: bool, is_bidirectional: bool, **options: Any) -> None:
        super().__init__(**options)
        self.units, self.returns_sequences = units, returns_sequences
        layer_class = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU, "simple": keras.layers.SimpleRNN}[cell]
        activation = "relu" if cell == "simple" else "tanh"
        self.step_function = {"lstm": _compute_lstm_step, "gru": _compute_gru_step, "simple": _compute_simple_step}[
            cell
        ]
        self.directions = [
            layer_class(units, activation=activation, return_sequences=True) for _ in range(1 + is_bidirectional)
        ]
        for layer in self.directions:
            layer.supports_masking = True  # Keras 3.16 sets this to False, and then warns about the mask

    def build(self, shape: tuple[int, ...]) -> None:
        for layer in self.directions:
            layer.build(shape)

    def call(self, x: Tensor, mask: Tensor = None) -> Tensor:
        batch_size, length = ops.shape(x)[:2]
        last_steps = ops.sum(ops.cast(mask, "int32"), axis=1, keepdims=True) - 1
        row_starts = ops.arange(batch_size, dtype="int32")[:, None] * length
        reversed_indices = row_starts + (last_steps - ops.arange(length, dtype="int32")) % length
        outputs = []
        for is_backward, layer in enumerate(self.directions):
            layer_input = _gather_steps(x, reversed_indices) if is_backward else x
            states = layer(layer_input, mask=mask) if is_gpu_available() else self._run_on_cpu(layer.cell, layer_input)
            if not self.returns_sequences:
                states = _gather_steps(states, row_starts + last_steps)[:, 0]
            elif is_backward:
                states = _gather_steps(states, reversed_indices)
            outputs.append(states)
        return ops.concatenate(outputs, axis=-1)

    def _run_on_cpu(self, cell: Any, x: Tensor) -> Tensor:
        kernel, recurrent, bias = (ops.cast(w, x.dtype) for w in (cell.kernel, cell.recurrent_kernel, cell.bias))
        biases = ops.unstack(bias) if len(bias.shape) == 2 else [bias]
        batch_size, length = ops.shape(x)[:2]
        flat = ops.matmul(ops.reshape(ops.swapaxes(x, 0, 1), (-1, x.shape[-1])), kernel) + biases[0]

        def advance_state(state: list[Tensor], projected: Tensor) -> tuple[list[Tensor], Tensor]:
            recurrent_input = ops.matmul(state[0], recurrent)
            state = self.step_function(projected, recurrent_input + biases[1] if biases[1:] else recurrent_input, state)
            return state, state[0]

        initial_state = [ops.zeros((batch_size, self.units), x.dtype)] * (
            2 if self.step_function is _compute_lstm_step else 1
        )
        return ops.swapaxes(
            scan_time_steps(advance_state, initial_state, ops.reshape(flat, (length, batch_size, kernel.shape[1]))),
            0,
            1,
        )

    def compute_mask(self, x: Tensor, mask: Tensor = None) -> Tensor:
        return mask if self.returns_sequences else None

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[: 2 if self.returns_sequences else 1], self.units * len(self.directions))


def _gather_steps(x: Tensor, indices: Tensor) -> Tensor:
    return ops.take(ops.reshape(x, (-1, x.shape[-1])), indices, axis=0)


def _compute_lstm_step(projected: Tensor, recurrent_input: Tensor, state: list[Tensor]) -> list[Tensor]:
    input_gate, forget_gate, candidate, output_gate = ops.split(projected + recurrent_input, 4, axis=1)
    cell_state = ops.sigmoid(forget_gate) * state[1] + ops.sigmoid(input_gate) * ops.tanh(candidate)
    return [ops.sigmoid(output_gate) * ops.tanh(cell_state), cell_state]


def _compute_gru_step(projected: Tensor, recurrent_input: Tensor, state: list[Tensor]) -> list[Tensor]:
    inputs, hidden = ops.split(projected, 3, axis=1), ops.split(recurrent_input, 3, axis=1)
    candidate = ops.tanh(inputs[2] + ops.sigmoid(inputs[1] + hidden[1]) * hidden[2])
    return [candidate + ops.sigmoid(inputs[0] + hidden[0]) * (state[0] - candidate)]


def _compute_simple_step(projected: Tensor, recurrent_input: Tensor, state: list[Tensor]) -> list[Tensor]:
    return [ops.relu(projected + recurrent_input)]
