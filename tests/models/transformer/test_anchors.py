import numpy as np
import pandas as pd
import pytest
from encoding import build_records, compute_feature, decode_rows
from toys import FILLER

import foldwise
from foldwise.features.tokenized.anchors import TargetsWithAnchor


def format_passages(encoder, anchors, targets, max_tokens=20):
    feature = TargetsWithAnchor(encoder, ("anchor", "target"), (), max_tokens)
    return decode_rows(encoder, compute_feature(feature, build_records(anchor=anchors, target=targets)))


def test_targets_share_a_passage_with_their_anchor_in_any_row_order(tiny_encoder):
    anchors, targets = ["box", "door", "box"], ["red cup", "navy", "old"]
    passages = format_passages(tiny_encoder, anchors, targets)
    assert passages[1] == "door [SEP] NAVY"
    assert sorted(passages[0].split(" [SEP] ")) == ["RED CUP", "box", "old"]
    assert passages[2] == passages[0].replace("RED CUP", "red cup").replace("old", "OLD")
    assert format_passages(tiny_encoder, anchors[::-1], targets[::-1]) == passages[::-1]


def test_targets_beyond_max_tokens_are_split_over_passages(tiny_encoder):
    targets = ["red cup", "old cup", "new cup", "the cup " * 9]
    passages = format_passages(tiny_encoder, ["box"] * 4, targets, max_tokens=8)
    assert max(len(passage.split()) for passage in passages) <= 8
    assert all(passage.startswith("box [SEP]") and "CUP" in passage for passage in passages)


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_anchor_encoder_learns_per_target_labels_and_predicts_new_rows(tiny_encoder):
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"query": rng.choice(["box", "door", "table"], 300), "set": np.arange(300) // 4})
    train["item"] = [" ".join([rng.choice(["red", "green"]), *rng.choice(FILLER, 2)]) for _ in range(300)]
    train["label"] = train.item.str.contains("red").astype(int)
    competition = foldwise.from_frames(train, text=["query", "item"], categories="set", target="label", metric="auc")
    settings = {"name": tiny_encoder, "epochs": 8, "learning_rate": 0.005}
    assert foldwise.cv(competition, models={"anchor_encoder": settings}, folds=2, jobs=1).score > 0.9
    rows = [{"query": "box", "set": 1, "item": item} for item in ("red cup", "green cup")]
    assert (foldwise.predict(competition, rows)["label"] > 0.5).tolist() == [True, False]


def test_anchor_encoder_rejects_a_single_text(toy, tiny_encoder):
    with pytest.raises(foldwise.UsageError, match="two texts"):
        foldwise.cv("toy", models={"anchor_encoder": {"name": tiny_encoder}})
