import pytest
from toys import run_cli_json

import foldwise
from foldwise.api.gpu_check import checks, fixtures, runner
from foldwise.core.processes import WorkerProcess
from foldwise.pretrained.config import has_transformers
from foldwise.tasks.catalogue import TASKS

needs_torch = pytest.mark.skipif(not has_transformers(), reason="needs the transformers extra")


def test_every_task_has_a_check():
    assert set(TASKS) <= set(checks.CHECKS)


@pytest.mark.parametrize("task", fixtures.TASKS)
def test_synthetic_competition_is_read_as_its_task(task):
    assert checks.submit_task(task, models="prior").task.name == task


@needs_torch
@pytest.mark.slow
@pytest.mark.usefixtures("in_process_commands")
def test_torch_checks_report_pass_skip_and_fail(monkeypatch):
    def create_in_process_worker(environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return WorkerProcess(None)

    monkeypatch.setattr(runner, "WorkerProcess", create_in_process_worker)
    monkeypatch.setattr(runner, "close_torch_processes", lambda: None)
    monkeypatch.setattr(runner, "BYTES_PER_CHECK", float("inf"))  # serial checks: they share a working directory
    monkeypatch.setattr(checks, "is_torch_gpu_available", lambda: False)
    monkeypatch.setitem(checks.CHECKS, "frozen", lambda: checks.require(False, "a planted failure"))
    results = run_cli_json("check-gpu", "binary", "spans", "cuda_graphs", "frozen", "--allow-cpu", code=1)["checks"]
    assert [(result["status"], result["message"]) for result in results] == [
        ("pass", ""),
        ("pass", ""),
        ("skip", "it needs a GPU"),
        ("fail", "a planted failure"),
    ]


@needs_torch
def test_torch_without_a_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(runner, "is_torch_gpu_available", lambda: False)
    with pytest.raises(foldwise.UsageError, match="finds no GPU"):
        foldwise.check_gpu()
