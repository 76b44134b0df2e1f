"""Frozen MiniLM on Quora questions, beside PyTorch and ONNX Runtime. Each side encodes a batch per core.

The peers run in another environment, whose interpreter --peer-python names. Loading and tokenising are not timed.
ONEDNN_MAX_CPU_ISA=AVX2 makes foldwise and PyTorch run as on a CPU without bfloat16; ONNX Runtime ignores it.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from common import build_parser, open_workspace, print_row
from huggingface_hub import hf_hub_download

from foldwise.core.machine import has_bfloat16
from foldwise.features.tokenized.subwords import tokenize_texts
from foldwise.models.transformer.encodings import encode_in_batches
from foldwise.models.transformer.numpy_encoder import NumpyEncoder
from foldwise.models.transformer.onnx_encoder import build_int8_forward
from foldwise.models.transformer.packing import pack_for_pooling
from foldwise.pretrained.backbones import MINILM
from foldwise.pretrained.checkpoints import resolve_checkpoint

REFERENCE_TEXT_COUNT = 500  # texts whose hidden states are compared with the float32 reference


def measure_foldwise(texts, precision):
    from foldwise.models.deep.keras_backend import build_predict_step, use_precision
    from foldwise.models.transformer.keras.networks import build_frozen_encoder

    if precision == "int8":
        forward = build_int8_forward(NumpyEncoder.from_pretrained(MINILM), [6])
    else:
        with use_precision(precision):
            forward = build_predict_step(build_frozen_encoder(MINILM, [6]))

    def encode_texts(tokens):
        return encode_in_batches(lambda batch: forward(pack_for_pooling(batch, 512, "mean")), tokens, 512)

    tokens = tokenize_texts(MINILM, texts)
    encode_texts(tokens[np.arange(100)])
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    states = encode_texts(tokens)
    return {
        "states": states,
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time() - start_cpu_time,
    }


def measure_peer(python, engine, texts):
    int8 = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    job = {
        "engine": engine,
        "texts": texts,
        "model": str(resolve_checkpoint(MINILM)),
        "onnx": int8,
        "bfloat16": has_bfloat16(),
    }
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "job.json").write_text(json.dumps(job))
        subprocess.run([python, Path(__file__).with_name("frozen_peers.py"), directory], check=True)
        return dict(np.load(Path(directory, "result.npz")))


def main():
    arguments = build_parser(__doc__)
    arguments.add_argument("--peer-python", required=True)
    arguments.add_argument("--texts", type=int, default=10_000)
    args = arguments.parse_args()
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS=str(os.cpu_count()))
    texts = open_workspace("quora", args.data).dataset.texts[: args.texts].to_list()
    reference = measure_foldwise(texts[:REFERENCE_TEXT_COUNT], "float32")["states"].astype(float)
    results = {"foldwise": measure_foldwise(texts, "auto"), "foldwise, int8": measure_foldwise(texts, "int8")}
    results |= {engine: measure_peer(args.peer_python, engine, texts) for engine in ("PyTorch", "ONNX Runtime")}

    print_row("engine", "texts per second", "per CPU second", "mean cosine to float32")
    for engine, result in results.items():
        states = result["states"][:REFERENCE_TEXT_COUNT].astype(float)
        cosines = (states * reference).sum(axis=1) / np.linalg.norm(states, axis=1) / np.linalg.norm(reference, axis=1)
        speeds = (f"{len(texts) / result[clock]:,.0f}" for clock in ("seconds", "cpu_seconds"))
        print_row(engine, *speeds, f"{cosines.mean():.4f}")


if __name__ == "__main__":
    main()
