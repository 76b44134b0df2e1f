from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from foldwise import Competition

Floats = NDArray[np.float32]
CONTEXT_COLUMN_COUNT = 12


def compute_sentence_context(texts: list[str], sentence_ids: NDArray[np.int64], scores: Floats) -> Floats:
    """Return stacker features from the `scores` of each phrase's sentence, parent phrase and sub-phrases.

    The shape is (row_count, CONTEXT_COLUMN_COUNT), with NaN where a phrase has no such relative.
    """
    sentiment = (scores @ np.arange(scores.shape[1])).tolist()
    neutral = scores[:, scores.shape[1] // 2].tolist()
    rows_by_sentence = defaultdict(list)
    for row in np.argsort([len(text) for text in texts], kind="stable").tolist():
        rows_by_sentence[sentence_ids[row]].append(row)

    context = np.full((len(texts), CONTEXT_COLUMN_COUNT), np.nan, dtype=np.float32)
    for rows in (rows for rows in rows_by_sentence.values() if len(rows) > 1):
        phrases = {row: f" {texts[row].lower().replace(chr(39), ' ')} " for row in rows}
        for position, row in enumerate(rows):
            parent = next((other for other in rows[position + 1 :] if phrases[row] in phrases[other]), None)
            subphrases = [other for other in rows[:position] if phrases[other] in phrases[row]]
            context[row, :3] = sentiment[row], sentiment[rows[-1]] - sentiment[row], len(phrases[row])
            if parent is not None:
                context[row, 3:6] = (
                    sentiment[parent] - sentiment[row],
                    neutral[parent],
                    len(phrases[row]) / len(phrases[parent]),
                )
            if subphrases:
                child, differences = subphrases[-1], [sentiment[other] - sentiment[row] for other in subphrases]
                context[row, 6:9] = differences[-1], neutral[child], len(phrases[child]) / len(phrases[row])
                context[row, 9:] = min(differences), max(differences), sum(differences) / len(differences)
    return context


# The long phrases of one sentence are near-duplicates, so `thin` subsamples those phrases for fine-tuning.
ENCODER = {"name": "intfloat/e5-small-v2", "learning_rate": 1.5e-4, "epochs": 1, "thin": 3, "prefix": ""}
LARGE_ENCODER = ENCODER | {"name": "intfloat/e5-base-v2", "learning_rate": 7e-5, "thin": 2}
PHRASE_ENCODER = {"name": "intfloat/e5-small-v2", "epochs": 3}
FAST = {"bigru_table": {"units": 64, "epochs": 2}, "logreg": {"C": 1}}
STANDARD = FAST | {"encoder": ENCODER}
BEST = STANDARD | {"phrase_encoder": PHRASE_ENCODER, "large=encoder": LARGE_ENCODER}

competition = Competition(
    name="sentiment-analysis-on-movie-reviews",
    aliases=("movie",),
    slug="sentiment-analysis-on-movie-reviews",
    id="PhraseId",
    text="Phrase",
    target="Sentiment",
    group="SentenceId",
    metric="accuracy",
    sample="sampleSubmission",
    header=("PhraseId", "Sentiment"),
    replacements={"-LRB-": "(", "-RRB-": ")", " n't": "n't", " 's": "'s", "``": '"', "''": '"', "\\/": "/"},
    folds=4,
    repeats=True,
    context=compute_sentence_context,
    presets={"fast": FAST, "standard": STANDARD, "best": BEST},
    leaderboard={"best honest (2nd)": 0.7147, "3rd": 0.7017, "10th": 0.6934, "median": 0.6413},
    full_rows=156_060,
)
