"""The layers above a PyTorch backbone, each with its loss. Import this only in the PyTorch process."""

import torch
from torch import Tensor
from torch.nn import functional

from foldwise.core.arrays import Array
from foldwise.models.deep.learner import Loss
from foldwise.models.transformer.packing import LENGTH_BUCKET_COUNT
from foldwise.models.transformer.settings import MASKED_LOGIT, PHRASE_HIDDEN_SIZE, TOKEN_BASE_LOGIT
from foldwise.models.transformer.torch.losses import compute_instance_losses, compute_segment_log_softmax

Inputs = dict[str, Tensor]


class Head(torch.nn.Module):
    """`forward(hidden_states, inputs)` maps (token_count, hidden_size) to (instance_count, output_count) logits.

    `inputs` holds a batch's `head_inputs`, and during training also `y_true`, `row_ids` and `instance_weights`. Each
    tensor may end in zero padding. Neither `forward` nor `compute_loss` may synchronize with the device.
    """

    output: torch.nn.Linear

    def start_training(self, loss: Loss, base_logits: Array) -> None:
        self.loss = loss
        self.output.bias.data.copy_(torch.as_tensor(base_logits))

    def compute_loss(self, hidden_states: Tensor, inputs: Inputs) -> Tensor:
        """Return a micro-batch's contribution to the mean loss per row. Override this for another objective."""
        losses = compute_instance_losses(self.loss, self(hidden_states, inputs), inputs["y_true"], inputs["row_ids"])
        return (losses * inputs["instance_weights"]).sum()


def pool_tokens(hidden_states: Tensor, inputs: Inputs, vector_count: int = 1, weights: Tensor | None = None) -> Tensor:
    """Return each instance's `vector_count` weighted token sums, concatenated. See `build_pooling`."""
    instance_count = len(inputs["instance_mask"])
    weights = inputs["pooling_weights"] if weights is None else weights
    weighted_states = hidden_states.index_select(0, inputs["pooled_tokens"]) * weights[:, None]
    sums = hidden_states.new_zeros(instance_count * vector_count, hidden_states.shape[1])
    return sums.index_add(0, inputs["pooled_vectors"], weighted_states).view(instance_count, -1)


def _build_output_layer(input_size: int, output_count: int, weight_scale: float = 0.02) -> torch.nn.Linear:
    layer = torch.nn.Linear(input_size, output_count)
    torch.nn.init.normal_(layer.weight, std=weight_scale)
    return layer


class TextHead(Head):
    """Logits from a text's pooled hidden state."""

    def __init__(self, hidden_size: int, output_count: int, uses_attention: bool, is_decoder: bool = False) -> None:
        super().__init__()
        self.is_decoder = is_decoder
        # A zero `attention_query` makes attention pooling equal to mean pooling at the start of training.
        self.attention_query = torch.nn.Parameter(torch.zeros(hidden_size)) if uses_attention else None
        self.output = _build_output_layer(hidden_size, output_count, 0.002 if is_decoder else 0.02)

    def forward(self, hidden_states: Tensor, inputs: Inputs) -> Tensor:
        if self.is_decoder:  # the scale of a decoder's final norm differs a hundredfold between model families
            hidden_states = functional.rms_norm(hidden_states, hidden_states.shape[1:])
        if self.attention_query is None:
            return self.output(pool_tokens(hidden_states, inputs))
        scores = (hidden_states @ self.attention_query).index_select(0, inputs["pooled_tokens"])
        scores = scores.masked_fill(inputs["pooling_weights"] == 0, -torch.inf)
        weights = compute_segment_log_softmax(scores[:, None], inputs["pooled_vectors"], len(inputs["instance_mask"]))
        return self.output(pool_tokens(hidden_states, inputs, weights=weights.exp().squeeze(1)))


class PhraseHead(Head):
    """Logits from a phrase's mean, first and last hidden state, and its length."""

    def __init__(self, hidden_size: int, output_count: int) -> None:
        super().__init__()
        self.hidden = torch.nn.Linear(3 * hidden_size + LENGTH_BUCKET_COUNT, PHRASE_HIDDEN_SIZE)
        torch.nn.init.xavier_uniform_(self.hidden.weight)
        self.output = _build_output_layer(PHRASE_HIDDEN_SIZE, output_count)

    def forward(self, hidden_states: Tensor, inputs: Inputs) -> Tensor:
        features = torch.cat([pool_tokens(hidden_states, inputs, 3), inputs["length_features"]], dim=1)
        return self.output(functional.gelu(self.hidden(features)))


class SpanHead(Head):
    """A token's start logit from its first subword, and its end logit from its last."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.output = _build_output_layer(hidden_size, 2)

    def start_training(self, loss: Loss, base_logits: Array) -> None:
        """Store `loss`. `base_logits` is unused, because a softmax over a row's tokens ignores a shared bias."""
        self.loss = loss

    def forward(self, hidden_states: Tensor, inputs: Inputs) -> Tensor:
        subwords = inputs["boundary_subwords"]  # (instance_count, 2), with -1 for a token that has no subword
        return self.output(hidden_states).gather(0, subwords.clamp(min=0)).masked_fill(subwords < 0, MASKED_LOGIT)


class TokenHead(Head):
    """`unit_count` logits per subword, of which `logit_indices` selects those of each token and its row's prompt."""

    def __init__(self, hidden_size: int, unit_count: int) -> None:
        super().__init__()
        self.output = _build_output_layer(hidden_size, unit_count)

    def start_training(self, loss: Loss, base_logits: Array) -> None:
        self.loss = loss
        torch.nn.init.constant_(self.output.bias, TOKEN_BASE_LOGIT)

    def forward(self, hidden_states: Tensor, inputs: Inputs) -> Tensor:
        indices = inputs["logit_indices"]
        return self.output(hidden_states).flatten().index_select(0, indices.flatten()).view(indices.shape)


class MaskedLmHead(Head):
    """Predicts masked tokens among those of the corpus, with the input embeddings as the output weights."""

    def __init__(self, hidden_size: int, embeddings: Tensor) -> None:
        super().__init__()
        self.register_buffer("embeddings", embeddings - embeddings.mean(0))
        self.output = torch.nn.Linear(hidden_size, embeddings.shape[1])
        torch.nn.init.eye_(self.output.weight)
        self.token_bias = torch.nn.Parameter(torch.zeros(len(embeddings)))

    def start_training(self, loss: Loss, base_logits: Array) -> None:
        self.token_bias.data.copy_(torch.as_tensor(base_logits))

    def forward(self, hidden_states: Tensor, inputs: Inputs) -> Tensor:
        projected = self.output(hidden_states.index_select(0, inputs["masked_tokens"]))
        return functional.linear(
            functional.layer_norm(projected, projected.shape[1:]), self.embeddings, self.token_bias
        )

    def compute_loss(self, hidden_states: Tensor, inputs: Inputs) -> Tensor:
        losses = functional.cross_entropy(self(hidden_states, inputs), inputs["masked_labels"], reduction="none")
        return (losses * inputs["masked_weights"]).sum() * inputs["instance_weights"].sum()
