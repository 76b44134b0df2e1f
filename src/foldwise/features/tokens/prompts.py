"""Detects rows that share a passage and have at most `MAX_PROMPT_COUNT` prompts. Models fit each prompt separately."""

from dataclasses import replace

import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import strip_leading_zeros
from foldwise.data.records import Records
from foldwise.features.spans.tokens import build_prompts

MAX_PROMPT_COUNT = 1000
MIN_ROWS_PER_PROMPT = 10
MIN_ROWS_PER_PASSAGE = 1.5
MIN_SEEN_FRACTION = 0.9  # the minimum fraction of test rows whose prompt occurs in training


def read_prompts(records: Records) -> pl.Series:
    """Return each row's prompt, with leading zeros removed from numeric categories so that `007` equals `7`."""
    codes = [strip_leading_zeros(records.frame[name]) for name in records.fields.categories]
    return build_prompts(replace(records, frame=records.frame.with_columns(codes)))


def list_shared_prompts(records: Records) -> list[str]:
    """Return the training rows' distinct prompts, or [] unless `is_small_set`, `is_shared` and `covers_test` hold."""
    prompts, passages = read_prompts(records), records.get_column(str(records.fields.passage))
    train_row_count = records.train_row_count or len(records)
    known, test_prompts = prompts[:train_row_count].unique().sort(), prompts[train_row_count:]
    is_small_set = 1 < len(known) <= min(MAX_PROMPT_COUNT, train_row_count / MIN_ROWS_PER_PROMPT)
    is_shared = len(passages) >= MIN_ROWS_PER_PASSAGE * passages.n_unique()
    covers_test = test_prompts.is_in(known.implode()).sum() >= MIN_SEEN_FRACTION * len(test_prompts)
    return known.to_list() if is_small_set and is_shared and covers_test else []


def find_prompt_numbers(prompts: pl.Series, known: list[str]) -> Array:
    """Return each prompt's position in `known` from 1, or 0 if it is absent."""
    numbers = {prompt: number for number, prompt in enumerate(known, 1)}
    return pl.Series([numbers.get(prompt, 0) for prompt in prompts], dtype=pl.Int32).to_numpy()
