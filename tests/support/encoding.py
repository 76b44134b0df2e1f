"""Records with several fields, and their tokenized features."""

import numpy as np
import polars as pl

from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.pretrained.tokenization import load_tokenizer


def build_records(categories=(), joined=False, **columns):
    texts = tuple(name for name in columns if name not in categories)
    return Records(Fields(texts=texts, categories=categories, joined=joined), pl.DataFrame(columns))


def compute_feature(feature, records):
    return feature.fit_transform(*feature.get_inputs(records, lambda source: compute_feature(source, records)))[1]


def decode_rows(encoder, rows):
    """Return each row's tokens as a string, with a phrase's own tokens in upper case."""
    get_token = load_tokenizer(encoder).id_to_token
    return [
        " ".join(get_token(~token_id).upper() if token_id < 0 else get_token(token_id) for token_id in row)
        for row in np.split(rows.ids, rows.offsets[1:-1])
    ]
