"""Models of the retrieval task."""
