"""Resolution of an adapter's data directory, and of its imports."""

import pkgutil
import shutil
from pathlib import Path

import pytest
import toys

import foldwise
from foldwise.core.renames import RENAMED, resolve_current_name
from foldwise.data.adapters import DATA_PATH_FILE, find_competition, resolve_data_directory
from foldwise.data.competition import ADAPTER_FORMAT
from foldwise.data.tables import to_table


def write_project(data, is_format_1, monkeypatch):
    toys.write_files(data)
    Path("original").mkdir(exist_ok=True)
    with monkeypatch.context() as patch:
        patch.chdir("original")
        foldwise.new("toy", data)
    if is_format_1:
        adapter = Path("original/competitions/toy/competition.py")
        adapter.write_text(adapter.read_text().replace(f"format={ADAPTER_FORMAT}", "format=1"))
        adapter.with_name(DATA_PATH_FILE).write_text(f"{data}\n")


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
@pytest.mark.parametrize(
    ("data_path", "expected_path"), [("original/data/toy", "copy/data/toy"), ("data/toy", "data/toy")]
)
def test_copied_project_relocates_only_internal_data_path(
    data_path, expected_path, transfer, is_format_1, tmp_path, monkeypatch
):
    toys.write_files(tmp_path / "original/data/toy")
    write_project(tmp_path / data_path, is_format_1, monkeypatch)
    transfer("original", "copy")
    monkeypatch.chdir("copy")
    assert resolve_data_directory(find_competition("toy"), None) == tmp_path / expected_path


def test_imports_of_earlier_releases_resolve_in_adapter_and_helper():
    Path("competitions/old").mkdir(parents=True)
    Path("competitions/old/helper.py").write_text("from foldwise.tables import as_table, decode")
    Path("competitions/old/competition.py").write_text(
        "from helper import as_table\n"
        "from foldwise.competition import Competition\n"
        "from foldwise.tasks.metric import Metric\n"
        "competition = Competition(name='old', text='text', target='label', metric='auc', write=as_table)"
    )
    competition = find_competition("old")
    assert competition.write is to_table
    assert set(competition.source.files) == {"competition.py", "helper.py"}


@pytest.mark.parametrize("name", RENAMED)
def test_renamed_definition_exists(name):
    assert callable(pkgutil.resolve_name(":".join(resolve_current_name("foldwise.old", name))))
