"""The synthetic competitions and the two-layer, randomly initialized checkpoints that the GPU checks use."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.pretrained.backbones import KNOWN_CONFIGS
from foldwise.pretrained.checkpoints import get_directory_name

CLASS_WORDS = np.array(["red", "green", "blue"])
FILLER_WORDS = ["the", "a", "box", "was", "on", "table", "near", "door", "very", "old", "new", "cup", "is", "it", "and"]
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TRAIN_ROW_COUNT, TEST_ROW_COUNT = 600, 1500

# By task: the metric, the minimum score, and a function from the rows' class indices to the label columns.
TASKS: dict[str, tuple[str, float, Callable[[Array], dict[str, Array]]]] = {
    "binary": ("auc", 0.95, lambda classes: {"label": (classes == 0).astype(int)}),
    "multiclass": ("accuracy", 0.9, lambda classes: {"label": np.array(["x", "y", "z"])[classes]}),
    "multilabel": ("auc", 0.95, lambda classes: {"first": (classes == 0) * 1, "second": (classes < 2) * 1}),
    "multitarget": (
        "accuracy",
        0.9,
        lambda classes: {"first": np.array(list("xyz"))[classes], "second": np.array(list("ppq"))[classes]},
    ),
    "ordinal": ("qwk", 0.9, lambda classes: {"label": classes + 1}),
    "regression": ("pearson", 0.9, lambda classes: {"label": 1000.5 + 10.25 * classes}),
    "retrieval": ("map@2", 0.9, lambda classes: {"label": classes}),
    "choice": ("accuracy", 0.9, lambda classes: {"label": np.array(list("ABC"))[classes]}),
    "spans": ("jaccard", 0.9, lambda classes: {"label": CLASS_WORDS[classes]}),
    "tokens": ("entity_f1", 0.9, lambda classes: {"label": CLASS_WORDS[classes]}),
    "multispans": ("character_f1", 0.9, lambda classes: {"label": CLASS_WORDS[classes]}),
}
# By task: a function that returns the label cell that marks `word` in `text`.
WORD_MARKERS: dict[str, Callable[[str, str], str]] = {
    "tokens": lambda word, text: " ".join(f"B-{word}" if token == word else "O" for token in text.split()),
    "multispans": lambda word, text: f"{text.index(word)} {text.index(word) + len(word)}",
}

ENCODER, DEBERTA, PADDED_ENCODER, DECODER = "bert", "deberta-v2", "mpnet", "qwen3"
SHARED_CONFIG = {"vocab_size": 32, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SHARED_CONFIG |= {"intermediate_size": 128, "max_position_embeddings": 514}
CONFIGS: dict[str, dict[str, Any]] = {
    ENCODER: {},
    PADDED_ENCODER: {},
    DEBERTA: {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]}
    | {"position_buckets": 32, "share_att_key": True, "norm_rel_ebd": "layer_norm"},
    DECODER: {"num_key_value_heads": 1, "head_dim": 32},
}


def write_competition_files(directory: Path, task: str) -> list[str]:
    """Write train.csv and test.csv, whose labels follow from one word of each text. Return the label columns."""
    rng, row_count = np.random.default_rng(0), TRAIN_ROW_COUNT + TEST_ROW_COUNT
    classes = rng.integers(len(CLASS_WORDS), size=row_count)
    texts = [
        " ".join(rng.permutation([CLASS_WORDS[index], *rng.choice(FILLER_WORDS, rng.integers(4, 16))]))
        for index in classes
    ]
    labels = TASKS[task][2](classes)
    if task in WORD_MARKERS:
        labels = {"label": np.array(list(map(WORD_MARKERS[task], labels["label"], texts)))}
    frame = pl.DataFrame({"id": np.arange(row_count), "text": texts, **labels})
    if task == "choice":  # the correct option is CLASS_WORDS[0]
        options = {f"option_{name}": CLASS_WORDS[(classes - index) % 3] for index, name in enumerate("abc")}
        frame = frame.with_columns(pl.Series(name, words) for name, words in options.items())
    directory.mkdir(parents=True)
    frame.head(TRAIN_ROW_COUNT).write_csv(directory / "train.csv")
    frame.tail(TEST_ROW_COUNT).drop(list(labels)).write_csv(directory / "test.csv")
    if task == "retrieval":
        documents = [f"the box is {word} and it is very old" for word in (*CLASS_WORDS, "new", "near", "on")]
        pl.DataFrame({"key": range(len(documents)), "document": documents}).write_csv(directory / "corpus.csv")
    return list(labels)


def write_checkpoints(directory: Path) -> None:
    """In the PyTorch process, write a checkpoint per model type, and a substitute for each backbone of the presets."""
    import shutil

    import torch
    from transformers import AutoConfig, AutoModel

    for model_type, config in CONFIGS.items():
        torch.manual_seed(0)
        model = AutoModel.from_config(
            AutoConfig.for_model(model_type, initializer_range=0.05, **SHARED_CONFIG, **config)
        )
        is_decoder = model_type == DECODER
        model = model.bfloat16() if is_decoder else model
        model.save_pretrained(directory / model_type, max_shard_size="100KB" if is_decoder else "1GB")
        _write_tokenizer(directory / model_type, add_special_tokens=not is_decoder)
    for name, config in KNOWN_CONFIGS.items():
        if "num_hidden_layers" in config:
            model_type = config["model_type"] if config["model_type"] in CONFIGS else ENCODER
            shutil.copytree(directory / model_type, directory / get_directory_name(name))


def _write_tokenizer(directory: Path, add_special_tokens: bool) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    vocabulary = {token: index for index, token in enumerate([*SPECIAL_TOKENS, *FILLER_WORDS, *CLASS_WORDS.tolist()])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    if add_special_tokens:
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(directory / "tokenizer.json"))
