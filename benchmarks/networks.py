"""Training rows per second of each network beside its textbook recipe, at the same layer sizes.

The textbook recipe uses all cores for one fit. foldwise is timed that way too, and as it runs in practice:
one fold per core. Warm-up is excluded on both sides. Vectors are random.
"""

import time
from dataclasses import replace

import joblib
import numpy as np
import textbook
from common import build_parser, compute_feature_rows, create_pool, open_workspace, print_row

from foldwise.core.arrays import sample_row_indices
from foldwise.models.catalogue import CATALOGUE

TEXTBOOK_TOKEN_COUNT = 150_000
FOLDWISE_TOKEN_COUNT = 90_000


def measure_textbook_throughput(name, rows, target):
    batch_size, length = textbook.RECIPES[name].batch_size, textbook.RECIPES[name].length
    sample = sample_row_indices(len(target), batch_size * max(1, TEXTBOOK_TOKEN_COUNT // (batch_size * length)))
    matrix, labels = textbook.pad_sequences(name, rows[sample]), target.values[sample]
    network = textbook.build_network(name, rows.table, target.output_count)
    for _ in range(2):
        started = time.perf_counter()
        network.fit(matrix, labels, batch_size=batch_size, verbose=0)
    return len(sample) / (time.perf_counter() - started)


def measure_foldwise_throughput(model, rows, target, metric):
    return len(target) / model.fit((rows,), target, metric).state["history"][-1]["seconds"]


def main():
    arguments = build_parser(__doc__)
    arguments.add_argument("--models", default=",".join(textbook.RECIPES))
    args, cores = arguments.parse_args(), joblib.cpu_count()
    print_row("network", "data", "textbook", "foldwise, one fit", "foldwise, a fold per core")
    with create_pool(1, cores) as single_worker, create_pool(cores, 1) as worker_per_core:
        for name in args.models.split(","):
            recipe = textbook.RECIPES[name]
            workspace = open_workspace(recipe.competition, args.data)
            target = workspace.validation.target
            model = replace(
                CATALOGUE[name].bind_fields(workspace.dataset.records.fields),
                max_words=recipe.max_words,
                width=recipe.width,
            )
            rows = compute_feature_rows(model.get_input_features()[0], workspace.dataset.records)
            table = np.random.default_rng(0).normal(0, 0.4, (len(rows.table), recipe.width))
            with_table = replace(rows, table=table.astype(np.float32))
            baseline = single_worker.submit(measure_textbook_throughput, name, with_table, target).result()
            rows = with_table if recipe.is_frozen else rows  # without vectors, the full table is learned

            # `batch_size` is that of a full training fold, although only `sample` is fitted.
            model = replace(model, epochs=2, batch_size=model.get_batch_size(len(target) * 3 // 4))
            sample = sample_row_indices(len(target), FOLDWISE_TOKEN_COUNT * len(rows) // len(rows.ids))
            job = (measure_foldwise_throughput, model, rows[sample], target[sample], workspace.validation.metric)
            single_throughput = single_worker.submit(*job).result()
            parallel_throughput = sum(
                future.result() for future in [worker_per_core.submit(*job) for _ in range(cores)]
            )
            print_row(
                f"`{name}`",
                recipe.competition,
                f"{baseline:,.0f}",
                *(
                    f"{throughput:,.0f} ({throughput / baseline:.1f}x)"
                    for throughput in (single_throughput, parallel_throughput)
                ),
            )


if __name__ == "__main__":
    main()
