import csv
import gzip
import io
import json
import zipfile
from contextlib import nullcontext
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from foldwise import UsageError
from foldwise.core import files
from foldwise.data.tables import find_table, read_table, to_table

HEADER = ["id", "text", "label"]
ROWS = [
    ["007", "NA", "1"],
    ["1e5", "null", "0"],
    ["00004f9a462a357c33be", " ", "1"],
    ["4", "", "0"],
    ["5", 'She said "no", twice; then\nleft', "1"],
    ["6", "café \u2013 naïve €5", "0"],
]


def format_csv(rows, delimiter=",", end="\n"):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, lineterminator=end).writerows(rows)
    return output.getvalue()


def build_zip(name, content):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr(name, content)
    return output.getvalue()


def build_parquet():
    pl.DataFrame(ROWS, schema=HEADER, orient="row").write_parquet(output := io.BytesIO())
    return output.getvalue()


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(output := io.BytesIO())
    return output.getvalue()


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CLEAN = format_csv([HEADER, *ROWS])
VARIANTS = {
    "clean": ("train.csv", CLEAN.encode()),
    "bom": ("train.csv", CLEAN.encode("utf-8-sig")),
    "crlf": ("train.csv", format_csv([HEADER, *ROWS], end="\r\n").encode()),
    "windows-1252": ("train.csv", CLEAN.encode("cp1252")),
    "utf-16 tabs": ("train.txt", format_csv([HEADER, *ROWS], "\t").encode("utf-16")),
    "semicolons": ("train.csv", format_csv([HEADER, *ROWS], ";").encode()),
    "sep line": ("train.csv", ("sep=;\n" + format_csv([HEADER, *ROWS], ";")).encode()),
    "header case": ("Train.CSV", format_csv([[" ID", "Text ", "LABEL"], *ROWS]).encode()),
    "blank rows": ("train.csv", format_csv([[], HEADER, [], *ROWS[:2], ["", "", ""], *ROWS[2:], []]).encode()),
    "empty columns": ("train.csv", format_csv([["", *row, "", ""] for row in [HEADER, *ROWS]]).encode()),
    "title": ("train.csv", format_csv([["My export", "", ""], [], HEADER, *ROWS]).encode()),
    "repeated header": ("train.csv", format_csv([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]).encode()),
    "gzip": ("train.csv.gz", gzip.compress(CLEAN.encode())),
    "zip": ("train.csv.zip", build_zip("train.csv", CLEAN)),
    "zip in Kaggle's zip": (
        "some-slug.zip",
        build_zip("train.tsv.zip", build_zip("train.tsv", format_csv([HEADER, *ROWS], "\t"))),
    ),
    "json lines": ("train.jsonl", "\n".join(map(json.dumps, RECORDS)).encode()),
    "json array": ("train.json", json.dumps(RECORDS, indent=2).encode()),
    "json around an array": ("train.json", json.dumps({"version": 1, "data": RECORDS}).encode()),
    "json by column": ("train.json", pd.DataFrame(RECORDS).to_json().encode()),
    "workbook": ("train.xlsx", build_workbook(notes=[["Exported on Monday"]], data=[["My export"], [], HEADER, *ROWS])),
    "old Mac line ends": ("train.csv", CLEAN.replace("\n", "\r").encode()),
    "parquet": ("train.parquet", build_parquet()),
}


