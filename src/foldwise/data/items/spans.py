"""Submissions with a row per span."""

from dataclasses import dataclass

import polars as pl

from foldwise.core.cells import split_name
from foldwise.core.errors import UsageError
from foldwise.data.items.base import ItemTable, renumber_rows
from foldwise.data.tables import Table
from foldwise.tasks.submission_format import ItemLayout
from foldwise.tasks.tokens.base import NamedSpan
from foldwise.tasks.tokens.documents import find_word_ranges
from foldwise.tasks.tokens.multi_spans import MultiSpans, find_word_indices
from foldwise.tasks.tokens.span_cells import find_role_names
from foldwise.tasks.tokens.tag_schemes import UNTYPED


@dataclass(frozen=True)
class SpanTable(ItemTable):
    """Adds the column roles `start`, `end` and `words` (a list of word indices) to those of `ItemTable`."""

    task: MultiSpans

    def _infer_roles(self, sample: Table, targets: list[str]) -> ItemLayout | None:
        named = {name: role for role, name in find_role_names(sample.frame.columns).items()}
        roles: dict[str, str] = {}
        for column in sample.frame:
            words = split_name(column.name)
            role = named.get(column.name) or self._infer_generic_column_role(column)
            if role is None and "id" not in roles.values() and column.is_in(self._ids.implode()).all():
                role = "id"
            elif role is None and ({"text", "phrase"}.intersection(words) or words == ["entity"]):
                role = "text"
            elif role is None and "string" in column.name.lower() and column.str.contains(r"^[\d ]*$").all():
                role = "words"
            roles[column.name] = "label" if role == "type" else role or ""
        found = set(roles.values())
        is_complete = (
            "" not in found and "id" in found and ({"start", "end"} <= found or bool(found & {"words", "text"}))
        )
        return ItemLayout("span", roles) if is_complete else None

    def _format_rows(self, layout: ItemLayout, rows: list[tuple[list[NamedSpan], str]]) -> pl.DataFrame:
        task, ids, records = self.task, self._ids, []
        for row, (spans, passage) in enumerate(rows):
            for start, end, name in spans:
                ((first, last, _),) = task.offset_convention.convert_to_file(passage, [(start, end, name)])
                cells = {"id": ids[row], "start": first, "end": last, "label": name, "text": passage[start:end]}
                if "words" in layout.roles.values():
                    cells["words"] = " ".join(map(str, find_word_indices(passage, [(start, end, name)])))
                roles = layout.roles.items()
                records.append([self.test[n][row] if role == "field" else str(cells.get(role)) for n, role in roles])
        return renumber_rows(layout, pl.DataFrame(records, schema=dict.fromkeys(layout.roles, pl.String), orient="row"))

    def parse_items(self, layout: ItemLayout, items: Table) -> list[list[NamedSpan]]:
        columns = {role: items[name] for name, role in layout.roles.items()}
        if "start" not in columns and "words" not in columns:
            raise UsageError(f"{items.source} has no offsets by which its spans could be scored.")
        rows, passages = {key: row for row, key in enumerate(self._ids)}, self.test[self.task.passage]
        spans: list[list[NamedSpan]] = [[] for _ in rows]
        for number, cells in enumerate(pl.DataFrame(columns).iter_rows(named=True), 1):
            try:
                row = rows[cells["id"]]
                if cells.get("start"):
                    file_span = (int(cells["start"]), int(cells["end"]), "")
                    ((start, end, _),) = self.task.offset_convention.convert_from_file(passages[row], [file_span])
                elif indices := list(map(int, cells.get("words", "").split())):
                    words = find_word_ranges(passages[row])
                    start, end = words[min(indices)][0], words[max(indices)][1]
                else:
                    continue
            except (LookupError, ValueError) as error:
                raise UsageError(
                    f"{items.source}, row {number}: the id or the offsets do not identify a span of {self.test.source}."
                ) from error
            spans[row].append((start, end, cells.get("label", UNTYPED)))
        return spans
