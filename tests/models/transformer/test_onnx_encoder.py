import numpy as np
import pytest
from encoding import build_records, compute_feature
from reference_states import COLUMN_COUNT, PAIR, TEXTS, load_reference_states
from safetensors.numpy import load_file, save_file
from tiny_encoders import MODEL_TYPES, write_encoder

import foldwise
from foldwise.core.errors import UsageError
from foldwise.features.tokenized.subwords import SubwordTokens
from foldwise.models.transformer.encodings import LENGTH_COLUMN_COUNT, Encodings


def encode_texts(directory, int8=True, **texts):
    feature = Encodings(SubwordTokens(str(directory), 64, texts=tuple(texts)), layers=2, window=32, int8=int8)
    return compute_feature(feature, build_records(**texts))[:, :-LENGTH_COLUMN_COUNT].astype(float)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_quantized_states_are_close_to_transformers(model_type, tmp_path):
    encodings = encode_texts(write_encoder(tmp_path / "tiny", model_type=model_type), a=PAIR[:1], b=PAIR[1:])
    expected = load_reference_states(model_type)[-1][-1]
    np.testing.assert_allclose(encodings.reshape(2, -1)[-1, :COLUMN_COUNT], expected, atol=0.03)


def test_encoding_is_independent_of_the_batch(tiny_encoder):
    batched = encode_texts(tiny_encoder, text=["red cup", " ".join(TEXTS * 5)])
    np.testing.assert_allclose(encode_texts(tiny_encoder, text=["red cup"])[0], batched[0], atol=2e-3)


def test_outlier_channel_does_not_increase_the_quantization_error(tmp_path):
    file = write_encoder(tmp_path / "tiny") / "model.safetensors"
    weights = load_file(file)
    weights["embeddings.LayerNorm.bias"][0] = 300
    for projection in ("query", "key", "value"):
        weights[f"encoder.layer.0.attention.self.{projection}.weight"][:, 0] /= 300
    weights["encoder.layer.0.attention.output.LayerNorm.weight"][1:] *= 50
    weights["encoder.layer.0.attention.output.LayerNorm.bias"][1:] += 10
    save_file(weights, file)
    quantized, expected = (encode_texts(file.parent, int8, text=TEXTS) for int8 in (True, False))
    np.testing.assert_allclose(quantized, expected, atol=0.05)


def test_missing_extra_names_the_install_command(tiny_encoder, monkeypatch):
    monkeypatch.setattr("foldwise.models.transformer.engines.find_spec", lambda name: None)
    with pytest.raises(UsageError, match="pip install"):
        encode_texts(tiny_encoder, text=["red"])


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_int8_run_learns_and_is_rejected_as_a_kernel(toy, tiny_encoder):
    models = {"frozen": {"name": tiny_encoder, "precision": "int8"}}
    run = foldwise.submit("toy", models=models, folds=2)
    assert run.score > 0.85
    for arguments in ({"run": run.id}, {"models": models, "attach": ["me/weights"]}):
        with pytest.raises(UsageError, match="needs ONNX Runtime, and Kaggle's image lacks it"):
            foldwise.build_kernel("toy", **arguments)
