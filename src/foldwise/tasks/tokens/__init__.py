"""Token labels and multiple spans."""
