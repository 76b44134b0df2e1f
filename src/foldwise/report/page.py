"""Assembles the report: the score and the summary cards, then the sections."""

import html
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jinja2 import Environment

from foldwise.core.errors import UsageError
from foldwise.core.options import Options
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.checks import check_data
from foldwise.data.competition import Competition
from foldwise.data.dataset import Dataset, load_dataset
from foldwise.data.validation.analysis import ShiftAnalysis
from foldwise.data.validation.apply import apply_plan
from foldwise.report.advice import Advice, CommandFormatter, recommend_first_step, recommend_next_steps
from foldwise.report.blocks import Block, Section, TableBlock
from foldwise.report.cards import describe_leaderboard, describe_submission
from foldwise.report.data_sections import build_data_sections
from foldwise.report.data_statistics import DataStatistics
from foldwise.report.run_sections import build_run_sections
from foldwise.report.run_statistics import RunStatistics
from foldwise.report.shift_section import build_shift_section, describe_shift
from foldwise.store.history import find_run, get_store_root, list_runs, sort_by_last_use
from foldwise.store.runs import Run
from foldwise.store.uploads import list_uploads
from foldwise.workflows.steps.input_versions import load_run_dataset
from foldwise.workflows.steps.outputs import OutputFile, resolve_output_file

MAX_DISPLAYED_RUN_COUNT = 30


@dataclass
class Report:
    """An HTML page on a competition's data and one run, which a notebook can display."""

    competition: Competition = field(repr=False)
    options: Options = field(repr=False)
    subtitle: str
    run: Run | None
    margin: float | None = None  # half the width of the score's 95% confidence interval
    advice: list[Advice] = field(default_factory=list)
    cards: dict[str, list[str]] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list, repr=False)
    path: Path | None = None  # the file that `save` last wrote

    @property
    def name(self) -> str:
        return self.competition.name

    @property
    def figures(self) -> dict[str, Block]:
        """Every chart and table, by title."""
        return {block.title: block for section in self.sections for block in section.blocks}

    def render_html(self) -> str:
        environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["cell"] = _format_cell
        template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        return environment.from_string(template).render(report=self)

    def save(self, path: str | Path | None = None) -> Path:
        """Write the page to `path`, by default reports/NAME.html, and return the path."""
        output = resolve_report_output(self.competition, replace(self.options, out=path))
        output.write_text(self.render_html())
        self.path = output.path
        return output.path

    def _repr_html_(self) -> str:
        document = html.escape(self.render_html())
        return f'<iframe sandbox srcdoc="{document}" style="width:100%;height:80vh;border:0"></iframe>'


def resolve_report_output(competition: Competition, options: Options) -> OutputFile:
    return resolve_output_file(competition, options, Path("reports", f"{competition.name}.html"))


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:z.4f}"
    return "" if value is None else value


def build_report(competition: Competition, requested_run: str | Run | None, options: Options) -> Report:
    """Build the report on the data and on `requested_run`, by default the latest run on this data."""
    directory = resolve_data_directory(competition, options.data)
    dataset = load_dataset(competition, directory)
    runs = list_runs(competition, options.runs)
    candidates = [find_run(competition, options.runs, requested_run)] if requested_run else sort_by_last_use(runs)
    statistics = _find_latest_run_statistics(dataset, candidates)
    if requested_run and not statistics:
        raise UsageError(
            f"That run was made with another metric or other data than {directory}. Name its data with --data."
        )

    sizes = f"{dataset.train_row_count:,} training and {dataset.test_row_count:,} test rows"
    subtitle = f"{dataset.task.name} task, {sizes}, scored by {dataset.metric.name}"
    report = Report(competition, options, subtitle, statistics.run if statistics else None)
    formatter = CommandFormatter(competition, options)
    if statistics:
        earlier_runs = [run for run in runs if run.manifest.created < statistics.run.manifest.created]
        report.margin = statistics.compute_margin_of_error(statistics.bootstrap_scores[:, 0])
        report.advice = recommend_next_steps(statistics, earlier_runs, formatter)
        report.cards = {
            "What was submitted": describe_submission(statistics.run),
            "Leaderboard": describe_leaderboard(dataset, statistics.run),
        }
        report.sections = [*build_run_sections(statistics), _build_history_section(competition, runs, options)]
    else:
        report.advice = recommend_first_step(formatter)
    analysis = ShiftAnalysis(dataset)
    data_statistics = DataStatistics.from_dataset(analysis.split_dataset)
    report.cards["Data check"] = check_data(analysis.split_dataset) or [
        "No duplicate texts, empty texts or rare labels."
    ]
    report.cards["Test against training rows"] = describe_shift(analysis, data_statistics, report.run)
    sections = (*report.sections, build_shift_section(analysis), *build_data_sections(dataset, data_statistics))
    report.sections = [section for section in sections if section.blocks]
    return report


def _find_latest_run_statistics(dataset: Dataset, runs: list[Run]) -> RunStatistics | None:
    for run in (run for run in reversed(runs) if run.manifest.metric == dataset.metric.name):
        if matched := run.match_dataset(dataset, with_test=False) or load_run_dataset(run, dataset):
            return RunStatistics.from_run(run, apply_plan(matched, run.manifest.data.validation_plan))
    return None


def _build_history_section(competition: Competition, runs: list[Run], options: Options) -> Section:
    uploads = list_uploads(get_store_root(competition, options.runs))
    # An upload without a score yet does not replace an earlier upload's score.
    public_scores = {upload.run: upload.score for upload in sorted(uploads, key=lambda item: item.score is not None)}
    rows: list[list[Any]] = [
        [run.id, ", ".join(run.names), run.score, public_scores.pop(run.id, None), ", ".join(run.manifest.models)]
        for run in reversed(runs)
    ][:MAX_DISPLAYED_RUN_COUNT]
    kernel_uploads = (upload for upload in uploads if upload.kernel and upload.run in public_scores)
    rows += [[upload.run, "", upload.cv, upload.score, ""] for upload in kernel_uploads]
    header = ["run", "name", "CV", "leaderboard", "models"]
    return Section("Runs", [TableBlock("CV and leaderboard scores", header, rows, is_wide=True)])
