import polars as pl
import pytest

from foldwise import UsageError
from foldwise.tasks.catalogue import build_task
from foldwise.tasks.label_normalization import find_class_indices
from foldwise.tasks.labels import LabelColumns, drop_unlabelled_rows
from foldwise.tasks.metrics.catalogue import resolve_metric


def read_target(cells):
    columns = drop_unlabelled_rows(LabelColumns([pl.Series("y", cells)], "file"))
    return build_task(columns, None).read_target(columns)


@pytest.mark.parametrize(
    ("cells", "names", "values"),
    [
        (["1.0", "0", " 1", "0.0"], ("0", "1"), [1, 0, 1, 0]),
        (["1.00E+00", "\uff10", "1,0"], ("0", "1"), [1, 0, 1]),
        (["10", "2", "1"], ("1", "2", "10"), [2, 1, 0]),
        (["Spam", "ham", "ham", "spam", "spam", "ham", "ham"], ("ham", "spam"), [1, 0, 0, 1, 1, 0, 0]),
        (["1", "", "NaN", "0", "#N/A"], ("0", "1"), [1, 0]),
        (["a", "NA", " ", "b"], ("a", "b", "NA"), [0, 2, 1]),
        (["d\u00e9j\u00e0", "de\u0301ja\u0300", "d\u00e9j\u00e0", "no"], ("no", "d\u00e9j\u00e0"), [1, 1, 1, 0]),
        (["0", "1", "True", "False", "true"], ("0", "1"), [0, 1, 1, 0, 1]),
        (["0", "1", "yes", "no"], ("0", "1"), [0, 1, 1, 0]),
        (["0", "neg", "pos"], ("0", "neg", "pos"), [0, 1, 2]),
        (["ham", "#N/A", "spam", "<NA>", "ham"], ("ham", "spam"), [0, 1, 0]),
        (["yes", "yes", "no"], ("no", "yes"), [1, 1, 0]),
    ],
)
def test_label_variants_are_normalized(cells, names, values):
    target = read_target(cells)
    assert (target.task.labels, target.values.tolist()) == (names, values)


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 1"])
def test_non_numeric_outlier_is_rejected(cell):
    with pytest.raises(UsageError, match="row 3"):
        read_target(["1", "", cell, "0"])


def test_decimal_commas_are_parsed_unless_ambiguous():
    assert LabelColumns([pl.Series(["1,5", "2,250"])], "file").parse_numbers().tolist() == [[1.5], [2.25]]
    with pytest.raises(UsageError, match="1,234"):
        LabelColumns([pl.Series(["1,234", "15"])], "file").parse_numbers()


def test_frequent_case_variants_in_a_consistent_label_set_stay_distinct():
    others = [f"class {index}" for index in range(20)]
    assert {"Half", "half"} <= set(read_target(others + ["Half", "half"] * 30).task.labels)
    assert "half" not in read_target(others + ["Half"] * 59 + ["half"]).task.labels
    assert len(read_target([*others * 30, *map(str.upper, others * 25)]).task.labels) == 20


def test_leading_zeros_are_ignored_unless_they_distinguish_classes():
    assert find_class_indices(["1", "002"], ["01", "02"]) == {"1": 0, "002": 1}
    assert find_class_indices(["01", "1.0"], ["1", "01"]) == {"01": 1, "1.0": 0}


def test_ordinal_labels_with_decimal_commas_are_ordered_as_numbers():
    columns = LabelColumns([pl.Series("y", ["10", "1,5", "2,0", "1.5", "2,5"])], "file")
    target = build_task(columns, resolve_metric("qwk")).read_target(columns)
    assert (target.task.labels, target.values.tolist()) == (("1.5", "2", "2.5", "10"), [3, 0, 1, 0, 2])
