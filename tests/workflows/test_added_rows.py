"""--extra, --pseudo, --seeds and --all-rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys
from toys import make_competition, make_random_label_frame

import foldwise
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.workflows.compare import list_differences
from foldwise.workflows.steps.pseudo_labels import build_pseudo_label_spec
from foldwise.workflows.steps.workspace import Workspace


@pytest.mark.slow
def test_extra_rows_train_every_fold_and_the_run_blends_with_others():
    competition = make_competition(make_random_label_frame())
    make_random_label_frame(" again")[["text", "label"]][:150].to_csv("a.csv", index=False)
    make_random_label_frame(" again")[["text", "label"]][150:].to_csv("b.csv", index=False)
    baseline, extended = (
        foldwise.cv(competition, models="logreg,booster", extra=extra) for extra in ([], ["a.csv", "b.csv"])
    )
    assert baseline.score < 0.6 < 0.99 < extended.score
    assert len(extended.out_of_fold()) == 300
    assert foldwise.blend(competition, [baseline, extended]).score > 0.99


@pytest.mark.parametrize(("suffix", "declared"), [("", {}), (" again", {"group": "author"})])
def test_extra_rows_do_not_leak_through_a_text_or_a_group(suffix, declared):
    make_random_label_frame(suffix).to_csv("extra.csv", index=False)
    assert (
        0.4
        < foldwise.cv(make_competition(make_random_label_frame(), **declared), models="logreg", extra="extra.csv").score
        < 0.6
    )


@pytest.mark.parametrize(
    "copy_rows", [lambda train: train.drop(columns="title"), lambda train: train.assign(text=train.text + " !!")]
)
def test_extra_rows_do_not_leak_through_near_duplicates(copy_rows):
    train = make_random_label_frame().assign(title=[f"about {row}" if row else "" for row in range(300)])
    copy_rows(train).to_csv("extra.csv", index=False)
    competition = foldwise.from_frames(train, text=["title", "text"], target="label", metric="auc", ignore=["author"])
    assert 0.4 < foldwise.cv(competition, models="logreg", extra="extra.csv").score < 0.6


def test_extra_rows_with_another_optional_text_are_not_excluded():
    titles = [f"about {row}" if row else "" for row in range(300)]
    train = make_random_label_frame().assign(text=make_random_label_frame().text[:30].tolist() * 10, title=titles)
    train.assign(title=train.title + "new").drop(columns="id").to_csv("extra.csv", index=False)
    competition = foldwise.from_frames(train, text=["title", "text"], target="label", metric="auc", ignore=["author"])
    folds = Workspace.open(competition, Options(extra="extra.csv")).with_extra_rows().folds
    assert sorted(int((folds.get_training_indices(fold) >= 300).sum()) for fold in range(5))[1:] == [300] * 4


def test_extra_rows_count_as_external_data():
    make_random_label_frame().to_csv("extra.csv", index=False)
    restricted = replace(make_competition(make_random_label_frame()), rules=foldwise.Rules(pretrained=False))
    with pytest.raises(foldwise.UsageError, match="forbid external data"):
        foldwise.cv(restricted, models="prior", extra="extra.csv")
    assert foldwise.cv(restricted, models="prior", extra="extra.csv", allow_external=True).summary()["outside_rules"]


@pytest.mark.slow
def test_pseudo_labels_leak_no_validation_label():
    """Each test row copies a training row, so labels from another fold's model would leak the validation labels."""
    competition = make_competition(make_random_label_frame(), make_random_label_frame(" again")[["id", "text"]])
    scores = foldwise.cv(competition, models="logreg,booster", pseudo=True, settings={"logreg.C": 50}).table().score
    assert list(scores.index) == ["logreg", "logreg-pseudo", "booster", "(blend)"]
    assert scores.between(0.4, 0.6).all()


@pytest.mark.slow
def test_pseudo_labels_give_weights_to_words_that_occur_only_in_test_rows():
    test = toys.make_frame(seed=1)
    test = pd.DataFrame({"id": test.id, "text": test.text + np.where(test.label, " lime", " scarlet")})
    competition, margins = make_competition(toys.make_frame().assign(author=0), test), []
    for pseudo in (False, True):
        foldwise.submit(competition, models={"logreg": {"features": "words"}}, pseudo=pseudo, blend="mean")
        margins.append(np.diff(foldwise.predict(competition, ["scarlet", "lime"]).label)[0])
    assert margins[1] > 0.3 > 0.01 > abs(margins[0])


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_seeds_are_averaged_and_reuse_single_runs(toy):
    options = {"models": "cnn_trigram,nb", "folds": 2, "jobs": 1, "settings": {"cnn_trigram.epochs": 1}}
    averaged = foldwise.submit("toy", seeds=2, **options)
    assert [len(model.fits) for model in averaged.manifest.models.values()] == [4, 2]
    stored_fits = set(toys.list_fits())
    singles = [foldwise.cv("toy", seed=seed, **options | {"models": "cnn_trigram"}).out_of_fold() for seed in (0, 1)]
    assert set(toys.list_fits()) == stored_fits
    column = singles[0].columns[3]
    np.testing.assert_allclose(averaged.out_of_fold()[column], (singles[0][column] + singles[1][column]) / 2, atol=1e-6)
    assert foldwise.predict("toy", Path("files/test.csv")).to_csv(index=False) == averaged.submission.read_text()


