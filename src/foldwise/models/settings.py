"""Listing and parsing of model settings (hyperparameters)."""

import math
import re
import typing
from collections.abc import Mapping
from dataclasses import Field, fields, is_dataclass, replace
from typing import Any

from foldwise.core.errors import UsageError, require_known
from foldwise.models.base import Model

INTERNAL_FIELDS = ("body", "estimator", "schema", "custom", "target_columns", "framework", "fold")


def get_settings(model: Model) -> dict[str, Any]:
    """Return the settings of `model`, which include the dataclass fields of a `CustomModel` that it wraps."""
    return {name: getattr(owner, name) for name, (owner, _) in _find_setting_fields(model).items()}


def get_json_settings(model: Model) -> dict[str, Any]:
    """Return the settings whose values are JSON-serializable. A custom model's settings may be arbitrary objects."""
    return {name: value for name, value in get_settings(model).items() if _is_json_value(value)}


def configure_model(name: str, model: Model, settings: Mapping[str, Any]) -> Model:
    """Return a copy of `model` with `settings` applied. Values may be strings from the command line."""
    setting_fields = _find_setting_fields(model)
    values: dict[str, Any] = {}
    custom_values = {}
    for key, value in settings.items():
        require_known(f"{name} setting", key, list(setting_fields))
        owner, field = setting_fields[key]
        if owner is model:
            values[key] = _parse_setting(name, field, value)
        else:
            custom_values[key] = _parse_setting(name, field, value) if isinstance(value, str) else value
    if custom_values:
        values["custom"] = replace(vars(model)["custom"], **custom_values)
    return replace(model, **values)


def _find_setting_fields(model: Model) -> dict[str, tuple[Any, Field[Any]]]:
    """Return each setting's owner and field. A custom model's fields shadow those of its wrapper, except `seed`."""
    owners: dict[str, tuple[Any, Field[Any]]] = {
        field.name: (model, field) for field in fields(model) if field.init and field.name not in INTERNAL_FIELDS
    }
    if is_dataclass(custom := vars(model).get("custom")):
        owners |= {field.name: (custom, field) for field in fields(custom) if field.init and field.name != "seed"}
    return owners


def _is_json_value(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_json_value, value))
    return value is None or isinstance(value, str | int | float)


def _resolve_type(field: Field[Any]) -> Any:
    """Return the type of `field`, evaluating a string annotation. Return `Any` if it has a name outside `typing`."""
    try:
        return eval(field.type, vars(typing) | {"typing": typing}) if isinstance(field.type, str) else field.type
    except NameError:
        return Any


def _parse_setting(name: str, field: Field[Any], raw_value: Any) -> Any:
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    key, value, value_type = field.name, raw_value, _resolve_type(field)
    if isinstance(value, str) and typing.get_origin(value_type) in (tuple, list):
        separators = "," if str in typing.get_args(value_type) else "[,+-]"
        value = [part.strip() for part in re.split(separators, value.strip("()[]")) if part.strip()]
    elif isinstance(value, str) and value.lower() in ("none", "auto") and type(None) in typing.get_args(value_type):
        value = None
    try:
        value = TypeAdapter(value_type).validate_python(value)
    except PydanticUserError as error:
        raise UsageError(f"{name}.{key} has the type {value_type}, which can only be set from Python.") from error
    except ValidationError as error:
        raise UsageError(f"{name}.{key}={raw_value}: {error.errors()[0]['msg'].lower()}.") from error
    if "range" in field.metadata and value is not None:
        _check_range(f"{name}.{key}={raw_value}", value, *field.metadata["range"])
    return value


def _check_range(setting: str, value: Any, minimum: float, maximum: float) -> None:
    numbers = value if isinstance(value, tuple) else (value,)
    if not all(minimum <= number <= maximum and number != math.inf for number in numbers):
        requirement = f"be at least {minimum}" if maximum == math.inf else f"be between {minimum} and {maximum}"
        raise UsageError(f"{setting}: the value must {requirement}.")
