import json
import shutil
from dataclasses import replace

import pytest
from fitting import build_small_model, fit_and_score

from foldwise.core.errors import UsageError
from foldwise.core.hardware import GpuProfile, Hardware
from foldwise.models.base import FoldSize
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.llm import LanguageModel
from foldwise.tasks.binary import Binary

LLAMA_8B = {"model_type": "llama", "hidden_size": 4096, "num_hidden_layers": 32, "intermediate_size": 14_336}
LLAMA_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}


@pytest.fixture
def write_checkpoint(tiny_encoder, tmp_path):
    def write_with_config(**config):
        file = shutil.copytree(tiny_encoder, tmp_path / "changed") / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | config))
        return str(file.parent)

    return write_with_config


def test_wider_model_has_a_lower_default_learning_rate(tiny_encoder, write_checkpoint):
    wide_encoder = Encoder(name=write_checkpoint(hidden_size=1024))
    assert wide_encoder.get_learning_rate() == 2e-5 < Encoder(name=tiny_encoder).get_learning_rate()


@pytest.mark.slow
def test_higher_head_speed_lowers_the_first_epoch_loss(tiny_encoder):
    slow, fast = (
        fit_and_score(build_small_model("encoder", tiny_encoder, epochs=1, learning_rate=3e-4, head_speed=speed))[0]
        for speed in (1, 10)
    )
    assert fast.state["history"][0]["train_loss"] < slow.state["history"][0]["train_loss"]


@pytest.mark.parametrize(
    "setting",
    [
        {"layer_decay": 0.9},
        {"checkpointing": True},
        {"dropout": 0.1},
        {"train_embeddings": True},
        {"pooling": "first"},
        {"mlm_epochs": 1},
        {"average_folds": True},
    ],
)
def test_keras_engine_rejects_unsupported_settings(setting, tiny_encoder):
    with pytest.raises(UsageError, match=f"{next(iter(setting))}=.* needs engine=torch"):
        build_small_model("encoder", tiny_encoder, engine="keras", **setting).validate_settings(Binary())


def test_encoder_and_llm_reject_each_others_architecture(tiny_encoder, write_checkpoint):
    with pytest.raises(UsageError, match="Use the model llm"):
        build_small_model("encoder", write_checkpoint(model_type="llama")).validate_settings(Binary())
    with pytest.raises(UsageError, match="Use the model encoder"):
        build_small_model("llm", tiny_encoder).validate_settings(Binary())


def test_gpu_estimates_follow_the_measured_throughput_and_the_training_mode(write_checkpoint):
    def build_size(matmul_flops):
        gpu = GpuProfile("GPU", 16 * 10**9, matmul_flops, supports_bfloat16=True, memory_bandwidth=matmul_flops / 100)
        return FoldSize(
            20_000, 5000, 200, 2, tokens_per_row=250, hardware=Hardware(count_gpus=lambda _: 1, find_gpu=lambda _: gpu)
        )

    model, size = LanguageModel(name=write_checkpoint(**LLAMA_8B)), build_size(2e13)
    assert model.estimate_seconds(size) / model.estimate_seconds(build_size(8e13)) == pytest.approx(4, rel=0.1)
    variants = (replace(model, quantization="4bit"), model, replace(model, lora_rank=0))
    quantized_bytes, lora_bytes, full_bytes = (variant.estimate_gpu_memory(size) for variant in variants)
    assert 4e9 < quantized_bytes < 9e9 < 15e9 < lora_bytes < 20e9 < 100e9 < full_bytes
