"""The charts, tables and sections of a report. A `Chart` or a `TableBlock` can also be displayed in a notebook."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str = field(repr=False)
    caption: str = ""

    @property
    def uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()

    def _repr_svg_(self) -> str:
        return self.svg


@dataclass(frozen=True)
class TableBlock:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    is_wide: bool = False  # whether the table spans the full page width
    is_collapsed: bool = False

    def _repr_html_(self) -> str:
        import pandas as pd

        return str(pd.DataFrame(self.rows, columns=list(self.header)).to_html(index=False))


Block = Chart | TableBlock


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]
    intro: str = ""
