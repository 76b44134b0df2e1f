"""The hub's client reads its endpoint on import, so each case runs in a new process."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hub import serve_hub
from tiny_encoders import shard_weights

from foldwise.pretrained.checkpoints import POOLING_CONFIG_FILE, compute_checkpoint_checksum

pytestmark = pytest.mark.slow

FIRST_COMMIT, SECOND_COMMIT = "a" * 40, "b" * 40
PINNED_CHECKSUM = "checkpoints.pin_revision(name), checkpoints.compute_checkpoint_checksum(name)"
SCRIPT = """
import sys
from foldwise.core.errors import UsageError
from foldwise.models.transformer import encodings
from foldwise.pretrained import checkpoints, config, hub

hub.PROBE_TIMEOUT_SECONDS = float(sys.argv[1])
config.has_transformers = lambda: False
for name in sys.argv[2:]:
    try:
        print({expression})
    except UsageError as error:
        print(error)
"""


def evaluate_per_name(endpoint, *names, expression=PINNED_CHECKSUM, timeout=30):
    # The user's settings for the real hub, such as its timeouts, do not apply to the fake one.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_HUB_")}
    environment |= {"HF_ENDPOINT": endpoint, "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-c", SCRIPT.format(expression=expression), str(timeout), *names]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=120)
    assert "Retrying" not in result.stderr
    return result.stdout.splitlines()


def get_endpoint(bound_socket):
    return f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


def test_refused_connection_is_not_retried():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (output,) = evaluate_per_name(get_endpoint(closed), "someone/model")
    assert "the hub does not respond" in output


def test_unresponsive_hub_is_probed_once_for_all_encoders():
    with socket.create_server(("127.0.0.1", 0)) as server:
        outputs = evaluate_per_name(get_endpoint(server), "a/one", "a/two", "a/three", timeout=1)
        assert ["the hub does not respond" in output for output in outputs] == [True] * 3
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            for _ in range(2):
                server.accept()[0].close()


def test_pinned_name_keeps_its_weights_after_a_new_commit(tiny_encoder, tmp_path):
    newer = shutil.copytree(tiny_encoder, tmp_path / "newer")
    shard_weights(newer)
    with serve_hub({FIRST_COMMIT: Path(tiny_encoder), SECOND_COMMIT: newer}) as (endpoint, _):
        latest, pinned = evaluate_per_name(endpoint, "someone/tiny", f"someone/tiny@{FIRST_COMMIT}")
    assert latest == f"someone/tiny@{SECOND_COMMIT} {compute_checkpoint_checksum(str(newer))}"
    assert pinned == f"someone/tiny@{FIRST_COMMIT} {compute_checkpoint_checksum(tiny_encoder)}"
    assert evaluate_per_name(endpoint, f"someone/tiny@{FIRST_COMMIT}") == [pinned]  # from the cache


def test_missing_extra_is_reported_before_weights_are_downloaded(tiny_encoder, tmp_path):
    directory = shutil.copytree(tiny_encoder, tmp_path / "deberta")
    (directory / "config.json").write_text(json.dumps({"model_type": "deberta-v2", "num_hidden_layers": 2}))
    with serve_hub({FIRST_COMMIT: directory}) as (endpoint, requested_files):
        (output,) = evaluate_per_name(endpoint, "someone/deberta")
    assert 'pip install ".[transformers]"' in output
    assert set(requested_files) <= {"", "config.json"}


def test_gated_and_private_models_name_the_token_variable(tiny_encoder):
    errors = {"someone/gated": "GatedRepo", "someone/private": "RepoNotFound"}
    with serve_hub({FIRST_COMMIT: Path(tiny_encoder)}, errors) as (endpoint, _):
        gated, private = evaluate_per_name(endpoint, *errors)
    assert "is gated" in gated
    assert "Check the name" not in gated
    assert "HF_TOKEN" in gated
    assert "HF_TOKEN" in private


def test_pooling_config_is_fetched_for_a_snapshot_that_transformers_cached(tiny_encoder, tmp_path):
    repository = Path(os.environ["HF_HOME"], "hub", "models--someone--tiny")
    shutil.copytree(tiny_encoder, repository / "snapshots" / FIRST_COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(FIRST_COMMIT)
    published = shutil.copytree(tiny_encoder, tmp_path / "published")
    (published / POOLING_CONFIG_FILE).parent.mkdir()
    (published / POOLING_CONFIG_FILE).write_text('{"pooling_mode_cls_token": true}')

    expression = "encodings.resolve_pooling(name, 'auto')"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (offline,) = evaluate_per_name(get_endpoint(closed), "someone/tiny", expression=expression)
    assert "set pooling to mean, first or last" in offline
    with serve_hub({FIRST_COMMIT: published}) as (endpoint, _):
        assert evaluate_per_name(endpoint, "someone/tiny", expression=expression) == ["first"]
