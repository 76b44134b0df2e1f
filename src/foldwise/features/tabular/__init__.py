"""Dense features for the booster."""
