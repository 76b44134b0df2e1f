"""Infers the fields of an adapter from the files of a download."""
