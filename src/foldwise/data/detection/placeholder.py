"""Code competitions publish a few test rows as a placeholder for the hidden test set."""

from foldwise.data.tables import Table

MIN_REAL_TEST_ROW_COUNT = 20


def is_placeholder(test: Table) -> bool:
    """Return whether `test` has too few rows for estimating fractions."""
    return len(test) < MIN_REAL_TEST_ROW_COUNT
