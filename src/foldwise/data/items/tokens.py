"""Submissions with a row per token, or per token that has a label."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import split_name
from foldwise.core.errors import UsageError
from foldwise.data.items.base import TOKEN_WORDS, ItemTable, renumber_rows, score_spans
from foldwise.data.tables import Table
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.submission_format import ItemLayout
from foldwise.tasks.tokens.base import NamedSpan, find_f_score
from foldwise.tasks.tokens.documents import split_items
from foldwise.tasks.tokens.span_cells import ROLE_WORDS
from foldwise.tasks.tokens.tag_schemes import OUTSIDE, find_spans
from foldwise.tasks.tokens.task import Tokens

LABEL_WORDS = ROLE_WORDS["type"] | {"tags", "entity", "ner", "prediction", "predicted", "expected", "target"}
KEY_SEPARATORS = "_-:#/."


@dataclass(frozen=True)
class TokenTable(ItemTable):
    """Adds these column roles to those of `ItemTable`.

    - `index`: the token's index in its test row.
    - `key` followed by a separator: the test row's id and `index`, joined by that separator.
    - `field=NAME`: the token's id, from the test column NAME.
    - `sample`: the cells of `sample`, copied by position.
    """

    task: Tokens

    def _infer_roles(self, sample: Table, targets: list[str]) -> ItemLayout | None:
        names = sample.frame.columns
        labelled = [name for name in names if name in targets or LABEL_WORDS.intersection(split_name(name)[-1:])]
        label = (labelled or names)[-1]
        is_dense = len(sample) == sum(len(split_items(cell)) for cell in self.test[self.task.passage])
        roles: dict[str, str] = {}
        for column in sample.frame:
            role = "label" if column.name == label else self._infer_generic_column_role(column)
            roles[column.name] = role or self._infer_token_role(column, "id" in roles.values(), is_dense)
        found = {role.removesuffix("+1").rstrip(KEY_SEPARATORS) for role in roles.values()}
        if not is_dense:
            lists_outside = any(self.task.parse_tag(tag) == OUTSIDE for tag in sample[label].unique() if tag)
            is_located = "key" in found or {"id", "index"} <= found
            return ItemLayout("labelled_token", roles) if is_located and not lists_outside else None
        layout, keys = ItemLayout("token", roles), [name for name in names if name != label]
        if self._build_token_frame(layout, None)[keys].sort(keys).equals(sample.frame[keys].sort(keys)):
            return layout
        # Without `id_column`, the rows of `sample` can be matched to tokens only by position.
        return None if self.id_column else ItemLayout("token", roles | dict.fromkeys(keys, "sample"))

    def _infer_token_role(self, column: pl.Series, has_id: bool, is_dense: bool) -> str:
        if (
            not has_id
            and not TOKEN_WORDS.intersection(split_name(column.name))
            and column.is_in(self._ids.implode()).all()
        ):
            return "id"
        if is_dense and column.is_unique().all():
            keys = set(column)
            for field in self.test.frame:
                if keys == {item for cell in field for item in split_items(cell)}:
                    return f"field={field.name}"
        match = re.fullmatch(rf".+([{re.escape(KEY_SEPARATORS)}])\d+", column[0])
        indices = column.str.extract(r"(\d+)$" if match else r"^(\d+)$").cast(pl.Int64, strict=False)
        if indices.has_nulls():
            return "text"
        return (f"key{match[1]}" if match else "index") + ("+1" if is_dense and indices.min() == 1 else "")

    def _build_token_frame(self, layout: ItemLayout, tags: list[str] | None) -> pl.DataFrame:
        """Return a row per token of the test table, with the layout's columns."""
        tokens = list(map(split_items, self.test[self.task.passage]))
        rows = np.repeat(np.arange(len(tokens)), list(map(len, tokens)))
        indices = np.arange(len(rows)) - np.searchsorted(rows, rows)
        ids, columns = self._ids.gather(rows), {}
        for name, role in layout.roles.items():
            first, role = int(role.endswith("+1")), role.removesuffix("+1")
            numbers = pl.Series(first + (np.arange(len(rows)) if role in ("counter", "sample") else indices))
            role, _, field = role.partition("=")
            field = field or name
            if role == "sample" and self.sample and len(self.sample) == len(rows):
                cells = self.sample[name]
            elif role == "field" and [len(split_items(cell)) for cell in self.test[field]] == list(map(len, tokens)):
                cells = pl.Series([item for cell in self.test[field] for item in split_items(cell)], dtype=pl.String)
            elif role in ("id", "field"):
                cells = ids if role == "id" else self.test[field].gather(rows)
            elif role in ("text", "label"):
                words = [token for row in tokens for token in row]
                cells = pl.Series(tags if role == "label" and tags else words, dtype=pl.String)
            else:
                cells = ids + role[-1] + numbers.cast(pl.String) if role.startswith("key") else numbers.cast(pl.String)
            columns[name] = cells
        return pl.DataFrame(columns)

    def _format_rows(self, layout: ItemLayout, rows: list[tuple[list[NamedSpan], str]]) -> pl.DataFrame:
        tags = [tag for spans, cell in rows for tag in self.task.format_tags(spans, len(split_items(cell)))]
        frame = self._build_token_frame(layout, tags)
        if layout.unit == "labelled_token":
            return renumber_rows(layout, frame.filter([self.task.parse_tag(tag) != OUTSIDE for tag in tags]))
        keys = [name for name, role in layout.roles.items() if role != "label"]
        if keys and self.sample and all(map(self.sample.find_column, keys)):
            order = pl.DataFrame({name: self.sample[name] for name in keys}).unique(maintain_order=True)
            if len(order) == len(frame) == len(ordered := order.join(frame, on=keys, maintain_order="left")):
                return ordered[frame.columns]
        return frame

    def _parse_tags(self, layout: ItemLayout, items: Table) -> list[Array]:
        """Return each test row's tags, with None for each token that `items` does not list."""
        ignored = ("label", "text") if layout.unit == "token" else ("label", "text", "counter")
        keys = [name for name, role in layout.roles.items() if not role.startswith(ignored)]
        label = next(name for name, role in layout.roles.items() if role == "label")
        listed = pl.DataFrame({name: items[name] for name in (*keys, label)})
        joined = self._build_token_frame(layout, None)[keys].join(listed, on=keys, how="left", maintain_order="left")
        lengths = [len(split_items(cell)) for cell in self.test[self.task.passage]]
        if len(joined) != sum(lengths) or joined[label].count() != len(items):
            raise UsageError(f"{items.source} repeats a token, or lists one that {self.test.source} lacks.")
        return np.split(joined[label].to_numpy(), np.cumsum(lengths)[:-1])

    def _find_spans(self, tags: Array) -> list[NamedSpan]:
        return find_spans([OUTSIDE if tag is None else self.task.parse_tag(tag) for tag in tags])

    def parse_items(self, layout: ItemLayout, items: Table) -> list[list[NamedSpan]]:
        return list(map(self._find_spans, self._parse_tags(layout, items)))

    def compute_score(self, layout: ItemLayout, metric: Metric, solution: Table, submission: Table) -> float:
        """If `layout` has a row for every token, score only the tokens that `solution` lists."""
        if layout.unit != "token":
            return super().compute_score(layout, metric, solution, submission)
        true_rows, predicted_rows = (self._parse_tags(layout, table) for table in (solution, submission))
        masks = [np.array([tag is not None for tag in tags], dtype=bool) for tags in true_rows]
        sides = [
            [tags[mask] for tags, mask in zip(rows, masks, strict=True) if mask.any()]
            for rows in (true_rows, predicted_rows)
        ]
        if any(None in tags for tags in sides[1]):
            raise UsageError(f"{submission.source} lacks some of the rows in {solution.source}.")
        task, token_counts = self.task, list(map(len, sides[0]))
        if all(mask.all() or not mask.any() for mask in masks):
            return score_spans(task, metric, token_counts, *(list(map(self._find_spans, rows)) for rows in sides))
        if not (metric.name == "accuracy" or ((f_score := find_f_score(metric)) and f_score.unit == "position")):
            raise UsageError(
                f"{solution.source} lists only some of the tokens of a sentence, and {metric.name} compares whole "
                "spans. List all or none of each sentence's tokens."
            )
        # A span may have unlisted tokens, so each tag is compared as a plain label, with its prefix.
        spans = (
            [[(index, index + 1, tag) for index, tag in enumerate(tags) if task.parse_tag(tag)[1]] for tags in rows]
            for rows in sides
        )
        return score_spans(replace(task, scheme=""), metric, token_counts, *spans)
