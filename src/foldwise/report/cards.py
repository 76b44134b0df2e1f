"""The summary cards at the top of the report."""

from foldwise.data.dataset import Dataset
from foldwise.store.runs import Run
from foldwise.store.uploads import list_uploads


def describe_submission(run: Run) -> list[str]:
    manifest, test_row_count = run.manifest, run.manifest.data.test_rows
    return [
        f"The {manifest.results.blend} blend of {', '.join(manifest.models)}, over {manifest.folds} folds.",
        f"{test_row_count:,} test rows, in run {run.id}." if test_row_count else f"No test file; run {run.id}.",
        *(f"Left out {name}: {reason}." for name, reason in manifest.remarks.left_out.items()),
        *(f"{name} failed: {reason}." for name, reason in run.failed.items()),
        *manifest.remarks.notes,
    ]


def describe_leaderboard(dataset: Dataset, run: Run) -> list[str]:
    """Return lines that compare the public score of `run` with the leaderboard.

    The CV score is computed on other rows, so the CV score is not compared.
    """
    competition, results, lines = run.competition, run.manifest.results, []
    public_scores = [
        upload.score
        for upload in list_uploads(run.directory.parent)
        if upload.run == run.id and upload.score is not None
    ]
    if public_scores:
        lines.append(f"This run's public score is {public_scores[-1]:.4f}.")
    if competition.leaderboard and public_scores:
        for rank, score in competition.leaderboard.items():
            gain = dataset.metric.sign * (public_scores[-1] - score)
            lines.append(f"{rank}: {score:.4f}; that is {abs(gain):.4f} {'worse' if gain > 0 else 'better'}.")
    elif competition.leaderboard:
        entries = "; ".join(f"{rank} {score:.4f}" for rank, score in competition.leaderboard.items())
        lines.append(f"On Kaggle's test rows: {entries}. The CV score is from other rows, so it is not comparable.")
    if dataset.train_row_count < 0.95 * (competition.full_rows or 0):
        lines.append(f"This data is a sample of the {competition.full_rows:,} training rows.")
    if results.repeats:
        lines.append(
            f"{results.repeats:,} test texts took their training label, which changed "
            f"{results.repeats_changed / run.manifest.data.test_rows:.1%} of the predictions. "
            "The CV score does not include that effect."
        )
    return lines
