"""Charts as SVG with selectable text, in a colorblind-safe palette."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from foldwise.core.arrays import Array

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # the Okabe-Ito palette
LINE_STYLES = ("-", "--", "-.", ":")
MARKERS = "o^sDvPX"
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "foldwise",
    "text.parse_math": False,
    "font.size": 10,
    "legend.fontsize": 9,
    "legend.framealpha": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
Series = Mapping[str, tuple[Any, Any]]  # the x and y values of each legend entry


def truncate_text(text: str, max_length: int = 22) -> str:
    """Truncate `text` to `max_length` characters, and replace the control characters that SVG forbids."""
    text = re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", text)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def plot_bars(values: Mapping[str, float], x_label: str) -> str:
    """Return a horizontal bar per item of `values`."""
    with _open_axes(svg := io.StringIO(), x_label, height=max(1.8, 0.9 + 0.26 * len(values))) as axes:
        bars = axes.barh(range(len(values)), list(values.values()), color=COLORS[0])
        axes.set_yticks(range(len(values)), _truncate_labels(list(values), 22))
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.margins(x=0.22)
        axes.locator_params(axis="x", nbins=4)
        axes.invert_yaxis()
    return svg.getvalue()


def plot_grouped_bars(labels: Sequence[str], series: Mapping[str, Array], x_label: str) -> str:
    """Return a horizontal bar per label and series. Each array in `series` has one value per label."""
    with _open_axes(svg := io.StringIO(), x_label, height=max(2, 1.2 + 0.26 * len(labels))) as axes:
        bar_height = 0.8 / len(series)
        for index, (name, values) in enumerate(series.items()):
            positions = np.arange(len(labels)) + (index + 0.5) * bar_height - 0.4
            axes.barh(positions, values, bar_height, color=COLORS[index], label=name)
        axes.set_yticks(range(len(labels)), _truncate_labels(labels, 22))
        axes.figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
        axes.invert_yaxis()
    return svg.getvalue()


def plot_lines(
    series: Series, x_label: str, y_label: str, diagonal: bool = False, marked_x: float | None = None
) -> str:
    """Return a line per series. `diagonal` adds the line y = x, and `marked_x` a vertical line."""
    with _open_axes(svg := io.StringIO(), x_label, y_label) as axes:
        lines = [
            axes.plot(x, y, color=color, linestyle=style, marker=marker if len(x) <= 12 else None, markersize=4)[0]
            for (x, y), color, style, marker in zip(series.values(), cycle(COLORS), cycle(LINE_STYLES), cycle(MARKERS))
        ]
        if diagonal:
            axes.axline((0, 0), slope=1, color="#999", linewidth=0.8)
        if marked_x is not None:
            axes.axvline(marked_x, color="#555", linewidth=0.8)
        if x_label == "epoch":
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        if len(series) > 1:
            axes.legend(lines, [truncate_text(name, 30) for name in series])
    return svg.getvalue()


def plot_scatter(series: Series, x_label: str = "", y_label: str = "") -> str:
    """Return a scatter plot. Without `x_label`, the axes have no ticks."""
    with _open_axes(svg := io.StringIO(), x_label, y_label) as axes:
        handles = [
            axes.scatter(x, y, s=9, alpha=0.6, color=color, marker=marker, linewidths=0, rasterized=True)
            for (x, y), color, marker in zip(series.values(), cycle(COLORS), cycle(MARKERS))
        ]
        if len(series) > 1:
            axes.legend(handles, map(truncate_text, series), markerscale=2)
        if not x_label:
            axes.set(xticks=[], yticks=[])
    return svg.getvalue()


def plot_score_against_time(points: Mapping[str, tuple[float, float]], metric_name: str, blend_score: float) -> str:
    """Return a point per model from its (seconds, score) in `points`, with a line at `blend_score`."""
    with _open_axes(svg := io.StringIO(), "worker seconds", f"CV {metric_name}", 3 + len(points) / 15) as axes:
        axes.set_xscale("log")
        for (name, (seconds, score)), color, marker in zip(points.items(), cycle(COLORS), cycle(MARKERS[:-1])):
            axes.plot(max(seconds, 0.1), score, marker, color=color, label=truncate_text(name, 14))
        axes.figure.legend(loc="outside lower center", ncols=3, frameon=False, handletextpad=0, columnspacing=0.5)
        axes.axhline(blend_score, color=COLORS[1], linestyle="--")
        transform = axes.get_yaxis_transform()
        axes.annotate("blend", (0.02, blend_score), (0, 3), xycoords=transform, textcoords="offset points")
        axes.xaxis.get_major_locator().set_params(subs=(1, 3))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        times = [max(seconds, 0.1) for seconds, _ in points.values()]
        axes.set_xlim(min(times) / 3, max(times) * 3)
        axes.margins(y=0.18)
    return svg.getvalue()


def plot_heatmap(
    values: Array, names: Sequence[str], intensities: Array, value_format: str, x_label: str = "", y_label: str = ""
) -> str:
    """Return a square heatmap. Each cell is labelled from `values`, and colored from `intensities` in [0, 1]."""
    with _open_axes(svg := io.StringIO(), x_label, y_label, height=3.3) as axes:
        axes.imshow(intensities, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        is_small = len(names) <= 10
        labels, font_size = _truncate_labels(names, 13 if is_small else 20), 10 if is_small else 6
        is_rotated = sum(map(len, labels)) > 30
        axes.set_xticks(range(len(names)), labels, rotation=40 if is_rotated else 0, size=font_size)
        axes.set_yticks(range(len(names)), labels, size=font_size)
        if is_rotated:
            for label in axes.get_xticklabels():
                label.set_horizontalalignment("right")
        for (row, column), value in np.ndenumerate(values) if is_small else ():
            color, size = "white" if intensities[row, column] > 0.55 else "black", 9 if len(names) < 8 else 7
            axes.text(column, row, format(value, value_format), ha="center", va="center", color=color, size=size)
    return svg.getvalue()


def plot_word_cloud(weights: Mapping[str, float], color_index: int) -> str:
    """Return a word cloud whose font sizes increase with `weights`."""
    from wordcloud import WordCloud

    color = COLORS[color_index % len(COLORS)]
    cloud = WordCloud(
        width=430,
        height=240,
        max_words=50,
        max_font_size=56,
        min_font_size=11,
        margin=6,
        prefer_horizontal=1,
        background_color="white",
        color_func=lambda *_, **__: color,
        random_state=0,
    )
    frequencies = {truncate_text(word): weight for word, weight in weights.items()}
    svg: str = cloud.generate_from_frequencies(frequencies).to_svg(embed_font=False)
    return svg.replace("<svg ", '<svg viewBox="0 0 430 240" ', 1).replace("font-family:", "font-family:monospace,", 1)


def _truncate_labels(labels: Sequence[str], max_length: int) -> list[str]:
    """Truncate each label to its first `max_length` characters, or to its last ones if two prefixes are equal."""
    prefixes = [truncate_text(label, max_length) for label in labels]
    suffixes = [truncate_text(label[::-1], max_length)[::-1] for label in labels]
    return [
        prefix if prefixes.count(prefix) == 1 else suffix for prefix, suffix in zip(prefixes, suffixes, strict=True)
    ]


@contextmanager
def _open_axes(svg: io.StringIO, x_label: str = "", y_label: str = "", height: float = 3.1) -> Iterator[Any]:
    """Yield the axes of a new figure, and write the figure to `svg` on exit."""
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not")  # the browser renders the text
        figure = Figure(figsize=(4.3, height), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=truncate_text(x_label, 50), ylabel=truncate_text(y_label, 40))
        yield axes
        figure.savefig(svg, format="svg", dpi=130, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
