"""Runs the command line in the current process, since a new process takes a second or more to import its libraries."""

import logging
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from subprocess import CompletedProcess
from unittest.mock import patch

from foldwise.cli.main import main


def run_in_process(arguments, environment):
    log, out, errors, code = logging.getLogger("foldwise"), StringIO(), StringIO(), 0
    with (
        patch.object(sys, "argv", ["foldwise", *map(str, arguments)]),
        patch.dict(os.environ, environment),
        patch.multiple(log, handlers=[], propagate=True, level=log.level),
        patch("signal.signal"),
        redirect_stdout(out),
        redirect_stderr(errors),
    ):
        try:
            main()
        except SystemExit as end:
            code = end.code or 0
    log.setLevel(log.level)  # clears the logger's cache of enabled levels
    if isinstance(code, str):
        return CompletedProcess(arguments, 1, out.getvalue(), errors.getvalue() + code)
    return CompletedProcess(arguments, code, out.getvalue(), errors.getvalue())
