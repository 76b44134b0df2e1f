"""Token-level features for span extraction."""
