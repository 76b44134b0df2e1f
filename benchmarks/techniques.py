"""The effect of each fine-tuning technique on the CV score of one competition, with MiniLM in PyTorch.

`average_folds` leaves out-of-fold predictions as they are, so its effect is measured on the public test labels.
"""

import os
import tempfile
from pathlib import Path

import pandas as pd
from common import build_parser, print_row

import foldwise
from foldwise.pretrained.backbones import MINILM

VARIANTS = {
    "default": {},
    "other_seed": {"seed": 1},
    "dropout": {"dropout": 0.1},
    "train_embeddings": {"train_embeddings": True},
    "first_pooling": {"pooling": "first"},
    "attention_pooling": {"pooling": "attention"},
    "masked_lm": {"mlm_epochs": 2},
    "average_folds": {"average_folds": True},
}


def write_subset(source, directory, max_row_count):
    """Copy a sample of the training rows, and of the test rows that have public labels. Return their labels or None."""

    def sample_rows(frame):
        return frame.sample(min(len(frame), max_row_count), random_state=0).sort_index()

    directory.mkdir()
    sample_rows(pd.read_csv(source / "train.csv")).to_csv(directory / "train.csv", index=False)
    if not (source / "solution_public.csv").exists():
        return None
    solution, test = sample_rows(pd.read_csv(source / "solution_public.csv")), pd.read_csv(source / "test.csv")
    test[test["id"].isin(solution["id"])].to_csv(directory / "test.csv", index=False)
    return solution


def main():
    arguments = build_parser(__doc__, "a competition's directory, with train.csv")
    arguments.add_argument("metric")
    arguments.add_argument("--folds", type=int, default=5)
    arguments.add_argument("--epochs", type=int, default=2)
    arguments.add_argument("--rows", type=int, default=100_000, help="the maximum number of training and of test rows")
    arguments.add_argument("--jobs", type=int, help="concurrent fits, which may share one GPU")
    args = arguments.parse_args()
    source = args.data.resolve()
    shared = {"name": MINILM, "engine": "torch", "epochs": args.epochs, "fits_per_gpu": args.jobs or 1}
    shared |= {"max_fits": args.folds, "max_rows": None}
    models = {f"{name}=encoder": shared | settings for name, settings in VARIANTS.items()}
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        solution = write_subset(source, Path("data"), args.rows)
        foldwise.new("trial", "data", metric=args.metric)
        train = foldwise.cv if solution is None else foldwise.submit
        run = train("trial", models=models, folds=args.folds, jobs=args.jobs, blend="mean")
        print_row("data", "variant", "CV", "public")
        for name, scores in run.manifest.results.by_model.items():
            submission = Path("submissions/trial/models", f"{name}.csv")
            public = "" if solution is None else f"{foldwise.score('trial', submission, solution):.4f}"
            print_row(source.name, name, f"{scores.score:.4f}", public)


if __name__ == "__main__":
    main()
