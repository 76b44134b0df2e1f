import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import foldwise
from foldwise.core.hardware import GpuProfile, Hardware
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.data.fields import Fields
from foldwise.data.validation.folds import Folds
from foldwise.estimation.estimator import CostEstimator
from foldwise.estimation.wall_clock import estimate_wall_seconds
from foldwise.pretrained.backbones import (
    CROSS_ENCODER,
    DEBERTA_BASE,
    DEBERTA_LARGE,
    E5_BASE,
    MULTILINGUAL_MINILM,
    QWEN3_LARGE,
    ROBERTA_BASE,
)
from foldwise.selection import presets
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.model_specs import build_model_specs
from foldwise.selection.portfolio import PRESET_SECONDS, PortfolioEntry
from foldwise.selection.presets import select_preset_models
from foldwise.tasks.binary import Binary
from foldwise.tasks.multiclass import Multiclass
from foldwise.tasks.regression import Regression
from foldwise.workflows.steps.workspace import Workspace

REGRESSION, BINARY = Regression(("score",)), Binary()
SPANS = foldwise.Competition(name="quotes", text="text", target="answer", metric="jaccard", task="spans")


def build_profile(row_count, word_counts, task=BINARY, fold_count=5, link_size=1, fields=None, **properties):
    """`word_counts` is the length of the only text, or the length of each text by name."""
    word_counts = word_counts if isinstance(word_counts, dict) else {"text": word_counts}
    fields = Fields(texts=tuple(word_counts), **fields or {})
    data = DataProfile(row_count, sum(word_counts.values()), task, fields, row_count // 5, word_counts, **properties)
    indices = np.arange(row_count)
    return data.with_folds(Folds.from_assignment(indices % fold_count, [indices // link_size]))


def select_standard(*arguments, **properties):
    return select_preset_models("standard", build_profile(*arguments, **properties))


def estimate_seconds(models, data):
    estimator = CostEstimator(data.workload, data.hardware.core_count)
    specs = build_model_specs(find_competition("demo"), Options(), models, data)
    return estimate_wall_seconds(estimator.estimate_cost(spec) for spec in specs)


@pytest.mark.parametrize(
    ("row_count", "word_counts", "task", "expected"),
    [
        (5000, 20, BINARY, ["logreg", "nbsvm"]),
        (5000, 400, REGRESSION, ["logreg", "nbsvm", "style=logreg", "booster"]),
        (5000, {"title": 8, "body": 80}, BINARY, ["logreg", "nbsvm", "lightgbm", "booster"]),
        (5000, 20, Multiclass(tuple(map(str, range(50)))), ["logreg"]),
    ],
)
def test_fast_preset_does_not_run_the_selector(monkeypatch, row_count, word_counts, task, expected):
    monkeypatch.setattr(presets, "select_candidates", pytest.fail)
    assert list(select_preset_models("fast", build_profile(row_count, word_counts, task))) == expected


@pytest.mark.parametrize(
    ("row_count", "word_count", "fold_count", "core_count", "time_ratio"),
    [(2200, 170, 5, 2, 6), (2200, 170, 5, 2, 1), (20_000, 20, 10, 2, 4), (50_000, 60, 5, 16, 4)],
)
def test_standard_preset_fills_its_time_limit_on_any_cpu(row_count, word_count, fold_count, core_count, time_ratio):
    hardware = Hardware(core_count, cpu_time_ratio=time_ratio)
    data = build_profile(row_count, word_count, fold_count=fold_count, hardware=hardware)
    seconds = estimate_seconds(select_preset_models("standard", data), data)
    assert 0.7 < seconds / PRESET_SECONDS["standard"] <= 1


@pytest.mark.parametrize(("row_count", "word_count"), [(100, 3), (100, 5000), (5000, 400), (100_000, 60)])
def test_best_preset_extends_standard_preset(row_count, word_count):
    data = build_profile(row_count, word_count)
    standard, best = (select_preset_models(preset, data) for preset in ("standard", "best"))
    assert {"frozen", "encoder"} & standard.keys()
    assert {key: best[key] for key in standard} == standard
    assert len(best) > len(standard) + 1


def test_frozen_backbone_for_long_texts_depends_on_task():
    assert select_standard(3000, 400, REGRESSION)["frozen"] == {"name": ROBERTA_BASE, "depth": 8, "max_tokens": 2048}
    assert "e5" in select_standard(3000, 400)["frozen"]["name"]


def test_standard_preset_has_static_embeddings_for_english():
    assert "static" in select_standard(2200, 170, hardware=Hardware(cpu_time_ratio=6))
    assert "static" not in select_standard(2200, 10, is_english_override=False)


def test_only_texts_of_similar_length_are_compared_and_cross_encoded():
    pair = select_standard(10_000, {"a": 3, "b": 4}, REGRESSION, fields={"categories": ("code",)})
    assert pair["frozen"]["compare"]
    assert (pair["encoder"]["name"], pair["encoder"]["fields"]) == (CROSS_ENCODER, ("a", "b"))
    assert "compare" not in select_standard(3000, {"title": 8, "body": 80})["frozen"]


def test_small_long_pair_dataset_selects_cross_encoder():
    assert select_standard(3500, {"a": 68, "b": 68})["encoder"]["name"] == CROSS_ENCODER


@pytest.mark.parametrize(("link_size", "has_fewer_fits"), [(1, True), (3, False)])
def test_encoder_max_fits_is_reduced_unless_linked_rows_shrink_training_set(link_size, has_fewer_fits):
    encoder = select_standard(30_000, 18, link_size=link_size)["encoder"]
    assert ("max_fits" in encoder and "max_rows" not in encoder) == has_fewer_fits


def test_encoder_trains_on_a_sample_of_large_data():
    encoder = select_standard(500_000, 15)["encoder"]
    assert encoder["max_rows"] <= 200_000
    assert encoder["max_fits"] == 2


@pytest.mark.parametrize(
    ("target_count", "group_count", "is_used"), [(40, 700, True), (2, 700, False), (40, None, False)]
)
def test_anchor_encoder_needs_many_targets_and_unseen_anchors(target_count, group_count, is_used):
    properties = {"group_count": group_count, "rows_per_first_text": target_count}
    assert (
        "anchor_encoder" in select_standard(30_000, {"anchor": 2, "target": 3}, REGRESSION, **properties)
    ) == is_used


def test_repeated_text_is_truncated_or_excluded_if_it_identifies_few_groups():
    arguments, fields = (5000, {"prompt": 700, "text": 30}), {"repeated": ("prompt",)}
    assert select_standard(*arguments, fields=fields)["frozen"]["context_tokens"] == 5
    assert select_standard(*arguments, fields=fields, group_count=3)["frozen"]["fields"] == ("text",)


@pytest.mark.parametrize(("group", "is_read"), [("school", True), ("set", False)])
def test_prompt_is_read_if_it_occurs_in_several_groups(group, is_read):
    indices = np.arange(1000)
    frame = pd.DataFrame({"school": indices % 15, "set": indices % 4, "label": indices // 4 % 2})
    frame = frame.assign(prompt="one of four prompts " + frame["set"].astype(str))
    frame = frame.assign(answer=[f"answer {index} " + "word " * 28 for index in indices])
    columns = frame[["prompt", "answer", group, "label"]]
    competition = foldwise.from_frames(columns, text=["prompt", "answer"], target="label", metric="auc", group=group)
    models = select_preset_models("standard", Workspace.open(competition, Options(folds=2)).profile)
    assert ("prompt" in models["frozen"].get("fields", ["prompt"])) == is_read
    assert ("crossed=logreg" in models) == is_read


@pytest.mark.parametrize(
    ("class_count", "preset", "has_trees"), [(2, "standard", True), (6, "standard", False), (6, "best", True)]
)
def test_lightgbm_with_many_classes_and_words_is_only_in_best(class_count, preset, has_trees):
    task = Multiclass(tuple("abcdef")) if class_count > 2 else BINARY
    assert bool(select_preset_models(preset, DataProfile(50_000, 60, task), frozenset({"lightgbm"}))) == has_trees


def test_non_english_data_selects_multilingual_backbone():
    assert (
        select_standard(5000, 10, sample=pl.Series(["não funciona desde ontem"]))["encoder"]["name"]
        == MULTILINGUAL_MINILM
    )


@pytest.mark.parametrize("task", ["spans", None])
def test_span_task_uses_span_portfolio_without_dataset(task):
    assert list(select_preset_models("fast", DataProfile.from_competition(replace(SPANS, task=task)))) == ["span_trees"]


def test_new_task_needs_only_a_portfolio_module(monkeypatch):
    class NewTask(Binary):
        portfolio = "new"

    entries = [PortfolioEntry("nb", "fast"), PortfolioEntry("frozen", "standard", {}, lambda _: [{"name": E5_BASE}])]
    module = SimpleNamespace(build_portfolio=lambda data: entries)
    monkeypatch.setitem(sys.modules, "foldwise.selection.portfolios.new", module)
    assert select_standard(1000, 10, NewTask()) == {"nb": {}, "frozen": {"name": E5_BASE}}


@pytest.fixture
def build_gpu_hardware(monkeypatch):
    """Simulates PyTorch, peft and bitsandbytes, and gives a function that describes a machine with one GPU."""
    for module in ("models.transformer.engines", "selection.variants"):
        monkeypatch.setattr(f"foldwise.{module}.has_transformers", lambda: True)
    monkeypatch.setattr("foldwise.selection.variants.find_spec", lambda name: True)
    monkeypatch.setattr("foldwise.models.transformer.engines.list_usable_gpus", lambda backend: ("0",))

    def build_hardware(memory_bytes=16e9, speedup=1):
        gpu = GpuProfile("GPU", memory_bytes, speedup * 2.5e13, True, speedup * 2.5e11)
        return Hardware(4, 30e9, 4, lambda backend: int(backend == "torch"), {"torch": gpu}.get)

    return build_hardware


def test_backbone_selection_depends_on_gpu_throughput_and_memory(build_gpu_hardware):
    def select_backbone(**gpu):
        return select_standard(20_000, 60, hardware=build_gpu_hardware(**gpu))["encoder"]["name"]

    assert select_backbone(speedup=20) == DEBERTA_LARGE
    assert select_backbone(speedup=20, memory_bytes=4e9) == DEBERTA_BASE
    assert "deberta" not in select_backbone(speedup=0.05)


def test_span_preset_uses_deberta_on_a_gpu(build_gpu_hardware):
    data = replace(DataProfile.from_competition(SPANS), hardware=build_gpu_hardware())
    assert "deberta" in select_preset_models("standard", data)["encoder=span_encoder"]["name"]


@pytest.mark.parametrize(("memory_bytes", "quantization"), [(80e9, None), (8e9, "4bit")])
def test_best_preset_quantizes_the_llm_only_if_memory_requires_it(build_gpu_hardware, memory_bytes, quantization):
    llm = select_preset_models("best", build_profile(5000, 40, hardware=build_gpu_hardware(memory_bytes, 20)))["llm"]
    assert (llm["name"], llm.get("quantization")) == (QWEN3_LARGE, quantization)
