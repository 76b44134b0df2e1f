import pytest
import toys
from sklearn.naive_bayes import BernoulliNB
from toys import list_fits

import foldwise
from foldwise import UsageError
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.store.manifest import RUN_FORMAT
from foldwise.workflows.steps.workspace import Workspace


@pytest.mark.slow
def test_rerun_fits_only_missing_or_changed_models(toy):
    first = foldwise.submit("toy", models="logreg,nb")
    before = list_fits()
    assert foldwise.submit("toy", models="logreg,nb").id == first.id
    assert list_fits() == before
    foldwise.submit("toy", models="logreg,nb", settings={"nb.alpha": 2})
    assert len(list_fits()) == 15
    assert before.items() <= list_fits().items()
    toys.make_frame(seed=5).to_csv("files/train.csv", index=False)
    foldwise.submit("toy", models="logreg")
    assert len(list_fits()) == 20


@pytest.mark.slow
def test_prune_keeps_fits_of_remaining_runs(toy):
    kept, dropped = foldwise.cv("toy", models="logreg"), foldwise.cv("toy", models="nb")
    foldwise.prune("toy", drop=[dropped.id])
    assert set(list_fits()) == set(kept.manifest.models["logreg"].fits)
    assert foldwise.store_sizes("toy")["rows"] == 0
    with (
        Workspace.open(find_competition("toy"), Options()).store.lock_shared(),
        pytest.raises(UsageError, match="is using"),
    ):
        foldwise.prune("toy")


def test_pickle_of_other_library_version_is_refitted(toy, monkeypatch):
    foldwise.cv("toy", models={"custom": BernoulliNB()})
    before = list_fits()
    monkeypatch.setattr("foldwise.core.state.get_pickle_versions", lambda: {"scikit-learn": "99"})
    foldwise.cv("toy", models={"custom": BernoulliNB()})
    assert list_fits().keys() == before.keys()
    assert not list_fits().items() & before.items()


def test_newer_run_format_is_rejected(toy):
    manifest = foldwise.cv("toy", models="prior").directory / "run.json"
    manifest.write_text(manifest.read_text().replace(f'"format": {RUN_FORMAT}', '"format": 99'))
    with pytest.raises(foldwise.FoldwiseError, match="newer foldwise"):
        foldwise.history("toy")
