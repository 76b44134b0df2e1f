"""Fits features and reduced-size models on the toy competitions."""

from dataclasses import replace

import numpy as np
import polars as pl
import toys

from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.data.tables import to_table
from foldwise.features.base import TextFeature
from foldwise.models.base import take_rows
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.settings import configure_model, get_settings
from foldwise.tasks.catalogue import build_task
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.catalogue import METRICS


def fit_feature(feature, texts):
    """Fit `feature` and its sources on `texts` as the only field, and return its state and rows."""
    if isinstance(feature, TextFeature):
        return feature.fit_transform(pl.Series(texts, dtype=pl.String))
    return feature.fit_transform(*(fit_feature(source, texts)[1] for source in feature.get_sources()))


TEXT_FIELDS = Fields(texts=("text",))
EDGE_CASE_TEXTS = ["", " ", "NA", "red", "words never seen 你好", "the old box " * 60]
TRAIN_ROWS = np.arange(240)
VALIDATION_ROWS = np.arange(240, 300)
SMALL_SETTINGS = {"epochs": 8, "width": 16, "units": 16, "learning_rate": 0.015, "trees": 30, "dropout": 0.1}


def build_small_model(name, encoder=None, **settings):
    model = CATALOGUE[name].bind_fields(TEXT_FIELDS)
    defaults = get_settings(model)
    overrides = {key: value for key, value in SMALL_SETTINGS.items() if key in defaults}
    overrides |= {key: encoder for key in ("name", "table") if defaults.get(key)}
    if defaults.get("filters"):
        overrides |= {"filters": (16,) * len(defaults["filters"]), "dense": 16}
    if len(defaults.get("filters", ())) > 1:  # stacked layers with 16 ReLU filters get dead units at this learning rate
        overrides |= {"filters": (32, 32, 32), "dense": 32, "learning_rate": 0.008, "epochs": 14}
    if model.category == "fine_tuned":
        overrides |= {"learning_rate": 0.005, "dropout": 0}
    if "max_queries" in defaults:  # the model's retriever alone solves the toy task, so one epoch is sufficient
        overrides |= {"epochs": 1, "max_queries": 30} | ({"reranked": 2} if "reranked" in defaults else {})
    return configure_model(name, model, overrides | settings)


def build_toy_target(task):
    table = to_table(toys.make_frame(task), "toy")
    columns = LabelColumns(table.frame.get_columns()[2:], "toy")
    return build_task(columns, None, task).read_target(columns)


def build_toy_inputs(model, task="binary", shuffled=False):
    target = build_toy_target(task)
    if shuffled:
        target = replace(target, values=np.random.default_rng(0).permutation(target.values))
    records = Records(TEXT_FIELDS, pl.DataFrame({"text": [*toys.make_frame(task).text, *EDGE_CASE_TEXTS]}))
    inputs = tuple(compute_feature_rows(feature, records) for feature in model.get_input_features())
    return inputs, target, METRICS[target.task.select_estimator("auc", "rmse")]


def compute_feature_rows(feature, records):
    """Fit `feature` and its sources on `records`, and return its rows."""
    return feature.fit_transform(*feature.get_inputs(records, lambda source: compute_feature_rows(source, records)))[1]


def fit_and_score(model, task="binary"):
    inputs, target, metric = build_toy_inputs(model, task)
    model.fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric)
    return model, target[VALIDATION_ROWS].compute_metric(metric, model.predict(take_rows(inputs, VALIDATION_ROWS)))
