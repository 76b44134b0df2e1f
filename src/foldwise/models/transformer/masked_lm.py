"""Masked language model pretraining on the competition's texts. All folds share the result, which uses no label."""

from dataclasses import dataclass, field, replace
from typing import Self

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.core.torch_process import call_in_torch_process
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import SubwordTokens
from foldwise.models.transformer.costs import CostModel
from foldwise.models.transformer.engines import ENGINE_LIBRARIES
from foldwise.models.transformer.settings import EncoderSettings
from foldwise.models.transformer.torch_calls import release_fits
from foldwise.pretrained.checkpoints import resolve_checkpoint
from foldwise.pretrained.tokenization import load_tokenizer

MASK_TOKENS = ("[MASK]", "<mask>")


@dataclass(frozen=True)
class SharedState:
    """A container of feature rows that holds one `state` for all rows. Indexing returns `self`."""

    state: State

    def __getitem__(self, row_indices: Array) -> Self:
        return self

    def to_state(self) -> State:
        return self.state

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state)


@dataclass(frozen=True)
class MaskedLmWeights(Feature):
    """The initial weights for fine-tuning. `transform` returns none, as prediction uses each fit's stored weights."""

    tokens: SubwordTokens
    recipe: EncoderSettings = field(hash=False)

    def get_sources(self) -> tuple[Feature, ...]:
        return (self.tokens,)

    def get_libraries(self) -> tuple[str, ...]:
        return ENGINE_LIBRARIES["torch"]

    def estimate_seconds(self, size: FeatureSize) -> float:
        costs, row_count = CostModel(self.recipe.name, self.recipe.depth, "torch", size.hardware), size.unique_row_count
        epoch_seconds = costs.estimate_epoch_seconds(
            row_count * size.tokens_per_row, row_count, self.recipe.get_batch_size(row_count)
        )
        return 10 + self.recipe.get_epoch_count(row_count) * epoch_seconds

    def get_max_cores(self) -> float:
        return 1

    def fit_transform(self, tokens: Sequences) -> tuple[State, SharedState]:
        name = self.tokens.encoder
        mask_ids = [token_id for token_id in map(load_tokenizer(name).token_to_id, MASK_TOKENS) if token_id is not None]
        if not mask_ids:
            raise UsageError(f"mlm_epochs needs a mask token, and the tokenizer of {name} has none.")
        recipe = replace(self.recipe, name=str(resolve_checkpoint(name).resolve()))
        weights, losses = call_in_torch_process(_pretrain_backbone, recipe, tokens.deduplicate_rows()[0], mask_ids[0])
        return {"losses": losses}, SharedState({f"weight_{index}": weight for index, weight in enumerate(weights)})

    def transform(self, state: State, tokens: Sequences) -> SharedState:
        return SharedState({})


def _pretrain_backbone(recipe: EncoderSettings, texts: Sequences, mask_id: int) -> tuple[list[Array], list[float]]:
    from foldwise.models.transformer.torch.pretraining import pretrain_backbone

    release_fits()
    return pretrain_backbone(recipe, texts, mask_id)
