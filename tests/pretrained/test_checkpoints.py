import json
import shutil

import numpy as np
import pytest
from tiny_encoders import shard_weights

from foldwise.core.errors import UsageError
from foldwise.pretrained import config
from foldwise.pretrained.checkpoints import (
    POOLING_CONFIG_FILE,
    compute_checkpoint_checksum,
    copy_checkpoint,
    read_trained_pooling,
    read_weights,
    resolve_checkpoint,
)


@pytest.fixture
def directory(tiny_encoder, tmp_path):
    return shutil.copytree(tiny_encoder, tmp_path / "renamed")


def test_checksum_depends_on_the_content_and_not_the_path(tiny_encoder, directory):
    assert compute_checkpoint_checksum(str(directory)) == compute_checkpoint_checksum(tiny_encoder)
    weights = directory / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\1\1\1")
    assert compute_checkpoint_checksum(str(directory)) != compute_checkpoint_checksum(tiny_encoder)


def test_copy_keeps_the_checksum_and_the_pooling(directory, tmp_path):
    (directory / POOLING_CONFIG_FILE).parent.mkdir()
    (directory / POOLING_CONFIG_FILE).write_text('{"pooling_mode_cls_token": true}')
    copy_checkpoint(str(directory), tmp_path / "copy")
    assert compute_checkpoint_checksum(str(tmp_path / "copy")) == compute_checkpoint_checksum(str(directory))
    assert read_trained_pooling(str(tmp_path / "copy")) == "first"


def test_sharded_checkpoint_is_read_and_copied_whole(tiny_encoder, directory, tmp_path):
    shards = shard_weights(directory)
    copy_checkpoint(str(directory), tmp_path / "copy")
    np.testing.assert_equal(read_weights(str(tmp_path / "copy")), read_weights(tiny_encoder))
    (directory / shards[-1]).unlink()
    with pytest.raises(UsageError, match=f"lacks the shard {shards[-1]}"):
        resolve_checkpoint(str(directory))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"hidden_act": "relu"}, r"hidden_act=relu.*\[transformers\]"),
        ({"model_type": "distilbert", "activation": "relu"}, "hidden_act=relu"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type=relative_key"),
        ({"is_decoder": True}, "decoder"),
        ({"auto_map": {"AutoModel": "custom.Model"}}, "its own code"),
    ],
)
def test_config_that_keras_does_not_implement_is_rejected(overrides, message, directory, monkeypatch):
    monkeypatch.setattr(config, "has_transformers", lambda: False)
    file = directory / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | overrides))
    with pytest.raises(UsageError, match=message):
        resolve_checkpoint(str(directory))
