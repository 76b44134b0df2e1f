"""Functions that the tests of the PyTorch engine call in the PyTorch process."""

import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tiny_encoders import WORDS, write_tokenizer

SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 64, "max_position_embeddings": 66, "initializer_range": 0.1}
DECODER = {"num_key_value_heads": 1, "head_dim": 16, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
ARCHITECTURE_SETTINGS = {
    "deberta-v2": {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]}
    | {"position_buckets": 16, "share_att_key": True, "norm_rel_ebd": "layer_norm", "type_vocab_size": 0},
    "modernbert": dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
    | {"local_attention": 8},
    "electra": {"embedding_size": 16},
    "distilbert": {"hidden_dim": 64},
    "gpt2": {"bos_token_id": 2, "eos_token_id": 3},
    **dict.fromkeys(("bert", "camembert", "mpnet", "roberta", "xlm-roberta"), {}),  # noqa: RUF024
    **dict.fromkeys(("gemma", "llama", "qwen2", "qwen3"), DECODER),
    **dict.fromkeys(("gemma2", "gemma3_text", "mistral"), DECODER | {"sliding_window": 6}),
}


def write_backbone(directory, model_type):
    """Write a two-layer model with random weights, in the file formats that `model_type` is published in.

    DeBERTa-v3 has a pickle and a SentencePiece model, and a decoder has bfloat16 shards.
    """
    import torch
    from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

    torch.manual_seed(0)
    settings = ARCHITECTURE_SETTINGS[model_type]
    config = AutoConfig.for_model(model_type, **SIZES, **settings)
    if model_type == "deberta-v2":
        config.save_pretrained(directory)
        weights = {f"deberta.{key}": value for key, value in AutoModel.from_config(config).state_dict().items()}
        torch.save(weights, directory / "pytorch_model.bin")
        _write_sentencepiece(directory)
    elif "num_key_value_heads" in settings or model_type == "gpt2":
        AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(directory, max_shard_size="20KB")
        write_tokenizer(directory, style="none" if model_type.startswith(("qwen", "gpt")) else "bos")
    else:
        AutoModel.from_config(config).save_pretrained(directory)
        write_tokenizer(directory, style="roberta" if model_type in ("mpnet", "roberta") else "bert")
    return str(directory)


