from dataclasses import replace

import numpy as np
import pytest
from encoding import build_records, compute_feature
from reference_states import COLUMN_COUNT, PAIR, TEXTS, load_reference_states
from tiny_encoders import MODEL_TYPES, write_encoder

from foldwise.data.fields import Fields
from foldwise.features.tokenized.subwords import SubwordTokens, tokenize_texts
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.transformer.numpy_encoder import NumpyEncoder
from foldwise.models.transformer.packing import PackedBatch, pack_sequences


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_pooled_states_match_transformers(model_type, tmp_path):
    name = str(write_encoder(tmp_path / "tiny", model_type=model_type))
    pair = compute_feature(SubwordTokens(name, 64, texts=("a", "b")), build_records(a=PAIR[:1], b=PAIR[1:]))
    batches = [pack_sequences(rows, 32, add_special_tokens=True) for rows in (tokenize_texts(name, TEXTS), pair)]
    states = np.vstack([NumpyEncoder.from_pretrained(name).compute_pooled_states([1, 2], batch) for batch in batches])
    np.testing.assert_allclose(
        states.reshape(3, 2, -1)[..., :COLUMN_COUNT], load_reference_states(model_type), atol=2e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"frozen_layers": 1, "head_speed": 3}, {"depth": 1}])
@pytest.mark.parametrize("name", ["encoder", "phrase_encoder"])
def test_fine_tuned_logits_match_keras(name, settings, tiny_encoder):
    encoder = replace(CATALOGUE[name], name=tiny_encoder, max_tokens=30, **settings).bind_fields(Fields(texts=("a",)))
    rows = compute_feature(*encoder.get_input_features(), build_records(a=[" ".join(TEXTS * 5), *TEXTS]))
    shape = {"width": 16} if name == "encoder" else encoder.infer_shape(rows)
    learner, rng = encoder.build_learner(rows, shape, 3, "float32"), np.random.default_rng(0)
    weights = [weight + rng.normal(0, 0.1, weight.shape).astype(np.float32) for weight in learner.get_weights()]
    learner.set_weights(weights)
    logits = encoder.compute_numpy_logits(weights, PackedBatch(*encoder.build_inputs(rows, shape)))
    np.testing.assert_allclose(logits, learner.predict_logits(rows), atol=1e-4)
