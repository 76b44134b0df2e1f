"""Selects a run's models from presets, names, rules and a time limit."""
