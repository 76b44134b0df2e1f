"""The listwise cross-encoders and their input sequences."""

import numpy as np
import polars as pl
import pytest
from choices import LETTERS, build_option, build_rows
from fitting import compute_feature_rows
from tiny_encoders import WORDS
from torch_helpers import write_backbone

from foldwise.core.torch_process import call_in_torch_process
from foldwise.data.fields import Fields
from foldwise.data.instances import expand_records
from foldwise.data.records import Records
from foldwise.features.tokenized.choices import OptionsWithPrompt, build_cross_encoder_texts
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.settings import configure_model
from foldwise.pretrained.config import has_transformers
from foldwise.tasks.choice.task import OPTION_FIELD, TURN_SEPARATOR, Choice
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.tasks.target import Target

TASK = Choice((*LETTERS, "tie"), tuple(LETTERS), 3)
TEXTS = ("prompt", OPTION_FIELD)
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "|", *WORDS]


def expand_rows(rows):
    frame = pl.DataFrame(rows, ["prompt", *LETTERS], orient="row")
    return expand_records(TASK, Records(Fields(texts=tuple(frame.columns)), frame))


def format_sequences(encoder, rows, max_tokens=60, options_per_sequence=4):
    """A record's own tokens are in upper case."""
    feature = OptionsWithPrompt(encoder, TEXTS, max_tokens, options_per_sequence)
    sequences = feature.transform({}, expand_rows(rows)[0])
    return [
        " ".join(VOCABULARY[~token].upper() if token < 0 else VOCABULARY[token] for token in tokens)
        for tokens in np.split(sequences.ids, sequences.offsets[1:-1])
    ]


def test_options_share_one_sequence_in_an_order_that_does_not_depend_on_the_row(tiny_encoder):
    sequences = format_sequences(tiny_encoder, [["the box", "red cup", "", "blue"], ["the box", "blue", "red cup", ""]])
    assert sequences[:2] == ["the box | RED CUP | blue | [UNK]", "the box | red cup | BLUE | [UNK]"]
    assert sequences[3:] == [sequences[1], sequences[0], sequences[2]]


def test_equal_options_get_equal_sequences(tiny_encoder):
    first, _, third, _ = format_sequences(tiny_encoder, [["box", "red", "blue", "red"]])
    assert first == third


def test_long_texts_are_truncated_before_short_ones(tiny_encoder):
    rows = [["old " * 200, "red cup", "blue", ""]]
    assert format_sequences(tiny_encoder, rows, 8, 1)[:2] == ["old " * 5 + "| RED CUP", "old " * 6 + "| BLUE"]
    words = format_sequences(tiny_encoder, [["old " * 900, "red " * 900, "blue", "new " * 900]], 500)[1].split()
    assert "BLUE" in words
    assert len(words) <= 510
    assert np.ptp([words.count(word) for word in ("old", "red", "new")]) <= 1


def test_later_prompt_turns_precede_their_answers():
    rows = [["q1/q2", "a1/a2", "b1/b2", ""], ["q1/q2", "a", "b1/b2", ""]]
    records, _ = expand_rows([[cell.replace("/", TURN_SEPARATOR) for cell in row] for row in rows])
    texts = build_cross_encoder_texts(records, TEXTS)
    assert texts["prompt"].to_list() == ["q1"] * 3 + ["q1\nq2"] * 3
    assert texts[OPTION_FIELD].to_list() == ["a1\n\nq2\n\na2", "b1\n\nq2\n\nb2", "tie", "a", "b1\nb2", "tie"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "engine"), [("option_encoder", "keras"), ("option_encoder", "torch"), ("option_llm", "torch")]
)
def test_model_learns_options_and_ties_and_is_equivariant(name, engine, tiny_encoder, tmp_path):
    if engine == "torch" and not has_transformers():
        pytest.skip("needs the transformers extra")
    is_decoder = name == "option_llm"
    checkpoint = call_in_torch_process(write_backbone, tmp_path / "decoder", "llama") if is_decoder else tiny_encoder
    table, rng = build_rows(200), np.random.default_rng(0)
    for row in range(0, len(table), 4):  # a tie has no correct option
        table.loc[row, [LETTERS[table.answer[row]], "answer"]] = build_option(rng, is_correct=False), 3
    rows, target = table[["prompt", *LETTERS]].to_numpy(), Target.from_values(TASK, table.answer.to_numpy())
    records, mapping = expand_rows(rows[:160].tolist())
    settings = {"name": checkpoint, "engine": engine, "learning_rate": 0.005, "epochs": 6, "precision": "float32"}
    model = configure_model(name, CATALOGUE[name], settings).bind_fields(records.fields)

    def build_inputs(records):
        features = model.get_input_features()
        return tuple(compute_feature_rows(feature, records.select(feature.get_field_names())) for feature in features)

    def predict_rows(rows):
        return model.predict(build_inputs(expand_rows(rows.tolist())[0]))[:, 1].reshape(-1, 4)

    model.fit(build_inputs(records), mapping.expand_target(target, np.arange(160)), METRICS["accuracy"])
    scores = predict_rows(rows[160:])
    assert scores.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert (scores.argmax(axis=1) == target.values[160:]).mean() > 0.9
    assert predict_rows(rows[160:, [0, 2, 3, 1]]) == pytest.approx(scores[:, [1, 2, 0, 3]], abs=1e-4)
    assert predict_rows(rows[160:161]) == pytest.approx(scores[:1], abs=1e-3)
