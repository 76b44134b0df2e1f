"""An adapter whose model crashes, hangs or raises when a marker file exists."""

import time
from pathlib import Path

ADAPTER = """
import os, signal, time
from pathlib import Path
from sklearn.linear_model import LogisticRegression
from foldwise import Competition
from helper import REGULARIZATION

class FaultyClassifier(LogisticRegression):
    def fit(self, rows, labels):
        faults = Path({fault_directory!r})
        if (faults / "slow").exists():
            time.sleep(0.7)
        if (faults / "hang").exists():
            time.sleep(3600)
        for fault in sorted(faults.glob("crash*"))[:1]:
            fault.unlink(missing_ok=True)
            os.kill(os.getppid() if fault.name == "crash-parent" else os.getpid(), signal.SIGKILL)
            time.sleep(60)
        if (faults / "raise").exists():
            raise ArithmeticError("injected error")
        return super().fit(rows, labels)

models = {{"faulty": FaultyClassifier(C=REGULARIZATION)}}
competition = Competition(name="toy", id="id", text="text", target="label", metric="auc", folds=3, models=models)
"""
MODELS = "faulty,logreg"
SUBMIT_ARGUMENTS = ("submit", "toy", "--models", MODELS)
SUBMISSION = Path("submissions/toy/submission.csv")


def install_faulty_adapter():
    Path("faults").mkdir()
    Path("competitions/toy/helper.py").write_text("REGULARIZATION = 3.0")
    Path("competitions/toy/competition.py").write_text(ADAPTER.format(fault_directory=str(Path("faults").resolve())))


def inject_faults(*names):
    for name in names:
        Path("faults", name).touch()


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