@pytest.mark.parametrize("expected", [(), HEADER], ids=["unknown columns", "known columns"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_all_file_variants_parse_to_equal_cells(variant, expected):
    name, content = VARIANTS[variant]
    Path(name).write_bytes(content)
    table = read_table(find_table(Path(), "train"), expected)
    assert table.frame.width == 3
    assert [list(row) for row in zip(*(table[name] for name in HEADER), strict=True)] == ROWS


def test_unbalanced_quotes_in_a_tsv_lose_no_row():
    texts = ['"opens', "plain", 'closes"', '"both"']
    Path("t.tsv").write_text("id\ttext\n" + "".join(f"{i}\t{text}\n" for i, text in enumerate(texts)))
    assert read_table(Path("t.tsv"))["text"].to_list() == texts


def test_valid_utf8_with_mojibake_is_not_transcoded():
    Path("t.csv").write_text("id,text\n1,\x89ÛÏWhen åÊ \x89Û÷ 你好\n", encoding="utf-8")
    assert read_table(Path("t.csv"))["text"][0] == "\x89ÛÏWhen åÊ \x89Û÷ 你好"


def test_single_column_keeps_its_commas():
    Path("t.csv").write_text('text\nyes, please\n"no, thanks"\nmaybe\n')
    assert read_table(Path("t.csv"), ["text"])["text"].to_list() == ["yes, please", "no, thanks", "maybe"]


CELLS = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from('\r\n",'))


@given(st.lists(CELLS, min_size=1, max_size=8), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n", "\r\r\n"]))
def test_any_text_round_trips(texts, delimiter, end):
    # A TSV with a tab and a newline in one text can also parse as an unquoted TSV, which takes precedence.
    assume(delimiter != "\t" or not any("\t" in text and "\n" in text for text in texts))
    rows = [["id", "text"], *([index, text] for index, text in enumerate(texts))]
    content = "".join(format_csv([row], delimiter, "\r\n").removesuffix("\r\n") + end for row in rows)
    Path("t.csv").write_bytes(content.encode())
    assert read_table(Path("t.csv"), ["id", "text"])["text"].to_list() == texts


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_crlf_inside_a_quoted_cell_is_preserved(delimiter, end):
    rows = [("1", "a\r\nb\nc", "x"), ("2", "plain", "y\r\n"), ("3", "d\r\r\ne", "")]
    content = format_csv([HEADER, *rows], delimiter, end)
    assert read_rows(content + end) == read_rows(content.encode("utf-16")) == rows


def test_crlf_is_preserved_in_text_files_but_not_as_a_line_terminator():
    Path("texts").mkdir()
    Path("texts/1.txt").write_bytes(b"a\r\nb")
    assert read_table("texts")["text"].to_list() == ["a\r\nb"]
    assert read_rows('id\ttext\r\n1\t"a\r\n\r\n2\tb\r\n', "t.tsv") == [("1", '"a'), ("2", "b")]
    assert read_rows('text\r\na\r\n\r\n""\r\nb\r\n') == [("a",), ("",), ("b",)]
    assert read_rows("__label__a one\r\n__label__b two\r\n", "t.txt") == [("a", "one"), ("b", "two")]


@pytest.mark.parametrize("name", ["^p.*$", "*"])
def test_column_name_is_not_a_polars_selector(name):
    Path("t.csv").write_text(f"id,{name},price\n1, a,2\n")
    for table in (read_table("t.csv"), to_table(pd.read_csv("t.csv"), ""), to_table(pl.read_csv("t.csv"), "")):
        assert table[name].str.strip_chars().to_list() == ["a"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "empty"),
        ("t.csv", b"id,text\n", "no rows"),
        ("sample_submission.csv", b"id,class,predictionstring\n", "Add an example row"),
        ("t.csv", b"id,text\n1,a\n2,b\n3,c,d\n", "line 4: 3 fields"),
        ("t.csv", b'id,text\n1,a\n2,"never closed\n3,c\n', "unexpected end of data"),
        ("t.csv", b"id,text,text\n1,a,b\n", "twice"),
        ("t.jsonl", b'{"a": 1}\n[1]\n', "line 2"),
        ("t.csv", b"id,text\n1,a\n2\n3,c\n", "line 3: 1 fields"),
        ("t.csv", b'id,text\n1,"a"b"c"\n', "line 2"),
        ("t.json", b'[{"a": 1},\n{"a": ', "line 2"),
        ("t.json", b"[1, 2]", "array of objects"),
        ("t.xlsx", build_workbook(data=[HEADER, *ROWS])[:-200], "not a valid .xlsx"),
        ("t.xlsx", build_workbook(may=[HEADER, *ROWS], june=[HEADER, ROWS[0]]), "may, june each hold a table"),
        ("t.csv.zip", build_zip("t.csv", CLEAN)[:-30], "damaged"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-20], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_file_is_rejected_with_its_cause(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_table(Path(name), ["id", "text"])


def read_rows(content, name="t.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path(name), **options).frame.rows()


def test_unescaped_quotes_and_carriage_returns_stay_in_their_cells():
    content = 'id,text\nx^1,a 5" disk\n"2\r",plain\n3\r3,hello\r there\n4,a 3" disk\n'
    rows = [("x^1", 'a 5" disk'), ("2\r", "plain"), ("3\r3", "hello\r there"), ("4", 'a 3" disk')]
    assert read_rows(content) == rows
    assert read_table(Path("t.csv")).get_unique_ids("id").to_list() == [row[0] for row in rows]


def build_numbered_csv(*texts):
    return "id,text\n" + "".join(f"{i},{texts[i % len(texts)]}\n" for i in range(200))


def test_latin_1_is_read():
    content = build_numbered_csv("please help with my account").encode() + b"200,caf\xe9 \x90 please\n"
    assert read_rows(content)[-1] == ("200", "café \x90 please")


@pytest.mark.parametrize(
    ("content", "encoding", "expected_text"),
    [
        (build_numbered_csv("пароль не работает").encode("cp1251"), "cp1251", "пароль не работает"),
        (build_numbered_csv("très déçu et énervé").encode() + b"200,\xa3\n", "utf-8", "très déçu et énervé"),
    ],
    ids=["windows-1251", "stray byte"],
)
def test_other_encodings_must_be_declared(content, encoding, expected_text):
    with pytest.raises(UsageError, match="--encoding"):
        read_rows(content)
    assert read_rows(content, encoding=encoding)[0] == ("0", expected_text)


def test_declared_encoding_does_not_apply_to_valid_utf8():
    assert read_rows("id,text\n1,пароль\n", encoding="cp1251") == [("1", "пароль")]


@pytest.mark.parametrize(
    "rows",
    [
        [["2", "5000", "my invoice is wrong"], ["1", "5001", "it is slow"]],
        [["my invoice is wrong", "2,5,17"], ["it is slow", "3"], ["see you", "1,4"]],
        [["ham", "Fine"], ["spam", "Win a prize now"], ["ham", "See you"], ["ham", "Yes"]],
        [["0", "1", "", "", "my invoice is wrong"], *(["1", n, "a", "b", "it is slow"] for n in "789")],
    ],
)
def test_headerless_table_keeps_its_first_row(rows):
    assert read_rows(format_csv(rows)) == [tuple(row) for row in rows]
    assert read_table(Path("t.csv")).frame.columns[:2] == ["column_1", "column_2"]


@pytest.mark.parametrize(
    "rows",
    [
        [["id", "0", "1", "2"], ["a", "0", "0", "1"], ["b", "1", "0", "0"]],
        [["", "0"], ["0", "1"], ["1", "1"]],
        [["What did you think of it?", "Would you come again?"], ["Fine", "yes"], ["Bad", "no"], ["Good", "yes"]],
    ],
)
def test_numeric_or_long_column_names_are_a_header(rows):
    assert len(read_rows(format_csv(rows))) == len(rows) - 1


def test_fasttext_lines_are_parsed_into_labels_and_texts():
    assert read_rows("__label__a one, two\n\n__label__b three\n", "t.txt") == [("a", "one, two"), ("b", "three")]
    assert read_rows("__label__a __label__b one\n__label__b two\n", "t.txt") == [
        ('["a", "b"]', "one"),
        ('["b"]', "two"),
    ]


def test_class_directories_are_read_as_labelled_rows():
    for name in ("neg/10.txt", "neg/2.txt", "pos/3.txt", "unsup/4.txt", "urls.txt", "pos/.DS_Store"):
        Path("train", name).parent.mkdir(parents=True, exist_ok=True)
        Path("train", name).write_text(f"in {name}")
    assert read_table(find_table(Path(), "train")).frame.rows() == [
        ("2", "in neg/2.txt", "neg"),
        ("10", "in neg/10.txt", "neg"),
        ("3", "in pos/3.txt", "pos"),
        ("4", "in unsup/4.txt", ""),
    ]


def test_json_keeps_number_literals_and_replaces_lone_surrogates():
    content = '[{"id": 1.10, "text": "a \\ud83d", "tags": ["é", 2], "ok": true}, {"id": 2, "text": null}]'
    assert read_rows(content, "t.json") == [("1.10", "a ?", '["é", 2]', "True"), ("2", "", "", "")]


LARGE = [["id", "text"], *([i, f"{i} " + "a" * 1000] for i in range(200))]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.csv.zip", "t.xlsx"])
def test_size_limit_depends_on_available_memory(name, monkeypatch):
    text = format_csv(LARGE).encode()
    contents = {
        "t.csv.gz": gzip.compress(text),
        "t.csv.zip": build_zip("t.csv", text),
        "t.xlsx": build_workbook(data=LARGE),
    }
    assert len(read_rows(contents.get(name, text), name)) == 200
    monkeypatch.setattr(files, "get_memory_limit", lambda: 1_000_000)
    with pytest.raises(UsageError, match="1/8 of the memory"):
        read_table(Path(name))
    with files.open_binary(Path(name)) as stream:  # vector files are streamed, whatever their size
        assert stream.read()


def test_shards_share_the_padding_of_codes_but_not_of_ids():
    Path("a.csv").write_text("id,group\n01,01\n02,01\n")
    Path("b.csv").write_text("id,group\n1,1\n")
    assert read_table([Path("a.csv"), Path("b.csv")]).frame.rows() == [("01", "01"), ("02", "01"), ("1", "01")]


@pytest.mark.parametrize(
    ("head", "expected_names"),
    [
        ("Exported on,2024-03-01\n\ntext,label", ["text", "label"]),
        ("Customer reviews, March 2024\nSource:,shop\nreview,stars", ["review", "stars"]),
        ("Review text,Star rating\ngood,five", ["Review text", "Star rating"]),
        ("Review text,Stars 2024\ngood,NA", ["Review text", "Stars 2024"]),
        ("Review text,Star rating\ntext,int", ["Review text", "Star rating"]),
    ],
)
def test_two_cell_title_is_not_the_header(head, expected_names):
    Path("t.csv").write_text(f"{head}\nvery good,5\nbad,1\nfine,3\n")
    assert read_table("t.csv").frame.columns == expected_names


@pytest.mark.parametrize(
    ("row", "is_rejected"),
    [("int,string,USD", True), (",,USD", True), ("1,string,USD", False), ("a,nice,free", False), (",,NA", False)],
)
def test_only_an_unambiguous_units_row_is_rejected(row, is_rejected):
    Path("t.csv").write_text(f"id,text,price\n{row}\n2,good,5\n3,bad,1\n")
    with pytest.raises(UsageError, match="units") if is_rejected else nullcontext():
        read_table("t.csv").reject_units_row()
