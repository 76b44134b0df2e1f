"""Error analysis: the rows with the largest errors, and the score within each group and category."""

import numpy as np
import polars as pl

from foldwise.report import charts
from foldwise.report.blocks import Block, TableBlock
from foldwise.report.run_statistics import RunStatistics

MAX_DISPLAYED_VALUE_COUNT = 12
MAX_SCORED_VALUE_COUNT = 300
MIN_SCORED_ROW_COUNT = 30  # per category value; a score on fewer rows has too high a variance
MAX_TEXT_LENGTH = 400  # in characters, over all of a row's texts except shared prompts
MAX_VALUE_LENGTH = 40


def build_largest_errors_table(statistics: RunStatistics) -> TableBlock:
    """Return the rows with the largest out-of-fold errors, with their ids and fields."""
    dataset, reporter, error_rows = statistics.dataset, statistics.reporter, statistics.find_largest_errors()
    fields, ids = dataset.records.fields, dataset.train_ids.gather(statistics.scored_rows)
    names = dict.fromkeys([*fields.names, *filter(None, [dataset.competition.group])])
    side_names = [name for name in names if name not in fields.texts]
    cells = {name: statistics.get_raw_column(name).gather(error_rows) for name in names}
    max_lengths = dict.fromkeys(names, MAX_VALUE_LENGTH)
    max_lengths |= dict.fromkeys(fields.varied_texts, max(MAX_TEXT_LENGTH // len(fields.varied_texts), 120))
    rows = []
    for index, row in enumerate(error_rows.tolist()):
        values = {name: charts.truncate_text(cells[name][index], max_lengths[name]) for name in names}
        side_cells = ["; ".join(f"{name}: {values[name]}" for name in side_names)] if side_names else []
        y_true, y_pred = reporter.format_label(row), reporter.format_prediction(statistics.evaluation, row)
        rows.append([ids[row], *(values[name] for name in fields.texts), *side_cells, y_true, y_pred])
    header = [ids.name, *fields.texts, *(["other fields"] if side_names else []), "label", "predicted"]
    return TableBlock("Most confident mistakes", header, rows, "Some of these rows may be mislabelled.", is_wide=True)


def build_category_score_tables(statistics: RunStatistics) -> list[Block]:
    """Return a table of scores per value for the group and for each category."""
    dataset = statistics.dataset
    columns = {
        name: dataset.records.get_column(name).gather(statistics.scored_rows)
        for name in dataset.records.fields.categories
    }
    if group := dataset.competition.group:
        columns = {group: statistics.get_raw_column(group).str.strip_chars()} | columns
    return [_build_category_score_table(statistics, name, values) for name, values in columns.items()]


def _build_category_score_table(statistics: RunStatistics, name: str, values: pl.Series) -> TableBlock:
    """Return the score per distinct value, worst first, limited to the `MAX_DISPLAYED_VALUE_COUNT` most extreme."""
    frame = pl.DataFrame({"value": values, "raw_value": statistics.get_raw_column(name)}).with_row_index()
    by_value = frame.group_by("value", maintain_order=True).agg(pl.first("raw_value"), "index").drop("value")
    by_value = by_value.sort(pl.col("index").list.len(), descending=True, maintain_order=True)
    frequent = by_value.filter(pl.col("index").list.len() >= MIN_SCORED_ROW_COUNT).head(MAX_SCORED_VALUE_COUNT)
    frequent = frequent if len(frequent) > 1 else by_value.head(MAX_DISPLAYED_VALUE_COUNT)
    entries = [(statistics.score_rows(np.array(rows)), value, len(rows)) for value, rows in frequent.iter_rows()]
    entries = [entry for entry in entries if not np.isnan(entry[0])]
    entries.sort(key=lambda entry: statistics.metric.sign * entry[0])
    caption = "The worst score comes first."
    if len(entries) > MAX_DISPLAYED_VALUE_COUNT:
        caption = f"The worst and the best of the {len(entries):,} most frequent of {len(by_value):,} values."
        entries = entries[: MAX_DISPLAYED_VALUE_COUNT - 4] + entries[-4:]
    elif len(entries) < len(by_value):
        caption += f" The other {len(by_value) - len(entries):,} values have too few rows or labels."
    rows = [
        [charts.truncate_text(value or "(empty)", MAX_VALUE_LENGTH), score, f"{row_count:,}"]
        for score, value, row_count in entries
    ]
    return TableBlock(f"Score by {name}", [name, statistics.metric.name, "rows"], rows, caption)


def build_task_tables(statistics: RunStatistics) -> list[Block]:
    """Return the tables that the task's reporter adds."""
    tables = statistics.reporter.build_tables(statistics.evaluation)
    return [TableBlock(table.title, table.header, table.rows, table.caption) for table in tables]
