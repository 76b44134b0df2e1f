"""Texts as sequences of word or subword tokens."""
