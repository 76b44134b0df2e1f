"""The `foldwise` command."""

import logging
import signal
import sys

from typer import Typer

from foldwise.cli import check, kaggle, names, new, results, train
from foldwise.cli.display import ProgressHandler
from foldwise.core.errors import FoldwiseError, UsageError, is_disk_full
from foldwise.core.machine import reduce_garbage_collection
from foldwise.core.time_limit import record_command_start

app = Typer(
    help="Cross-validated, blended submissions for text competitions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (train, new, results, names, kaggle, check):
    app.add_typer(commands.app)


def main() -> None:
    reduce_garbage_collection()
    log = logging.getLogger("foldwise")
    log.handlers, log.propagate = [ProgressHandler()], False
    log.setLevel(logging.DEBUG)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop workers as Ctrl-C does
    try:
        with record_command_start():
            app(prog_name="foldwise")
    except (FoldwiseError, OSError) as error:
        hint = " Free some disk space and run again: finished folds are kept." if is_disk_full(error) else ""
        print(f"error: {error}{hint}", file=sys.stderr)
        is_usage_error = isinstance(
            error,
            UsageError | FileNotFoundError | IsADirectoryError | NotADirectoryError | FileExistsError | PermissionError,
        )
        sys.exit(2 if is_usage_error else 1)
