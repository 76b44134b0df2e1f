"""The peers of frozen.py: batches of equal lengths, one per core, in PyTorch's bfloat16 or ONNX Runtime's int8."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

directory = Path(sys.argv[1])
job = json.loads((directory / "job.json").read_text())


def build_torch_forward():
    import torch
    from transformers import AutoModel

    torch.set_num_threads(1)
    model = AutoModel.from_pretrained(job["model"], dtype=torch.bfloat16 if job["bfloat16"] else torch.float32)

    @torch.inference_mode()
    def forward(ids, mask):
        return model(torch.tensor(ids), attention_mask=torch.tensor(mask)).last_hidden_state.float().numpy()

    return forward


def build_onnx_forward():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(job["onnx"], options)
    return lambda ids, mask: session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]


def encode_batch(rows):
    mask = (np.arange(lengths[rows].max()) < lengths[rows, None]).astype(np.int64)
    ids = np.zeros_like(mask)
    ids[mask == 1] = np.concatenate([token_ids[row] for row in rows])
    return np.einsum("rp,rph->rh", mask.astype(np.float32), forward(ids, mask)) / lengths[rows, None]


tokenizer = Tokenizer.from_file(f"{job['model']}/tokenizer.json")
tokenizer.no_padding()
tokenizer.no_truncation()
token_ids = [encoded.ids for encoded in tokenizer.encode_batch(job["texts"])]
lengths = np.array([len(row) for row in token_ids])
order = np.argsort(lengths)
batches = np.split(order, np.flatnonzero(np.diff(np.cumsum(lengths[order]) // 1024)) + 1)
forward = build_torch_forward() if job["engine"] == "PyTorch" else build_onnx_forward()
encode_batch(batches[0])
start_time, start_cpu_time = time.perf_counter(), time.process_time()
with ThreadPoolExecutor(os.cpu_count()) as threads:
    states = np.concatenate(list(threads.map(encode_batch, batches)))[np.argsort(order)]
np.savez(
    directory / "result.npz",
    states=states,
    seconds=time.perf_counter() - start_time,
    cpu_seconds=time.process_time() - start_cpu_time,
)
