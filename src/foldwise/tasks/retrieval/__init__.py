"""Retrieval: ranking the documents of a corpus for each query."""
