"""Loads a run's stored models once, and predicts new rows in blocks of about `BLOCK_BYTES`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import FoldwiseError
from foldwise.core.ragged import Scores, average_scores, concatenate_rows
from foldwise.core.state import State, load_state
from foldwise.data.instances import RowMapping, expand_records
from foldwise.data.records import Records
from foldwise.features.base import Feature, OutOfFold
from foldwise.models.base import Inputs, Model
from foldwise.store.runs import Run
from foldwise.store.store import Store
from foldwise.tasks.base import Task
from foldwise.workflows.steps.trained_models import load_unfitted_model

BLOCK_BYTES = 2_000_000  # the UTF-8 size of the texts in one prediction block
MIN_ROW_BYTES = 100  # the minimum size counted per row, since scores need memory even for an empty text


@dataclass(frozen=True)
class StoredModel:
    model: Model
    keys: dict[Feature, str]  # the store key of each feature in the lineage of `model`
    states: dict[Feature, State]
    folds: list[Model]
    task: Task

    def adapt_feature_states(self, records: Records) -> "StoredModel":
        """Return a copy whose feature states are adapted to `records`, the whole table to predict."""
        records, _ = expand_records(self.task, records)
        states = {feature: feature.adapt_state(state, records) for feature, state in self.states.items()}
        return replace(self, states=states)

    def build_inputs(
        self, records: Records, base_scores: Sequence[Scores], feature_cache: dict[str, Any]
    ) -> tuple[Inputs, RowMapping]:
        """Return the model's inputs, and the mapping from the rows of `records` to the input rows.

        `feature_cache` holds feature rows by key, and receives the rows that this call computes.
        """
        records, mapping = expand_records(self.task, records)
        for feature, key in self.keys.items():
            if feature == OutOfFold():
                feature_cache[key] = mapping.build_stacker_input(base_scores, self.task, len(records))
            elif key not in feature_cache:
                inputs = feature.get_inputs(records, lambda source: feature_cache[self.keys[source]])
                feature_cache[key] = feature.transform(self.states[feature], *inputs)
        return tuple(feature_cache[self.keys[feature]] for feature in self.model.get_input_features()), mapping

    def predict(self, records: Records, base_scores: Sequence[Scores], feature_cache: dict[str, Any]) -> Scores:
        """Return the mean of the folds' scores."""
        inputs, mapping = self.build_inputs(records, base_scores, feature_cache)
        rows = np.arange(len(records))
        return average_scores([mapping.collect_scores(fold.predict(inputs), rows) for fold in self.folds])


@dataclass
class Predictor:
    run: Run
    _models: dict[str, StoredModel] = field(default_factory=dict)
    _states: dict[str, State] = field(default_factory=dict)  # feature states, by key
    _checked: set[str] = field(default_factory=set)  # the feature keys whose signature this predictor has verified

    @classmethod
    def from_cache(cls, run: Run) -> "Predictor":
        """Return a predictor that reuses the models last loaded for `run`, unless a stored file has changed."""
        models, states = _get_caches(run.directory, _stat_stored_files(run))
        return cls(run, models, states)

    @cached_property
    def store(self) -> Store:
        return Store(self.run.directory.parent)

    def predict_scores(
        self,
        names: Sequence[str],
        records: Mapping[str, Records],
        groups: Array | None = None,
        known_scores: Mapping[str, Scores] | None = None,
    ) -> list[Scores]:
        """Return the scores of each model in `names`.

        Args:
            names: A stacker must follow its base models, unless their scores are in `known_scores`.
            records: The same rows for each model, by name.
            groups: A group id per row. A group is predicted within one block.
            known_scores: Scores by model name.
        """
        models = {name: self.get_model(name).adapt_feature_states(records[name]) for name in names}
        order, block_scores = [], []
        for rows in _iter_blocks(max(records.values(), key=lambda candidate: len(candidate.fields.texts)), groups):
            feature_cache: dict[str, Any] = {}
            scores = {name: entry[rows] for name, entry in (known_scores or {}).items()}
            for name, model in models.items():
                record = self.run.manifest.models[name]
                base_scores = [scores[base] for base in record.stacks_on]
                scores[name] = model.predict(records[name][rows], base_scores, feature_cache)
            order.append(rows)
            block_scores.append(scores)
        inverse_order = np.argsort(np.concatenate(order))
        return [concatenate_rows([block[name] for block in block_scores])[inverse_order] for name in names]

    def get_model(self, name: str) -> StoredModel:
        if name not in self._models:
            self._models[name] = self._load_model(name)
        model = self._models[name]
        for feature, key in model.keys.items():
            signature = model.states[feature].get("signature")
            if key not in self._checked and signature is not None and signature != feature.compute_signature():
                raise FoldwiseError(
                    f"The tokenizer or encoder files of {name} have changed since run {self.run.id}, so it would not "
                    "predict as it did. Restore them, or run `foldwise submit` again."
                )
            self._checked.add(key)
        return model

    def _load_model(self, name: str) -> StoredModel:
        record = self.run.manifest.models[name]
        model = load_unfitted_model(self.run, name)
        keys = dict(zip(model.get_lineage(), record.features, strict=True))
        for key in set(record.features) - set(self._states):
            self._states[key] = load_state(self.store.get_feature_directory(key))
        folds = model.restore_folds(
            [self.run.load_state(self.store.get_fit_directory(key)) for key in record.predicting_fits],
            self.run.task.model_task,
        )
        return StoredModel(
            model, keys, {feature: self._states[key] for feature, key in keys.items()}, folds, self.run.task
        )


@lru_cache(maxsize=1)
def _get_caches(directory: Path, file_stats: tuple[Any, ...]) -> tuple[dict[str, StoredModel], dict[str, State]]:
    """Return the model and state caches. Equal arguments return the same two dictionaries."""
    return {}, {}


def _stat_stored_files(run: Run) -> tuple[Any, ...]:
    store, records = Store(run.directory.parent), run.manifest.models.values()
    directories = [store.get_fit_directory(key) for record in records for key in record.predicting_fits]
    directories += [store.get_feature_directory(key) for record in records for key in record.features]
    files = (file.stat() for directory in directories if directory.is_dir() for file in directory.iterdir())
    return tuple((file.st_size, file.st_mtime_ns) for file in files)


def _iter_blocks(records: Records, groups: Array | None) -> Iterator[Array]:
    """Yield the row indices of each block, to bound memory. Only a group above BLOCK_BYTES is split."""
    order = np.arange(len(records)) if groups is None else np.argsort(groups, kind="stable")
    row_bytes = np.zeros(len(records), dtype=np.int64)
    for name in records.fields.texts:
        row_bytes += records.get_column(name).str.len_bytes().to_numpy()
    cumulative_bytes = np.cumsum(np.maximum(row_bytes[order], MIN_ROW_BYTES))
    split_indices = np.flatnonzero(np.diff(cumulative_bytes // BLOCK_BYTES)) + 1
    if groups is not None:
        group_starts = np.searchsorted(groups[order], groups[order[split_indices]])
        can_split_before_group = cumulative_bytes[split_indices] - cumulative_bytes[group_starts] < BLOCK_BYTES
        split_indices = np.where(can_split_before_group, group_starts, split_indices)
    return (np.sort(rows) for rows in np.split(order, split_indices) if len(rows))
