"""Averages the weights of a model's fits into one fit, which predicts at the cost of a single fold."""

import time

import numpy as np

from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.state import State, is_state_intact, load_state, save_state
from foldwise.models.deep.loop import average_fitted_states
from foldwise.store.store import Store
from foldwise.training.jobs import CrossValidation, FoldJob, predict_row_scores


def store_fold_average(jobs: list[FoldJob], store: Store, validation: CrossValidation) -> str | None:
    """Return the key of the averaged fit, which holds test predictions, or None if the fits are not averaged."""
    model, start_time = jobs[0].model, time.perf_counter()
    if not getattr(model, "average_folds", False) or any(job.on_all_rows for job in jobs):
        return None
    key = f"{compute_fingerprint([job.key for job in jobs], store_fold_average)}-average"
    if not is_state_intact(store.get_fit_directory(key)):
        state = average_fitted_states([load_state(store.get_fit_directory(job.key)) for job in jobs])
        averaged = model.restore_fit(state, validation.target.task.model_task)
        inputs = tuple(map(store.load_rows, jobs[0].input_keys))
        test_rows = len(validation.target) + np.arange(validation.test_row_count)
        results: State = {"test": predict_row_scores(averaged, inputs, test_rows, validation), "warnings": []}
        save_state(store.get_fit_directory(key), state | results | {"seconds": time.perf_counter() - start_time})
    return key
