"""The selector: maximizes a blend's expected gain within a time limit, for presets and for --budget alike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from foldwise.estimation.wall_clock import Cost, estimate_wall_seconds
from foldwise.selection.candidates import Candidate
from foldwise.selection.gain import ExpectedGain, compute_blend_gain

MAX_START_COUNT = 8
MAX_SELECTION_SIZE = 8


@dataclass(frozen=True, eq=False)
class ScoredCandidate:
    candidate: Candidate
    gain: ExpectedGain  # the candidate's prior, corrected by the run's results so far
    cost: Cost
    slot: str | None = None  # a selection holds at most one candidate per slot

    def conflicts_with(self, other: "ScoredCandidate") -> bool:
        """Return whether `self` and `other` share a `family` or a `slot`, so that at most one may be selected."""
        return self.candidate.family == other.candidate.family or (self.slot is not None and self.slot == other.slot)


def select_candidates(
    candidates: Sequence[ScoredCandidate], blend: Sequence[ExpectedGain], seconds: float
) -> list[ScoredCandidate]:
    """Return the candidates that add the most to `blend` within `seconds` of wall-clock time, best first.

    This is a multiple-choice knapsack problem, solved greedily by gain per second. A single greedy pass would fill
    `seconds` with fast models and exclude slower, better models, so the search is restarted from up to
    `MAX_START_COUNT` of the best single candidates.
    """
    feasible = _remove_dominated_candidates([scored for scored in candidates if scored.cost.wall_seconds <= seconds])
    starts: list[ScoredCandidate] = []
    for scored in sorted(feasible, key=lambda scored: scored.cost.wall_seconds):
        if not starts or _compute_gain(blend, [scored]) > _compute_gain(blend, starts[-1:]):
            starts.append(scored)
    selections = [_extend_selection_greedily(start, feasible, blend, seconds) for start in starts[-MAX_START_COUNT:]]
    best = max(selections, key=lambda selection: _compute_gain(blend, selection), default=[])
    return sorted(best, key=lambda scored: -scored.gain.value)


def estimate_selection_seconds(selection: Sequence[ScoredCandidate]) -> float:
    return estimate_wall_seconds(scored.cost for scored in selection)


def _remove_dominated_candidates(candidates: list[ScoredCandidate]) -> list[ScoredCandidate]:
    """Remove each candidate for which another of the same `family` and `slot` has no lower gain and no higher cost."""
    fronts: dict[tuple[str, str | None], list[ScoredCandidate]] = defaultdict(list)
    for scored in sorted(candidates, key=lambda scored: (-scored.gain.value, scored.cost.amortized_seconds)):
        front, cost = fronts[scored.candidate.family, scored.slot], scored.cost
        if all(
            cost.amortized_seconds < better.cost.amortized_seconds or cost.wall_seconds < better.cost.wall_seconds
            for better in front
        ):
            front.append(scored)
    kept = {scored for front in fronts.values() for scored in front}
    return [scored for scored in candidates if scored in kept]


def _extend_selection_greedily(
    start: ScoredCandidate, candidates: list[ScoredCandidate], blend: Sequence[ExpectedGain], seconds: float
) -> list[ScoredCandidate]:
    """Starting from `start`, repeatedly add or swap in the candidate with the highest gain per extra second."""
    selection = [start]
    candidates = [scored for scored in candidates if not scored.conflicts_with(start)]
    while True:
        current_gain, moves = _compute_gain(blend, selection), []
        for scored in candidates:
            kept = [member for member in selection if not member.conflicts_with(scored)]
            if len(kept) < MAX_SELECTION_SIZE and (gain := _compute_gain(blend, [*kept, scored]) - current_gain) > 1e-9:
                freed_seconds = sum(member.cost.amortized_seconds for member in selection if member not in kept)
                extra_seconds = max(scored.cost.amortized_seconds - freed_seconds, 0)
                moves.append((gain / (1 + extra_seconds), [*kept, scored]))
        for _, extended in sorted(moves, key=lambda move: -move[0]):
            candidates.remove(extended[-1])
            if estimate_selection_seconds(extended) <= seconds:
                selection = extended
                break
        else:
            return selection


def _compute_gain(blend: Sequence[ExpectedGain], selection: list[ScoredCandidate]) -> float:
    return compute_blend_gain([*blend, *(scored.gain for scored in selection)])
