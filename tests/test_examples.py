"""Runs the code cells of each notebook in examples/. The notebooks assert their own results."""

import json
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "examples").glob("*.ipynb"))


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.name)
def test_notebook_runs(notebook):
    cells = [cell for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"]
    assert cells
    namespace = {"__name__": "notebook"}
    for index, cell in enumerate(cells):
        exec(compile("".join(cell["source"]), f"<cell {index}>", "exec"), namespace)
