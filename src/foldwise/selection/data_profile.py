"""The properties of the data and the hardware that presets depend on."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.hardware import Hardware
from foldwise.core.ragged import get_values
from foldwise.data.competition import Competition
from foldwise.data.dataset import Dataset
from foldwise.data.fields import Fields
from foldwise.data.validation.folds import Folds
from foldwise.estimation.calibration import load_hardware
from foldwise.estimation.workload import Workload
from foldwise.pretrained.backbones import MINILM, MULTILINGUAL_MINILM
from foldwise.selection.language import is_english
from foldwise.tasks.base import Task
from foldwise.tasks.binary import Binary
from foldwise.tasks.catalogue import build_placeholder_task
from foldwise.tasks.metrics.catalogue import resolve_metric

LONG_TEXT_WORD_COUNT = 150
LANGUAGE_SAMPLE_WORD_COUNT = 20_000
DEFAULT_ROW_COUNT = 10_000
REDUCED_FIT_COUNTS = (2, 3, 4, 5)
MIN_TRAINING_ROW_FRACTION = 0.55  # the fraction of all rows that each fit must train on under a reduced `max_fits`


@dataclass(frozen=True, eq=False)
class DataProfile:
    """The data and hardware properties that select models. The field defaults apply if the data is unavailable."""

    row_count: int = 20_000
    words_per_row: float = 25
    task: Task = field(default_factory=Binary)
    fields: Fields = field(default_factory=lambda: Fields(texts=("text",)))
    test_row_count: int = 0
    words_per_text: dict[str, float] = field(default_factory=dict)
    group_count: int | None = None  # None if the rows have no groups
    rows_per_first_text: float = 1
    labelled_instances_per_row: float = 1  # the mean per row; an instance is, for example, a token in a span
    common_prompts: tuple[str, ...] = ()  # repeated texts whose values each occur in several groups
    sample: pl.Series | None = None
    corpus_size: tuple[int, int] = (0, 0)  # see `Dataset.corpus_size`
    is_english_override: bool | None = None  # set in a kernel, which lacks TextBlob's English word list
    fold_count: int = 5
    # By `max_fits`, the training row count of the smallest fit.
    rows_by_max_fits: dict[int, int] = field(default_factory=dict)
    hardware: Hardware = field(default_factory=load_hardware)

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        groups = dataset.target.groups[: dataset.tables["train"].frame.height]  # --extra rows may lack groups
        return cls(
            row_count=dataset.train_row_count,
            words_per_row=dataset.words_per_row,
            task=dataset.task,
            fields=dataset.input_fields,
            test_row_count=dataset.test_row_count,
            words_per_text=dataset.words_per_text,
            group_count=None if dataset.groups is None else len(np.unique(groups)),
            rows_per_first_text=_count_rows_per_first_text(dataset),
            labelled_instances_per_row=_count_labelled_instances_per_row(dataset),
            common_prompts=_find_common_prompts(dataset, groups),
            corpus_size=dataset.corpus_size,
            sample=dataset.sample.join_texts(),
        )

    @classmethod
    def from_competition(cls, competition: Competition) -> Self:
        passage = competition.text_columns[-1]  # `new` lists the longest text last
        task = build_placeholder_task(
            resolve_metric(competition.metric), competition.task, bool(competition.separator), passage
        )
        return cls(row_count=DEFAULT_ROW_COUNT, task=task, fields=competition.fields)

    def with_folds(self, folds: Folds, allows_fewer_fits: bool = True) -> Self:
        """Return a copy with the `fold_count` and `rows_by_max_fits` of `folds`.

        Merged fold 0 has the most validation rows, so its training row count, which excludes linked rows, represents
        the smallest fit.
        """
        fit_counts = [count for count in REDUCED_FIT_COUNTS if count < folds.fold_count and allows_fewer_fits]
        records_per_row = self.row_count / len(folds.assignment)  # a task can expand a row into several records
        row_counts = {
            count: round(records_per_row * len(folds.merge_folds(count).get_training_indices(0)))
            for count in fit_counts
        }
        return replace(self, fold_count=folds.fold_count, rows_by_max_fits=row_counts)

    def count_training_rows(self, max_fits: int | None = None) -> int:
        """Return the mean training row count per fit, given `max_fits`."""
        fit_count = min(max_fits or self.fold_count, self.fold_count)
        return self.row_count * (fit_count - 1) // fit_count

    def get_min_fit_count(self, sample_size: int) -> int | None:
        """Return the lowest `max_fits` that leaves each fit 95% of `sample_size` training rows, or else None."""
        return next(
            (count for count, row_count in self.rows_by_max_fits.items() if row_count >= 0.95 * sample_size), None
        )

    @property
    def reduced_fit_counts(self) -> list[int]:
        """The values of `max_fits` that leave each fit at least MIN_TRAINING_ROW_FRACTION of the rows."""
        min_row_count = MIN_TRAINING_ROW_FRACTION * self.row_count
        return [count for count, row_count in self.rows_by_max_fits.items() if row_count >= min_row_count]

    @property
    def word_counts(self) -> dict[str, float]:
        """The mean word count of each text."""
        texts = self.fields.texts or ("text",)
        return {name: self.words_per_text.get(name, self.words_per_row / len(texts)) for name in texts}

    @property
    def workload(self) -> Workload:
        sizes = (self.row_count, self.test_row_count, self.fold_count, self.word_counts)
        return Workload(*sizes, self.task, self.hardware, corpus_size=self.corpus_size)

    @property
    def smallest_backbone(self) -> str:
        return MINILM if self.is_english else MULTILINGUAL_MINILM

    @property
    def known_prompts(self) -> tuple[str, ...]:
        """The repeated texts whose values occur in both training and validation rows."""
        return self.fields.repeated if self.group_count is None else self.common_prompts

    @property
    def is_regression(self) -> bool:
        return self.task.family == "regression"

    @property
    def is_long(self) -> bool:
        """Whether `words_per_row`, excluding repeated texts, exceeds `LONG_TEXT_WORD_COUNT`."""
        repeated_word_count = sum(self.words_per_text.get(name, 0) for name in self.fields.repeated)
        return self.words_per_row - repeated_word_count > LONG_TEXT_WORD_COUNT

    @cached_property
    def is_english(self) -> bool:
        if self.is_english_override is not None:
            return self.is_english_override
        if self.sample is None:
            return True
        stride = max(1, int(len(self.sample) * self.words_per_row / LANGUAGE_SAMPLE_WORD_COUNT))
        return is_english(self.sample.gather_every(stride))


def _count_rows_per_first_text(dataset: Dataset) -> float:
    texts = dataset.input_fields.texts
    has_prompts = len(texts) > 1 or dataset.input_fields.categories
    return len(dataset.records) / dataset.records.get_column(texts[0]).n_unique() if has_prompts else 1


def _count_labelled_instances_per_row(dataset: Dataset) -> float:
    sample = dataset.target[sample_row_indices(dataset.train_row_count, 2000)]
    return len(get_values(sample.to_scores())) / len(sample)


def _find_common_prompts(dataset: Dataset, groups: Array) -> tuple[str, ...]:
    def count_groups_per_value(name: str) -> float:
        prompts = dataset.records.get_column(name)[: len(groups)]
        return pl.DataFrame({"prompt": prompts, "group": groups}).n_unique() / prompts.n_unique()

    return tuple(name for name in dataset.input_fields.repeated if count_groups_per_value(name) >= 2)
