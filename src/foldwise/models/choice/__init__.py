"""Models that score each option relative to the other options of its row."""
