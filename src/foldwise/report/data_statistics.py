"""Statistics of the texts, computed on a sample of about `SAMPLE_WORD_COUNT` training words."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.data.dataset import Dataset
from foldwise.features.sparse.ngrams import WordNgrams
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.features.tokenized.words import Tokens
from foldwise.models.linear.solver import fit_linear
from foldwise.tasks.binary import Binary
from foldwise.tasks.metrics.probability import compute_roc_auc
from foldwise.tasks.target import Target

SAMPLE_WORD_COUNT = 600_000
MAX_PLOTTED_LABEL_COUNT = 6
PROJECTION_ROW_COUNT = 900


def build_label_masks(target: Target) -> dict[str, Array]:
    """Return a row mask for the `MAX_PLOTTED_LABEL_COUNT` most frequent labels, or for each regression tertile."""
    masks = target.task.reporter(target).build_row_masks(MAX_PLOTTED_LABEL_COUNT)
    return {name: mask for name, mask in masks.items() if mask.any()}


def compute_text_statistics(texts: pl.Series) -> dict[str, Array]:
    """Return each statistic's value per text, by chart title."""
    word_counts = texts.str.count_matches(r"\w+").to_numpy()
    return {
        "Words per text": word_counts,
        "Punctuation marks per text": texts.str.count_matches(r"\p{P}").to_numpy(),
        "Mean word length": texts.str.count_matches(r"\w").to_numpy() / np.maximum(word_counts, 1),
    }


@dataclass(frozen=True)
class DataStatistics:
    """A sample of the training and test texts."""

    train_texts: pl.Series
    test_texts: pl.Series
    label_masks: dict[str, Array]  # by label, a boolean per row of `train_texts`
    group_ids: Array  # a group id per row of `train_texts`, then per row of `test_texts`

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "DataStatistics":
        names = dataset.records.fields.varied_texts  # a shared prompt would dominate the counts
        row_count = max(300, int(SAMPLE_WORD_COUNT / sum(dataset.words_per_text[name] for name in names)))
        train_rows = sample_row_indices(dataset.train_row_count, row_count)
        test_rows = dataset.train_row_count + sample_row_indices(dataset.test_row_count, row_count // 2)
        group_ids = dataset.text_ids if dataset.groups is None else dataset.groups
        texts, masks = dataset.records.join_texts(names), build_label_masks(dataset.target[train_rows])
        return cls(texts.gather(train_rows), texts.gather(test_rows), masks, group_ids[np.r_[train_rows, test_rows]])

    @cached_property
    def ngrams(self) -> list[list[set[str]]]:
        """The set of n-grams of each training text, for n from 1 to 3."""
        tokens = Tokens(remove=("urls", "punctuation")).transform({}, self.train_texts)
        words = np.array(tokens.table, dtype=object)[tokens.ids]
        rows = [row.tolist() for row in np.split(words, tokens.offsets[1:-1])]
        return [[{" ".join(row[i : i + n]) for i in range(len(row) - n + 1)} for row in rows] for n in (1, 2, 3)]

    @cached_property
    def term_matrix(self) -> TermMatrix:
        """The TF-IDF rows of the training texts, then of the test texts."""
        texts = pl.concat([self.train_texts, self.test_texts])
        return WordNgrams(Tokens(), (1, 2)).fit_transform(Tokens().transform({}, texts))[1]

    def count_ngrams(self, size: int, mask: Array) -> Counter[str]:
        """Return the document frequencies among the rows in `mask`, without n-grams made only of stop words."""
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        stop_words = ENGLISH_STOP_WORDS | {"'s", "n't", "'m", "'re", "'ve", "'ll", "'d", "does", "did", "s", "t"}
        counts = sorted(Counter(ngram for row in np.flatnonzero(mask) for ngram in self.ngrams[size - 1][row]).items())
        return Counter({ngram: count for ngram, count in counts if not stop_words.issuperset(ngram.split())})

    def find_distinctive_ngrams(self, mask: Array, ngram_count: int = 12) -> list[tuple[str, float]]:
        """Return the `ngram_count` (n-gram, frequency ratio) pairs that best separate the rows in `mask`.

        The ratio compares the rows in `mask` with all other rows, and the pairs are sorted by the z-score of the log
        ratio.
        """
        counts, other_counts = (self.count_ngrams(1, rows) + self.count_ngrams(2, rows) for rows in (mask, ~mask))
        scored = []
        for ngram, count in counts.items():
            ratio = (count + 1) / (mask.sum() + 2) / ((other_counts[ngram] + 1) / ((~mask).sum() + 2))
            z_score = np.log(ratio) / (1 / (count + 1) + 1 / (other_counts[ngram] + 1)) ** 0.5
            scored.append((z_score, ngram, float(ratio)))
        return [(ngram, ratio) for _, ngram, ratio in sorted(scored, reverse=True)[:ngram_count] if ratio > 1]

    def compute_projections(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return points of shape (point_count, 2) by method, and a mask of those points by label."""
        from sklearn.decomposition import PCA, TruncatedSVD
        from sklearn.manifold import TSNE

        rows_per_label = PROJECTION_ROW_COUNT // max(len(self.label_masks), 1)
        rows_by_label = {
            name: np.flatnonzero(mask)[sample_row_indices(int(mask.sum()), rows_per_label)]
            for name, mask in self.label_masks.items()
        }
        rows = np.unique(np.concatenate(list(rows_by_label.values())))
        matrix = self.term_matrix[rows].to_csr()
        matrix = matrix[:, np.unique(matrix.indices)]
        if min(matrix.shape) < 10:
            return {}, {}
        reduced = TruncatedSVD(min(40, min(matrix.shape) - 1), random_state=0).fit_transform(matrix)
        projections = {
            "SVD": reduced[:, :2],
            "PCA": PCA(2, svd_solver="arpack", random_state=0).fit_transform(matrix),
            "t-SNE": TSNE(perplexity=min(30, len(rows) / 4), max_iter=400, random_state=0).fit_transform(reduced),
        }
        return projections, {name: np.isin(rows, label_rows) for name, label_rows in rows_by_label.items()}

    def compute_adversarial_auc(self) -> float | None:
        """Return the validation ROC AUC of a linear classifier that separates test texts from training texts.

        Return None if the classifier's training or validation split has fewer than 10 test texts.
        """
        is_test = (np.arange(len(self.group_ids)) >= len(self.train_texts)).astype(np.int64)
        target = Target(Binary(("train", "test")), is_test, self.group_ids)
        is_validation = np.random.default_rng(0).random(self.group_ids.max() + 1)[self.group_ids] < 0.3
        train, validation = np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
        if min(is_test[train].sum(), is_test[validation].sum()) < 10:
            return None
        weights = np.ones(len(train), dtype=np.float32)
        coefficients, _ = fit_linear(self.term_matrix[train], target[train].to_matrix(), weights, target.task, 1.0)
        return compute_roc_auc(is_test[validation], (self.term_matrix[validation] @ coefficients)[:, 0])
