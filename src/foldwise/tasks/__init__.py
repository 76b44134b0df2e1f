"""The prediction tasks, with their labels, decision rules, metrics and submission formats."""
