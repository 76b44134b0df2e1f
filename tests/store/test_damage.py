import threading
from pathlib import Path

import pytest
from toys import list_fits

import foldwise
from foldwise.store.store import Store


def fill_with_zeros(file):
    file.write_bytes(bytes(file.stat().st_size))


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern",
    [
        "fits/*/*.npy",
        "features/*/*.npy",
        "rows/*/*.npy",
        "2*/submission.csv",
        "2*/models/*",
        "2*/run.json",
        "*/*/state.json",
        "latest.json",
    ],
)
def test_zeroed_file_is_recreated(toy, pattern):
    expected = foldwise.submit("toy", models="logreg", folds=2).submission.read_bytes()
    for file in list(Path("runs/toy").glob(pattern)):
        fill_with_zeros(file)
    assert foldwise.submit("toy", models="logreg", folds=2).submission.read_bytes() == expected
    assert Path("submissions/toy/models/logreg.csv").read_bytes() == expected
    assert foldwise.predict("toy", "green").label[0] == "1"
    assert foldwise.cv("toy", models="logreg", settings={"logreg.C": 5}, folds=2).score > 0.9


def test_predict_rejects_partly_zeroed_fit(toy):
    foldwise.cv("toy", models="logreg", folds=2)
    file = next(Path("runs/toy").glob("fits/*/coefficients.npy"))
    file.write_bytes(file.read_bytes()[:-400] + bytes(400))
    with pytest.raises(foldwise.FoldwiseError, match="damaged"):
        foldwise.predict("toy", "green")


@pytest.mark.slow
@pytest.mark.parametrize("content", ["{}", "[]", "null", '{"format": 1}', '{"format": 2, "score"'])
def test_damaged_manifest_is_skipped(toy, content):
    kept, damaged = foldwise.cv("toy", models="nb"), foldwise.cv("toy", models="prior")
    Path("runs/toy/uploads").mkdir()
    for file in (
        damaged.directory / "run.json",
        Path("runs/toy/uploads/1.json"),
        *Path("runs/toy").glob("fits/*/state.json"),
    ):
        file.write_text(content)
    assert [run.summary()["run"] for run in foldwise.history("toy")] == [kept.id]
    assert foldwise.cv("toy", models="nb").score == kept.score


@pytest.mark.slow
def test_prune_keeps_fits_until_damaged_run_is_dropped(toy):
    run = foldwise.cv("toy", models="nb")
    original_fits = list_fits()
    (run.directory / "run.json").write_text("{")
    foldwise.prune("toy")
    assert list_fits() == original_fits
    foldwise.prune("toy", drop=[run.id])
    assert not list_fits()


def test_run_waits_for_exclusive_lock():
    store, events = Store(Path("store")), []

    def start_run():
        with store.lock_shared():
            events.append("run")

    with store.lock_exclusive():
        (runner := threading.Thread(target=start_run)).start()
        runner.join(0.3)
        events.append("pruned")
    runner.join()
    assert events == ["pruned", "run"]
