"""The masked language model objective. Import this only in the PyTorch process."""

from typing import Any

import numpy as np
import torch

from foldwise.core.arrays import Array
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.deep.learner import Labels, Loss
from foldwise.models.deep.loop import run_epochs
from foldwise.models.transformer.settings import EncoderSettings
from foldwise.models.transformer.token_batches import TokenBatch, build_windows
from foldwise.models.transformer.torch.heads import MaskedLmHead
from foldwise.models.transformer.torch.learner import TorchLearner

PREDICTED_FRACTION = 0.15
# The fraction of the predicted tokens that stay unmasked, because fine-tuning inputs have no mask token.
UNMASKED_FRACTION = 0.15


class MaskedLmLearner(TorchLearner):
    """Trains the parameters that `recipe` would fine-tune, with a head that is discarded afterwards."""

    def __init__(self, recipe: EncoderSettings, texts: Sequences, mask_id: int) -> None:
        self.vocabulary, token_counts = np.unique(texts.ids, return_counts=True)
        self.mask_id, self.rng = mask_id, np.random.default_rng(recipe.seed)
        super().__init__(recipe, recipe.infer_shape(texts), len(self.vocabulary), recipe.precision)
        self.start_training(Loss("cross_entropy"), np.log(token_counts / token_counts.sum()))

    def build_head(self, output_count: int) -> Any:
        model = self.backbone.model
        embeddings = model.get_input_embeddings().weight.detach()[torch.as_tensor(self.vocabulary).long()]
        return MaskedLmHead(model.config.hidden_size, embeddings)

    def build_batch(self, rows: Sequences) -> TokenBatch:
        windows = build_windows(rows, self.shape["width"])
        predicted_count = max(1, round(PREDICTED_FRACTION * len(rows.ids)))
        token_indices = self.rng.choice(windows.text_token_indices, predicted_count, replace=False)
        head_inputs = {
            "masked_tokens": token_indices,
            "masked_labels": np.searchsorted(self.vocabulary, windows.token_ids[token_indices]),
            "masked_weights": np.full(predicted_count, 1 / predicted_count, dtype=np.float32),
        }
        windows.token_ids[token_indices[int(UNMASKED_FRACTION * predicted_count) :]] = self.mask_id
        return TokenBatch(windows, head_inputs)


def pretrain_backbone(recipe: EncoderSettings, texts: Sequences, mask_id: int) -> tuple[list[Array], list[float]]:
    """Return the backbone's weights after pretraining on `texts`, and each epoch's loss."""
    learner, ones = MaskedLmLearner(recipe, texts, mask_id), np.ones(len(texts), dtype=np.int64)
    labels = Labels(ones[:, None], instance_counts=ones, weights=ones)  # the head reads only `Labels.weights`
    losses = [metrics["loss"] for metrics in run_epochs(recipe, learner, texts, labels)]
    return learner.get_weights()[: len(learner.backbone_parameters)], losses
