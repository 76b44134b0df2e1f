from pathlib import Path

import pytest
import toys
from sklearn.metrics import f1_score

import foldwise
from foldwise import UsageError


@pytest.mark.slow
def test_blend_accepts_seeds_and_variants_and_rejects_other_folds(toy):
    runs = [
        foldwise.cv("toy", models="forest", seed=0),
        foldwise.cv("toy", models="forest,deep=forest", seed=1, settings={"deep.min_leaf": 1}),
    ]
    blended = foldwise.blend("toy", [run.id for run in runs], blend="mean")
    assert list(blended.manifest.models) == ["forest", f"forest-{runs[1].id[-4:]}", "deep"]
    assert toys.read_csv(blended.submission).equals(
        foldwise.predict("toy", Path("files/test.csv")).astype({"label": int})
    )
    assert [run.id for run in foldwise.history("toy")] == [*(run.id for run in runs), blended.id]
    with pytest.raises(UsageError, match="different folds"):
        foldwise.blend("toy", [runs[0], foldwise.cv("toy", models="tree", fold_seed=3)])


@pytest.mark.slow
def test_external_predictions_are_matched_by_id(toy):
    train = toys.make_frame()
    assert foldwise.export_folds("toy").id.tolist() == train.id.tolist()
    shuffled = train.assign(p=0.1 + 0.8 * train.label)[["id", "p"]].sample(frac=1, random_state=0)
    external = foldwise.add_predictions("toy", "oracle", shuffled, 0.1 + 0.8 * toy.label.to_numpy())
    assert foldwise.blend("toy", [external, foldwise.cv("toy", models="prior")]).score == 1
    with pytest.raises(UsageError, match="lacks 1 of the ids"):
        foldwise.add_predictions("toy", "oracle", shuffled[1:], toy.label.to_numpy())


@pytest.mark.parametrize(
    ("task", "metric", "compute_score"),
    [
        ("binary", "f1", lambda frame: f1_score(frame.label, frame["(blend)"])),
        ("multiclass", "accuracy", lambda frame: (frame.label == frame["(blend)"]).mean()),
        ("regression", "rmse", lambda frame: ((frame.label - frame["(blend)"]) ** 2).mean() ** 0.5),
        (
            "multitarget",
            "accuracy",
            lambda f: ((f.label == f["(blend) label"]) / 2 + (f.tone == f["(blend) tone"]) / 2).mean(),
        ),
    ],
)
def test_out_of_fold_table_reproduces_the_cv_score(task, metric, compute_score):
    train = toys.make_frame(task, 100).assign(text=lambda frame: frame.text.str[:20])
    competition = foldwise.from_frames(train, target=list(train.columns[2:]), task=task, metric=metric)
    run = foldwise.cv(competition, models="logreg,prior", folds=2)
    out_of_fold = run.out_of_fold()
    assert out_of_fold.label.tolist() == train.label.tolist()
    assert compute_score(out_of_fold) == pytest.approx(run.score, abs=1e-4)
