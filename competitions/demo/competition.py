"""A synthetic competition. Its reviews are generated from the word lists below; no person wrote them."""

import csv
import random
from pathlib import Path

from foldwise import Competition

PRODUCTS = ("kettle", "lamp", "backpack", "keyboard", "tent", "blender", "chair", "radio", "bicycle", "camera")
PARTS = ("handle", "battery", "finish", "switch", "manual", "packaging", "cable", "lid", "strap", "design")
ADJECTIVES = (
    ("flimsy", "noisy", "awful", "clumsy", "faulty", "shoddy", "dreadful", "useless", "ugly", "poor"),
    ("sturdy", "quiet", "superb", "handy", "reliable", "elegant", "lovely", "excellent", "neat", "good"),
)
NEUTRAL_SENTENCES = (
    "It came on Tuesday.",
    "I use it most days.",
    "My sister has one too.",
    "Bought it in the sale.",
    "",
)
LABEL_NOISE = 0.04
FAST = {name: {"word_ngrams": (1, 3)} for name in ("logreg", "nbsvm")}  # "not very good" needs trigrams


def generate_review(rng: random.Random) -> tuple[str, int]:
    """Return a text and its label. The last clause determines the label and `not` negates, so word order matters."""

    def generate_opinion(label: int) -> str:
        if rng.random() < 0.3:
            return f"not {rng.choice(('', 'very ', 'at all '))}{rng.choice(ADJECTIVES[1 - label])}"
        return f"{rng.choice(('', 'really ', 'quite '))}{rng.choice(ADJECTIVES[label])}"

    label = int(rng.random() < 0.4)
    text = f"the {rng.choice(PRODUCTS)} is {generate_opinion(label)}{rng.choice('.!')}"
    if rng.random() < 0.5:
        text = f"the {rng.choice(PARTS)} is {generate_opinion(1 - label)}, but {text}"
    sentences = [text.capitalize(), rng.choice(NEUTRAL_SENTENCES)]
    rng.shuffle(sentences)
    return " ".join(sentences).strip(), label ^ (rng.random() < LABEL_NOISE)


def generate_files(directory: Path) -> None:
    rng = random.Random(0)
    rows = [(f"{index:05}", *generate_review(rng)) for index in range(2500)]
    train, test = rows[:2000], rows[2000:]
    tables = {
        "train": [("id", "review", "liked"), *train],
        "test": [("id", "review"), *(row[:2] for row in test)],
        "sample_submission": [("id", "liked"), *((row[0], 0) for row in test)],
        "solution": [("id", "liked"), *((row[0], row[2]) for row in test)],
    }
    for name, table in tables.items():
        with (directory / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(table)


competition = Competition(
    name="demo",
    id="id",
    text="review",
    target="liked",
    metric="f1",
    header=("id", "liked"),
    generate=generate_files,
    folds=4,
    presets={"fast": FAST, "standard": FAST | {"lightgbm": {}, "bigru": {}}},
)
