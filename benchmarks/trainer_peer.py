"""The peer of finetune.py: transformers' Trainer with mixed precision, fused AdamW and length grouping."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from scipy.stats import pearsonr
from sklearn.metrics import roc_auc_score

dataset, settings = sys.argv[1], json.loads(sys.argv[2])
train, test = (pd.read_csv(f"{dataset}/{split}.csv") for split in ("train", "test"))
folds = pd.read_csv(f"{dataset}-folds.csv")["fold"].to_numpy()
is_binary = train["label"].nunique() == 2
labels = train["label"] if is_binary else (train["label"] - train["label"].mean()) / train["label"].std()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{settings['name']}/tokenizer.json", pad_token="[PAD]")
train_ids, test_ids = (
    tokenizer(frame["text"].tolist(), truncation=True, max_length=settings["max_tokens"] + 2)["input_ids"]
    for frame in (train, test)
)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def get_precision_arguments():
    if torch.cuda.is_available():
        return {"bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16": True}
    cpu_info = Path("/proc/cpuinfo")
    return {"use_cpu": True, "bf16": cpu_info.exists() and "_bf16" in cpu_info.read_text()}


def train_fold(row_indices):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        settings["name"],
        num_labels=1 + is_binary,
        dtype=torch.float32,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    model.base_model.embeddings.requires_grad_(False)
    arguments = transformers.TrainingArguments(
        output_dir="trainer",
        num_train_epochs=settings["epochs"],
        learning_rate=settings["learning_rate"],
        warmup_steps=0.1,
        per_device_train_batch_size=settings["batch_size"],
        per_device_eval_batch_size=4 * settings["batch_size"],
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length",
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **get_precision_arguments(),
    )
    examples = [{"input_ids": train_ids[row], "labels": labels[row].item()} for row in row_indices]
    trainer = transformers.Trainer(model, arguments, transformers.DataCollatorWithPadding(tokenizer), examples)
    trainer.train()
    trainer.args.train_sampling_strategy = "sequential"  # "group_by_length" would reorder the predictions
    return trainer


def predict_in_length_order(trainer, token_ids):
    order = np.argsort([len(ids) for ids in token_ids])
    logits = trainer.predict([{"input_ids": token_ids[row]} for row in order]).predictions.reshape(len(order), -1)
    return (logits[:, 1] - logits[:, 0] if is_binary else logits[:, 0])[np.argsort(order)]


out_of_fold, test_scores = np.zeros(len(train)), []
with redirect_stdout(sys.stderr):
    for fold in np.unique(folds):
        trainer, validation_rows = train_fold(np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)
        out_of_fold[validation_rows] = predict_in_length_order(trainer, [train_ids[row] for row in validation_rows])
        test_scores.append(predict_in_length_order(trainer, test_ids))
test.assign(label=np.mean(test_scores, axis=0))[["id", "label"]].to_csv("trainer.csv", index=False)
print(json.dumps({"score": roc_auc_score(labels, out_of_fold) if is_binary else pearsonr(labels, out_of_fold)[0]}))
