import numpy as np
import pytest
from fitting import TRAIN_ROWS, VALIDATION_ROWS, build_small_model, build_toy_inputs

from foldwise.core.state import Pickled
from foldwise.models.base import take_rows
from foldwise.models.scikit import ScikitModel

MODELS = [
    ("svm", {}),
    ("svm", {"kernel": "rbf"}),
    ("lda", {}),
    ("knn", {}),
    ("knn", {"components": None}),
    ("tree", {}),
    ("forest", {}),
    ("forest", {"components": 5}),
]


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize(("name", "settings"), MODELS)
def test_stored_arrays_predict_like_the_pickled_estimator(name, settings, task, monkeypatch):
    model = build_small_model(name, **settings)
    inputs, target, metric = build_toy_inputs(model, task)
    if not model.supports_task(target.task):
        pytest.skip(f"{name} does not support {task}")

    def fit_model():
        return build_small_model(name, **settings).fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric)

    portable = fit_model()
    monkeypatch.setattr(type(model), "_fit_single_target", ScikitModel._fit_single_target)
    pickled = fit_model()
    assert isinstance(pickled.state["fitted_0"], Pickled)
    assert isinstance(portable.state["fitted_0"], bytes)
    np.testing.assert_allclose(
        portable.predict(take_rows(inputs, VALIDATION_ROWS)),
        pickled.predict(take_rows(inputs, VALIDATION_ROWS)),
        atol=1e-4,
    )
