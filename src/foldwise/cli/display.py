"""Prints results to stdout, as tables or JSON, and progress to stderr."""

import json
import logging
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

import foldwise
from foldwise.core.options import format_duration

MAX_LOG_INTERVAL_SECONDS = 60


class ProgressHandler(logging.Handler):
    """Writes log records to stderr.

    On a terminal, each progress record overwrites the previous one. Otherwise a DEBUG record is written only after
    `MAX_LOG_INTERVAL_SECONDS` without output.
    """

    def __init__(self) -> None:
        super().__init__()
        self.last_line_time = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        message, is_progress = record.getMessage(), hasattr(record, "seconds_left")
        if sys.stderr.isatty():
            is_transient = is_progress and vars(record)["finished"] < vars(record)["total"]
            sys.stderr.write(f"\r\033[K{message[:79]}" if is_transient else f"\r\033[K{message}\n")
        elif record.levelno >= logging.INFO or time.monotonic() - self.last_line_time > MAX_LOG_INTERVAL_SECONDS:
            sys.stderr.write(f"{message}\n")
            self.last_line_time = time.monotonic()
        sys.stderr.flush()


def show_json(value: Any) -> None:
    print(json.dumps(value, default=str))


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells = [list(header), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _format_cell(value: Any) -> str:
    return f"{value:.4f}" if isinstance(value, float) else "" if value is None else str(value)


def show_run(run: "foldwise.Run", as_json: bool) -> None:
    """Print the run's results, and then exit with status 1 if a model failed."""
    if as_json:
        show_json(run.summary())
    else:
        _show_summary(run.summary())
    if run.failed:
        failures = (f"{name} failed and is not in the blend: {reason}." for name, reason in run.failed.items())
        sys.exit(f"error: {' '.join(failures)}")


def _show_summary(run: dict[str, Any]) -> None:
    rows = [
        [name, model["score"], model["spread"], format_duration(model["seconds"])]
        for name, model in run["models"].items()
    ]
    rows += [[f"blend: {method}", blend["score"], blend["spread"], ""] for method, blend in run["blends"].items()]
    show_table(["model", f"CV {run['metric']}", "spread", "worker time"], rows)
    print("\nCV {metric}: {score:.4f}, spread {spread:.4f} over {folds} folds. Blend: {blend}.".format(**run))
    if run["score"] != run["blends"][run["blend"]]["score"]:
        print("This differs from that blend's row, because each fold's blend method was selected on the other folds.")
    if run["rates"]:
        print("Sensitivity {sensitivity:.4f}, specificity {specificity:.4f}.".format(**run["rates"]))
    if run["repeats"] is not None:
        print(f"{run['repeats']:,} test rows got the label of an identical training text; the CV score excludes this.")
    for line in (*run["notes"], *(f"Left out {name}: {reason}." for name, reason in run["left_out"].items())):
        print(line)
    name = f" ({run['name']})" if run["name"] else ""
    print(f"Run {run['run']}{name}" + (f" wrote {run['submission']}" if "submission" in run else ""))
