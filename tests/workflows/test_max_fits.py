"""Fits that each hold out several folds."""

import re
from pathlib import Path

import numpy as np
import pytest
from toys import make_competition, make_random_label_frame

import foldwise
from foldwise.data.validation.folds import Folds
from foldwise.report.permutation_importance import TITLE


def test_merged_folds_keep_unscored_rows_and_links():
    folds = Folds.from_assignment(
        np.array([0, 1, 2, 3, 4, -1, -1]), links=[np.array([0, 1, 2, 3, 4, 5, 2])]
    ).merge_folds(2)
    assert folds.get_validation_indices(0).tolist() == [0, 2, 4]
    assert folds.get_training_indices(0).tolist() == [1, 3, 5]
    assert folds.get_training_indices(1).tolist() == [0, 2, 4, 5, 6]


@pytest.mark.parametrize(("max_fits", "fit_count"), [(2, 2), (3, 3), (9, 5)])
def test_fewer_fits_score_every_fold_predict_and_replay(toy, max_fits, fit_count):
    run = foldwise.submit("toy", models="logreg", settings={"logreg.max_fits": max_fits})
    assert len(run.manifest.models["logreg"].fits) == fit_count
    assert any(f"logreg has {fit_count}" in note for note in run.manifest.remarks.notes) == (fit_count < 5)
    assert run.manifest.results.held_out.fold_scores == pytest.approx([1] * 5, abs=0.15)
    assert foldwise.predict("toy", Path("files/test.csv")).to_csv(index=False) == run.submission.read_text()
    assert foldwise.cv("toy", replay=run.id).manifest.models["logreg"].fits == run.manifest.models["logreg"].fits


@pytest.mark.slow
def test_pseudo_labels_do_not_leak_into_merged_folds():
    competition = make_competition(make_random_label_frame(), make_random_label_frame(" again")[["id", "text"]])
    models = {"logreg": {"C": 50, "max_fits": 2}, "other=logreg": {"C": 50, "max_fits": 3}}
    run = foldwise.cv(competition, models=models, pseudo=True, all_rows=True)
    assert [len(model.fits) for model in run.manifest.models.values()] == [2, 3, 5, 5]
    assert run.table().score.between(0.4, 0.6).all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"settings": {"booster.max_fits": 2}}, {"all_rows": True}])
@pytest.mark.usefixtures("no_chart_rendering")
def test_permutation_importance_uses_the_fit_that_held_out_each_row(options):
    train = make_random_label_frame().assign(
        hint=lambda frame: frame.label + 0.5, noise=np.random.default_rng(1).random(300)
    )
    competition = make_competition(train, numbers=["hint", "noise"])
    foldwise.cv(competition, models="logreg,booster", **options)
    losses = {column: loss for column, _, loss in foldwise.make_report(competition).figures[TITLE].rows}
    assert losses["hint"] > 0.4 > 0.02 > abs(losses["noise"])


def test_fit_with_the_most_rows_starts_first(toy, caplog):
    caplog.set_level("INFO", "foldwise")
    foldwise.cv("toy", models="logreg", settings={"logreg.max_fits": 3})
    assert re.findall(r"fold (\d) took", caplog.text)[0] == "3"
