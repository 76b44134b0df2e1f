"""Span extraction models. The row's fields other than the passage form its prompt."""
