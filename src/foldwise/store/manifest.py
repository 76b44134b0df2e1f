"""The schema of a run's run.json. Field names are stored keys."""

from dataclasses import dataclass, field
from typing import Any, Literal

from foldwise.core.checksums import StoredFile
from foldwise.data.fields import Fields
from foldwise.data.validation.plan import ValidationPlan
from foldwise.data.validation.summary import TrainingSummary
from foldwise.tasks.submission_format import SubmissionFormat

RUN_FORMAT = 3
# The adapter version that reads a model's input: "run" is the run's version, "stored_adapter" is the version in
# `ModelRecord.data`, and "unavailable" means that the input cannot be reproduced.
InputSource = Literal["run", "stored_adapter", "unavailable"]


@dataclass(frozen=True)
class Scores:
    score: float  # the metric on the pooled out-of-fold predictions
    spread: float  # the standard deviation of the fold scores
    fold_scores: list[float]


@dataclass(frozen=True)
class Coverage:
    """The coverage of the vocabulary by a file of word vectors."""

    file: str
    words: float  # the fraction of the distinct words
    uses: float  # the fraction of all word occurrences
    missing: list[tuple[str, int]]  # the most frequent words without a vector, with their counts

    def __str__(self) -> str:
        return f"{self.file} covers {self.words:.1%} of the distinct words and {self.uses:.1%} of the text."


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    """Identifies a run's data, and records how the data was read."""

    train_key: str  # for format 1, a key of the training and the test rows together
    test_key: str | None  # None for format 1
    train_rows: int
    test_rows: int
    task: dict[str, Any]
    targets: list[str] | None  # None for format 1
    optional_fields: list[str]  # fields that are empty in some training rows, and that a new row may omit
    id: str | None
    group: str | None
    weight: str | None = None
    replacements: dict[str, str]
    header: list[str] | None
    answer: SubmissionFormat
    # The input fields and their formats; in run formats 1 and 2, those of the model with the most fields.
    fields: Fields = field(default_factory=Fields)
    adapter: str | None = None  # the key of the stored adapter source; None for DataFrames and formats 1 and 2
    has_read: bool | None = None  # whether the adapter had a `read` function; None for formats 1 and 2
    reshapes_rows: bool = False  # whether the adapter's `write` maps the test rows to different submission rows
    split_key: str | None = None  # a fingerprint of the ids, labels and options that determine the folds
    validation: ValidationPlan | None = None  # None before format 3
    shift: list[str] = field(default_factory=list)  # a message per detected shift, with the action taken
    training_summary: TrainingSummary | None = None  # None before format 3
    corpus_columns: list[str] = field(default_factory=list)  # see `Table.corpus_columns`

    @property
    def validation_plan(self) -> ValidationPlan:
        """The plan that the run's folds and input columns followed."""
        return self.validation or ValidationPlan(groups=(self.group,) if self.group else ())


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """A model's settings, and its keys in the store. External predictions have no fits or features."""

    kind: str | None = None  # the model type in `CATALOGUE`; None for a custom model, which is pickled
    settings: dict[str, Any] = field(default_factory=dict)
    fields: Fields = field(default_factory=Fields)
    instance_fields: Fields | None = None  # the model's inputs, if the task expands its rows into records
    stacks_on: list[str] = field(default_factory=list)  # the base models whose predictions this model reads
    fits: list[str] = field(default_factory=list)  # a key per seed and fold
    all_rows_fits: list[str] = field(default_factory=list)  # a key per seed under --all-rows, or the fold average
    features: list[str] = field(default_factory=list)  # a key per feature in the model's lineage
    recipe: str | None = None  # a fingerprint of all the model's dependencies except the test rows
    seconds: float = 0.0
    is_random: bool = False  # whether the model's predictions depend on the seed
    lacks_vectors: bool = False  # whether the model learned its embeddings only because it had no word vectors
    warnings: list[str] = field(default_factory=list)
    history: list[list[dict[str, float]]] = field(default_factory=list)  # metrics by fold and epoch
    layers: list[tuple[str, str, int]] = field(default_factory=list)  # name, class and parameter count
    coverage: list[Coverage] = field(default_factory=list)
    data: DataRecord | None = None  # the model's training data, if a blend's data differs; otherwise None
    input_source: InputSource = "run"

    @property
    def predicting_fits(self) -> list[str]:
        return self.all_rows_fits or self.fits

    @property
    def seed_count(self) -> int:
        """The number of seeds. The keys in `fits` of one seed differ only in their fold suffix."""
        return len({key.rpartition("-")[0] for key in self.fits})

    def get_fold_fits(self, fold: int) -> list[str]:
        """Return the keys of the fits that were validated on `fold`, one per seed."""
        per_seed = len(self.fits) // self.seed_count
        return self.fits[fold % per_seed :: per_seed]


@dataclass(frozen=True)
class PlanStep:
    """A model, or an extra seed of a model, that the budget planner selected. Times are in worker seconds."""

    model: str
    title: str
    estimate: float
    seconds: float
    gain: float | None  # the fraction of the blend's squared error that the step removed; None if unfinished
    dropped: str | None  # the reason why the step did not finish; None if it finished


@dataclass(kw_only=True)
class Diagnostics:
    """A run's data warnings, notes and excluded models."""

    findings: list[str] = field(default_factory=list)  # warnings about the data
    notes: list[str] = field(default_factory=list)  # notes on the selected models and options
    left_out: dict[str, str] = field(default_factory=dict)  # the reason for each omitted model, by name
    failed: dict[str, str] = field(default_factory=dict)
    outside_rules: bool = False
    plan: list[PlanStep] = field(default_factory=list)  # in the order of the steps


@dataclass(frozen=True, kw_only=True)
class Results:
    held_out: Scores
    optimistic_score: float  # the score of the final blend on the rows that the blend was fitted on
    rates: dict[str, float]  # sensitivity and specificity, where there are two classes
    blend: str
    by_blend: dict[str, Scores]
    by_model: dict[str, Scores]
    repeats: int | None  # the count of test texts that also occur in training; None if `repeats` is disabled
    repeats_changed: int
    postprocess: str | None = None  # the name and fingerprint of the `postprocess` applied before scoring


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int = RUN_FORMAT
    version: str  # the foldwise version that wrote the run
    key: str  # a fingerprint of all dependencies of the run
    created: str
    seconds: float
    competition: str
    metric: str
    metric_takes: str
    data: DataRecord
    folds: int
    folds_key: str
    preset: str | None
    budget: float | None
    choices: dict[str, Any] | None = None  # the options that reproduce the run; None for blends and imports
    models: dict[str, ModelRecord]
    results: Results
    remarks: Diagnostics
    files: dict[str, StoredFile]
