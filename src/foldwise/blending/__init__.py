"""Combines the predictions of several models, and cross-validates the combination."""
