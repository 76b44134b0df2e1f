import numpy as np
import pytest

from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.data.validation.folds import Folds
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.frozen import FrozenEncoder
from foldwise.pretrained.backbones import E5_BASE, MINILM
from foldwise.selection.budget_candidates import list_budget_candidates, list_budget_models
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.gain import estimate_gain
from foldwise.selection.input_profile import InputProfile
from foldwise.tasks.binary import Binary
from foldwise.tasks.multiclass import Multiclass
from foldwise.tasks.regression import Regression


def list_candidates(name="demo", data=None, **options):
    competition, options, data = find_competition(name), Options(budget="1h", **options), data or DataProfile()
    return list_budget_candidates(list_budget_models(competition, options, data), competition, options, data)


def list_encoders(*arguments, **options):
    """Return each fine-tuned encoder with its expected gain."""
    candidates = list_candidates(*arguments, **options)
    return [(size.model_spec.model, size.gain.value) for size in candidates if size.gain.model_type == "encoder"]


def build_profile(fold_count=5, link_size=1):
    indices = np.arange(DataProfile.row_count)
    return DataProfile().with_folds(Folds.from_assignment(indices % fold_count, [indices // link_size]))


def test_named_preset_limits_the_model_types():
    assert {candidate.gain.model_type for candidate in list_candidates(preset="fast")} == {"logreg", "nbsvm"}
    assert {candidate.gain.model_type for candidate in list_candidates()} > {
        "logreg",
        "nb",
        "frozen",
        "encoder",
        "bigru",
    }


def test_gain_increases_with_training_and_backbone_size():
    gains = {(model.name, model.epochs, model.max_rows): gain for model, gain in list_encoders() if not model.depth}
    assert gains[MINILM, 1, 8000] < gains[MINILM, 1, None] < gains[MINILM, None, None] < gains[E5_BASE, None, None]


@pytest.mark.parametrize(("key", "value"), [("epochs", 7), ("name", "my/model"), ("max_rows", 123), ("depth", 5)])
def test_user_setting_is_never_varied(key, value):
    assert {getattr(model, key) for model, _ in list_encoders(settings={f"encoder.{key}": value})} == {value}


@pytest.mark.parametrize(("class_count", "prefers_sample"), [(3, True), (60, False)])
def test_gain_favors_row_count_over_depth_with_many_classes(class_count, prefers_sample):
    inputs = InputProfile.from_profile(DataProfile(task=Multiclass(tuple(map(str, range(class_count))))))
    sample = estimate_gain(Encoder(max_rows=8000), "encoder", inputs, training_fraction=0.25)
    truncated = estimate_gain(Encoder(depth=2), "encoder", inputs, training_fraction=0.5)
    assert (sample.value > truncated.value) == prefers_sample


def test_only_the_smallest_backbone_is_truncated():
    depths = {(model.name, model.depth) for model, _ in list_encoders() if model.depth}
    assert depths == {(MINILM, depth) for depth in (1, 2, 3, 4)}


def test_adapter_encoder_keeps_its_settings_on_other_backbones():
    encoders = [model for model, _ in list_encoders("movie")]
    assert len({model.name for model in encoders}) == 3
    assert all(model.thin for model in encoders)


@pytest.mark.parametrize(
    ("fold_count", "link_size", "expected"), [(5, 1, [2, 3]), (4, 1, [2, None]), (2, 1, [None] * 2), (5, 3, [None] * 2)]
)
def test_row_sample_uses_minimum_fit_count_that_covers_sample_size(fold_count, link_size, expected):
    data = build_profile(fold_count, link_size)
    assert [data.get_min_fit_count(sample_size) for sample_size in (8000, 12_000)] == expected
    assert all(
        model.max_fits == data.get_min_fit_count(model.max_rows)
        for model, _ in list_encoders(data=data)
        if model.max_rows
    )


def test_fewer_fits_lower_the_gain_less_than_fewer_epochs():
    gains = {
        (model.epochs, model.max_fits): gain
        for model, gain in list_encoders(data=build_profile())
        if model.name == MINILM and not (model.depth or model.max_rows)
    }
    assert gains[1, None] < gains[2, 3] < gains[2, 4] < gains[None, None]


@pytest.mark.parametrize("row_count", [25_000, 2_000_000])
def test_each_size_is_listed_once(row_count):
    candidates = list_candidates(data=DataProfile(row_count))
    models = [candidate.model_spec.model for candidate in candidates if candidate.model_spec.model.is_deep]
    assert all(models.count(model) == 1 for model in models)
    assert len({candidate.family for candidate in candidates if candidate.model_spec.name == "bigru_table"}) == 1


@pytest.mark.parametrize(("task", "prefers_length"), [(Regression(("score",)), True), (Binary(), False)])
def test_gain_favors_length_for_regression_and_depth_for_classification_at_equal_cost(task, prefers_length):
    inputs = InputProfile.from_profile(DataProfile(task=task, words_per_row=600))
    longer = estimate_gain(FrozenEncoder(depth=3, max_tokens=380), "frozen", inputs)
    deeper = estimate_gain(FrozenEncoder(depth=6, max_tokens=190), "frozen", inputs)
    assert (longer.value > deeper.value) == prefers_length
