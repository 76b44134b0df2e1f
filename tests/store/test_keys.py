"""A fit's key changes with its dependencies, and with nothing else."""

import shutil
from pathlib import Path

import pytest

import foldwise
from foldwise.core import code_versions
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.training.schedule import Schedule
from foldwise.workflows.steps.workspace import Workspace


def clear_digest_caches():
    code_versions.compute_source_digest.cache_clear()
    code_versions._summarize_module.cache_clear()


def compute_fit_key(**options):
    clear_digest_caches()
    workspace = Workspace.open(find_competition("toy"), Options(**options))
    models = workspace.build_plan(workspace.options).models
    return Schedule.from_models(models, workspace.dataset, workspace.validation, workspace.store).models[0].jobs[0].key


@pytest.fixture
def source(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(foldwise.__file__).parent, tmp_path / "copy")
    monkeypatch.setattr(code_versions, "PACKAGE_DIRECTORY", copy)
    yield copy
    clear_digest_caches()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "addition", "changes_key"),
    [
        ("models/linear/solver.py", "changed = True", True),
        ("features/tokenized/words.py", "changed = True", True),
        ("tasks/activations.py", "changed = True", True),
        ("models/linear/solver.py", "# a comment", False),
        ("tasks/metrics/catalogue.py", "changed = True", False),
        ("models/networks/architectures.py", "changed = True", False),
        ("report/page.py", "changed = True", False),
    ],
)
def test_key_depends_on_imported_source(toy, source, file, addition, changes_key):
    before = compute_fit_key(models="logreg")
    (source / file).write_text(f"{(source / file).read_text()}\n{addition}\n")
    assert (compute_fit_key(models="logreg") != before) == changes_key


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "models", "changes_key"),
    [
        ("nltk", {"logreg": {"reduce": "stem"}}, True),
        ("nltk", {"logreg": {}}, False),
        ("textblob", {"lstm": {"vectors": "v.txt"}}, True),
        ("tokenizers", {"frozen": {"name": "tiny"}}, True),
    ],
)
def test_key_depends_on_used_libraries(toy, tiny_encoder, monkeypatch, library, models, changes_key):
    Path("v.txt").write_text("red 1 2\n")
    Path("tiny").symlink_to(tiny_encoder)
    before = compute_fit_key(models=models)
    get_installed_version = code_versions.get_library_version
    monkeypatch.setattr(
        "foldwise.store.store.get_library_version",
        lambda name: "99" if name == library else get_installed_version(name),
    )
    assert (compute_fit_key(models=models) != before) == changes_key


@pytest.mark.slow
def test_key_depends_on_data_folds_and_settings(toy):
    variants = [{}, {"fold_seed": 1}, {"folds": 3}, {"settings": {"logreg.C": 9}}]
    keys = [compute_fit_key(models="logreg", **options) for options in variants]
    assert len(set(keys)) == 4
    assert compute_fit_key(models="logreg", blend="rank", jobs=1, runs="other") == keys[0]
    train = Path("files/train.csv")
    train.write_text(train.read_text().replace("red", "pink", 1))
    assert compute_fit_key(models="logreg") != keys[0]
