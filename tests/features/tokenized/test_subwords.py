import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from encoding import build_records, compute_feature, decode_rows
from tiny_encoders import write_encoder, write_tokenizer

from foldwise.core.errors import UsageError
from foldwise.features.spans.windows import WINDOW_START, PassageWindows
from foldwise.features.tokenized.subwords import PromptTokens, SubwordTokens, compute_truncated_lengths
from foldwise.pretrained.checkpoints import load_config
from foldwise.pretrained.tokenization import NO_TOKEN, get_special_tokens


def tokenize_records(encoder, records, max_tokens=64, feature_type=SubwordTokens, **settings):
    feature = feature_type(encoder, max_tokens, records.fields.categories, texts=records.fields.texts, **settings)
    return decode_rows(encoder, compute_feature(feature, records))


@pytest.mark.parametrize(("model_type", "separator"), [("bert", "[SEP]"), ("roberta", "</s> </s>")])
def test_fields_are_joined_by_the_tokenizers_separator(model_type, separator, tmp_path):
    records = build_records(categories=("kind",), a=["red cup", ""], b=["old", "door"], kind=["very_new", "navy"])
    expected = [row.replace("|", separator) for row in ("red cup | old | very new", "| door | navy")]
    assert tokenize_records(str(write_encoder(tmp_path / "tiny", model_type=model_type)), records) == expected


def test_joined_texts_have_no_separator(tiny_encoder):
    assert tokenize_records(tiny_encoder, build_records(joined=True, a=["red"], b=["cup"])) == ["red [UNK] cup"]


def test_only_the_longest_fields_are_truncated(tiny_encoder):
    records = build_records(a=["the box " * 40], b=["red cup"], c=["old door " * 40])
    (row,) = tokenize_records(tiny_encoder, records, max_tokens=20)
    assert [len(field.split()) for field in row.split("[SEP]")] == [8, 2, 8]
    assert compute_truncated_lengths(np.array([[3, 50], [50, 50], [3, 4]]), 10).tolist() == [[3, 7], [5, 5], [3, 4]]


def test_repeated_text_is_reduced_to_its_rarest_tokens(tiny_encoder):
    prompts = ["the old box was on the table", "the new box was on the door"]
    records = build_records(prompt=prompts * 20, answer=["red " * count for count in range(1, 41)])
    assert tokenize_records(tiny_encoder, records, context_tokens=2, contexts=("prompt",))[4:6] == [
        "old table [SEP]" + " red" * 5,
        "new door [SEP]" + " red" * 6,
    ]


def test_e5_gets_its_prefix_by_default(tiny_encoder, tmp_path):
    e5, records = str(shutil.copytree(tiny_encoder, tmp_path / "e5-small-v2")), build_records(text=["red"])
    assert tokenize_records(e5, records) == ["[UNK] [UNK] red"]
    assert tokenize_records(e5, records, prefix="") == tokenize_records(tiny_encoder, records) == ["red"]
    assert tokenize_records(e5, records, prefix="very ") == ["very red"]


def test_prefix_does_not_count_towards_context_tokens(tiny_encoder):
    records = build_records(
        prompt=["the old box", "the new box"] * 20, answer=["red " * count for count in range(1, 41)]
    )
    rows = tokenize_records(tiny_encoder, records, context_tokens=1, contexts=("prompt",), prefix="very ")
    assert rows[0] == "very old [SEP] red"


def test_prompt_names_each_field_and_truncates_values_in_the_middle(tiny_encoder):
    records = build_records(box=["red " * 2 + "the " * 40 + "navy " * 6], new_cup=["olive"])
    (prompt,) = tokenize_records(tiny_encoder, records, 17, PromptTokens, prefix="very")
    # The test vocabulary lacks the colon and the word "Answer".
    assert prompt.replace("[UNK]", ":") == "very box : red red" + " navy" * 6 + " new cup : olive : :"
    with pytest.raises(UsageError, match="Raise max_tokens"):
        tokenize_records(tiny_encoder, records, 9, PromptTokens, prefix="very")


@pytest.mark.parametrize(
    ("style", "expected"), [("none", (NO_TOKEN, NO_TOKEN)), ("bos", (2, NO_TOKEN)), ("eos", (NO_TOKEN, 3))]
)
def test_decoder_special_tokens_follow_its_tokenizer(style, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.pretrained.config.has_transformers", lambda: True)
    directory = write_encoder(tmp_path / "decoder")
    (directory / "config.json").write_text(json.dumps({"model_type": "qwen3", "num_hidden_layers": 2}))
    write_tokenizer(directory, style)
    assert get_special_tokens(str(directory))[:2] == expected


def test_passage_windows_fit_the_context_length(tiny_encoder):
    records = build_records(text=["red cup " * 2000])
    feature = PassageWindows(tiny_encoder, replace(records.fields, passage="text"), window=10_000)
    token_numbers = feature.transform({}, records).ids[:, 1]
    lengths = np.diff([*np.flatnonzero(token_numbers == WINDOW_START), len(token_numbers)])
    assert lengths.max() + 2 <= load_config(tiny_encoder)["max_position_embeddings"]
