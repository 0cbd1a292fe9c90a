"""The policy's pilots, on an engine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from itertools import product

import numpy as np

from screening_plugins.engines._protocol import Batch, Dataset, Engine, Job, Session
from screening_plugins.losses import Loss
from screening_plugins.screening._policy import Candidate
from screening_plugins.tables._folds import Fold
from screening_plugins.training._boosting import Fit, collect
from screening_plugins.training._rows import with_host_arrays
from screening_plugins.trees._forest import Forest, Trees


class EnginePilot:
    """It keeps its trees, from which the blend and the pruning are chosen."""

    def __init__(self, job: Job, session: Session) -> None:
        self.job, self.batches = job, list[Batch]()
        self.session: Session | None = session
        held_out = with_host_arrays(job.evaluations[0])
        self.initial_loss = job.loss.mean(
            held_out.start_margins(job.base_margin), held_out.y, held_out.weights
        )

    def run(self, n_rounds: int) -> np.ndarray:
        assert self.session is not None
        self.batches.append(self.session.run(n_rounds))
        return self.batches[-1].losses[:, 0]

    def forest(self, n_rounds: int) -> Forest:
        trees = Trees.join([batch.trees for batch in self.batches]).head(n_rounds * len(self.job.base_margin))
        return Forest(self.job.bins, self.job.base_margin, trees, self.job.settings.oblivious)

    def fit(self, n_rounds: int) -> Fit:
        return collect(self.job, self.batches).head(n_rounds)


StartPilot = Callable[[Candidate, Fold], AbstractContextManager[EnginePilot]]


@contextmanager
def started_early(
    start: StartPilot, candidates: Sequence[Candidate], folds: Sequence[Fold]
) -> Iterator[StartPilot]:
    """Start these candidates' pilots now, and hand each over when its turn comes. No result changes."""
    waiting: dict[tuple[Candidate, int], tuple[ExitStack, EnginePilot]] = {}

    @contextmanager
    def take_over(candidate: Candidate, fold: Fold) -> Iterator[EnginePilot]:
        own, pilot = waiting.pop((candidate, id(fold)), (ExitStack(), None))
        with own:
            yield pilot or own.enter_context(start(candidate, fold))

    with ExitStack() as stack:
        for candidate, fold in product(candidates, folds):
            own = stack.enter_context(ExitStack())
            waiting[candidate, id(fold)] = own, own.enter_context(start(candidate, fold))
        yield take_over


class HeldOutRows:
    """The held-out rows of all folds, end to end. Each fold's are predicted by its own pilots."""

    def __init__(self, engine: Engine, folds: Sequence[Dataset], loss: Loss) -> None:
        self.engine, self.folds, self.loss = engine, folds, loss
        self.tables = [data.own_table() for data in folds]
        self.hosts = [with_host_arrays(data) for data in folds]

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.cumsum([len(data.y) for data in self.hosts])[:-1]

    def margins(self, forests: Sequence[Forest]) -> np.ndarray:
        """From a forest for each fold, offsets included."""
        return np.hstack(
            [
                self.engine.predict(forest, table) + (0 if data.offsets is None else data.offsets)
                for forest, table, data in zip(forests, self.tables, self.folds, strict=True)
            ]
        )

    def by_fold(self, margins: np.ndarray) -> list[np.ndarray]:
        return [np.ascontiguousarray(part) for part in np.split(margins, self._bounds, axis=1)]

    def mean_loss(self, margins: np.ndarray) -> float:
        return self._pooled(self.loss.mean, margins)

    def left_to_gain(self, margins: np.ndarray) -> float:
        return self._pooled(self.loss.left_to_gain, margins)

    def _pooled(self, measure: Callable[..., float], margins: np.ndarray) -> float:
        parts = zip(self.by_fold(margins), self.hosts, strict=True)
        weights = [len(data.y) if data.weights is None else data.weights.sum() for data in self.hosts]
        return float(
            np.average([measure(part, data.y, data.weights) for part, data in parts], weights=weights)
        )
