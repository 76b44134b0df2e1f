"""Features for token labels and multiple spans."""
