"""Token labels and multiple spans, from a download to a submission."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import toys
from downloads import DATA, load_download, write_download
from kernel_runs import run_kernel_script
from sklearn.metrics import f1_score
from token_rows import build_prompted_rows, build_sentences

import foldwise
from foldwise.data.adapters import find_competition
from foldwise.data.dataset import load_dataset
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.data.tables import to_table
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokens.prompts import list_shared_prompts
from foldwise.features.tokens.windows import OverlappingWindows
from foldwise.models.tokens.batches import split_into_window_rows
from foldwise.models.tokens.encoder import UNLABELLED_ENTRY, TokenEncoder
from foldwise.pretrained.config import has_transformers
from foldwise.pretrained.tokenization import load_tokenizer
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.spans import SpanSet

TRAIN, TEST = build_sentences(150), build_sentences(30, seed=1)
TINY_ENCODER = {"learning_rate": 0.005, "epochs": 6, "batch_size": 8}


def format_conll(rows, has_tags=True):
    sentences = (zip(row.tokens, row.tags, strict=True) for row in rows.itertuples())
    return "\n".join("".join(f"{a}\t{b}\n" if has_tags else f"{a}\n" for a, b in pairs) for pairs in sentences)


def list_tokens(rows):
    tokens = rows[["id", "tokens", "tags"]].explode(["tokens", "tags"])
    tokens = tokens.set_axis(["sentence_id", "word", "tag"], axis=1).assign(index=tokens.groupby("id").cumcount())
    return tokens.reset_index(drop=True)


def list_spans(rows):
    records = [(row.id, *span, row.text[span[0] : span[1]]) for row in rows.itertuples() for span in row.spans]
    return pd.DataFrame(records, columns=["id", "span_start", "span_end", "span_type", "span_text"])


def build_cell_layout(text, format_label, suffix="csv"):
    train, test = (rows[["id", text]].assign(answer=[*map(format_label, rows.itertuples())]) for rows in (TRAIN, TEST))
    return {f"train.{suffix}": train, f"test.{suffix}": test[["id", text]]}, test[["id", "answer"]]


def build_labelled_token_layout():
    tokens = list_tokens(TEST).query("tag != 'O'").reset_index(drop=True)
    solution = pd.DataFrame({"row_id": tokens.index, "id": tokens.sentence_id, "token": tokens["index"]})
    solution["label"] = tokens.tag
    files = {"train.jsonl": TRAIN[["id", "text", "tokens", "tags"]], "test.jsonl": TEST[["id", "text", "tokens"]]}
    return files | {"sample_submission.csv": solution.head(5)}, solution


def build_token_row_layout():
    tokens = list_tokens(TEST)
    solution = pd.DataFrame(
        {"id": tokens.sentence_id.astype(str) + "_" + tokens["index"].astype(str), "tag": tokens.tag}
    )
    files = {"train.csv": list_tokens(TRAIN), "test.csv": tokens.drop(columns="tag")}
    return files | {"sample_submission.csv": solution[::-1].assign(tag="O")}, solution[::-1]


def build_conll_layout():
    solution = pd.DataFrame({"id": range(len(TEST)), "tags": TEST.tags.map(" ".join)})
    return {"train.txt": format_conll(TRAIN), "test.txt": format_conll(TEST, has_tags=False)}, solution


def build_span_table_layout():
    spans = list_spans(TEST)
    words = [
        range(len(text[:start].split()), len(text[:end].split()))
        for text, start, end in zip(TEST.set_index("id").text[spans.id], spans.span_start, spans.span_end, strict=True)
    ]
    solution = pd.DataFrame({"id": spans.id, "class": spans.span_type})
    solution["predictionstring"] = [" ".join(map(str, indices)) for indices in words]
    splits = {"train": TRAIN, "test": TEST}
    texts = {f"{split}/{row.id}.txt": row.text for split, rows in splits.items() for row in rows.itertuples()}
    sample = pd.DataFrame({"id": TEST.id, "class": "", "predictionstring": ""})
    return texts | {"train.csv": list_spans(TRAIN), "sample_submission.csv": sample}, solution


def build_prompted_layout():
    train, test, notes = build_prompted_rows(TRAIN), build_prompted_rows(TEST), pd.concat([TRAIN, TEST])
    files = {
        "train.csv": train.drop(columns="text").assign(
            location=[cell.split(";") * bool(cell) for cell in train.location]
        ),
        "test.csv": test[["id", "note", "feature"]].assign(note=test.note.map("{:06}".format)),
        "notes.csv": pd.DataFrame({"note": notes.id, "text": notes.text}),
        "sample_submission.csv": test[["id"]].assign(location="0 1;3 5"),
    }
    return files, test[["id", "location"]]


def convert_to_bioes(row):
    is_last = [not following.startswith("I-") for following in [*row.tags[1:], "O"]]
    prefixes = {"B": "S", "I": "E", "O": "O"}
    return " ".join(prefixes[tag[0]] + tag[1:] if last else tag for tag, last in zip(row.tags, is_last, strict=True))


def format_span_objects(row, **other_keys):
    return json.dumps([{**other_keys, "start": start, "end": end, "label": name} for start, end, name in row.spans])


INTEGER_TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
LAYOUTS = {
    "labelled tokens": ("f5", build_labelled_token_layout),
    "row per token": ("entity_f1", build_token_row_layout),
    "conll": ("entity_f1", build_conll_layout),
    "bioes": ("entity_f1", lambda: build_cell_layout("text", convert_to_bioes)),
    "plain": ("accuracy", lambda: build_cell_layout("tokens", lambda row: str([t[2:] or "X" for t in row.tags]))),
    "integers": (
        "entity_f1",
        lambda: build_cell_layout("tokens", lambda r: [*map(INTEGER_TAGS.index, r.tags)], "parquet"),
    ),
    "offsets": (
        "samples_f1",
        lambda: build_cell_layout("text", lambda r: [i for a, b, _ in r.spans for i in range(a, b)]),
    ),
    "typed spans": ("entity_f1", lambda: build_cell_layout("text", lambda row: json.dumps(row.spans))),
    "span table": ("entity_f1", build_span_table_layout),
    "prompts": ("character_f1", build_prompted_layout),
}


def create_competition(layout):
    metric, build_layout = LAYOUTS[layout]
    files, solution = build_layout()
    write_download(files)
    solution.to_csv("solution.csv", index=False)
    foldwise.new("toy", "files", metric=metric, slug="toy")


def assert_solved(submission):
    assert Path(submission).read_text().replace(',""\n', ",\n") == Path("solution.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout", [pytest.param(name, marks=[pytest.mark.slow] * (name not in ("conll", "prompts"))) for name in LAYOUTS]
)
def test_submission_equals_the_solution(layout, in_process_commands):
    create_competition(layout)
    run = foldwise.submit("toy", preset="fast", folds=2)
    assert run.score > 0.95
    assert_solved(run.submission)
    assert foldwise.score("toy", run.submission, "solution.csv") == 1
    if layout == "span table":
        assert len(toys.run_cli("predict", "toy", "files/test").stdout.splitlines()) > len(TEST)
    if layout == "conll":
        assert foldwise.predict("toy", Path("files/test.txt")).tags.tolist() == TEST.tags.map(" ".join).tolist()


def write_true_spans(dataset):
    """Write the submission of a model that predicts every span of `TEST`, and return it as a DataFrame."""
    spans = [[(start, end, dataset.task.labels.index(name)) for start, end, name in row] for row in TEST.spans]
    dataset.template.write_csv(SpanSet.from_lists(spans).to_strings(), Path("submission.csv"))
    return pd.read_csv("submission.csv")


@pytest.mark.parametrize(("metric", "has_sample"), [(None, False), ("entity_f1", True)])
def test_span_objects_are_detected_and_submitted_as_objects(metric, has_sample):
    files, _ = build_cell_layout("text", lambda row: format_span_objects(row, entity="text of the span"))
    sample = {"sample_submission.csv": TEST[["id"]].assign(answer="[]")} if has_sample else {}
    result, dataset = load_download(files | sample, metric=metric)
    assert (result["task"], dataset.task.labels) == ("spans", ("LOC", "PER"))
    assert write_true_spans(dataset).answer.tolist() == list(map(format_span_objects, TEST.itertuples()))


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "entity_f1"])
def test_score_counts_only_the_tokens_that_the_solution_lists(metric):
    files, solution = build_token_row_layout()
    _, dataset = load_download(files, metric=metric)
    template, subset = dataset.template, solution[::3]
    submission = solution.assign(tag=solution.tag.replace("I-PER", "B-PER"))

    def compute_score(*frames):
        return template.items.compute_score(template.layout, dataset.metric, *(to_table(f, "toy") for f in frames))

    assert compute_score(solution[solution.id.str.startswith("101")], solution) == 1
    with pytest.raises(foldwise.UsageError, match="lacks some of the rows"):
        compute_score(solution, solution[1:])
    if metric == "entity_f1":
        with pytest.raises(foldwise.UsageError, match="only some of the tokens of a sentence"):
            compute_score(subset, submission)
    else:
        y_true, y_pred = subset.tag, submission.tag[::3]
        macro_f1 = f1_score(y_true, y_pred, labels=sorted({*y_true, *y_pred} - {"O"}), average="macro")
        expected = (y_true == y_pred).mean() if metric == "accuracy" else macro_f1
        assert compute_score(subset, submission) == pytest.approx(expected)


@pytest.mark.parametrize("suffix", ["conll", "csv"])
def test_sample_that_repeats_the_tokens_is_matched_by_position(suffix):
    rows = pd.concat([TEST, TEST[:1]])
    files = {"train": format_conll(TRAIN), "test": format_conll(rows, False), "sample_submission": format_conll(rows)}
    if suffix == "csv":
        train, test = (frame[["id", "text"]].assign(tags=frame.tags.map(" ".join)) for frame in (TRAIN, TEST))
        files = {"train": train, "test": test[["id", "text"]], "sample_submission": test[["text", "tags"]]}
    result, dataset = load_download({f"{name}.{suffix}": content for name, content in files.items()})
    assert (result["task"], result.get("id")) == ("tokens", None)
    assert dataset.template.submission_format.columns == ["tags"]


def test_sample_may_rename_the_token_id():
    train, test = (list_tokens(rows).assign(token_id=lambda frame: frame.index + 5000) for rows in (TRAIN, TEST))
    sample = pd.DataFrame({"Id": test.token_id, "Predicted": "O"})[::-1]
    files = {"train.csv": train, "test.csv": test.drop(columns="tag"), "sample_submission.csv": sample}
    template = load_download(files)[1].template
    y_pred = template.task.read_spans(LabelColumns([pl.Series(TEST.tags.map(" ".join).tolist())], "toy")).to_strings()
    template.write_csv(y_pred, Path("submission.csv"))
    assert pd.read_csv("submission.csv").to_numpy().tolist() == test[["token_id", "tag"]][::-1].to_numpy().tolist()


def test_error_names_a_tag_per_character():
    texts = ["".join(chr(0x4E00 + len(token)) for token in tokens) for tokens in TRAIN.tokens]
    with pytest.raises(foldwise.UsageError, match="'tags' has a tag for each character of 'text'"):
        load_download({"train.csv": pd.DataFrame({"text": texts, "tags": TRAIN.tags.map(" ".join)})})


def test_rows_of_a_passage_share_a_fold_without_a_test_table():
    _, dataset = load_download({"train.csv": build_prompted_rows(TRAIN)}, metric="character_f1")
    assert dataset.records.fields.categories == ("feature",)
    assert np.array_equal(*dataset.make_folds().assignment.reshape(-1, 2).T)


@pytest.mark.parametrize(("min_span_count", "expected_row_count"), [(1, len(TRAIN)), (2, None)])
def test_unlisted_documents_are_negatives_unless_implausibly_many(min_span_count, expected_row_count):
    listed = TRAIN[TRAIN.spans.map(len) >= min_span_count]
    _, dataset = load_download(build_span_table_layout()[0] | {"train.csv": list_spans(listed)}, metric="entity_f1")
    assert dataset.train_row_count == (expected_row_count or len(listed))
    assert np.count_nonzero(dataset.target.values != "") == len(listed)


def test_shared_text_table_adds_no_test_document_to_the_training_rows():
    listed = TRAIN[TRAIN.spans.map(len) > 0]
    files = {"train.csv": list_spans(listed), "test.csv": TEST[["id"]]}
    files["texts.csv"] = pd.concat([TRAIN, TEST])[["id", "text"]]
    assert load_download(files, metric="entity_f1")[1].train_row_count == len(TRAIN)
    (DATA / "test.csv").unlink()
    assert load_dataset(find_competition("toy"), DATA).train_row_count == len(listed)


def test_prior_scores_the_majority_tag_where_every_token_has_a_label():
    train = TRAIN[["tokens"]].assign(tags=[[tag[2:] or "X" for tag in tags] for tags in TRAIN.tags])
    run = foldwise.cv(foldwise.from_frames(train, metric="accuracy"), models="prior", folds=2, jobs=1)
    assert run.score == pytest.approx((train.tags.explode() == "X").mean())


def test_tag_count_must_equal_token_count():
    train = TRAIN[["tokens", "tags"]].assign(tags=[*TRAIN.tags[:-1], ["O"]])
    with pytest.raises(foldwise.UsageError, match=r"row 150: .* is not one tag per token of 'tokens'"):
        load_download({"train.jsonl": train})


def test_adapter_without_a_task_reads_tags_as_tokens():
    competition = foldwise.Competition(
        name="toy", text="tokens", target="tags", metric="f1", read=lambda _: {"train": TRAIN}
    )
    assert foldwise.cv(competition, models="prior", folds=2, jobs=1).task.name == "tokens"


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["row per token", "prompts"])
def test_blend_predict_report_and_inference_kernel(layout, in_process_commands):
    create_competition(layout)
    run = foldwise.submit("toy", models={"token_trees": {}, "other=token_trees": {"C": 1}, "prior": {}}, folds=2)
    assert_solved(run.submission)
    assert len(run.out_of_fold()) == len(TRAIN) * (2 if layout == "prompts" else 1)
    cells = foldwise.predict("toy", Path("files/test.csv")).iloc[:, -1].tolist()
    if layout == "prompts":
        assert cells == build_prompted_rows(TEST).location.tolist()
    else:
        assert list(map(json.loads, cells)) == TEST.tags.tolist()
    foldwise.make_report("toy", out="report.html")
    assert "Score by label" in Path("report.html").read_text()
    kernel_directory = foldwise.build_kernel("toy", run=run)
    shutil.copytree("files", "input/toy")
    shutil.copytree(kernel_directory / "dataset", "input/run")
    run_kernel_script(kernel_directory)
    assert_solved("working/submission.csv")


@pytest.mark.slow
def test_training_kernel_with_a_budget_lists_labelled_tokens():
    create_competition("labelled tokens")
    shutil.copytree("files", "input/toy")
    run_kernel_script(foldwise.build_kernel("toy", preset="fast", budget="5m", folds=2))
    assert_solved("working/submission.csv")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["keras", "torch"])
def test_encoder_learns_an_output_per_prompt_across_windows(engine, tiny_encoder, in_process_commands):
    if engine == "torch" and not has_transformers():
        pytest.skip("needs the transformers extra")
    texts = [" ".join(pair) for pair in toys.make_frame("multiclass", 240).text.to_numpy().reshape(-1, 2)]
    rows = [
        (text, f"set {index}", ";".join(f"{a} {b}" for a, b in find_words(text, words)))
        for text in texts
        for index, words in enumerate(toys.CUES)
    ]
    competition = foldwise.from_frames(pd.DataFrame(rows, columns=["text", "prompt", "label"]), metric="character_f1")
    settings = TINY_ENCODER | {"name": tiny_encoder, "engine": engine, "window": 16}
    run = foldwise.cv(competition, models={"token_encoder": settings, "token_trees": {}}, folds=2)
    assert run.manifest.results.by_model["token_encoder"].score > 0.9
    assert run.score > 0.9


def find_words(text, words):
    return [match.span() for match in re.finditer(rf"\b({'|'.join(words)})\b", text)]


def test_prompt_codes_match_across_zero_padding():
    tables = [
        to_table(pd.DataFrame({"text": np.repeat(toys.FILLER[:10], 2), "prompt": codes * 10}), "toy")
        for codes in (["0", "12"], ["000", "012"])
    ]
    records = Records.from_tables(tables, Fields(texts=("text",), categories=("prompt",), passage="text"), {})
    assert list_shared_prompts(records.with_repeated_texts(20)) == ["0", "12"]


def test_windows_overlap_and_a_shared_passage_is_encoded_once(tiny_encoder):
    words = np.random.default_rng(0).choice(toys.FILLER, (12, 70))
    frame = pd.DataFrame({"text": np.repeat([" ".join(row) for row in words], 2), "prompt": ["a", "b"] * 12})
    fields = Fields(texts=("text",), categories=("prompt",), passage="text")
    records = Records.from_tables([to_table(frame, "toy")], fields, {})
    _, rows = OverlappingWindows(str(tiny_encoder), fields, 32).fit_transform(records)
    batch = TokenEncoder().build_torch_batch(rows[np.arange(2)], {"prompt_count": 3, "output_count": 2})
    assert batch.windows.lengths.max() <= 33
    assert 70 + 2 * len(batch.windows.lengths) < len(batch.windows.token_ids) < 2 * 70
    cells, units = np.divmod(batch.head_inputs["logit_indices"][:, 0], 6)
    expected = load_tokenizer(str(tiny_encoder)).encode(frame.text[0], add_special_tokens=False).ids
    assert batch.windows.token_ids[cells].tolist() == 2 * expected
    assert units.tolist() == [2] * 70 + [4] * 70

    windows, owners = split_into_window_rows(rows[np.arange(2)])
    window_batch = TokenEncoder().build_torch_batch(windows, {"prompt_count": 3, "output_count": 2})
    assert owners.tolist() == np.repeat([0, 1], len(batch.windows.lengths)).tolist()
    assert np.array_equal(window_batch.head_inputs["logit_indices"], batch.head_inputs["logit_indices"])


def test_each_epoch_has_all_labelled_windows_and_a_new_sample_of_the_others():
    entries = [[(0, UNLABELLED_ENTRY if word >= 5 else -2), (1, -1), (word, 0), (1, 2)] for word in range(100)]
    rows, rng = Sequences.from_lengths(np.vstack(entries), np.full(100, 4)), np.random.default_rng(0)
    model = TokenEncoder(unlabelled_fraction=0.1)
    first, second = (set(np.concatenate(model.split_training_batches(rows, rng))) for _ in range(2))
    assert len(first) == len(second) == 16
    assert set(range(5)) <= first & second < first
