"""Label-free features, which are computed once and shared by all folds and models."""
