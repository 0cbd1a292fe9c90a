"""What a screened fit reports about each of its rounds."""

import warnings
from collections.abc import Sequence
from typing import TypedDict

from sklearn.exceptions import ConvergenceWarning

from screening_plugins.screening._rules import log_scale


class RoundRecord(TypedDict):
    """A plain dict, so that a history goes straight into a data frame or JSON."""

    round: int
    fold: int
    proposed: int  # splits grown, over all of the round's trees
    kept: int
    threshold: float  # as applied in this round
    s_w: float
    s_r: float


def round_record(
    round_index: int, proposed: int, kept: int, threshold: float, width: float, fold: int = 0
) -> RoundRecord:
    s_w, s_r = log_scale(threshold, width)
    counts = int(round_index), int(proposed), int(kept)
    return RoundRecord(
        round=counts[0],
        fold=fold,
        proposed=counts[1],
        kept=counts[2],
        threshold=float(threshold),
        s_w=s_w,
        s_r=s_r,
    )


def kept_fraction(history: Sequence[RoundRecord]) -> float:
    """Kept splits over proposed splits; 0 if none was proposed."""
    return sum(record["kept"] for record in history) / max(sum(record["proposed"] for record in history), 1)


def warn_round_limit(n_rounds: int, setting: str) -> None:
    """Say that the learned rule was cut short, naming the setting that allows more rounds."""
    warnings.warn(
        f"Training reached its limit of {n_rounds} rounds before the screening rule stopped it, so the "
        f"model may be underfitted. Raise {setting}, or the learning rate.",
        ConvergenceWarning,
        stacklevel=3,
    )
