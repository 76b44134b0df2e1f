"""The backbones and input lengths available to a portfolio's pretrained models for a given dataset."""

from importlib.util import find_spec
from itertools import product

from foldwise.pretrained import backbones
from foldwise.pretrained.config import has_transformers
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.input_profile import MAX_TOKEN_COUNT, PROSE_TOKEN_COUNT, InputProfile
from foldwise.selection.settings import Settings
from foldwise.tasks.base import LARGE_OUTPUT_COUNT

LONG_TOKEN_COUNT = 190
FROZEN_LENGTHS = (510, 382, 254, 190, 126, 62)
FINE_TUNING_LENGTHS = (510, 254, 126)
GRADED_PROSE_DEPTHS = (8, 6, 4, 3, 2)


def list_static_variants(inputs: InputProfile) -> list[Settings]:
    return [{"name": backbones.POTION}] if inputs.data.is_english else []


def list_frozen_variants(inputs: InputProfile) -> list[Settings]:
    """Return each backbone at each `max_tokens`. A masked language model's middle layers represent style best."""
    models: list[Settings] = [{"name": backbones.MULTILINGUAL_MINILM}]
    if inputs.data.is_english:
        models = [{"name": name} for name in (backbones.E5_BASE, backbones.E5_SMALL, backbones.MINILM)]
        depths = GRADED_PROSE_DEPTHS if inputs.is_graded_prose else GRADED_PROSE_DEPTHS[:1]
        models += [{"name": backbones.ROBERTA_BASE, "depth": depth} for depth in depths]
    lengths = [MAX_TOKEN_COUNT, *(length for length in FROZEN_LENGTHS if length < inputs.count_tokens())]
    shared = inputs.settings | ({"compare": True} if inputs.is_pair else {})
    return [model | {"max_tokens": length} | shared for model, length in product(models, lengths)]


def list_fine_tuning_backbones(data: DataProfile, is_pair: bool = False) -> list[str]:
    """Return the encoders to fine-tune. DeBERTa requires PyTorch, and is too slow without a GPU."""
    if not data.is_english:
        return [*([backbones.MULTILINGUAL_DEBERTA] if _has_torch_gpu(data) else []), backbones.MULTILINGUAL_MINILM]
    gpu_backbones = [backbones.DEBERTA_LARGE, backbones.DEBERTA_BASE] if _has_torch_gpu(data) else []
    smallest = backbones.CROSS_ENCODER if is_pair else backbones.MINILM
    return [*gpu_backbones, backbones.E5_BASE, backbones.E5_SMALL, smallest]


def list_fine_tuning_variants(inputs: InputProfile) -> list[Settings]:
    """Return the settings for each combination of a backbone and a `max_tokens` value."""
    variants = []
    for name, length in product(
        list_fine_tuning_backbones(inputs.data, inputs.is_pair), _list_max_token_counts(inputs)
    ):
        # Fine-tuning needs no `prefix`, whose tokens would only lengthen every input.
        variant = {"name": name, "max_tokens": length, "prefix": ""} | inputs.settings
        # The default learning rates underfit at this class count.
        if inputs.data.task.output_count > LARGE_OUTPUT_COUNT:
            variant |= {"head_speed": 5} | ({"learning_rate": 3e-4} if name == backbones.MINILM else {})
        variants.append(variant)
    return variants


def list_llm_variants(inputs: InputProfile) -> list[Settings]:
    """Return each decoder at each `max_tokens`, with each training method that the installed libraries support.

    Only `QWEN3_SMALL` also gets full fine-tuning (`lora_rank` 0), since each such fit stores all weights.
    """
    if not (_has_torch_gpu(inputs.data) and find_spec("peft")):
        return []
    methods: list[Settings] = [{}, *([{"quantization": "4bit"}] if find_spec("bitsandbytes") else [])]
    names = (backbones.QWEN3_LARGE, backbones.QWEN3_MEDIUM, backbones.QWEN3_SMALL)
    models = [{"name": name} | method for name, method in product(names, methods)]
    models.append({"name": backbones.QWEN3_SMALL, "lora_rank": 0})
    return [
        model | {"max_tokens": length} | inputs.settings
        for model, length in product(models, _list_max_token_counts(inputs))
    ]


def _list_max_token_counts(inputs: InputProfile) -> list[int]:
    """Return the `max_tokens` values for fine-tuning: one based on the mean token count, then lower values."""
    token_count = inputs.count_tokens()
    max_length = 510 if token_count > LONG_TOKEN_COUNT else 254 if token_count > PROSE_TOKEN_COUNT else 126
    return [max_length, *(length for length in FINE_TUNING_LENGTHS if length < min(token_count, max_length))]


def _has_torch_gpu(data: DataProfile) -> bool:
    return bool(data.hardware.count_gpus("torch")) and has_transformers()


def list_first_encoder_variants(inputs: InputProfile) -> list[Settings]:
    """For a pair of texts, exclude the backbones that were pretrained to encode each text separately."""
    excluded = (backbones.E5_BASE, backbones.E5_SMALL) if inputs.is_pair else ()
    return [variant for variant in list_fine_tuning_variants(inputs) if variant["name"] not in excluded]


def list_anchor_variants(inputs: InputProfile) -> list[Settings]:
    return [{"name": inputs.data.smallest_backbone, "learning_rate": 2e-4}]


def list_table_variants(inputs: InputProfile) -> list[Settings]:
    return [{"table": inputs.data.smallest_backbone}]


def get_vector_network_name(data: DataProfile) -> str:
    """Return the name of the network that reads --vectors, or learns its embeddings if --vectors is unset."""
    return "cnn_trigram" if data.is_long else "bigru"
