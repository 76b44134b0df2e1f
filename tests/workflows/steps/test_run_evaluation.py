import pytest

import foldwise
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.workflows.steps.run_evaluation import RunEvaluation


@pytest.mark.usefixtures("no_workers", "toy")
def test_ablation_loss_is_not_hidden_by_a_stacker_that_reads_the_model():
    run = foldwise.cv("toy", models="logreg,prior,booster", folds=2, blend="weighted")
    losses = RunEvaluation.from_stored_target(run, METRICS["accuracy"]).ablation_losses
    assert losses["logreg"] > 0.3
    assert losses["prior"] == pytest.approx(0, abs=0.02)
