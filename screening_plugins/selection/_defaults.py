"""The one table of defaults: a row for the trainer, and one for the hosts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

PILOT_RATE = 0.3  # pilots take longer steps than the model, up to about this learning rate


class Candidate(NamedTuple):
    """One set of settings that pilots try."""

    threshold: float
    subsample: float = 1.0
    shape: str = ""  # the name of its other settings
    derived: bool = False  # whether its trees may split on derived columns


class Shape(NamedTuple):
    threshold: float
    settings: Mapping[str, Any]  # how it differs from the backend's own, where the user has not spoken
    is_bagged: bool = True


class Defaults(NamedTuple):
    shapes: Mapping[str, Shape]  # the likeliest to win comes first
    enough: float  # folds are added until they hold out this effective sample size
    large_table: int  # rows
    bag: float
    large_bag: float
    large_threshold: float  # the highest on a large table, whose trees fit little noise
    most_folds: int
    most_stride: int
    stride_power: float  # of the stride, by which the model's rounds grow: long steps overfit sooner

    def candidate(self, shape: str, n_leaves: int, n_rows: int, subsample: float | None = None) -> Candidate:
        """`n_leaves` is the most that a tree can have, and `subsample` the user's."""
        threshold, bag = self.shapes[shape].threshold, self.bag
        if n_rows > self.large_table:
            threshold, bag = min(threshold, self.large_threshold), self.large_bag
        bag = bag if self.shapes[shape].is_bagged else 1.0
        size = min(max(n_leaves, 8) / 32, 1)  # small trees fit little noise
        return Candidate(threshold * size**1.5, subsample or bag, shape)

    def stride(self, learning_rate: float) -> int:
        """How many of the model's rounds one of a pilot's stands for.

        The best number of rounds times the learning rate hardly depends on the rate.
        """
        return min(max(round(PILOT_RATE / max(learning_rate, 1e-9) - 0.25), 1), self.most_stride)


TRAINER = Defaults(
    shapes={
        "deep": Shape(0.4, {"colsample_bynode": 0.3}),
        "random": Shape(0.12, {"n_thresholds": 1}),
        "oblivious": Shape(0.12, {"oblivious": True, "max_depth": 6, "n_thresholds": 4}),
        "shallow": Shape(0.4, {"max_depth": 3, "colsample_bynode": 1.0}),
    },
    enough=1000,
    large_table=40_000,
    bag=0.7,
    large_bag=0.7,
    large_threshold=0.12,
    most_folds=4,
    most_stride=2,
    stride_power=1.2,
)
HOSTS = Defaults(
    shapes={
        "screened": Shape(0.15, {}),
        "random": Shape(0.04, {"extra_trees": True}, is_bagged=False),  # LightGBM's
        "sampled": Shape(0.04, {"colsample_bynode": 0.25}),  # XGBoost's
    },
    enough=300,
    large_table=50_000,
    bag=0.7,
    large_bag=1.0,
    large_threshold=0.12,
    most_folds=5,
    most_stride=5,
    stride_power=1.4,
)
