"""Permutation importance of the numbers, categories and dates: the CV score lost when a column is permuted."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.blending.blends import BlendInputs
from foldwise.blending.cross_validation import restore_row_order
from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.errors import FoldwiseError
from foldwise.core.ragged import Scores
from foldwise.core.state import load_state
from foldwise.data.records import Records
from foldwise.models.base import Model, take_rows
from foldwise.report.blocks import Block, TableBlock
from foldwise.report.run_statistics import RunStatistics
from foldwise.workflows.steps.predictor import Predictor
from foldwise.workflows.steps.trained_models import load_unfitted_model

SAMPLE_ROW_COUNT = 5000
TITLE = "What the side columns add"


def build_importance_blocks(statistics: RunStatistics) -> list[Block]:
    """Return the table of importances, or an empty list if all fields are texts."""
    fields = statistics.dataset.records.fields
    kinds = {
        "number": fields.numbers,
        "category": fields.categories,
        "date": fields.dates,
        "vector": dict(fields.vectors),
    }
    kind_by_name = {name: kind for kind, names in kinds.items() for name in names}
    try:
        estimator = PermutationImportance(statistics, Predictor(statistics.run))
        importances = {name: estimator.compute_importance(name) for name in kind_by_name}
    except FoldwiseError as error:
        return [TableBlock(TITLE, ["not measured"], [[str(error)]])]
    measured = sorted(
        ((importance, name) for name, importance in importances.items() if importance is not None), reverse=True
    )
    rows: list[list[Any]] = [[name, kind_by_name[name], importance] for importance, name in measured]
    rows += [[name, kind_by_name[name], "not read"] for name, importance in importances.items() if importance is None]
    caption = (
        f"How much worse the blend's {statistics.metric.name} gets when the column is permuted among validation rows. "
        "Correlated columns each show less. Networks, encoders and models that were trained on an earlier version of "
        "the inputs keep their stored predictions."
    )
    return (
        [TableBlock(TITLE, ["column", "kind", "permutation importance"], rows, caption, is_wide=True)] if rows else []
    )


@dataclass(frozen=True)
class PermutationImportance:
    """Predicts a sample of the validation rows again with the stored fits, one permuted column at a time."""

    statistics: RunStatistics
    predictor: Predictor
    fits: dict[str, Model] = field(default_factory=dict)  # by fit key

    @cached_property
    def rows(self) -> Array:
        return sample_row_indices(len(self.statistics.target), SAMPLE_ROW_COUNT)

    @cached_property
    def records(self) -> Records:
        return self.statistics.dataset.records[self.statistics.scored_rows[self.rows]]

    @cached_property
    def shallow_models(self) -> dict[str, Model]:
        run = self.statistics.run
        names = [name for name, record in run.manifest.models.items() if record.fits and record.data is None]
        models = {name: load_unfitted_model(run, name) for name in names}
        return {name: model for name, model in models.items() if not (model.is_deep or model.get_encoder_names())}

    @cached_property
    def scores(self) -> dict[str, Scores]:
        return dict(zip(self.statistics.model_names, self.statistics.out_of_fold[self.rows].model_scores, strict=True))

    @cached_property
    def cached_features(self) -> dict[str, Any]:
        """The values of the features that no permutation has affected, by key."""
        return {}

    def compute_importance(self, column: str) -> float | None:
        """Return the score lost when `column` is permuted, or None if none of `shallow_models` reads `column`."""
        affected_keys = {
            key
            for name, model in self.shallow_models.items()
            for feature, key in zip(
                model.get_lineage(), self.statistics.run.manifest.models[name].features, strict=True
            )
            if any(column in source.get_field_names() for source in feature.get_lineage())
        }
        if not affected_keys:
            return None
        records = self._permute_column(column)
        feature_cache = {key: rows for key, rows in self.cached_features.items() if key not in affected_keys}
        scores, changed_names = dict(self.scores), set[str]()
        for name in self.shallow_models:
            record = self.statistics.run.manifest.models[name]
            if affected_keys & set(record.features) or changed_names & set(record.stacks_on):
                scores[name] = self._predict_out_of_fold(
                    name, records, [scores[base] for base in record.stacks_on], feature_cache
                )
                changed_names.add(name)
        self.cached_features.update({key: rows for key, rows in feature_cache.items() if key not in affected_keys})
        return self.statistics.metric.sign * (self._score_blend(self.scores) - self._score_blend(scores))

    def _permute_column(self, column: str) -> Records:
        permuted = self.records[np.random.default_rng(0).permutation(len(self.rows))]
        frame, raw_frame = self.records.frame, self.records.raw_frame
        if column in raw_frame.columns:
            raw_frame = raw_frame.with_columns(permuted.raw_frame.get_column(column))
        return replace(self.records, frame=frame.with_columns(permuted.frame.get_column(column)), raw_frame=raw_frame)

    def _predict_out_of_fold(
        self, name: str, records: Records, base_scores: list[Scores], feature_cache: dict[str, Any]
    ) -> Scores:
        """Predict each row of `records` with the fit for which that row is a validation row."""
        model, folds = self.predictor.get_model(name), self.statistics.folds[self.rows]
        (inputs, mapping), fold_scores = model.build_inputs(records, base_scores, feature_cache), []
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            scores = self._load_fold_model(name, int(fold)).predict(take_rows(inputs, mapping.get_record_indices(rows)))
            fold_scores.append(mapping.collect_scores(scores, rows))
        return restore_row_order(fold_scores, folds)

    def _load_fold_model(self, name: str, fold: int) -> Model:
        run = self.statistics.run
        (key,) = run.manifest.models[name].get_fold_fits(fold)  # only deep models have several seeds
        if key not in self.fits:
            self.fits[key] = self.shallow_models[name].restore_fit(
                load_state(self.predictor.store.get_fit_directory(key)), run.task.model_task
            )
        return self.fits[key]

    def _score_blend(self, scores: dict[str, Scores]) -> float:
        blend, statistics = self.statistics.blend, self.statistics
        decided = blend.decode_scores(blend.combine_scores(BlendInputs.from_models(list(scores.values()))))
        return statistics.target[self.rows].compute_metric(statistics.metric, decided)
