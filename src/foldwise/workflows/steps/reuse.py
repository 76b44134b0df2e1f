"""Predicts changed test rows with stored models, instead of retraining them."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.processes import WorkerProcess
from foldwise.core.ragged import Scores, build_scores, get_instances, get_values
from foldwise.core.state import is_state_intact
from foldwise.data.dataset import Dataset
from foldwise.data.records import Records
from foldwise.store.runs import Run
from foldwise.store.store import Store
from foldwise.workflows.steps.predictor import Predictor
from foldwise.workflows.steps.trained_models import Predictions, TrainedModel, load_trained_models, load_unfitted_model

log = logging.getLogger("foldwise")


@dataclass(frozen=True)
class ReusableModel:
    """A model of an earlier run with the same training rows, folds, settings and code as a requested model."""

    run: Run
    name: str

    @classmethod
    def find_by_recipe(cls, recipe: str, runs: list[Run], store: Store) -> "ReusableModel | None":
        for run in reversed(runs):
            for name, record in run.manifest.models.items():
                directories = [
                    *map(store.get_fit_directory, record.predicting_fits),
                    *map(store.get_feature_directory, record.features),
                ]
                if record.recipe == recipe and all(map(is_state_intact, directories)) and run.is_intact():
                    return cls(run, name)
        return None

    def predict_test_rows(self, dataset: Dataset, bases: list[TrainedModel]) -> TrainedModel:
        """Return the model with predictions for the test rows of `dataset`. `bases` must predict the same rows."""
        (model,) = (stored for stored in load_trained_models(self.run) if stored.name == self.name)
        test = model.predictions.test[:0]
        if dataset.test_row_count:
            test = self._get_test_scores(dataset, [base.predictions.test for base in bases])
        record = replace(model.record, stacks_on=[base.name for base in bases], data=None, input_source="run")
        return replace(model, predictions=Predictions(model.predictions.out_of_fold, test), record=record)

    def _get_test_scores(self, dataset: Dataset, base_scores: list[Scores]) -> Scores:
        store, record = Store(self.run.directory.parent), self.run.manifest.models[self.name]
        records = dataset.records[dataset.train_row_count :]
        groups = None if dataset.groups is None else dataset.groups[dataset.train_row_count :]
        key = compute_fingerprint(
            Predictor, record.predicting_fits, records.compute_digests(record.fields.names), groups, base_scores
        )
        if not store.has_rows(key):
            log.info("Predicting the test rows with the stored %s.", self.name)
            # A deep model predicts in a subprocess, since its library would not release memory or the GPU.
            model = load_unfitted_model(self.run, self.name)
            with closing(WorkerProcess({} if model.is_deep or model.get_encoder_names() else None)) as process:
                scores = process.submit(self._predict_scores, records, groups, base_scores).result()
            store.save_feature(key, {}, scores)
        scores = store.load_rows(key)
        return build_scores(np.array(get_values(scores)), get_instances(scores))

    def _predict_scores(self, records: Records, groups: Array | None, base_scores: list[Scores]) -> Scores:
        record = self.run.manifest.models[self.name]
        known_scores = dict(zip(record.stacks_on, base_scores, strict=True))
        return Predictor(self.run).predict_scores([self.name], {self.name: records}, groups, known_scores)[0]
