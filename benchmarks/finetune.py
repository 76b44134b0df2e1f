"""Five-fold fine-tuning from files to predictions, beside transformers' Trainer, on a GPU if there is one.

Both sides use the same checkpoint, folds, batch size, learning rate and epochs, without dropout and with frozen
embeddings. Each is timed as one process, imports included, so use an idle machine.
Nothing is downloaded: DeBERTa-v3-base is built from its config with random weights, and so is MiniLM unless it is
cached.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import build_parser, print_row

import foldwise
from foldwise.core.torch_process import call_in_torch_process, close_torch_processes
from foldwise.pretrained.backbones import DEBERTA_BASE, KNOWN_CONFIGS, MINILM
from foldwise.pretrained.checkpoints import is_cached, resolve_checkpoint

DATASETS = {  # the directory, the text and target columns, the metric, and the settings
    "short": ("quora-insincere", "question_text", "target", "auc", {"batch_size": 32, "max_tokens": 126}),
    "long": ("learner-essays", "full_text", "cohesion", "pearson", {"batch_size": 8, "max_tokens": 510}),
}
BACKBONES = {"minilm": (MINILM, 1e-4), "deberta": (DEBERTA_BASE, 3e-5)}  # (checkpoint, learning rate)
DEBERTA_V3_CONFIG = {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]}
DEBERTA_V3_CONFIG |= {
    "position_buckets": 256,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "type_vocab_size": 0,
}


def write_random_checkpoint(name, directory, texts):
    """Write the architecture of `name` with random weights, and a WordPiece tokenizer trained on `texts`."""
    import torch
    from tokenizers import BertWordPieceTokenizer, processors
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(0)
    config = KNOWN_CONFIGS[name] | (DEBERTA_V3_CONFIG if name == DEBERTA_BASE else {})
    AutoModel.from_config(AutoConfig.for_model(**config)).half().save_pretrained(directory)
    tokenizer = BertWordPieceTokenizer()
    tokenizer.train_from_iterator(texts, vocab_size=16_000, show_progress=False)
    tokenizer.post_processor = processors.BertProcessing(*((t, tokenizer.token_to_id(t)) for t in ("[SEP]", "[CLS]")))
    tokenizer.save(str(directory / "tokenizer.json"))


def write_dataset(name, data_directory, max_row_count):
    """Write the competition `name` and its folds to the working directory, and return its training texts."""
    source, text, target, metric, _ = DATASETS[name]
    Path(name).mkdir()
    for split, columns, row_count in (("train", [text, target], max_row_count), ("test", [text], max_row_count // 2)):
        frame = pd.read_csv(data_directory / source / f"{split}.csv", nrows=row_count)[columns]
        frame.rename(columns={text: "text", target: "label"}).to_csv(f"{name}/{split}.csv", index_label="id")
    foldwise.new(name, name, metric=metric, text="text", target="label", id="id")
    foldwise.export_folds(name, folds=5).to_csv(f"{name}-folds.csv", index=False)
    return pd.read_csv(f"{name}/train.csv")["text"].tolist()


def run_timed_subprocess(*arguments):
    """Return the `score` that a Python process prints as JSON, and its wall-clock seconds."""
    start_time = time.perf_counter()
    output = subprocess.run(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    return json.loads(output)["score"], time.perf_counter() - start_time


def main():
    arguments = build_parser(__doc__)
    arguments.add_argument("--backbones", nargs="+", choices=BACKBONES, default=list(BACKBONES))
    arguments.add_argument("--texts", nargs="+", choices=DATASETS, default=list(DATASETS))
    arguments.add_argument("--rows", type=int, default=100_000, help="the maximum number of training rows")
    arguments.add_argument("--epochs", type=int, default=1)
    arguments.add_argument("--engine", default="auto")
    args = arguments.parse_args()
    data_directory, peer_script = args.data.resolve(), Path(__file__).resolve().with_name("trainer_peer.py")
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        texts = [text for name in args.texts for text in write_dataset(name, data_directory, args.rows)]
        checkpoints = {}
        for backbone in args.backbones:
            name, checkpoints[backbone] = BACKBONES[backbone][0], Path(root, backbone)
            if name == MINILM and is_cached(name):
                checkpoints[backbone] = resolve_checkpoint(name)
            else:
                call_in_torch_process(write_random_checkpoint, name, checkpoints[backbone], texts)
        close_torch_processes()

        print_row("backbone", "texts", "loop", "CV score", "seconds", "speedup")
        for backbone, dataset in ((backbone, dataset) for backbone in args.backbones for dataset in args.texts):
            settings = DATASETS[dataset][4] | {"name": str(checkpoints[backbone]), "epochs": args.epochs}
            settings["learning_rate"] = BACKBONES[backbone][1]
            overrides = {"engine": args.engine, "max_fits": 5, "max_rows": "none"}  # overrides the preset's limits
            flags = [f"--set=encoder.{key}={value}" for key, value in (settings | overrides).items()]
            results = {
                "foldwise": run_timed_subprocess(
                    "-m", "foldwise", "submit", dataset, "--models=encoder", "--json", *flags
                ),
                "Trainer": run_timed_subprocess(peer_script, dataset, json.dumps(settings)),
            }
            for loop, (score, seconds) in results.items():
                speedup = f"{results['Trainer'][1] / seconds:.2f}x"
                print_row(backbone, dataset, loop, f"{score:.4f}", f"{seconds:.0f}", speedup)


if __name__ == "__main__":
    main()
