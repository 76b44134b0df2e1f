"""Defines `Competition`, the configuration that an adapter declares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.data.adapter_source import AdapterSource
from foldwise.data.fields import Fields
from foldwise.data.formats.text import require_encoding
from foldwise.data.joins import JoinKeys
from foldwise.data.table_files import TableName
from foldwise.tasks.metrics.base import MetricLike

READER_FIELDS = (
    "name",
    "read",
    "train",
    "test",
    "joins",
    "unpivot",
    "group_rows_by",
    "qrels",
    "corpus",
    "corpus_key",
    "corpus_text",
    "encoding",
)
ADAPTER_FORMAT = 3
# Model names, most cost-effective first, or a mapping from those names to settings.
Preset = Sequence[str] | Mapping[str, Mapping[str, Any]]
Context = Callable[[list[str], Array, Array], Array]  # maps (texts, groups, scores) to rows of stacker inputs


@dataclass(frozen=True)
class Rules:
    pretrained: bool = True  # whether external models and vectors are allowed
    kernel_only: bool = False
    cpu_hours: float = 9
    gpu_hours: float = 9


@dataclass(frozen=True, kw_only=True)
class Competition:
    """See docs/adapters.md for each field."""

    name: str
    text: str | Sequence[str] = ()
    options: str | Sequence[str] = ()  # a choice task's columns: one per option, or one column of lists
    target: str | Sequence[str]
    metric: MetricLike
    id: str | None = None
    group: str | None = None
    weight: str | None = None
    task: str | None = None
    classes: Sequence[str] = ()
    separator: str | None = None
    label_joiner: str | None = None

    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    dates: Sequence[str] = ()
    ignore: Sequence[str] | Mapping[str, str] = ()  # column names, or a mapping from column names to reasons

    train: TableName = "train"
    test: TableName | None = "test"
    sample: str | None = "sample_submission"
    joins: Mapping[str, JoinKeys] = field(default_factory=dict)  # each side table's file, and the key that it shares
    unpivot: Mapping[str, Any] | None = None  # the fields of `Unpivot`
    group_rows_by: str | None = None  # the sentence or document id of a table with a row per token or span
    qrels: Mapping[str, Any] | None = None  # the fields of `Qrels`
    corpus: TableName | None = None
    corpus_key: str | None = None
    corpus_text: str | Sequence[str] = ()
    encoding: str | None = None
    header: Sequence[str] = ()
    read: Callable[[Path], Mapping[str, Any]] | None = None
    write: Callable[[Any], Any] | None = None
    postprocess: Callable[[Any, Any], Any] | None = None
    generate: Callable[[Path], None] | None = None
    replacements: Mapping[str, str] = field(default_factory=dict)
    vectors: Sequence[str] = ()

    folds: int = 5
    fold_column: str | None = None
    # The column that orders the time-blocked folds; None detects the column, and "" disables time blocks.
    time_column: str | None = None
    match_test: bool = True  # whether the folds and the input columns are adjusted to the test rows
    detected: Sequence[str] = ()  # the columns that `new` chose rather than the user; a run may drop only these
    repeats: bool = False
    context: Context | None = None
    presets: Mapping[str, Preset] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    models: Mapping[str, Any] = field(default_factory=dict)

    aliases: Sequence[str] = ()
    slug: str | None = None
    rules: Rules = Rules()
    leaderboard: Mapping[str, float] = field(default_factory=dict)
    full_rows: int | None = None
    format: int = ADAPTER_FORMAT
    files: Sequence[Path] = ()  # the files that `from_frames` read; no output may overwrite them
    home: Path | None = None  # the adapter's directory; set when it is loaded
    # The adapter's source, and the unmodified `Competition` that the source defines.
    origin: tuple[AdapterSource, "Competition"] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        validate_name("competition", self.name)
        if self.options and not self.task:
            object.__setattr__(self, "task", "choice")
        if self.format > ADAPTER_FORMAT:
            raise UsageError(f"The adapter {self.name} has format {self.format}. Upgrade foldwise to read it.")
        if self.corpus and not self.task:
            object.__setattr__(self, "task", "retrieval")
        if self.encoding:
            require_encoding(self.encoding)

    def is_detected(self, column: str) -> bool:
        """Return whether `column` is in `detected`. If `format` is below 3, every column is treated as detected."""
        return bool(column) and (self.format < 3 or column in _to_list(self.detected))

    @property
    def source(self) -> AdapterSource | None:
        """The adapter's source, or None if there is no `origin` or one of `READER_FIELDS` differs from `origin`."""
        if self.origin is None:
            return None
        source, loaded = self.origin
        return source if all(getattr(self, name) == getattr(loaded, name) for name in READER_FIELDS) else None

    @property
    def text_columns(self) -> list[str]:
        return [*(name for name in _to_list(self.text) if name not in self.option_columns), *self.option_columns]

    @property
    def option_columns(self) -> list[str]:
        return _to_list(self.options)

    @property
    def fields(self) -> Fields:
        """The input columns. `ignore` takes precedence over the other lists."""
        kinds = (self.text_columns, self.numbers, self.categories, self.dates)
        texts, numbers, categories, dates = (
            tuple(name for name in _to_list(names) if name not in _to_list(self.ignore)) for names in kinds
        )
        return Fields(texts, numbers, categories, dates, id=self.id)

    @property
    def corpus_text_columns(self) -> list[str]:
        return _to_list(self.corpus_text)

    @property
    def target_columns(self) -> list[str]:
        return _to_list(self.target)

    @property
    def known_columns(self) -> list[str]:
        """The column names that identify a file's header row."""
        names = [self.id, *self.fields.names, *self.target_columns, *self.header]
        return [name for name in names if name]


def _to_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def validate_name(kind: str, name: str) -> None:
    """Raise `UsageError` unless `name` is safe as a file name. `kind` is the noun in the error message."""
    if not (name[:1].isalnum() and len(name) <= 100 and name.replace("-", "").replace("_", "").isalnum()):
        raise UsageError(
            f"The {kind} name {name!r} must be letters, digits, '-' and '_', and start with a letter or digit."
        )
