"""Two-layer encoders with random weights, laid out as on Hugging Face."""

import json

import numpy as np
from toys import CUES, FILLER

WORDS = [*FILLER, *(word for cues in CUES for word in cues)]
MODEL_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta")
BERT_NAMES = {
    "layer": "encoder.layer",
    "dense": [
        *(f"attention.self.{name}" for name in ("query", "key", "value")),
        *("attention.output.dense", "intermediate.dense", "output.dense"),
    ],
    "norms": ["attention.output.LayerNorm", "output.LayerNorm"],
}
DISTILBERT_NAMES = {
    "layer": "transformer.layer",
    "dense": [*(f"attention.{name}_lin" for name in ("q", "k", "v", "out")), "ffn.lin1", "ffn.lin2"],
    "norms": ["sa_layer_norm", "output_layer_norm"],
}


def write_encoder(directory, prefix="", model_type="bert"):
    from safetensors.numpy import save_file

    directory.mkdir(parents=True)
    write_tokenizer(directory, style="roberta" if "roberta" in model_type else "bert")
    (directory / "config.json").write_text(json.dumps(_build_config(model_type)))
    weights = {prefix + name: value.astype(np.float32) for name, value in _build_weights(model_type).items()}
    save_file(weights, directory / "model.safetensors")
    return directory


def write_tokenizer(directory, style):
    """Write tokenizer.json. `style` is `bert`, `roberta`, or a decoder's special token: `bos`, `eos` or `none`."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    special_tokens = ["<s>", "<pad>", "</s>", "[UNK]"] if style == "roberta" else ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    vocabulary = {token: index for index, token in enumerate([*special_tokens, *WORDS, "[MASK]"])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = {
        "bert": processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
        "roberta": processors.RobertaProcessing(("</s>", 2), ("<s>", 0)),
        "bos": processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)]),
        "eos": processors.TemplateProcessing("$A [SEP]", special_tokens=[("[SEP]", 3)]),
        "none": processors.ByteLevel(),
    }[style]
    tokenizer.save(str(directory / "tokenizer.json"))


def shard_weights(directory):
    """Replace model.safetensors by two shards and their index, and return the shards' file names."""
    from safetensors.numpy import load_file, save_file

    weights = load_file(directory / "model.safetensors")
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    weight_map = {name: shards[index % 2] for index, name in enumerate(weights)}
    for shard in shards:
        save_file({name: weights[name] for name in weights if weight_map[name] == shard}, directory / shard)
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (directory / "model.safetensors").unlink()
    return shards


def _build_config(model_type):
    shared = {"model_type": model_type, "vocab_size": 4 + len(WORDS), "max_position_embeddings": 128}
    if model_type == "distilbert":
        return shared | {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    roberta = {"pad_token_id": 1, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
    return shared | sizes | (roberta if "roberta" in model_type else {})


def _build_weights(model_type):
    rng, names = np.random.default_rng(0), DISTILBERT_NAMES if model_type == "distilbert" else BERT_NAMES
    weights = {
        "embeddings.word_embeddings.weight": rng.normal(0, 1, (4 + len(WORDS), 32)),
        "embeddings.position_embeddings.weight": rng.normal(0, 0.1, (128, 32)),
    }
    if model_type != "distilbert":
        weights["embeddings.token_type_embeddings.weight"] = rng.normal(0, 0.1, (2 if model_type == "bert" else 1, 32))
    norms = ["embeddings.LayerNorm"]
    for layer in (f"{names['layer']}.0", f"{names['layer']}.1"):
        norms += [f"{layer}.{name}" for name in names["norms"]]
        for name, shape in zip(names["dense"], [*[(32, 32)] * 4, (64, 32), (32, 64)], strict=True):
            weights[f"{layer}.{name}.weight"] = rng.normal(0, 0.1, shape)
            weights[f"{layer}.{name}.bias"] = rng.normal(0, 0.1, shape[0])
    for name in norms:
        weights |= {f"{name}.weight": rng.normal(1, 0.1, 32), f"{name}.bias": rng.normal(0, 0.1, 32)}
    return weights
