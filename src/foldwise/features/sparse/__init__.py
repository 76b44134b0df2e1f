"""Sparse n-gram features."""
