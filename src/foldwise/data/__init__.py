"""Reads a competition's files into a validated dataset, its folds and its submission format."""
