"""Measures each trained model's gain on out-of-fold predictions, and corrects the priors of its model type."""

from collections import Counter

from foldwise.blending.gains import compute_relative_mse_gain
from foldwise.core.ragged import Scores
from foldwise.core.state import load_state
from foldwise.selection import priors
from foldwise.selection.gain import ExpectedGain
from foldwise.training.jobs import FoldJob
from foldwise.workflows.steps.workspace import Workspace

MIN_RELATIVE_MSE_GAIN = 0.0005
NOISE_GAIN_FACTOR = 3  # a column of noise has a gain of about 1 / row_count
MIN_FIRST_FOLD_GAIN = 0.00005
MIN_PRUNING_ROW_COUNT = 400  # on fewer rows, a good model often has no gain by chance


class GainTracker:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.out_of_fold: dict[str, Scores] = {}
        self.no_gain_counts = Counter[str]()  # consecutive results without gain, by model type
        self.best_priors: dict[str, float] = {}  # the highest prior among the trained models, by model type

    def add_predictions(self, name: str, out_of_fold: Scores) -> float:
        """Record `out_of_fold`, and return the fraction of the blend's squared error that these predictions remove.

        The blend includes the earlier seeds of `name`.
        """
        target = self.workspace.dataset.target[self.workspace.folds.scored_indices]
        gain = compute_relative_mse_gain(out_of_fold, list(self.out_of_fold.values()), target)
        self.out_of_fold[name] = out_of_fold
        return gain

    def is_significant(self, gain: float) -> bool:
        return gain >= max(MIN_RELATIVE_MSE_GAIN, NOISE_GAIN_FACTOR / len(self.workspace.folds.scored_indices))

    def record_result(self, prior: ExpectedGain, has_gain: bool) -> None:
        self.no_gain_counts[prior.model_type] = 0 if has_gain else self.no_gain_counts[prior.model_type] + 1
        self.best_priors[prior.model_type] = max(prior.value, self.best_priors.get(prior.model_type, 0))

    def correct_gain(self, prior: ExpectedGain) -> ExpectedGain:
        """Return `prior` discounted by `NO_GAIN_DISCOUNT` per consecutive no-gain result of its model type.

        The value is 0 from `MAX_NO_GAIN_COUNT` such results. A prior above `CLEARLY_BETTER_FACTOR` times the type's
        best prior is not discounted, and gets one more trial.
        """
        is_better = prior.value > priors.CLEARLY_BETTER_FACTOR * self.best_priors.get(prior.model_type, 0)
        no_gain_count = self.no_gain_counts[prior.model_type]
        if no_gain_count >= priors.MAX_NO_GAIN_COUNT + is_better:
            return prior._replace(value=0)
        return prior if is_better else prior._replace(value=prior.value * priors.NO_GAIN_DISCOUNT**no_gain_count)

    def should_prune(self, job: FoldJob) -> bool:
        """Return whether the gain of the finished fit `job` on its validation fold is below `MIN_FIRST_FOLD_GAIN`."""
        folds = self.workspace.folds.merge_folds(job.model.max_fits)
        if job.on_all_rows or len(folds.get_validation_indices(job.fold)) < MIN_PRUNING_ROW_COUNT:
            return False
        target = self.workspace.dataset.target[folds.get_validation_indices(job.fold)]
        scores = load_state(self.workspace.store.get_fit_directory(job.key), only=["held_out"])["held_out"]
        is_in_fold = folds.assignment[folds.scored_indices] == job.fold
        others = [predictions[is_in_fold] for predictions in self.out_of_fold.values()]
        return bool(others) and compute_relative_mse_gain(scores, others, target) < MIN_FIRST_FOLD_GAIN
