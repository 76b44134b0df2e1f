"""Submissions with a row per token or span. `Task.item_table` names a task's `ItemTable` subclass."""
