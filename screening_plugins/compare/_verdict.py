"""Says in words whether any of ours beat the hosts by more than the folds' noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from ._folds import Result

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """A mean loss less the rival's, and the half-width of its interval, as shares of the rival's."""

    change: float
    noise: float

    @property
    def outcome(self) -> str:
        if abs(self.change) <= self.noise:
            return "tie"
        return "gain" if self.change < 0 else "loss"


def difference(losses: Sequence[float], rival_losses: Sequence[float]) -> Difference:
    changes = np.subtract(losses, rival_losses) / max(np.mean(rival_losses), np.finfo(float).eps)
    n_folds = len(changes)
    # Folds share training rows, so the plain standard error is too small (Nadeau and Bengio's correction).
    error = np.sqrt(changes.var(ddof=1) * (1 / n_folds + 1 / (n_folds - 1)))
    return Difference(float(changes.mean()), float(stats.t.ppf((1 + CONFIDENCE) / 2, n_folds - 1) * error))


def _sentence(ours: Result, rival: Result) -> str:
    gap = difference(ours.losses, rival.losses)
    ratio = sum(ours.seconds) / sum(rival.seconds)
    speed = f"is {1 / ratio:,.1f} times as fast" if ratio < 1 else f"takes {ratio:,.1f} times as long"
    return (
        f"{ours.entry.name} has {abs(gap.change):.1%} {'lower' if gap.change < 0 else 'higher'} loss than "
        f"{rival.entry.name}, {'within' if gap.outcome == 'tie' else 'beyond'} the noise (±{gap.noise:.1%}), "
        f"and {speed}."
    )


def judge(finished: Sequence[Result]) -> dict[str, object]:
    """The best of ours against the best of the rest, then each host with and without our addition."""
    ranked = sorted(finished, key=lambda result: result.loss)
    ours = [result for result in ranked if result.entry.ours]
    others = {result.entry.name: result for result in ranked if not result.entry.ours}
    if not ours or not others:
        reason = "It takes one finished contender from this package and one from a host."
        return {"outcome": "none", "headline": "No verdict.", "reason": reason, "details": []}
    best, best_other = ours[0], next(iter(others.values()))
    outcome = difference(best.losses, best_other.losses).outcome
    reason = _sentence(best, best_other)
    pairs = [(result, others[result.entry.rival]) for result in ours if result.entry.rival in others]
    improved = [
        rival.entry.name.split()[0]
        for result, rival in pairs
        if difference(result.losses, rival.losses).outcome == "gain"
    ]
    if outcome == "gain":
        headline = f"A gain here: use {best.entry.name}."
    elif improved:
        headline = f"No gain here over {best_other.entry.name}, but {' and '.join(improved)} did improve."
    else:
        headline = "No gain here."
    details = [sentence for pair in pairs if (sentence := _sentence(*pair)) != reason]
    return {"outcome": outcome, "headline": headline, "reason": reason, "details": details}
