"""Every prior of the selector, with its source.

A gain has no unit, and only ranks the candidates before training. None of these values is fitted. "Ranked" means
that the order follows scores in `docs/benchmarks.md`, on the data named, while the value itself is a heuristic.
"Heuristic" means that no measurement in this project supports the value.
"""

from typing import NamedTuple

from foldwise.pretrained import backbones


class BackbonePrior(NamedTuple):
    gain: float  # the gain after full fine-tuning for the default number of epochs
    depth: int | None = None  # the layer count that `gain` applies to; None for all layers


BACKBONE_PRIORS = {
    backbones.MINILM: BackbonePrior(0.7),  # ranked: below e5-small on movie and patent phrases
    backbones.MULTILINGUAL_MINILM: BackbonePrior(0.75),  # heuristic: between MiniLM and e5-small
    backbones.CROSS_ENCODER: BackbonePrior(0.78),  # heuristic: MiniLM, pretrained on text pairs
    backbones.E5_SMALL: BackbonePrior(0.8),  # ranked: movie, polarity, disaster tweets
    backbones.ROBERTA_BASE: BackbonePrior(0.8, depth=8),  # heuristic, except for GRADED_PROSE_FACTOR
    backbones.E5_BASE: BackbonePrior(0.95),  # ranked: movie, insults
    backbones.MULTILINGUAL_DEBERTA: BackbonePrior(1.05),  # heuristic, from published competition solutions
    backbones.DEBERTA_BASE: BackbonePrior(1.15),  # heuristic, from published competition solutions
    backbones.DEBERTA_LARGE: BackbonePrior(1.3),  # heuristic, from published competition solutions
    backbones.QWEN3_SMALL: BackbonePrior(1.15),  # heuristic, from published competition solutions
    backbones.QWEN3_MEDIUM: BackbonePrior(1.3),  # heuristic, from published competition solutions
    backbones.QWEN3_LARGE: BackbonePrior(1.45),  # heuristic, from published competition solutions
}
UNKNOWN_BACKBONE_PRIOR = BackbonePrior(0.8)  # heuristic: the `gain` of e5-small

# The gain of a model without a backbone.
SHALLOW_GAIN = 0.15  # ranked: n-gram models score below networks on Quora and movie
STATIC_EMBEDDING_GAIN = 0.3  # heuristic: static embeddings score no better than n-grams, but add more to a blend
NETWORK_GAIN = 0.3  # ranked: Quora without vectors
TABLE_NETWORK_GAIN = 0.45  # heuristic: between learned embeddings and word vectors
VECTOR_NETWORK_GAIN = 0.55  # ranked: Quora with 300-dimensional vectors

# Factors on a gain.
GRADED_PROSE_FACTOR = 1.6  # ranked: roberta-base's middle layers score best on learner essays
RELATED_TEXTS_FACTOR = 0.6  # ranked: on patent phrases, only fine-tuning learns how two texts relate
LORA_FACTOR = 0.98  # heuristic: slightly below full fine-tuning
QUANTIZATION_FACTOR = 0.97  # heuristic: 4-bit weights
# Heuristic: fine-tuning benefits more from a high row count than a frozen encoder does.
FROZEN_FACTOR_BY_LOG_ROW_COUNT = {3.5: 1.0, 4.5: 0.75, 5.5: 0.55}

# A model that gets a fraction of some resource keeps `fraction ** exponent` of its gain.
FINE_TUNING_EXPONENT = 0.25  # resource: rows times epochs; ranked: row samples against backbones on patent phrases
NETWORK_TRAINING_EXPONENT = 0.3  # resource: rows times epochs; heuristic: a network's layers are not pretrained
EXTRA_TRAINING_EXPONENT = 0.05  # heuristic: epochs beyond the default add little
CLASS_SAMPLE_EXPONENT = 0.5  # resource: rows; heuristic: above `LARGE_OUTPUT_COUNT` classes, rare ones lose examples
# Resource: layers; ranked: input length against depth, on essays, polarity and book prices.
FROZEN_DEPTH_EXPONENT = 0.25
FINE_TUNED_DEPTH_EXPONENT = 0.45  # resource: layers; heuristic
LENGTH_EXPONENT = 0.15  # resource: tokens; ranked: input length against depth, on polarity and book prices
GRADED_PROSE_LENGTH_EXPONENT = 0.5  # resource: tokens; ranked: input length against depth, on essays

# How gains combine in a blend.
SECOND_MODEL_FACTOR = 0.2  # heuristic: the n-th model after the best adds this fraction of its gain, divided by n
SIMILAR_MODEL_FACTOR = 0.6  # heuristic: applied once for a repeated model type, and again for a repeated backbone
MIN_PRESET_GAIN = 0.3  # heuristic: presets skip candidates below this gain if a feasible backbone reaches this gain

# How --budget corrects a model type's gain by its results.
NO_GAIN_DISCOUNT = 0.4  # heuristic: multiplies a type's prior once per consecutive result without gain
MAX_NO_GAIN_COUNT = 2  # heuristic: a model type is skipped after this many consecutive results without gain
CLEARLY_BETTER_FACTOR = 1.15  # heuristic: a prior above this multiple of the type's best gets one more trial
