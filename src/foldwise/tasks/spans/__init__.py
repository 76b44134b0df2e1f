"""Span extraction."""
