"""The hidden states that transformers computes for the tiny encoders. Run this file to rewrite `REFERENCE_PATH`."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from tiny_encoders import MODEL_TYPES, write_encoder

REFERENCE_PATH = Path(__file__).with_suffix(".json")
TEXTS = ["red cup", "the old box was on the table near the door"]
PAIR = ("a navy door", "it is very old and olive")
COLUMN_COUNT = 8  # the stored columns depend on every hidden unit, through the last layer norm


def load_reference_states(model_type):
    """Return mean hidden states of shape (len(TEXTS) + 1, layer_count, COLUMN_COUNT). The last row is for `PAIR`."""
    return json.loads(REFERENCE_PATH.read_text())[model_type]


def compute_mean_states(directory):
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModel

    model, tokenizer = AutoModel.from_pretrained(directory), Tokenizer.from_file(str(directory / "tokenizer.json"))
    states = []
    for encoding in [*map(tokenizer.encode, TEXTS), tokenizer.encode(*PAIR)]:
        inputs = {"input_ids": torch.tensor([encoding.ids])}
        if model.config.model_type == "bert":
            inputs["token_type_ids"] = torch.tensor([encoding.type_ids])
        layers = model(**inputs, output_hidden_states=True).hidden_states[1:]
        states.append([[round(value, 4) for value in layer[0].mean(0)[:COLUMN_COUNT].tolist()] for layer in layers])
    return states


if __name__ == "__main__":
    with TemporaryDirectory() as root:
        states = [compute_mean_states(write_encoder(Path(root, name), model_type=name)) for name in MODEL_TYPES]
    lines = (f'"{name}": {values}' for name, values in zip(MODEL_TYPES, states, strict=True))
    REFERENCE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
