"""One complete `fast` run, from files to a scored submission, on a generated retrieval download of any size.

Words follow Zipf's law. A query has some words of one of its one or two relevant documents, and as many random ones.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import run_foldwise

VOCABULARY_SIZE = 200_000
DOCUMENT_WORD_COUNT = 40
SHARED_WORD_COUNT = 5
TEST_FRACTION = 0.1


def write_download(directory, query_count, document_count):
    """Write the files in BEIR's layout."""
    rng = np.random.default_rng(0)
    vocabulary = pl.Series([f"w{index}" for index in range(VOCABULARY_SIZE)])

    def draw_words(*shape):
        return (VOCABULARY_SIZE ** rng.random(shape)).astype(int) - 1

    def write_texts(name, words):
        texts = vocabulary.gather(words.ravel()).reshape(words.shape).arr.join(" ")
        pl.DataFrame({"_id": np.arange(len(words)), "text": texts}).write_ndjson(directory / name)

    documents, labels = draw_words(document_count, DOCUMENT_WORD_COUNT), rng.integers(document_count, size=query_count)
    # Documents come in pairs that share half their words. Both are relevant to every third query.
    documents[1::2, : DOCUMENT_WORD_COUNT // 2] = documents[:-1:2, : DOCUMENT_WORD_COUNT // 2]
    shared = documents[labels[:, None], rng.integers(DOCUMENT_WORD_COUNT, size=(query_count, SHARED_WORD_COUNT))]
    (directory / "qrels").mkdir(parents=True)
    write_texts("corpus.jsonl", documents)
    write_texts("queries.jsonl", np.hstack([shared, draw_words(query_count, SHARED_WORD_COUNT)]))
    queries = np.concatenate([np.arange(query_count), np.arange(0, query_count, 3)])
    keys = np.concatenate([labels, np.minimum(labels[::3] ^ 1, document_count - 1)])
    qrels = pl.DataFrame({"query-id": queries, "corpus-id": keys, "score": 1})
    is_test = pl.col("query-id") < TEST_FRACTION * query_count
    qrels.filter(~is_test).write_csv(directory / "qrels/train.tsv", separator="\t")
    qrels.filter(is_test).write_csv(directory / "qrels/test.tsv", separator="\t")


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=100_000)
    parser.add_argument("--documents", type=int, default=200_000)
    parser.add_argument("--jobs", default="1")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as project:
        write_download(Path(project, "data"), arguments.queries, arguments.documents)
        run_foldwise(project, "new", "scale", "--data", "data", "--metric", "map@10")
        print(f"new: {(start_seconds := get_child_cpu_seconds()):.0f} CPU seconds", flush=True)
        measure = [sys.executable, Path(__file__).resolve().with_name("measure.py"), sys.executable, "-m", "foldwise"]
        subprocess.run(
            [*measure, "submit", "scale", "--preset", "fast", "--jobs", arguments.jobs], cwd=project, check=True
        )
        print(f"submit: {get_child_cpu_seconds() - start_seconds:.0f} CPU seconds")
        submission, solution = "submissions/scale/submission.csv", "data/qrels/test.tsv"
        print("test:", run_foldwise(project, "score", "scale", submission, "--solution", solution))


if __name__ == "__main__":
    main()
