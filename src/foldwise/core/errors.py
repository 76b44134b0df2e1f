"""Errors that the command line prints as a message, without a traceback."""

import errno
from collections.abc import Collection
from difflib import get_close_matches


class FoldwiseError(Exception):
    """The base class, raised directly for failures that the user's input did not cause."""


class UsageError(FoldwiseError):
    """Invalid input. The message names the input's location and value, and the remedy."""


class MissingDataError(UsageError):
    """A competition's files are missing from its data directory."""


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def build_unknown_name_error(kind: str, name: str, known: Collection[str]) -> UsageError:
    """Return an error that lists the `known` names of this `kind`, and suggests the closest match to `name`."""
    matches = get_close_matches(name, known, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return UsageError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known) or 'none'}.")


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise build_unknown_name_error(kind, name, known)
