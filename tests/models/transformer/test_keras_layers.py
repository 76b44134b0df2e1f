import numpy as np
import pytest
from encoding import build_records, compute_feature
from reference_states import COLUMN_COUNT, PAIR, TEXTS, load_reference_states
from tiny_encoders import MODEL_TYPES, write_encoder

from foldwise.features.tokenized.subwords import SubwordTokens, tokenize_texts
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.packing import pack_sequences

pytestmark = pytest.mark.slow  # Keras is imported inside the tests, so that collecting them does not load TensorFlow


@pytest.mark.parametrize(("model_type", "prefix"), [*((kind, "") for kind in MODEL_TYPES), ("roberta", "roberta.")])
def test_packed_texts_and_pairs_match_transformers(model_type, prefix, tmp_path):
    from foldwise.models.deep.keras_backend import build_predict_step, use_precision
    from foldwise.models.transformer.keras.networks import build_frozen_encoder

    name = str(write_encoder(tmp_path / "tiny", prefix, model_type))
    pair = compute_feature(SubwordTokens(name, 64, texts=("a", "b")), build_records(a=PAIR[:1], b=PAIR[1:]))
    with use_precision("float32"):
        forward = build_predict_step(build_frozen_encoder(name, [1, 2]))
    batches = [pack_sequences(rows, 32, add_special_tokens=True) for rows in (tokenize_texts(name, TEXTS), pair)]
    states = np.vstack(list(map(forward, batches))).reshape(3, 2, -1)
    np.testing.assert_allclose(states[..., :COLUMN_COUNT], load_reference_states(model_type), atol=2e-4)


def test_depth_removes_the_upper_layers(tiny_encoder):
    network = Encoder(name=tiny_encoder, depth=1).build_network(None, {"width": 32}, output_count=2)
    assert [layer.name for layer in network.layers if layer.name.startswith("block")] == ["block_0"]
