from pathlib import Path

import pandas as pd
import pytest
import toys

import foldwise

OPTIONS = {"models": "logreg,nb,booster", "folds": 2, "blend": "mean"}


def replace_test_file(row_count):
    test = toys.make_frame(row_count=row_count, seed=2)
    test[["id", "text"]].to_csv("files/test.csv", index=False)
    test[["id"]].assign(label=0).to_csv("files/sample_submission.csv", index=False)


@pytest.mark.slow
def test_changed_test_file_reuses_all_fits(toy):
    first = foldwise.submit("toy", **OPTIONS)
    fits = toys.list_fits()
    replace_test_file(95)
    second = foldwise.submit("toy", **OPTIONS)
    assert toys.list_fits() == fits
    assert second.score == first.score
    assert "the stored logreg, nb, booster predicted them" in second.summary()["notes"][0]
    expected = foldwise.predict("toy", Path("files/test.csv"), run=first)
    pd.testing.assert_frame_equal(pd.read_csv(second.submission, dtype=str), expected, check_dtype=False)

    foldwise.prune("toy", drop=first.id)
    assert foldwise.submit("toy", **OPTIONS).id == second.id
    assert foldwise.submit("toy", refit=True, **OPTIONS).summary()["notes"] == []
    assert len(toys.list_fits()) == 2 * len(fits)


@pytest.mark.parametrize("change", ["text", "label", "folds", "setting"])
def test_changed_training_rows_folds_or_settings_cause_refit(toy, change):
    first = foldwise.cv("toy", models="nb", folds=2)
    replace_test_file(95)
    train = toys.read_csv("files/train.csv")
    if change in train:
        train.loc[0, change] = "a new text" if change == "text" else 1 - train.label[0]
    train.to_csv("files/train.csv", index=False)
    options = {"folds": {"fold_seed": 1}, "setting": {"settings": {"nb.alpha": 2}}}.get(change, {})
    second = foldwise.cv("toy", models="nb", folds=2, **options)
    assert not set(second.manifest.models["nb"].fits) & set(first.manifest.models["nb"].fits)


@pytest.mark.slow
@pytest.mark.usefixtures("no_chart_rendering")
def test_run_blends_and_reports_after_test_file_changes(toy):
    first = foldwise.submit("toy", **OPTIONS)
    replace_test_file(95)
    assert foldwise.make_report("toy").run.id == first.id
    blended = foldwise.blend("toy", [first], blend="mean")
    expected = foldwise.predict("toy", Path("files/test.csv"), run=first)
    pd.testing.assert_frame_equal(pd.read_csv(blended.submission, dtype=str), expected, check_dtype=False)
