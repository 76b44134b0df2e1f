"""The report's sections on the data, which need no run."""

from itertools import zip_longest

import numpy as np

from foldwise.core.arrays import Array
from foldwise.data.dataset import Dataset
from foldwise.report import charts
from foldwise.report.blocks import Block, Chart, Section, TableBlock
from foldwise.report.data_statistics import DataStatistics, compute_text_statistics
from foldwise.tasks.target import Target


def build_data_sections(dataset: Dataset, statistics: DataStatistics) -> list[Section]:
    """Return the sections on labels, text statistics, n-grams and projections."""
    sample_note = ""
    if (sample_size := len(statistics.train_texts)) < dataset.train_row_count:
        sample_note = f"Apart from the label counts, the sections below use a sample of {sample_size:,} training texts."
    projections, masks = statistics.compute_projections()
    maps: list[Block] = [
        Chart(f"{method} map", charts.plot_scatter({name: tuple(points[mask].T) for name, mask in masks.items()}))
        for method, points in projections.items()
    ]
    return [
        Section("Data", [_plot_label_distribution(dataset.target), *_plot_text_statistics(statistics)], sample_note),
        *_build_ngram_sections(statistics),
        Section("Maps", maps, "TF-IDF vectors of a few hundred texts per label, projected to two dimensions."),
    ]


def _plot_label_distribution(target: Target) -> Chart:
    summary = target.task.reporter(target).summarize_labels()
    if summary.x_label:
        chart = charts.plot_lines({"": (np.array(summary.values), summary.counts)}, summary.x_label, "texts")
    else:
        chart = charts.plot_bars(dict(zip(summary.values, summary.counts.tolist(), strict=True)), "texts")
    return Chart(summary.title, chart, summary.caption)


def _plot_text_statistics(statistics: DataStatistics) -> list[Block]:
    blocks: list[Block] = []
    test_statistics = compute_text_statistics(statistics.test_texts)
    for title, values in compute_text_statistics(statistics.train_texts).items():
        max_value = np.quantile(values, 0.99) + 1
        bin_width = max(1, round(max_value / 25)) if values.dtype.kind in "iu" else max_value / 25
        edges = np.arange(0, max_value + bin_width, bin_width)
        subsets: dict[str, Array] = {name: values[mask] for name, mask in statistics.label_masks.items()}
        subsets |= {"test set": test_statistics[title]} if len(statistics.test_texts) else {}
        series = {
            name: (edges[:-1], 100 * np.histogram(subset, edges)[0] / len(subset)) for name, subset in subsets.items()
        }
        blocks.append(Chart(title, charts.plot_lines(series, title.lower(), "% of texts")))
    return blocks


def _build_ngram_sections(statistics: DataStatistics) -> list[Section]:
    distinctive_tables: list[Block] = []
    frequent_tables: list[Block] = []
    word_clouds: list[Block] = []
    for index, (name, mask) in enumerate(statistics.label_masks.items()):
        ratios = [[ngram, f"{ratio:,.1f}\u00d7"] for ngram, ratio in statistics.find_distinctive_ngrams(mask)]
        distinctive_tables.append(TableBlock(f"Distinctive n-grams: {name}", ["n-gram", "frequency ratio"], ratios))
        counters = [statistics.count_ngrams(size, mask) for size in (1, 2, 3)]
        columns = [[f"{ngram} ({count:,})" for ngram, count in counter.most_common(10)] for counter in counters]
        rows, header = list(zip_longest(*columns, fillvalue="")), ["unigrams", "bigrams", "trigrams"]
        frequent_tables.append(
            TableBlock(f"Most frequent n-grams: {name}", header, rows, is_wide=True, is_collapsed=index > 0)
        )
        if word_counts := dict(counters[0].most_common(50)):
            word_clouds.append(Chart(f"Word cloud: {name}", charts.plot_word_cloud(word_counts, index)))
    frequent_note = "The counts are document frequencies. N-grams made only of stop words are omitted."
    return [
        Section("Distinctive words", distinctive_tables, "The n-grams that best separate each label from the rest."),
        Section("Frequent words", [*word_clouds, *frequent_tables], frequent_note),
    ]
