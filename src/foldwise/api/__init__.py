"""The public functions, which are the only entry points that the command line calls."""

import logging

_log = logging.getLogger("foldwise")
if not _log.hasHandlers():  # so that a notebook shows progress without logging configuration
    _log.addHandler(logging.StreamHandler())
    _log.setLevel(logging.INFO)
    _log.propagate = False
