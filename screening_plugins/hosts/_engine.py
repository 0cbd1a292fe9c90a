"""What the shared code asks of a host. XGBoost and LightGBM each implement these."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from screening_plugins.hosts._cluster import Cluster
from screening_plugins.hosts._forest import Round
from screening_plugins.hosts._screener import Screener
from screening_plugins.hosts._settings import HostSettings
from screening_plugins.screening._params import LearnedScreening, ScreeningParams

PROBE_L2 = 2.0**20  # so heavy a penalty favours even splits, which tell the most rows apart


class WorkerData(NamedTuple):
    """What a host still knows about this worker's training rows."""

    labels: np.ndarray  # a row for each target
    weights: np.ndarray | None
    queries: np.ndarray | None  # each row's query, counted from 0
    n_outputs: int
    bin_counts: np.ndarray  # for each feature; at most 1 if it cannot be split


class Recipe(NamedTuple):
    """How one run or pilot grows."""

    screener: Screener
    # For each row, the row that carries its weight: itself, its first copy, or -1 if it is left out.
    owners: np.ndarray | None = None
    subsample: float = 1.0  # the bag, unless the user sets one
    changes: Mapping[str, Any] = {}  # to parameters of the host that the user has left unset
    weight: float = 1.0  # in the model


class HostRun(Protocol):
    """The rounds of the user's model.

    Under `Access.ROWS` it follows several recipes, of which `member` says whose turn it is. It can then also
    `append` a pilot's round, `skip_to` that pilot's margins, and `shift` each output in its last round.
    """

    def grow(self) -> Round: ...


class HostPilot(Protocol):
    """Rounds on a booster that the user never sees. Under `Access.ROWS` it also has its `rows`."""

    def grow(self) -> Round: ...

    def held_out_loss(self) -> float:
        """Over all workers. Infinity if it is not known before the first round."""

    def held_out_margins(self) -> Any:
        """A copy, as of the last `held_out_loss`, shaped (n_outputs, n_rows). It may be on the GPU."""


class HostEngine(Protocol):
    """A user's booster and training set, before the first round."""

    @property
    def settings(self) -> HostSettings: ...

    @property
    def data(self) -> WorkerData: ...

    @property
    def cluster(self) -> Cluster: ...

    @property
    def custom_objective(self) -> bool: ...

    @property
    def can_replay(self) -> bool:
        """Whether the user's model can take a pilot's trees."""

    def quietly(self) -> AbstractContextManager[object]:
        """Inside this, the host logs nothing."""

    def unset(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Those of these that the host has, and the user has left to it."""

    def start_run(self, recipes: Sequence[Recipe]) -> HostRun: ...

    def start_pilot(self, recipe: Recipe, held_out: np.ndarray) -> HostPilot: ...

    def read_cells(self, rows: np.ndarray, most_cells: int) -> sparse.csr_array | None:
        """These rows' values, or their bins; or None if that takes reading more than `most_cells`."""

    def start_probe(self, n_leaves: int) -> Callable[[np.ndarray], np.ndarray]:
        """A function that grows a round with no limit but `PROBE_L2`, and returns each row's running scores.

        It takes float32 gradients and hessians, together of shape (2, n_outputs, n_rows).
        """


def new_screener(
    params: ScreeningParams | LearnedScreening, engine: HostEngine, threshold: float = 0.0, stride: float = 1
) -> Screener:
    """Only the learned rule reads the data, which on XGBoost 3.2 takes draws from the host's sampler."""
    n_splits = np.maximum(engine.data.bin_counts - 1, 0).sum() if isinstance(params, LearnedScreening) else 0
    return Screener(params, engine.settings, engine.custom_objective, 1 + int(n_splits), threshold, stride)
