"""Synthetic competitions of any shape, with Zipf-distributed words and labels that depend on them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

VOCABULARY_SIZE = 30_000
TOPIC_WORD_COUNT = 12
ALPHABETS = {"latin": ("tnsrhldcmfpgwbvk", "eaoiu"), "cyrillic": ("нтсрвлкмдпзбгч", "оеаиуя")}


@dataclass(frozen=True)
class Shape:
    task: str
    row_count: int
    words_per_text: tuple[int, ...]  # the mean word count of each text column
    output_count: int = 1  # classes, labels or regression targets
    script: str = "latin"  # or "cyrillic", or "han", which has no spaces


def build_vocabulary(script, rng):
    """Return words in order of frequency. Rarer words are longer."""
    lengths = np.maximum(1, np.log10(np.arange(2, VOCABULARY_SIZE + 2)) + rng.normal(0, 0.6, VOCABULARY_SIZE))
    if script == "han":
        syllables, lengths = [chr(0x4E00 + index) for index in range(3000)], np.minimum(lengths, 2)
    else:
        consonants, vowels = ALPHABETS[script]
        syllables = [first + vowel + last for last in ("", *consonants) for first in consonants for vowel in vowels]
    indices = _sample_zipf(len(syllables), (VOCABULARY_SIZE, 10), rng)
    words = ("".join(syllables[i] for i in row[: int(length)]) for row, length in zip(indices, lengths, strict=True))
    return np.array(list(words), dtype=object)


def _sample_zipf(count, size, rng):
    probabilities = 1 / np.arange(3, count + 3)
    return rng.choice(count, size, p=probabilities / probabilities.sum())


def generate_rows(shape, row_count, rng):
    """Return a table with an id, the texts and the labels.

    Each row has topic weights, which its labels follow and which choose some words of its last two texts. The first
    output also depends on how many words those two texts share.
    """
    vocabulary, topic_count = build_vocabulary(shape.script, rng), max(shape.output_count, 4)
    topic_words = rng.integers(50, 4000, (topic_count, TOPIC_WORD_COUNT))
    logits = rng.normal(size=(row_count, topic_count))
    classes = rng.integers(shape.output_count, size=row_count)
    if shape.task == "multiclass":
        logits[np.arange(row_count), classes] += 2 + np.log(topic_count)
    overlap = rng.random(row_count) * 0.3 * (len(shape.words_per_text) > 1)
    frame, previous = pd.DataFrame({"id": np.arange(row_count)}), None
    for index, mean_length in enumerate(shape.words_per_text):
        lengths = np.maximum(2, mean_length * rng.lognormal(-0.1, 0.45, row_count)).astype(int)
        rows = np.split(_sample_zipf(VOCABULARY_SIZE, lengths.sum(), rng), np.cumsum(lengths)[:-1])
        is_informative = index >= len(shape.words_per_text) - 2
        for row_index, words in enumerate(rows if is_informative else ()):
            if previous and index == len(shape.words_per_text) - 1:
                copied = rng.random(len(words)) < overlap[row_index]
                words[copied] = rng.choice(previous[row_index], copied.sum())
            positions = np.flatnonzero(rng.random(len(words)) < 0.08 + 1 / len(words))
            weights = np.exp(logits[row_index])
            topics = rng.choice(topic_count, len(positions), p=weights / weights.sum())
            words[positions] = topic_words[topics, rng.integers(TOPIC_WORD_COUNT, size=len(positions))]
        separator = "" if shape.script == "han" else " "
        frame[f"text_{index}"], previous = [separator.join(vocabulary[words]) for words in rows], rows
    if shape.task == "multiclass":
        return frame.assign(label=[f"class_{index}" for index in classes])
    values = logits[:, : shape.output_count] + rng.normal(0, 0.3, (row_count, shape.output_count))
    values[:, 0] += 6 * overlap
    values = values.round(3) if shape.task == "regression" else (values > 0.8).astype(int)
    return frame.join(pd.DataFrame(values).add_prefix("target_"))


def write_competition(shape, directory):
    """Write train.csv, test.csv, sample_submission.csv and solution.csv."""
    test_row_count = int(np.clip(shape.row_count // 4, 1000, 5000))
    frame = generate_rows(shape, shape.row_count + test_row_count, np.random.default_rng(0))
    train, test = frame[: shape.row_count], frame[shape.row_count :]
    text_columns = [name for name in frame if name.startswith("text_")]
    solution = test.drop(columns=text_columns)
    directory.mkdir(parents=True)
    train.to_csv(directory / "train.csv", index=False)
    test[["id", *text_columns]].to_csv(directory / "test.csv", index=False)
    solution.assign(**train[solution.columns[1:]].iloc[0]).to_csv(directory / "sample_submission.csv", index=False)
    solution.to_csv(directory.parent / "solution.csv", index=False)
