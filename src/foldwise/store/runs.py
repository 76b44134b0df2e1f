"""A run: one finished, immutable experiment."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from foldwise.blending.blends import Blend
from foldwise.core.checksums import are_files_intact
from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.state import State, load_state
from foldwise.data.competition import Competition
from foldwise.data.dataset import Dataset
from foldwise.store.manifest import RUN_FORMAT, Manifest
from foldwise.store.matching import InputMatch, match_inputs
from foldwise.store.migrations import migrate_manifest
from foldwise.store.names import load_run_ids_by_name
from foldwise.store.padded_spans import PADDED_METHODS, PaddedBlend, get_padded_width, unpad_state, unpad_task
from foldwise.store.predictions import (
    BLEND_NAME,
    OUT_OF_FOLD_ENTRIES,
    build_out_of_fold_frame,
    build_test_frame,
    has_same_ids,
    load_target,
)
from foldwise.store.uploads import list_uploads
from foldwise.tasks.base import Task
from foldwise.tasks.catalogue import deserialize_task

if TYPE_CHECKING:
    import pandas as pd


class DamagedRunError(FoldwiseError):
    """A run.json is missing or cannot be read."""


@dataclass(frozen=True)
class Run:
    """One finished experiment: its scores, its blend and its predictions."""

    directory: Path
    manifest: Manifest
    competition: Competition
    submission: Path | None = None  # the path that the current command copied the run's submission to

    @classmethod
    def open(cls, directory: Path, competition: Competition) -> "Run":
        try:
            stored = json.loads((directory / "run.json").read_bytes())
            if stored["format"] > RUN_FORMAT:
                raise FoldwiseError(f"{directory} was written by a newer foldwise. Upgrade to read it.")
            manifest = _get_manifest_adapter().validate_python(migrate_manifest(stored))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedRunError(f"{directory / 'run.json'} is damaged.") from error
        return cls(directory, manifest, competition)

    @property
    def id(self) -> str:
        return self.directory.name

    @property
    def names(self) -> list[str]:
        """The names assigned with `name=`. Each name is accepted wherever the run's `id` is."""
        return [name for name, run_id in load_run_ids_by_name(self.directory.parent).items() if run_id == self.id]

    @property
    def score(self) -> float:
        """The blend's CV score."""
        return self.manifest.results.held_out.score

    @property
    def failed(self) -> dict[str, str]:
        """The error message of each failed model, by name."""
        return dict(self.manifest.remarks.failed)

    @property
    def task(self) -> Task:
        return deserialize_task(unpad_task(self.manifest.data.task))

    @property
    def padded_width(self) -> int:
        """The token count that a span run of format 2 padded its rows to; 0 for any other run."""
        return get_padded_width(self.manifest.data.task)

    def load_state(self, directory: Path | str, only: Collection[str] | None = None) -> State:
        """Load the state in `directory`, with padded scores converted. A `str` is relative to `self.directory`."""
        state = load_state(self.directory / directory if isinstance(directory, str) else directory, only)
        return unpad_state(state, self.manifest.data.task)

    def load_blend(self) -> Blend:
        state = load_state(self.directory / "blend")
        if self.padded_width and state["kind"] in PADDED_METHODS:
            return replace(PaddedBlend.from_state(state, self.task), width=self.padded_width)
        return Blend.from_state(state, self.task)

    def is_intact(self) -> bool:
        return are_files_intact(self.directory, self.manifest.files)

    def get_file(self, name: str) -> Path:
        """Return the path of one of the run's files, after verifying its checksum."""
        if name not in self.manifest.files:
            raise UsageError(f"Run {self.id} has no {name}.")
        if not self.manifest.files[name].matches(self.directory / name):
            raise FoldwiseError(f"{self.directory / name} is damaged. Run `foldwise submit` again to recreate it.")
        return self.directory / name

    def match_labels(self, dataset: Dataset) -> Dataset | None:
        """Return `dataset` with this run's task, or None if its training ids or labels differ from the run's."""
        if self.manifest.data.train_rows != dataset.train_row_count:
            return None
        try:
            dataset = dataset.with_task(self.task)
        except UsageError:
            return None
        stored, current = load_target(self.directory / "predictions", self.task), dataset.target
        if self.padded_width:  # format 2 clipped the labels, and changed the passages' line endings
            current = replace(current, values=np.minimum(current.values, self.padded_width - 1), texts=stored.texts)
        arrays: list[Any] = [(target.values, target.texts, target.soft) for target in (stored, current)]
        is_same = all(map(np.array_equal, *arrays)) and has_same_ids(self.directory, "train_ids", dataset.train_ids)
        return dataset if is_same else None

    def has_test_ids(self, ids: pl.Series) -> bool:
        return len(ids) == self.manifest.data.test_rows and has_same_ids(self.directory, "test_ids", ids)

    def match_dataset(self, dataset: Dataset, with_test: bool = True) -> Dataset | None:
        """Return `dataset` as this run read it, or None if its inputs or labels differ from the run's."""
        record = self.manifest.data
        if record.train_rows != dataset.train_row_count:
            return None
        try:
            dataset = dataset.with_task(self.task)
        except UsageError:
            return None
        if self.manifest.format < 3:
            match = match_inputs(record, dataset)
        else:
            match = InputMatch(dataset, record.train_key == dataset.train_key, record.test_key == dataset.test_key)
        return match.dataset if match.is_same_train and (match.is_same_test or not with_test) else None

    def summary(self) -> dict[str, Any]:
        """Return the values that `--json` prints."""
        manifest, results = self.manifest, self.manifest.results
        summary = {
            "run": self.id,
            "name": ", ".join(self.names) or None,
            "competition": manifest.competition,
            "created": manifest.created,
            "seconds": manifest.seconds,
            "metric": manifest.metric,
            "score": self.score,
            "spread": results.held_out.spread,
            "optimistic_score": results.optimistic_score,
            "folds": manifest.folds,
            "blend": results.blend,
            "blends": {method: asdict(scores) for method, scores in results.by_blend.items()},
            "models": self._get_model_rows(),
            "rates": results.rates,
            "repeats": results.repeats,
            "validation": asdict(manifest.data.validation_plan),
            "shift": manifest.data.shift,
            **asdict(manifest.remarks),
            "leaderboard": [upload.score for upload in list_uploads(self.directory.parent) if upload.run == self.id],
        }
        if self.submission:
            summary["submission"] = str(self.submission)
        return summary

    def table(self) -> "pd.DataFrame":
        """Return each model's CV score, its standard deviation over folds, and its training seconds."""
        import pandas as pd

        blend = {"score": self.score, "spread": self.manifest.results.held_out.spread}
        return pd.DataFrame.from_dict(self._get_model_rows() | {BLEND_NAME: blend}, orient="index")

    def out_of_fold(self) -> "pd.DataFrame":
        """Return a row per scored training row, with its id, its fold, its predictions and its true labels.

        Columns named `MODEL:OUTPUT` hold each model's scores, and `(blend):OUTPUT` the blend's. `(blend)` is the
        prediction that the CV score is computed from. The labels keep their column names.

        >>> list(foldwise.cv("demo", models="nb").out_of_fold().columns)
        ['id', 'fold', 'nb:0', 'nb:1', '(blend):0', '(blend):1', '(blend)', 'liked']
        """
        stored = self.load_state("predictions", only=OUT_OF_FOLD_ENTRIES)
        target = load_target(self.directory / "predictions", self.task)
        frame = build_out_of_fold_frame(stored, list(self.manifest.models), target, self.manifest.data.answer)
        return frame.to_pandas()

    def test_predictions(self) -> "pd.DataFrame":
        """Return each test row's id, and each model's mean over its folds in columns named `MODEL:OUTPUT`.

        >>> foldwise.cv("demo", models="nb").test_predictions().shape
        (500, 3)
        """
        stored = self.load_state("predictions", only=["test", "test_ids"])
        return build_test_frame(stored, list(self.manifest.models), self.task).to_pandas()

    def _get_model_rows(self) -> dict[str, dict[str, float]]:
        return {
            name: {"score": scores.score, "spread": scores.spread, "seconds": self.manifest.models[name].seconds}
            for name, scores in self.manifest.results.by_model.items()
        }

    def __repr__(self) -> str:
        models = ", ".join(self.manifest.models)
        return f"<Run {self.id}: CV {self.manifest.metric} {self.score:.4f} from {models}>"


@cache
def _get_manifest_adapter() -> TypeAdapter[Manifest]:
    return TypeAdapter(Manifest)
