"""Compares the test rows with the training rows, and derives the validation plan. No test label is read."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from foldwise.data.dataset import Dataset
from foldwise.data.detection.placeholder import is_placeholder
from foldwise.data.identity import compute_group_ids
from foldwise.data.validation.apply import apply_plan
from foldwise.data.validation.columns import SharedColumn, list_shared_columns
from foldwise.data.validation.duplicate_rates import DuplicateRates, measure_excess_duplicates
from foldwise.data.validation.folds import spans_multiple_folds
from foldwise.data.validation.groups import GroupFinder
from foldwise.data.validation.leakage import LabelVariance
from foldwise.data.validation.plan import ValidationPlan
from foldwise.data.validation.text_association import find_columns_joined_by_reused_ids, find_dissociated_columns
from foldwise.data.validation.time_order import find_time_column


@dataclass(frozen=True)
class ShiftAnalysis:
    """The differences between a dataset's test and training rows, and the plan that follows from them."""

    dataset: Dataset

    @cached_property
    def columns(self) -> dict[str, SharedColumn]:
        return list_shared_columns(self.dataset) if self.dataset.test_row_count else {}

    @cached_property
    def labels(self) -> LabelVariance:
        return LabelVariance.from_target(self.dataset.target)

    @cached_property
    def has_placeholder(self) -> bool:
        """Whether the test table is a placeholder for a hidden test set, based on its row count and duplicate texts."""
        train_ids, test_ids = np.split(self.dataset.text_ids, [self.dataset.train_row_count])
        if len(test_ids) <= min(100, len(train_ids) / 50) or is_placeholder(self.dataset.tables["test"]):
            return True
        if len(test_ids) > len(train_ids) / 5 or np.isin(test_ids, train_ids).mean() < 0.95:
            return False
        return bool(np.mean(np.bincount(train_ids)[train_ids] == 1) > 0.5)

    @cached_property
    def group_finder(self) -> GroupFinder:
        # A sole text column is not a group candidate, because `text_ids` already groups by it.
        texts = self.dataset.records.fields.texts
        columns = [column for name, column in self.columns.items() if (name,) != texts]
        return GroupFinder(columns, self.labels, self.has_placeholder)

    @cached_property
    def declared_group(self) -> SharedColumn | None:
        """The column `competition.group`, or None unless both the training and the test table have it."""
        train, group = self.dataset.tables["train"], self.dataset.competition.group
        name = group and train.find_column(group)
        return next((column for column in self.columns.values() if train.find_column(column.name) == name), None)

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The columns that the folds must be grouped by to match the test rows, the main one first."""
        finder, main, current = self.group_finder, self.dataset.competition.group, self.declared_group
        new, leaking = ([column.name for column in columns] for columns in (finder.new_columns, finder.leaking_columns))
        if current and (finder.is_masked(current) or (leaking and current.name in new and current.name not in leaking)):
            main = current = None
        if not main:
            return tuple(leaking or new[:1])
        group_ids = self.dataset.target.groups
        return main, *(name for name in leaking if spans_multiple_folds(group_ids, self.columns[name].group_ids))

    @cached_property
    def time_column(self) -> str | None:
        column = find_time_column(
            list(self.columns.values()), self.dataset.target, self.labels, not self.has_placeholder
        )
        return column.name if column else None

    @cached_property
    def unusable_columns(self) -> dict[str, str]:
        """The reason, by column name, why a column's test values make it unusable as a model input."""
        fields, reasons = self.dataset.records.fields, find_columns_joined_by_reused_ids(self.dataset)
        for name, column in self.columns.items():
            # The test rows may have a single new prompt, which the models read as text.
            is_compared = not self.has_placeholder and (name not in fields.repeated or column.shift.has_sentinel)
            if is_compared and (reason := column.shift.explain_unusable()):
                reasons[name] = reason
            elif name == self.time_column:
                reasons[name] = "the labels drift with it, and the hidden test rows may be later in time"
            elif name in self.groups and column.kind == "number":
                reasons[name] = "its numbers name groups, which are new in the test rows"
        return reasons

    @cached_property
    def column_plan(self) -> ValidationPlan:
        """The plan without near-duplicate clusters. The fields of `dataset.competition` take precedence."""
        competition = self.dataset.competition
        groups, time_column = tuple(filter(None, [competition.group])), competition.time_column
        plan = ValidationPlan(groups=groups, time_column=time_column or None)
        if not self._is_enabled:
            return plan
        plan = self._add_unused_columns(plan, self.unusable_columns)
        if competition.fold_column:
            return plan
        if competition.group is None or competition.is_detected(competition.group):
            plan = replace(plan, groups=self.groups)
        elif competition.group:  # time blocks could split the declared groups
            return plan
        if time_column is None:
            plan = replace(plan, time_column=self.time_column)
        # Each group column reduces the validated rows of the time blocks, so only columns with label leakage are kept.
        if plan.time_column:
            train = self.dataset.tables["train"]
            leaking = (name for name in plan.groups if self.labels.measure_leakage(compute_group_ids(train, name)))
            plan = replace(plan, groups=tuple(leaking))
        return self._remove_inseparable_groups(plan)

    @cached_property
    def grouped_dataset(self) -> Dataset:
        return apply_plan(self.dataset, self.column_plan)

    @cached_property
    def duplicate_rates(self) -> DuplicateRates | None:
        """The near-duplicate rates, if the validation rows would have more near-duplicates than the test rows."""
        if not self.dataset.test_row_count:
            return None
        return measure_excess_duplicates(self.grouped_dataset, not self.has_placeholder)

    @cached_property
    def split_dataset(self) -> Dataset:
        """The dataset with its final folds."""
        rates = self.duplicate_rates
        if not (rates and self._is_enabled) or self.dataset.competition.fold_column:
            return self.grouped_dataset
        plan = replace(
            self.column_plan, duplicate_similarity=rates.similarity, duplicate_fraction=rates.cluster_fraction
        )
        return apply_plan(self.dataset, plan)

    @cached_property
    def dissociated_columns(self) -> dict[str, str]:
        """The columns that depend on the texts in the training rows only, each with the reason."""
        fields, dataset = self.dataset.records.fields, self.split_dataset
        if self.has_placeholder:
            return {}
        skipped = {*self.unusable_columns, *self.groups}
        names = [name for name in (*fields.numbers, *fields.categories) if name not in skipped]
        return find_dissociated_columns(dataset, dataset.make_folds(), names) if names else {}

    @cached_property
    def plan(self) -> ValidationPlan:
        plan = self.split_dataset.validation.plan
        return self._add_unused_columns(plan, self.dissociated_columns) if self._is_enabled else plan

    @property
    def _is_enabled(self) -> bool:
        return self.dataset.competition.match_test and self.dataset.test_row_count > 0

    def _add_unused_columns(self, plan: ValidationPlan, reasons: dict[str, str]) -> ValidationPlan:
        """Add the input fields among `reasons` that the user did not declare. The longest text is never added."""
        dataset, fields = self.dataset, self.dataset.records.fields
        required = (fields.passage, max(fields.varied_texts, key=dataset.words_per_text.__getitem__))
        names = [name for name in fields.names if name in reasons and name not in required]
        unused = {name: reasons[name] for name in names if dataset.competition.is_detected(name)}
        return replace(plan, unused_columns=plan.unused_columns | unused)

    def _remove_inseparable_groups(self, plan: ValidationPlan) -> ValidationPlan:
        """Remove the columns of `plan.groups` that the folds fail to separate.

        If the folds fail to separate the first column, `plan.time_column` is removed instead.
        """
        if len(plan.groups) + bool(plan.time_column) < 2:
            return plan
        folds, train = apply_plan(self.dataset, plan).make_folds(), self.dataset.tables["train"]
        main, *others = (folds.separates_groups(compute_group_ids(train, name)) for name in plan.groups)
        if not main:
            return self._remove_inseparable_groups(replace(plan, time_column=None))
        return replace(plan, groups=tuple(compress(plan.groups, [main, *others])))
