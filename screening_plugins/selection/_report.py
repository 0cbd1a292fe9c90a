"""What a screened fit reports about its pilots, and about each of its rounds."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from screening_plugins._files import checked_array, checked_value
from screening_plugins.screening._rules import log_scale
from screening_plugins.selection._trial import Trial


class RoundRecord(TypedDict):
    """A plain dict, so that a history goes straight into a data frame or JSON."""

    round: int
    fold: int
    proposed: int  # splits grown, over all of the round's trees
    kept: int
    threshold: float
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


class PilotRecord(TypedDict):
    """One candidate that was tried."""

    shape: str
    threshold: float
    subsample: float
    held_out_loss: float
    rounds: int  # in the final model
    weight: float  # in the final model; 0 if it lost


class PilotReport(NamedTuple):
    """Empty if no pilot ran."""

    held_out_loss: float = math.nan
    curve: np.ndarray = np.zeros(0)  # the best candidate's held-out loss after each round
    records: Sequence[PilotRecord] = ()
    held_out_score: float = math.nan

    @classmethod
    def of(
        cls,
        trials: Sequence[Trial],
        rounds: Sequence[int],
        weights: Sequence[float],
        loss: float = math.nan,
        score: float = math.nan,
    ) -> "PilotReport":
        """`trials` is best first. `rounds` and `weights` may leave out the last ones, which then lost."""
        padding = [0] * len(trials)
        records = [
            PilotRecord(
                shape=trial.candidate.shape + ", features" * trial.candidate.derived,
                threshold=float(trial.candidate.threshold),
                subsample=float(trial.candidate.subsample),
                held_out_loss=trial.loss,
                rounds=int(n_rounds),
                weight=float(weight),
            )
            for trial, n_rounds, weight in zip(
                trials, [*rounds, *padding], [*weights, *padding], strict=False
            )
        ]
        return cls(loss, trials[0].losses.values, records, score)

    def to_json(self) -> dict[str, Any]:
        records: Any = self.records
        columns = {
            name: np.array([record[name] for record in records], kind) for name, kind in _NUMBERS.items()
        }
        shapes = [record["shape"] for record in self.records]
        figures = {"loss": np.array([self.held_out_loss]), "score": np.array([self.held_out_score])}
        return {**figures, "curve": self.curve, "shape": shapes, **columns}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "PilotReport":
        shapes = [
            checked_value(shape, "shape", str) for shape in checked_value(content["shape"], "shape", list)
        ]
        columns = [
            checked_array(content[name], name, kind, (len(shapes),), finite=False).tolist()
            for name, kind in _NUMBERS.items()
        ]
        rows = zip(shapes, *columns, strict=True)
        records: Any = [dict(zip(PilotRecord.__annotations__, row, strict=True)) for row in rows]
        loss = checked_array(content["loss"], "the held-out loss", np.float64, (1,), finite=False).item()
        score = checked_array(
            content.get("score", [-loss]), "the score", np.float64, (1,), finite=False
        ).item()
        curve = checked_array(content["curve"], "the pilot's curve", np.float64, finite=False)
        return cls(loss, curve, records, score)


_NUMBERS = {name: kind for name, kind in PilotRecord.__annotations__.items() if kind is not str}


def kept_fraction(history: Sequence[RoundRecord]) -> float:
    """Kept splits over proposed splits; 0 if none was proposed."""
    return sum(record["kept"] for record in history) / max(sum(record["proposed"] for record in history), 1)


def warn_constant() -> None:
    warnings.warn(
        "No tree did better than a constant on the held-out rows, so this fit learned nothing from X. Check "
        "the columns, y, and any groups or time.",
        ConvergenceWarning,
        stacklevel=3,
    )


def warn_round_limit(n_rounds: int, setting: str) -> None:
    """Say that the pilots asked for more rounds, naming the setting that allows more rounds."""
    warnings.warn(
        f"Training reached its limit of {n_rounds} rounds before the screening rule stopped it, so the "
        f"model may be underfitted. Raise {setting}, or the learning rate.",
        ConvergenceWarning,
        stacklevel=3,
    )
