"""What the shared code asks of a host. XGBoost and LightGBM each implement these."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse

    from screening_plugins.hosts._cluster import Cluster
    from screening_plugins.hosts._forest import Round
    from screening_plugins.hosts._screener import Screener

PROBE_L2 = 2.0**20  # so heavy a penalty favours even splits, which tell the most rows apart


class Access(IntEnum):
    """How much of a round the callback can take over."""

    NONE = 0  # the host's trees must stay as they are
    TREES = 1  # the host computes the gradients, and its trees are screened by their recorded gains
    ROWS = 2  # the callback computes the gradients, and the host only grows trees on them


class Obstacle(NamedTuple):
    """A setting that limits the callback's access."""

    access: Access  # what it leaves
    setting: str
    reason: str
    way_out: str
    spares: str = ""  # "fixed" or "learned", if that kind of rule goes on in spite of it


class Settings(Protocol):
    """A host's parameters at one moment. Two are equal if no parameter differs."""

    @property
    def learning_rate(self) -> float: ...

    @property
    def seed(self) -> int: ...

    @property
    def subsample(self) -> float: ...

    @property
    def depth_and_leaves(self) -> tuple[int, int]:
        """The limits on a tree. One that is not positive is no limit."""

    @property
    def max_delta_step(self) -> float:
        """The largest value of a leaf, before the learning rate; or infinity."""

    @property
    def plain_l2(self) -> float | None:
        """The L2 penalty, if nothing else shapes a leaf's value."""

    def obstacles(self, custom_objective: bool) -> list[Obstacle]: ...


class Data(NamedTuple):
    """What a host still knows about this worker's training rows."""

    labels: np.ndarray  # a row for each target
    weights: np.ndarray | None
    queries: np.ndarray | None  # each row's query, counted from 0
    n_outputs: int
    bin_counts: np.ndarray  # for each feature; at most 1 if it cannot be split


class Sample(NamedTuple):
    """The rows that a run trains on."""

    # For each row, the row that carries its weight: itself, its first copy, or -1 if it is left out.
    owners: np.ndarray | None = None
    subsample: float = 1.0  # the bag, unless the user sets one


class Run(Protocol):
    """The rounds of the user's model.

    Under `Access.ROWS` it can also `append` a pilot's round, `skip_to` that pilot's margins, and `shift` each
    output by a constant in its last round.
    """

    def grow(self) -> Round: ...


class Pilot(Protocol):
    """Rounds on a booster that the user never sees. Under `Access.ROWS` it also has its `rows`."""

    def grow(self) -> Round: ...

    def held_out_loss(self) -> float:
        """Over all workers. Infinity if it is not known before the first round."""


class Engine(Protocol):
    """A user's booster and training set, before the first round."""

    @property
    def settings(self) -> Settings: ...

    @property
    def data(self) -> Data: ...

    @property
    def cluster(self) -> Cluster: ...

    @property
    def custom_objective(self) -> bool: ...

    @property
    def can_replay(self) -> bool:
        """Whether the user's model can take a pilot's trees."""

    def quietly(self) -> AbstractContextManager[object]:
        """Inside this, the host logs nothing."""

    def start_run(self, screener: Screener, sample: Sample) -> Run: ...

    def start_pilot(self, screener: Screener, sample: Sample, held_out: np.ndarray) -> Pilot: ...

    def read_cells(self, rows: np.ndarray, most_cells: int) -> sparse.csr_array | None:
        """These rows' values, or their bins; or None if that takes reading more than `most_cells`."""

    def start_probe(self, n_leaves: int) -> Callable[[np.ndarray], np.ndarray]:
        """A function that grows a round with no limit but `PROBE_L2`, and returns each row's running scores.

        It takes float32 gradients and hessians, together of shape (2, n_outputs, n_rows).
        """
