"""Accuracy and time of foldwise's training beside the textbook recipe: one movie fold on GloVe, on one thread."""

import time
from dataclasses import replace

import textbook
from common import GLOVE, build_parser, compute_feature_rows, create_pool, get_first_fold, open_workspace, print_row

from foldwise.data.validation.folds import split_inner_validation
from foldwise.models.catalogue import CATALOGUE


def compare_with_textbook(name, data, fraction):
    from foldwise.models.deep.keras_backend import keras

    workspace = open_workspace("movie", data)
    (train, validation_rows), target = get_first_fold(workspace), workspace.validation.target
    train = train[: int(fraction * len(train))]
    model = replace(CATALOGUE[name].bind_fields(workspace.dataset.records.fields), vectors=(str(data / GLOVE),))
    rows = compute_feature_rows(model.get_input_features()[0], workspace.dataset.records)

    started = time.perf_counter()
    model.fit((rows[train],), target[train], workspace.validation.metric)
    seconds = time.perf_counter() - started
    accuracy = (model.predict((rows[validation_rows],)).argmax(axis=1) == target.values[validation_rows]).mean()

    inner_train, inner_validation = (train[part] for part in split_inner_validation(target[train], 0.1, 0))
    matrix = textbook.pad_sequences(name, rows)
    started = time.perf_counter()
    network = textbook.build_network(name, rows.table, target.output_count)
    history = network.fit(
        matrix[inner_train],
        target.values[inner_train],
        batch_size=textbook.RECIPES[name].batch_size,
        epochs=50 if name == "bilstm" else 30,
        validation_data=(matrix[inner_validation], target.values[inner_validation]),
        callbacks=[keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True)],
        verbose=0,
    )
    textbook_seconds = time.perf_counter() - started
    textbook_accuracy = (
        network.predict(matrix[validation_rows], 512, verbose=0).argmax(axis=1) == target.values[validation_rows]
    ).mean()
    textbook_result = f"{textbook_accuracy:.4f} in {textbook_seconds:.0f} s ({len(history.epoch)} epochs)"
    return name, textbook_result, f"{accuracy:.4f} in {seconds:.0f} s", f"{textbook_seconds / seconds:.1f}x"


if __name__ == "__main__":
    arguments = build_parser(__doc__)
    arguments.add_argument("--models", default="bilstm,cnn")
    arguments.add_argument("--fraction", type=float, default=1, help="of the fold's training rows")
    args = arguments.parse_args()
    print_row("network", "textbook", "foldwise", "faster")
    with create_pool(1, 1) as worker:
        for name in args.models.split(","):
            print_row(*worker.submit(compare_with_textbook, name, args.data, args.fraction).result())
