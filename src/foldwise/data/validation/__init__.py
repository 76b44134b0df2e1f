"""Folds and inner splits that prevent leakage."""