def _write_sentencepiece(directory):
    from sentencepiece import SentencePieceTrainer

    special_tokens = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    special_tokens |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    with (directory / "spm.model").open("wb") as file:
        SentencePieceTrainer.train(
            sentence_iterator=iter([" ".join(np.roll(WORDS, shift)) for shift in range(len(WORDS))]),
            model_writer=file,
            vocab_size=60,
            hard_vocab_limit=False,
            minloglevel=2,
            **special_tokens,
        )
    (directory / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')


def list_loaded_modules(*names):
    return [name for name in names if name in sys.modules]


def list_padding_free_types():
    from foldwise.models.transformer.torch.attention import PADDING_FREE_MODEL_TYPES

    return PADDING_FREE_MODEL_TYPES


def compute_batched_and_reference_states(directory, texts):
    """Return the states of foldwise's backbone on one batch, and of transformers' model on each text separately."""
    import torch
    from transformers import AutoModel

    from foldwise.models.transformer.token_batches import build_text_batch
    from foldwise.models.transformer.torch.backbone import Backbone
    from foldwise.models.transformer.torch.cuda_graphs import to_device
    from foldwise.models.transformer.torch.loading import DEVICE

    backbone, batch = Backbone(Path(directory), None, "float32"), build_text_batch(texts, 64, "mean")
    reference = AutoModel.from_pretrained(directory, dtype=torch.float32)
    with torch.no_grad():
        (states,) = backbone.compute_states(to_device(backbone.build_arrays(batch), DEVICE))
        windows = torch.as_tensor(batch.windows.token_ids).split(batch.windows.lengths.tolist())
        expected = torch.cat([reference(input_ids=ids[None]).last_hidden_state[0] for ids in windows])
    return states.cpu().numpy(), expected.numpy()


def run_training_step(encoder, rows, labels, loss, token_capacity=None, padding_length=0):
    """Return each stored parameter's update and gradient, by name, and whether checkpointing was enabled.

    The device holds `token_capacity` tokens, or twice as many with checkpointing. Each input gets `padding_length`
    zeros appended, as under a CUDA graph.
    """
    import torch

    output_count = labels.y_true.shape[1]
    learner = encoder.build_learner(rows, {"width": 32, "in_torch": True}, output_count, "float32")
    learner.start_training(loss, np.zeros(output_count))
    backbone, run_step, gradients = learner.backbone, learner.graphed_backward.run_step, {}
    names = {
        value: name for name, value in (*backbone.model.named_parameters(), *learner.head.named_parameters("head"))
    }
    initial_values = {parameter: parameter.detach().clone() for parameter in learner.stored_parameters}

    def run_limited_step(step, arrays):
        if token_capacity and len(arrays["token_ids"]) > token_capacity * (1 + backbone.uses_checkpointing):
            raise torch.OutOfMemoryError
        padding = {name: np.zeros((padding_length, *array.shape[1:]), array.dtype) for name, array in arrays.items()}
        run_step(step, {name: np.concatenate([array, padding[name]]) for name, array in arrays.items()})
        gradients.update({names[value]: value.grad.cpu().numpy().copy() for value in learner.optimizer.parameters})

    learner.graphed_backward.run_step = run_limited_step
    learner.train_batch(rows, labels, learning_rate=0.01)
    updates = {names[value]: float((value.detach() - start).abs().max()) for value, start in initial_values.items()}
    return updates, gradients, backbone.uses_checkpointing


def list_training_step_operators(encoder, rows, labels, loss):
    """Return the names of the ATen operators in the second training step, which is the one that a graph captures."""
    from torch.utils._python_dispatch import TorchDispatchMode

    from foldwise.models.transformer.torch.cuda_graphs import to_device

    operators = set()

    class OperatorRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            operators.add(operator.overloadpacket.__name__)
            return operator(*arguments, **options or {})

    def run_recorded_step(step, arrays):
        tensors = to_device(arrays, learner.graphed_backward.device)
        with OperatorRecorder():
            step(tensors)

    learner = encoder.build_learner(rows, {"width": 32, "in_torch": True}, 2, "auto")
    learner.start_training(loss, np.zeros(2))
    learner.train_batch(rows, labels, learning_rate=0.01)
    learner.graphed_backward.run_step = run_recorded_step
    learner.train_batch(rows, labels, learning_rate=0.01)
    return operators


def replay_with_fake_graphs(batches):
    """Return the inputs that a `GraphedStep` computes on for each batch, and its `graph_count`, without a GPU."""
    from unittest import mock

    import torch

    from foldwise.models.transformer.torch.cuda_graphs import GraphedStep

    computed_inputs, capturing_graphs, allocate = [], [], torch.empty

    class FakeGraph:
        def replay(self):
            record_inputs(self.inputs)

    @contextmanager
    def capture_graph(graph, pool):
        capturing_graphs.append(graph)
        yield
        capturing_graphs.pop()

    def record_inputs(inputs):
        if capturing_graphs:
            capturing_graphs[0].inputs = inputs
        else:
            computed_inputs.append({name: tensor.numpy().copy() for name, tensor in inputs.items()})

    graphed_step = GraphedStep(torch.device("cpu"), is_enabled=False)
    graphed_step.is_enabled = True
    memory = {"get_device_properties": lambda _: mock.Mock(total_memory=1), "max_memory_allocated": lambda _: 0}
    with (
        mock.patch.multiple(torch.cuda, CUDAGraph=FakeGraph, graph=capture_graph, **memory),
        mock.patch("torch.empty", lambda size, dtype, pin_memory: allocate(size, dtype=dtype).fill_(255)),
    ):
        for arrays in batches:
            graphed_step.run_step(record_inputs, arrays)
    return computed_inputs, graphed_step.graph_count


def compute_torch_losses(loss, logits, labels):
    import torch

    from foldwise.models.transformer.torch.losses import compute_instance_losses

    return compute_instance_losses(loss, *map(torch.tensor, (logits, labels.y_true, labels.row_ids))).numpy()


def get_loaded_model_ids():
    from foldwise.models.transformer.torch.loading import _loaded_models

    return list(map(id, _loaded_models.values()))


def encode_with_overflowing_states(directory, texts, dtype_name):
    """Return the frozen encodings of a decoder whose residual stream exceeds float16, with `auto` as `dtype_name`."""
    from unittest import mock

    import torch

    from foldwise.models.transformer.torch import backbone, frozen

    def choose_dtype(precision):
        return getattr(torch, dtype_name if precision == "auto" else precision)

    def build_backbone(*arguments):
        built = backbone.Backbone(*arguments)
        built.blocks[0].mlp.register_forward_hook(lambda _module, _inputs, output: (output + 1) * 1e3 * 1e3)
        return built

    with (
        mock.patch.object(backbone, "choose_compute_dtype", choose_dtype),
        mock.patch.object(frozen, "Backbone", build_backbone),
        frozen.open_text_encoder(Path(directory), [1], 16, "mean") as encode,
    ):
        return encode(texts)
