"""Span metrics against set-based references, and the conversions between tags, cells and spans."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, fbeta_score

from foldwise import UsageError
from foldwise.core.ragged import Instances, Ragged
from foldwise.tasks.catalogue import build_task
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.tasks.metrics.spans import SpanFScore, SpanSet
from foldwise.tasks.tokens.decoding import DecodingSettings, SpanDecoder, drop_improbable_tokens
from foldwise.tasks.tokens.documents import parse_document, split_items
from foldwise.tasks.tokens.span_cells import detect_cell_style, parse_pairs
from foldwise.tasks.tokens.tag_schemes import build_tags, find_spans

SPANS = st.lists(st.builds(lambda a, n, t: (a, a + n, t), st.integers(0, 12), st.integers(1, 5), st.integers(0, 1)))


def compute_set_f1(true, predicted):
    return 2 * len(true & predicted) / (len(true) + len(predicted)) if true or predicted else 1


@given(st.lists(st.tuples(SPANS, SPANS), min_size=1, max_size=4))
def test_span_f_scores_equal_set_references(rows):
    sides = list(zip(*rows, strict=True))
    y_true, y_pred = (SpanSet.from_strings(SpanSet.from_lists(side).to_strings()) for side in sides)
    entities = [{(row, *span) for row, spans in enumerate(side) for span in spans} for side in sides]
    characters = [{(row, index, t) for row, a, b, t in side for index in range(a, b)} for side in entities]
    by_row = [compute_set_f1(*({c for c in side if c[0] == row} for side in characters)) for row in range(len(rows))]
    assert resolve_metric("entity_f1").function(y_true, y_pred) == pytest.approx(compute_set_f1(*entities))
    assert resolve_metric("character_f1").function(y_true, y_pred) == pytest.approx(compute_set_f1(*characters))
    assert SpanFScore("position", "samples")(y_true, y_pred) == pytest.approx(np.mean(by_row))


def build_columns(cells, texts=()):
    return LabelColumns([pl.Series("label", cells)], "toy", texts=[pl.Series("text", texts)] if texts else ())


@pytest.mark.parametrize("metric", ["f5", "micro_f1", "accuracy"])
def test_token_metrics_equal_scikit_learn(metric):
    true = ["B-A I-A I-A O B-B", "O O B-B B-B O", "B-A O O O O"]
    predicted = ["B-A B-A I-A O O", "B-B I-B I-B B-B O", "B-B O O B-A I-A"]
    metric, y_true, y_pred = resolve_metric(metric), " ".join(true).split(), " ".join(predicted).split()
    task = build_task(build_columns(true), metric, "tokens")
    expected = fbeta_score(y_true, y_pred, beta=metric.beta, labels=["B-A", "I-A", "B-B", "I-B"], average="micro")
    score = task.read_target(build_columns(true)).compute_metric(
        metric, task.parse_predictions(metric, build_columns(predicted))
    )
    assert score == pytest.approx(accuracy_score(y_true, y_pred) if metric.name == "accuracy" else expected)


def test_samples_f1_scores_two_empty_rows_as_one():
    metric, true = resolve_metric("samples_f1"), build_columns(["[0, 1, 2]", "[]", "[]"], ["abc def"] * 3)
    task = build_task(true, metric, "spans")
    y_pred = task.parse_predictions(metric, build_columns(["[2]", "[]", "[4, 5]"]))
    assert task.read_target(true).compute_metric(metric, y_pred) == pytest.approx((0.5 + 1 + 0) / 3)


@pytest.mark.parametrize("scheme", ["BIIB", "BIES", "BILU", "BMES", "IIII"])
def test_tags_round_trip(scheme):
    spans = [(0, 1, "A"), (1, 4, "A"), (4, 6, "B"), (7, 8, "B")]
    assert find_spans(build_tags(spans, 9, scheme)) == spans


@pytest.mark.parametrize(("cell", "expected"), [("0 1 2 1 2", ("0", "1", "2")), ("0 0 1 0 2 0", ("1", "2"))])
def test_integer_tag_0_is_outside_only_if_most_tokens_have_it(cell, expected):
    assert build_task(build_columns([cell]), None, "tokens").labels == expected


@pytest.mark.parametrize(
    ("task_name", "cell", "expected"),
    [("tokens", "0 1 0", [0, 1, 0]), ("spans", "[[0, 1, 0], [2, 3, 1]]", [(0, 1, 0), (2, 3, 1)])],
)
def test_custom_model_receives_integer_labels_as_integers(task_name, cell, expected):
    columns = build_columns([cell], ["a b c"])
    task = build_task(columns, resolve_metric("entity_f1"), task_name)
    assert task.external_format.labels == [0, 1]
    assert task.external_format.format_labels(task.read_target(columns), ["label"]) == {"label": [expected]}


@pytest.mark.parametrize("cell", ["[ 12 ]", "[ ... ]", "[ ]", "[ 1 , 2 ]", "[ 1,000 ]", '[ " a " ]'])
def test_sentence_in_brackets_is_split_at_whitespace(cell):
    assert split_items(cell) == cell.split()


@pytest.mark.parametrize("cell", ["[1, 12]", "[ 1 12]", "[ 1, 12 ]", '[ "1", "12" ]', "['1' '12']", "[\n 1,\n 12\n]"])
def test_list_is_split_into_items(cell):
    assert split_items(cell) == ["1", "12"]


def test_integer_tags_are_paired_as_begin_and_inside():
    task = build_task(build_columns(["0 1 2 2 0 0 0", "3 0 0 1 2 0", "0 3 4 0 0"]), None, "tokens")
    assert task.parse_spans(build_columns(["1 2 1 0 3 4"])) == [[(0, 2, "1"), (2, 3, "1"), (4, 6, "3")]]
    assert task.format_tags([(0, 2, "3")], 3) == ["3", "4", "0"]


@pytest.mark.parametrize(
    "cell",
    [
        "0 5;12 20",
        "0-5|12-20",
        "0 5, 12 20",
        "['0 5', '12 20']",
        "[(0, 5), (12, 20)]",
        '[[0, 5, "PER"], [12, 20, "LOC"]]',
        "0 5 PER;12 20 LOC",
        "PER 0 5|LOC 12 20",
        "0 5 PER,12 20 LOC",
        "PER 0 5 LOC 12 20",
        '[{"start": 0, "end": 5, "entity": "PER"}, {"start": 12, "end": 20, "entity": "LOC"}]',
        '[{"start": 0, "end": 5, "label": "PER"}, {"start": 12, "end": 20, "label": "LOC"}]',
    ],
)
def test_span_cells_round_trip(cell):
    spans, style = parse_pairs(cell), detect_cell_style(pl.Series([cell]))
    assert [span[:2] for span in spans] == [(0, 5), (12, 20)]
    assert style.format_items([style.format_span(*span) for span in spans]) == cell


@pytest.mark.parametrize(
    ("cell", "sample_cell", "expected"),
    [
        ("0 3 A|4 7 B", "0 5 A", "0 3 A|4 7 B"),
        ("0-3,4-7", "0-5", "0-3,4-7"),
        ("0,1,2,4,5,6", "0", "0,1,2,4,5,6"),
        ("0 3|4 7", "0 1;2 3", "0 3;4 7"),
        ("['0 3', '4 7']", "0 5", "0 3;4 7"),
    ],
)
def test_separator_is_the_samples_or_else_the_training_files(cell, sample_cell, expected):
    columns, metric = build_columns([cell], ["abc def"]), resolve_metric("character_f1")
    task = build_task(columns, metric)
    submission_format = task.infer_submission_format(metric, build_columns([sample_cell]))
    y_pred = task.parse_predictions(metric, columns)
    assert task.format_predictions(submission_format, y_pred, columns.texts) == {"label": [expected]}


@pytest.mark.parametrize(("cell", "message"), [("0 3;5", "not a list"), ("5 2", "not a list"), ("0 90", "ends after")])
def test_invalid_span_error_names_row_and_cell(cell, message):
    columns = build_columns([*["0 3;4 7"] * 20, cell], ["abc def"] * 21)
    with pytest.raises(UsageError, match=f"row 21: '{cell}' .*{message}"):
        build_task(columns, resolve_metric("character_f1")).read_target(columns)


@pytest.mark.parametrize("cell", ["0 1;2 5;10 15", "0 1;2 5;12 17", "0 0;2 4;10 14", "0 0;2 4;12 16"])
def test_crlf_offsets_and_inclusive_ends_are_converted_both_ways(cell):
    text, metric = "a one\ntwo\nthree four", resolve_metric("character_f1")
    columns = build_columns([cell] * 12, [text] * 12)
    task = build_task(columns, metric)
    y_pred = task.decode_scores(task.default_rule, task.read_target(columns).to_scores())
    assert SpanSet.from_strings(y_pred).to_lists()[0] == [(0, 1, 0), (2, 5, 0), (10, 15, 0)]
    cells = task.format_predictions(task.infer_submission_format(metric, columns), y_pred, columns.texts)
    assert cells["label"][0] == cell
    spans = [(start, end, "") for start in range(len(text)) for end in range(start, len(text))]
    assert task.offset_convention.convert_from_file(text, task.offset_convention.convert_to_file(text, spans)) == spans


def test_decoding_splits_at_starts_gaps_and_rows_after_pruning():
    ids = parse_document("a b c d e f g h", is_pretokenized=True).instance_ids
    inside, starts = [0.9, 0.9, 0.9, 0, 0, 0, 0, 0.9], [0.9, 0, 0.9, 0, 0, 0, 0, 0]
    values = np.tile(np.column_stack([inside, starts]), (2, 1))
    scores = drop_improbable_tokens(Ragged(values, Instances.from_lengths([8, 8], np.tile(ids, 2))))
    assert len(scores.values) == 12
    assert SpanDecoder(scores).decode_spans(DecodingSettings()).to_lists() == [[(0, 2, 0), (2, 3, 0), (7, 8, 0)]] * 2


@pytest.mark.parametrize(
    ("setting", "metric", "tags", "values"),
    [
        ("splits_types", "entity_f1", "B-A I-A B-B I-B", [[0.9, 0, 0], [0.9, 0, 0], [0, 0.9, 0], [0, 0.9, 0]]),
        ("start_threshold", "entity_f1", "B-A I-A B-A O", [[0.9, 0], [0.9, 0], [0.9, 0.4], [0, 0]]),
        ("min_token_count", "entity_f1", "B-A I-A O O", [[0.9, 0], [0.9, 0], [0, 0], [0.9, 0]]),
        ("fills_empty_rows", "samples_f1", "O B-A O O", [[0, 0], [0.004, 0], [0, 0], [0, 0]]),
    ],
)
def test_decoding_setting_is_fitted_where_the_default_fails(setting, metric, tags, values):
    columns, metric = build_columns([tags] * 20, ["a b c d"] * 20), resolve_metric(metric)
    target = build_task(columns, None, "tokens").read_target(columns)
    row = Ragged(np.array(values), Instances.from_lengths([4], parse_document("a b c d", True).instance_ids))
    scores = row[np.zeros(20, dtype=int)]
    settings = DecodingSettings(*target.task.fit_decision_rule(metric, target, scores).parameters)
    assert getattr(settings, setting) != getattr(DecodingSettings(), setting)
    assert target.compute_tuned_metric(metric, scores) == 1


def test_threshold_is_lower_for_a_metric_that_favors_recall():
    rng = np.random.default_rng(0)
    probabilities = rng.random(2000) ** 3
    tags = np.where(rng.random(2000) < probabilities, "B-A", "O").tolist()
    columns = build_columns(tags, ["word"] * 2000)
    target = build_task(columns, None, "tokens").read_target(columns)
    scores = Ragged(np.tile(probabilities[:, None], 2), Instances.from_lengths([1] * 2000, [1] * 2000))
    rules = [target.task.fit_decision_rule(resolve_metric(metric), target, scores) for metric in ("f5", "f1")]
    f5, f1 = (max(rule.parameters[:2]) for rule in rules)
    assert f5 < 0.1 < 0.25 < f1
