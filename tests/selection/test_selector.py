from dataclasses import replace

import pytest

from foldwise.estimation.wall_clock import Cost
from foldwise.selection.candidates import Candidate
from foldwise.selection.gain import ExpectedGain, compute_blend_gain
from foldwise.selection.selector import ScoredCandidate, select_candidates


def build_candidate(name, gain, fit_seconds, family=None):
    gain = ExpectedGain(gain, name)
    return ScoredCandidate(Candidate(None, gain, family or name), gain, Cost((fit_seconds,) * 5, worker_count=2))


def select_names(candidates, seconds, blend=()):
    return [scored.gain.model_type for scored in select_candidates(candidates, blend, seconds)]


CANDIDATES = [
    build_candidate("large", 0.9, 100, family="encoder"),
    build_candidate("medium", 0.8, 30, family="encoder"),
    build_candidate("network", 0.3, 15),
    build_candidate("nb", 0.15, 1),
]


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (2, []),
        (10, ["nb"]),
        (100, ["medium", "nb"]),
        (200, ["medium", "network", "nb"]),
        (300, ["large", "network", "nb"]),  # the last two use the worker that the fifth large fit leaves idle
    ],
)
def test_selector_prefers_largest_feasible_model_to_small_models(seconds, expected):
    assert select_names(CANDIDATES, seconds, [ExpectedGain(0.15, "logreg")]) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(330, "sample"), (3000, "full")])
def test_selector_upgrades_reduced_model_with_remaining_time(seconds, expected):
    sizes = [build_candidate("sample", 0.4, 1, "other"), build_candidate("full", 0.5, 40, "other")]
    assert select_names([build_candidate("best", 0.9, seconds / 3.5), *sizes], seconds) == ["best", expected]


def test_selector_picks_one_candidate_per_slot():
    assert select_names([replace(scored, slot="only") for scored in CANDIDATES], 1000) == ["large"]


def test_dissimilar_model_has_higher_blend_gain_than_similar_model():
    first = ExpectedGain(0.8, "encoder", "a")
    others = [ExpectedGain(0.7, "frozen", "a"), ExpectedGain(0.7, "encoder", "b"), ExpectedGain(0.7, "encoder", "a")]
    other_type, other_backbone, other_seed = (compute_blend_gain([first, other]) for other in others)
    assert other_type > other_backbone > other_seed > compute_blend_gain([first])


def test_extra_seed_increases_the_blend_gain():
    encoder, frozen = ExpectedGain(0.7, "encoder", "a"), ExpectedGain(0.69, "frozen", "b")
    assert compute_blend_gain([encoder, frozen, encoder]) > compute_blend_gain([encoder, frozen])
