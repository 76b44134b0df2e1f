"""The types that name models and their settings, before the models are configured."""

from typing import Any

Settings = dict[str, Any]
SettingsByModel = dict[str, Settings]  # by model key: "TYPE" or "NAME=TYPE"


def split_model_key(key: str) -> tuple[str, str]:
    """Return the name and the model type in "NAME=TYPE". If `key` has no "=", both equal `key`."""
    name, _, model_type = key.rpartition("=")
    return name or model_type, model_type
