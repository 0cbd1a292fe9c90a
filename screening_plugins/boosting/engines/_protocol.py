"""What an engine does: it grows and screens trees at a given threshold, and never decides to stop."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from screening_plugins.data._bins import MAX_BINS, Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._table import Table
from screening_plugins.features._protocol import Column
from screening_plugins.losses import Loss
from screening_plugins.native._trainer import Peers
from screening_plugins.screening._rules import ScreeningRule
from screening_plugins.trees._forest import NO_SET, NODE_DTYPES, Forest, Trees

MAX_DEPTH, MAX_OBLIVIOUS_DEPTH = 24, 12  # an oblivious tree has every one of its 2^depth leaves
MAX_OUTPUTS = 1000
MAX_COUNT = 2**31 - 1
GRADIENT_BITS = 26
MAX_GRADIENT = 1e75  # a gain multiplies three sums, and must stay finite
MIN_EXPONENT = -300  # derivatives are scaled as if the largest were at least 2 to this power
PARENT_MARGIN = 1 + 2.0**-44  # a split must beat its parent by more than rounding can


@dataclass(frozen=True, kw_only=True)
class TreeSettings:
    """How trees are grown. docs/screening.md explains the search that these steer."""

    learning_rate: float = 0.1
    max_depth: int = 6
    oblivious: bool = False
    max_bins: int = MAX_BINS
    min_samples_leaf: int = 1
    min_hessian: float = 1e-3
    l2: float = 1.0
    subsample: float = 1.0
    colsample_bytree: float = 1.0
    colsample_bynode: float = 1.0  # of the tree's columns; an oblivious level counts as one node
    # About how many of a numeric feature's thresholds a node tries, from a random start. 0 is all.
    n_thresholds: int = 0
    max_onehot: int = 4  # features of at most this many levels are split one against the rest
    min_category_rows: int = 5  # a level with fewer rows in a node goes with the missing values
    category_smoothing: float = 10.0  # the hessian that pulls a level towards its node, for sorting
    category_penalty: float = 0.5  # taken off the gain for each level past two, in units of noise gain
    seed: int = 0
    monotone: tuple[int, ...] = ()  # -1, 0 or 1 for each of the first features; the others are free
    # The features of a branch lie within one of these groups. Those in none form one more group.
    interactions: tuple[tuple[int, ...], ...] = ()

    def __post_init__(self) -> None:
        self._check_whole("max_depth", 1, MAX_OBLIVIOUS_DEPTH if self.oblivious else MAX_DEPTH)
        self._check_whole("max_bins", 2, MAX_BINS)
        self._check_whole("max_onehot", 0, MAX_BINS)
        self._check_whole("n_thresholds", 0, MAX_BINS)
        self._check_whole("seed", 0, 2**32 - 1)
        for name in ("min_samples_leaf", "min_category_rows"):
            self._check_whole(name, 1, MAX_COUNT)
        for name in ("subsample", "colsample_bytree", "colsample_bynode"):
            self._check_real(name, 1, positive=True)
        for name in ("min_hessian", "l2", "category_smoothing", "category_penalty"):
            self._check_real(name, MAX_GRADIENT)
        self._check_real("learning_rate", MAX_GRADIENT, positive=True)
        if not set(self.monotone) <= {-1, 0, 1}:
            raise ValueError(f"A monotone constraint must be -1, 0 or 1, got {self.monotone!r}.")

    def _check_whole(self, name: str, low: int, high: int) -> None:
        value = getattr(self, name)
        if not isinstance(value, Integral) or not low <= int(value) <= high:
            raise ValueError(f"{name} must be a whole number from {low} to {high}, got {value!r}.")
        object.__setattr__(self, name, int(value))

    def _check_real(self, name: str, high: float, *, positive: bool = False) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not 0 <= float(value) <= high or (positive and value == 0):
            bounds = f"{'(' if positive else '['}0, {high}]"
            raise ValueError(f"{name} must be a number in {bounds}, got {value!r}.")
        object.__setattr__(self, name, float(value))

    def count_columns(self, n_features: int) -> tuple[int, int]:
        """How many features a tree may use, and how many of those a node tries."""
        per_tree = max(math.floor(n_features * self.colsample_bytree + 0.5), 1)
        return per_tree, max(math.floor(per_tree * self.colsample_bynode + 0.5), 1)

    def directions(self, bins: Bins) -> np.ndarray | None:
        """`monotone` as int8 for every feature, or None if all are free."""
        if not any(self.monotone):
            return None
        directions = np.zeros(len(bins), np.int8)
        directions[: len(self.monotone)] = self.monotone
        if directions[bins.categorical].any():
            raise ValueError("A categorical feature has no order, so it cannot have a monotone constraint.")
        return directions

    def groups(self, n_features: int) -> np.ndarray | None:
        """`interactions` as Booleans of shape (n_groups, n_features), or None if there are none."""
        if not self.interactions:
            return None
        members = np.zeros((len(self.interactions) + 1, n_features), bool)
        for row, group in zip(members, self.interactions, strict=False):
            row[list(group)] = True
        members[-1] = ~members.any(axis=0)
        return members


class Job(NamedTuple):
    """One fit. Every training row has positive weight. A loss whose `code` is None runs in NumPy."""

    train: Dataset
    evaluations: Sequence[Dataset]
    bins: Bins
    base_margin: np.ndarray
    loss: Loss
    rule: ScreeningRule
    settings: TreeSettings
    first_round: int = 0  # a warm start goes on drawing bags and columns from where the last fit ended
    columns: Sequence[Column] = ()  # the last of the features, for an engine that has more rows than `train`
    peers: Peers | None = None  # on a worker of such an engine

    @property
    def n_rows(self) -> int:
        return len(self.train.y) if self.peers is None else self.peers.n_rows

    @property
    def gradient_bits(self) -> int:
        """Rounded derivatives are at most 2 to this power, which keeps every sum exact in float64 too."""
        return min(GRADIENT_BITS, 53 - self.n_rows.bit_length())


class Batch(NamedTuple):
    """Some consecutive rounds. The arrays have a row for each."""

    trees: Trees  # screened and pruned; round by round, and within a round output by output
    proposed: np.ndarray  # splits grown, over all outputs
    kept: np.ndarray
    accept_rate: np.ndarray  # passing candidates of the round's roots / their allowed candidates, or 0
    losses: np.ndarray  # (n_rounds, n_evaluations): `Loss.mean` after the round
    margins: Sequence[np.ndarray] = ()  # of each evaluation set, if the host has them; until the next batch


class Session(Protocol):
    def run(self, n_rounds: int) -> Batch:
        """Run the next 1 to `n_rounds` rounds: as many as suit, but return often enough to show progress.

        Raises `divergence_error()` if a derivative is NaN or beyond MAX_GRADIENT.
        """


class Engine(Protocol):
    """boosting/engines/_numpy.py is the specification of these methods."""

    runs_ahead: bool  # whether sessions go on between calls, so that one thread keeps several of them busy

    def prepare(self, table: Table, loss: Loss) -> None:
        """A fit is about to start. What it will need may be made ready meanwhile."""

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Run jobs that use this engine and share no other state, side by side if that pays."""

    def find_bins(self, table: Table, max_bins: int) -> Bins: ...

    def find_base_margin(self, train: Dataset, loss: Loss) -> np.ndarray: ...

    def start(self, job: Job) -> AbstractContextManager[Session]:
        """Hold all that the fit needs, until the context ends.

        An engine serves one fit. Its sessions often share a table and bins, and may be open together.
        """

    def evaluate(self, forest: Forest, data: Dataset, loss: Loss) -> np.ndarray:
        """`Loss.mean` after each of the forest's rounds."""

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        """Host float64 margins, (n_outputs, n_rows): the base margin, plus each tree in turn."""


def find_base_margin(train: Dataset, loss: Loss) -> np.ndarray:
    return loss.base_score(train.y, train.weights, train.offsets)


def as_trees(nodes: np.ndarray, offsets: np.ndarray) -> Trees:
    """From a record for each node, with a flag and a set of bins in place of `category_set`."""
    arrays = {name: nodes[name].copy() for name in NODE_DTYPES if name != "category_set"}
    has_set = nodes["categorical"].copy()
    category_set = np.where(has_set, np.cumsum(has_set, dtype=np.int32) - 1, NO_SET)
    return Trees(offsets=offsets, category_set=category_set, category_sets=nodes["set"][has_set], **arrays)


def divergence_error() -> ValueError:
    return ValueError(
        f"A gradient or hessian is NaN, infinite or beyond {MAX_GRADIENT}. Rescale y or the weights, lower "
        "the learning rate, or check the custom objective."
    )
