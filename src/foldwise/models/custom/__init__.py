"""Models that users define."""
