"""Adapts a user's scikit-learn estimator to the `Model` interface."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from foldwise.core.errors import UsageError
from foldwise.features.base import Feature, RawTexts
from foldwise.features.tabular.columns import RawRows
from foldwise.models.base import FoldSize
from foldwise.models.scikit import ScikitModel
from foldwise.tasks.base import Task
from foldwise.tasks.target import Target

ESTIMATOR_METHODS = ("fit", "get_params", "set_params", "__sklearn_tags__")


@dataclass
class Estimator(ScikitModel):
    """A scikit-learn estimator as a model.

    The estimator gets a sparse matrix of n-grams and of the other fields' indicators. With `raw_text` it gets
    strings instead, and with `raw_rows` a pandas DataFrame of the fields. `fields` selects the fields.

    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> extra = foldwise.Estimator(ExtraTreesClassifier(30), components=50)
    """

    estimator: Any
    raw_text: bool = False
    _: KW_ONLY
    raw_rows: bool = False

    def get_input_features(self) -> tuple[Feature, ...]:
        if self.raw_rows:
            return (RawRows(self.schema),)
        return (RawTexts(texts=self.schema.texts),) if self.raw_text else super().get_input_features()

    def validate_settings(self, task: Task) -> None:
        from sklearn.base import is_classifier

        super().validate_settings(task)
        validate_estimator(self.estimator)
        if is_classifier(self.estimator) and not task.activation.yields_probabilities:
            raise UsageError(
                f"it is a classifier, and {task.name} tasks have a numeric target. "
                'Use a regressor, or declare task="multiclass".'
            )
        methods = task.select_estimator(["predict_proba", "decision_function"], ["predict"])
        if not any(hasattr(self.estimator, name) for name in methods):
            raise UsageError(f"{task.name} tasks need an estimator with {' or '.join(methods)}.")

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.5 + self._count_training_words(size) * 4e-6

    def _build_estimator(self, target: Target) -> Any:
        from sklearn.base import clone
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer

        estimator = clone(self.estimator)
        unseeded = [
            key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, self.seed))
        return make_pipeline(FunctionTransformer(RawRows(self.schema).frame), estimator) if self.raw_rows else estimator


def validate_estimator(estimator: Any) -> None:
    """Raise UsageError unless `estimator`, and the last step if it is a pipeline, follows scikit-learn's API."""
    from sklearn.base import clone

    for candidate in (estimator, *(step for _, step in getattr(estimator, "steps", [])[-1:])):
        if missing := [name for name in ESTIMATOR_METHODS if not hasattr(candidate, name)]:
            raise UsageError(
                f"{type(candidate).__name__} is not a scikit-learn estimator: it lacks {', '.join(missing)}. "
                "Subclass foldwise.CustomModel, or sklearn.base.BaseEstimator with a classifier or regressor mixin."
            )
    try:
        clone(estimator).__sklearn_tags__()
    except (AttributeError, RuntimeError, TypeError) as error:
        raise UsageError(
            f"{type(estimator).__name__} is not a valid scikit-learn estimator ({error}). Its __init__ must store each "
            "parameter unchanged, and it must inherit from BaseEstimator. Alternatively, subclass foldwise.CustomModel."
        ) from error
