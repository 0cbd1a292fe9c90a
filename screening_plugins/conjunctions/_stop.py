"""Why a rule model has no more rules, and the bars that a rule must clear."""

from __future__ import annotations

import math
from dataclasses import dataclass

from scipy.special import ndtri_exp

from screening_plugins.conjunctions._certificate import Certificate

ALPHA = 0.05  # by default, the chance that pure noise gives any rule
_REASONS = {
    "noise": "no further conjunction of up to {degree} conditions stands out from the noise (certified, at "
    "alpha={alpha:g})",
    "budget": "no further rule that was found stands out from the noise, but the budget was too small to try "
    "them all",
    "rejected": "no further rule qualifies. A conjunction is over the bar, but nearly copies a rule, breaks "
    "a constraint, or fails the closer test of admission",
    "max_rules": "max_rules was reached",
}


def chance_bar(log_chance: float) -> float:
    """The score that a chi-squared variable of one degree of freedom exceeds with the chance given."""
    return float(ndtri_exp(log_chance - math.log(2)) ** 2)


def degree_bars(alpha: float, n_gates: int, n_outputs: int, degree: int) -> tuple[float, ...]:
    """For each degree from 1, the score that noise lifts one of its conjunctions over only rarely.

    The chances add up to `alpha`. Each degree gets half the share of the one before, and divides it among all
    its conjunctions and outputs (Bonferroni's correction).
    """
    log_total = math.log(alpha / n_outputs / (1 - 0.5**degree)) if degree else 0.0
    return tuple(
        chance_bar(log_total - size * math.log(2) - math.log(math.comb(n_gates, size)))
        for size in range(1, degree + 1)
    )


@dataclass(frozen=True)
class Stop:
    """Why a rule model has no more rules. `str(stop)` says it in a sentence.

    Attributes
    ----------
    reason : {"noise", "max_rules", "budget", "rejected"}
        "noise": it is certified that no conjunction stands out from the final model's residuals. "budget":
        none that was found does, but a search was cut short. "rejected": one is over the bar, but nearly
        copies a rule, breaks a constraint, or fails the closer test of admission.
    alpha : float
        The chance that pure noise gives any rule.
    bars : tuple of float
        For each degree from 1, the standardised score that a rule must exceed.
    certificates : tuple of Certificate
        For each degree from 1 that was searched at the end, a bound on that score.
    """

    reason: str
    alpha: float
    bars: tuple[float, ...]
    certificates: tuple[Certificate, ...] = ()

    @property
    def certified(self) -> bool:
        """Whether every degree's bound is under its bar. The model's `verify` checks both."""
        return len(self.certificates) == len(self.bars) and all(
            found.upper_bound + found.allowance <= bar
            for found, bar in zip(self.certificates, self.bars, strict=True)
        )

    def __str__(self) -> str:
        return f"Stopped: {_REASONS[self.reason].format(degree=len(self.bars), alpha=self.alpha)}."

    def __post_init__(self) -> None:
        if self.reason not in _REASONS or not 0 < self.alpha < 1:
            raise ValueError("the stop's reason or alpha is not valid")
