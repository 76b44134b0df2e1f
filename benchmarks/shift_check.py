"""Measure the CPU time of the shift check. Usage: shift_check.py COMPETITION DATA [--train]

With --train, it also measures `cv --preset fast` in this process, which includes the check.
"""

import sys
import tempfile
import time
from pathlib import Path

import scipy.sparse.csgraph  # noqa: F401  (training imports SciPy too, so its import is not the check's cost)

import foldwise
from foldwise.data.adapters import find_competition
from foldwise.data.dataset import load_dataset
from foldwise.data.validation.matching import match_test_rows
from foldwise.data.validation.summary import TrainingSummary


def main() -> None:
    competition, directory = find_competition(sys.argv[1]), Path(sys.argv[2])
    dataset = load_dataset(competition, directory)
    start = time.process_time()
    matched = match_test_rows(dataset)
    TrainingSummary.from_dataset(matched)
    print(f"check: {time.process_time() - start:.2f} CPU seconds; {matched.validation.plan}")
    if "--train" in sys.argv:
        with tempfile.TemporaryDirectory() as runs:
            start = time.process_time()
            foldwise.cv(competition, data=directory, preset="fast", jobs=1, runs=runs)
            print(f"fast: {time.process_time() - start:.2f} CPU seconds")


if __name__ == "__main__":
    main()
