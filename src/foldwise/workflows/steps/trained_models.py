"""A trained model's predictions, with the `ModelRecord` that locates its stored fits and features."""

from dataclasses import dataclass

from foldwise.blending.cross_validation import restore_row_order
from foldwise.core.errors import FoldwiseError
from foldwise.core.portable_pickle import pickle_user_code
from foldwise.core.ragged import Scores, average_scores
from foldwise.core.renames import unpickle
from foldwise.core.state import load_state
from foldwise.data.fields import Fields
from foldwise.models.base import Model
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.settings import configure_model, get_json_settings, get_settings
from foldwise.store.manifest import Coverage, ModelRecord
from foldwise.store.predictions import deserialize_model_scores
from foldwise.store.runs import Run
from foldwise.store.store import Store
from foldwise.training.fold_average import store_fold_average
from foldwise.training.jobs import CrossValidation
from foldwise.training.schedule import ModelSteps


@dataclass(frozen=True)
class Predictions:
    """A model's scores. `out_of_fold` has only the rows that are in a validation fold."""

    out_of_fold: Scores
    test: Scores


@dataclass(frozen=True)
class TrainedModel:
    name: str
    predictions: Predictions
    record: ModelRecord
    pickled: bytes | None = None  # the pickle of a custom model; None for a model in `CATALOGUE`

    @classmethod
    def from_store(
        cls, steps: ModelSteps, store: Store, validation: CrossValidation, recipe: str, row_fields: Fields | None = None
    ) -> "TrainedModel":
        """Assemble the folds' predictions. Pass `row_fields` if the task expands rows into other records."""
        folds = validation.folds.merge_folds(steps.model_spec.model.max_fits)
        keys = [job.key for job in steps.jobs if not job.on_all_rows]
        all_rows_keys = [job.key for job in steps.jobs if job.on_all_rows]
        if average_key := store_fold_average(steps.jobs, store, validation):
            all_rows_keys = [average_key]
        fits = [load_state(store.get_fit_directory(key), only=["held_out", "test"]) for key in keys]
        refits = [load_state(store.get_fit_directory(key), only=["test"]) for key in all_rows_keys]
        features = [load_state(store.get_feature_directory(key), only=[]) for key in steps.feature_keys]
        # The fits are ordered by seed, and then by fold.
        by_fold = [
            average_scores([fit["held_out"] for fit in fits[fold :: folds.fold_count]])
            for fold in range(folds.fold_count)
        ]
        out_of_fold = restore_row_order(by_fold, folds.assignment[folds.scored_indices])
        model_type, model = steps.model_spec.model_type, steps.model_spec.model
        record = ModelRecord(
            kind=model_type,
            settings=get_settings(model) if model_type else get_json_settings(model),
            fields=row_fields or model.schema,
            instance_fields=row_fields and model.schema,
            stacks_on=steps.base_model_names,
            fits=keys,
            all_rows_fits=all_rows_keys,
            features=steps.feature_keys,
            recipe=recipe,
            seconds=sum(part["seconds"] for part in (*fits, *refits, *features)),
            is_random=model.is_stochastic,
            lacks_vectors=model.lacks_vectors,
            warnings=sorted({warning for fit in fits + refits for warning in fit["warnings"]}),
            history=[fit["history"] for fit in fits if "history" in fit],
            layers=fits[0].get("layers", []),
            coverage=[Coverage(**file) for feature in features for file in feature.get("coverage", [])],
        )
        predictions = Predictions(out_of_fold, average_scores([fit["test"] for fit in refits or fits]))
        return cls(steps.name, predictions, record, None if model_type else pickle_user_code(model).content)


def load_trained_models(run: Run) -> list[TrainedModel]:
    stored = run.load_state("predictions")
    out_of_fold, test = (deserialize_model_scores(stored[name]).model_scores for name in ("out_of_fold", "test"))
    return [
        TrainedModel(name, Predictions(out_of_fold[index], test[index]), record, stored.get(f"model_{index}"))
        for index, (name, record) in enumerate(run.manifest.models.items())
    ]


def load_unfitted_model(run: Run, name: str) -> Model:
    """Return the run's model `name` with its settings, ready for `restore_fit`."""
    record, entry = run.manifest.models[name], f"model_{list(run.manifest.models).index(name)}"
    pickled = None if record.kind else load_state(run.directory / "predictions", only=[entry])[entry]
    return build_model_from_record(name, record, pickled)


def build_model_from_record(name: str, record: ModelRecord, pickled: bytes | None) -> Model:
    if record.kind:
        return configure_model(name, CATALOGUE[record.kind], record.settings).bind_fields(
            record.instance_fields or record.fields
        )
    try:
        model: Model = unpickle(pickled or b"")
    except Exception as error:  # unpickling runs the user's code
        raise FoldwiseError(f"{name} no longer loads ({error}). Run `foldwise submit` to refit it.") from error
    return model.bind_fields(record.instance_fields or record.fields)