@pytest.mark.slow
def test_all_rows_refit_predicts_and_keeps_the_cv_score():
    train = make_random_label_frame()
    competition = make_competition(train, train[["id", "text"]].assign(text=train.text + " again"))
    options = {"models": "logreg", "settings": {"logreg.C": 1000, "logreg.features": "words"}, "blend": "mean"}
    fold_mean_run = foldwise.submit(competition, **options)
    fold_mean_error = np.abs(pd.read_csv(fold_mean_run.submission).label - train.label).mean()
    run = foldwise.submit(competition, all_rows=True, **options)
    assert run.score == fold_mean_run.score
    assert run.manifest.models["logreg"].fits == fold_mean_run.manifest.models["logreg"].fits

    submitted = pd.read_csv(run.submission).label
    # Each row is missing from one of the five fold models.
    assert np.abs(submitted - train.label).mean() < 0.03 < 0.08 < fold_mean_error
    foldwise.prune(competition)
    np.testing.assert_allclose(foldwise.predict(competition, list(train.text + " again")).label, submitted, atol=1e-5)


@pytest.mark.slow
def test_all_rows_refit_works_with_pseudo_labels_stackers_and_replay(toy):
    run = foldwise.submit("toy", models="nb,booster", all_rows=True, pseudo=True, folds=2)
    for manifest in (run.manifest, foldwise.cv("toy", replay=run.id).manifest):
        assert [(len(model.fits), len(model.all_rows_fits)) for model in manifest.models.values()] == [(2, 1)] * 3
    assert foldwise.predict("toy", Path("files/test.csv")).to_csv(index=False) == run.submission.read_text()


def test_out_cannot_overwrite_an_earlier_runs_extra_file(toy):
    toys.make_frame(seed=2).to_csv("extra.csv", index=False)
    run = foldwise.cv("toy", models="nb", extra="extra.csv")
    with pytest.raises(foldwise.UsageError, match="would overwrite the input"):
        foldwise.blend("toy", [run], out="extra.csv")


def test_replay_keeps_folds_and_rejects_ignored_options(toy):
    run = foldwise.cv(replace(find_competition("toy"), folds=3), models="nb")
    assert foldwise.cv("toy", replay=run.id).id == run.id
    for ignored in ({"seed": 7}, {"seeds": 3}):
        with pytest.raises(foldwise.UsageError, match="Remove --vectors, --seed and --seeds"):
            foldwise.cv("toy", replay=run.id, **ignored)


@pytest.mark.slow
def test_run_equal_to_earlier_blend_can_be_replayed(toy):
    foldwise.blend("toy", [foldwise.cv("toy", models="nb,logreg")], drop=["logreg"])
    run = foldwise.cv("toy", models="nb")
    assert foldwise.cv("toy", replay="latest").id == run.id


@pytest.mark.slow
def test_stacker_is_refitted_on_all_rows_after_drop(toy):
    run = foldwise.submit("toy", models="nb,logreg,booster", all_rows=True, folds=2)
    assert len(foldwise.blend("toy", [run], drop=["nb"]).manifest.models["booster"].all_rows_fits) == 1


def test_kernel_builder_rejects_pseudo_labels_for_regression():
    toys.write_files(Path("files"), task="regression")
    foldwise.new("toy", "files", slug="toy")
    with pytest.raises(foldwise.UsageError, match="needs a classification task"):
        foldwise.build_kernel("toy", models="logreg", pseudo=True)


@pytest.mark.slow
def test_ineffective_seeds_are_noted_and_compare_names_the_cause_of_a_refit(toy):
    baseline = foldwise.cv("toy", models="nb,booster", folds=2, seeds=3)
    assert "--seeds has no effect" in baseline.manifest.remarks.notes[0]
    toys.make_frame().assign(trust=np.arange(300) + 1).to_csv("files/train.csv", index=False)
    weighted = foldwise.cv(replace(find_competition("toy"), weight="trust"), models="nb,booster", folds=2)
    refitted = foldwise.cv("toy", models="nb,booster", folds=2, all_rows=True)
    for other, cause in ((weighted, "weight"), (refitted, "on all rows")):
        assert [
            difference.what
            for difference in list_differences(baseline.manifest, other.manifest)
            if difference.what != "blend"
        ] == [cause]


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_replay_omits_pseudo_label_models_absent_from_run(toy, monkeypatch):
    def build_over_budget_spec(model_spec):
        spec = build_pseudo_label_spec(model_spec)
        return replace(spec, model=replace(spec.model, trees=10**9)) if model_spec.name == "forest" else spec

    with monkeypatch.context() as patch:
        patch.setattr("foldwise.workflows.steps.workspace.build_pseudo_label_spec", build_over_budget_spec)
        run = foldwise.cv("toy", models="nb,forest", settings={"forest.trees": 5}, pseudo=True, budget="1h", folds=2)
    assert list(run.manifest.models) == ["nb", "forest", "nb-pseudo"]
    assert list(foldwise.cv("toy", replay=run.id).manifest.models) == list(run.manifest.models)
