"""Converts the objects that users pass as models to `Model`, and rejects invalid ones before training."""

import inspect
import re
from typing import Any

from foldwise.core.errors import UsageError, require_known
from foldwise.core.machine import BACKENDS, get_keras_backend
from foldwise.core.portable_pickle import pickle_user_code
from foldwise.data.competition import Competition
from foldwise.models.base import Model
from foldwise.models.custom.base import CustomModel
from foldwise.models.custom.estimator import Estimator, validate_estimator
from foldwise.models.custom.wrapper import CustomModelWrapper, DeepCustomModelWrapper
from foldwise.models.networks.network import Network

CUSTOM_MODEL_METHODS = {"fit": "train, validation", "predict": "rows", "save": "directory", "load": "directory"}
FRAMEWORK_PATTERNS = {"torch": rb"torch|transformers", "tensorflow": rb"tensorflow", "jax": rb"\bjax\b"}


def to_model(name: str, value: Any, competition: Competition) -> Model:
    """Return `value`, a `CustomModel`, a scikit-learn estimator or a network function, as a `Model`."""
    try:
        return _convert_model(value, competition)
    except UsageError as error:
        raise UsageError(f"The model {name!r} is invalid: {error}") from error


def _convert_model(value: Any, competition: Competition) -> Model:
    if isinstance(value, Model):
        return value
    if isinstance(value, CustomModel):
        return _wrap_custom_model(value, competition)
    if isinstance(value, type) and hasattr(value, "fit"):
        raise UsageError(f"it is a class. Pass an instance, such as {value.__name__}().")
    if callable(value) and not (hasattr(value, "fit") or hasattr(value, "forward")):
        return Network(value)
    validate_estimator(value)
    first_step = value.steps[0][1] if hasattr(value, "steps") else value
    if hasattr(first_step, "transformers"):  # a ColumnTransformer selects its columns by name
        return Estimator(value, raw_rows=True)
    parameters = first_step.get_params() if hasattr(first_step, "get_params") else {}
    return Estimator(value, raw_text=any(key.endswith("analyzer") for key in parameters))


def _wrap_custom_model(custom: CustomModel, competition: Competition) -> Model:
    for method, parameters in CUSTOM_MODEL_METHODS.items():
        if not _is_instance_method(custom, method, parameters.split(", ")):
            raise UsageError(f"{type(custom).__name__} must define the instance method {method}(self, {parameters}).")
    framework = _detect_framework(custom) if custom.framework == "auto" else custom.framework
    if framework:
        require_known("framework", framework, BACKENDS)
    targets, joiner = competition.target_columns, competition.label_joiner
    wrapper_type = DeepCustomModelWrapper if framework else CustomModelWrapper
    return wrapper_type(
        custom=custom, target_columns=(joiner.join(targets),) if joiner else tuple(targets), framework=framework
    )


def _is_instance_method(custom: CustomModel, name: str, parameters: list[str]) -> bool:
    method = getattr(custom, name)
    try:
        inspect.signature(method).bind(*parameters)
    except TypeError:
        return False
    return getattr(method, "__self__", None) is custom


def _detect_framework(custom: CustomModel) -> str | None:
    """Return the deep learning framework that the code of `custom`, or the user code that it calls, refers to."""
    code = pickle_user_code(custom).content
    detected = next((name for name, pattern in FRAMEWORK_PATTERNS.items() if re.search(pattern, code)), None)
    return detected or (get_keras_backend() if b"keras" in code else None)
