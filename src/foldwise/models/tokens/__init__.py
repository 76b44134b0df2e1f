"""Models that score each token of a passage."""
