"""The peer of suite.py: AutoGluon's tabular predictor, with bagging and its own n-grams and text statistics."""

import json
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

job = json.loads(Path("job.json").read_text())
train, test, targets = pd.read_csv("train.csv"), pd.read_csv("test.csv"), job["targets"]
is_binary = job["metric"] == "roc_auc"
predictions = {}
for target in targets:  # a TabularPredictor fits one target, so `time_limit` is divided among them
    predictor = TabularPredictor(target, "binary" if is_binary else "regression", job["metric"], verbosity=0)
    predictor.fit(
        train[[*test.columns, target]],
        time_limit=job["seconds"] / len(targets),
        num_bag_folds=5,
        num_stack_levels=0,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},  # each fit then uses all cores
    )
    predictions[target] = predictor.predict_proba(test, as_multiclass=False) if is_binary else predictor.predict(test)
pd.DataFrame(predictions).to_csv("predictions.csv", index=False)
