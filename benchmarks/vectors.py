"""Loading the vectors of the words in Quora-shaped files from their embeddings.zip, beside parsing every line."""

import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
from common import QUORA_SHAPED, build_parser, create_pool, open_workspace, print_row

from foldwise import load_vectors
from foldwise.features.embeddings.word_ids import build_lookup_chains
from foldwise.features.tokenized.words import Tokens

MEMBER = "glove.840B.300d/glove.840B.300d.txt"


def parse_every_line(path, words):
    with path.open(encoding="utf-8") as file:
        index = {word: np.asarray(values, dtype=np.float32) for word, *values in (line.split(" ") for line in file)}
    return np.stack([index[word] for word in words if word in index])


def load_requested_words(path, words):
    return load_vectors(path, words).matrix


def measure_loading(load, path, words):
    started = time.perf_counter()
    found = len(load(path, words))
    seconds = time.perf_counter() - started
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return found, seconds, int(status["VmHWM"].split()[0]) / 1e6


def main():
    data = build_parser(__doc__, QUORA_SHAPED).parse_args().data
    chains = build_lookup_chains(Tokens().transform({}, open_workspace("quora", data).dataset.texts).table)
    words = {variant for chain in chains for variant in chain}
    print_row("method", "vectors", "seconds", "faster", "peak GB")
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(data / "embeddings.zip") as archive:
        text = Path(archive.extract(MEMBER, directory))
        methods = {
            "parsing every line": (parse_every_line, text),
            "foldwise, text file": (load_requested_words, text),
            "foldwise, from the zip": (load_requested_words, data / "embeddings.zip" / MEMBER),
        }
        baseline = None
        for name, method in methods.items():
            with create_pool(1, 1) as worker:
                found, seconds, gigabytes = worker.submit(measure_loading, *method, words).result()
            baseline = baseline or seconds
            print_row(name, f"{found:,}", f"{seconds:.1f}", f"{baseline / seconds:.1f}x", f"{gigabytes:.2f}")


if __name__ == "__main__":
    main()
