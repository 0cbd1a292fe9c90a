"""The race's pilots, on an engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.boosting._boosting import Fit, collect
from screening_plugins.boosting.engines._protocol import Batch, Engine, Job, Session
from screening_plugins.data import Table
from screening_plugins.data._splits import Fold
from screening_plugins.selection._defaults import Candidate
from screening_plugins.selection._racing import Race
from screening_plugins.selection._trial import Trial
from screening_plugins.trees._forest import Forest, Trees


class EnginePilot:
    """It keeps its trees, from which the blend and the pruning are chosen."""

    def __init__(self, engine: Engine, job: Job, session: Session) -> None:
        self._engine, self._job, self._batches = engine, job, list[Batch]()
        self._session: Session | None = session
        self._trees: Trees | None = None
        self._held_out = held_out = job.evaluations[0].on_host()
        # The margins that were last asked for, and how many batches they hold.
        self._margins, self._n_added = held_out.start_margins(job.base_margin), 0
        self.initial_loss = job.loss.mean(self._margins, held_out.y, held_out.weights)

    def run(self, n_rounds: int) -> np.ndarray:
        assert self._session is not None
        self._batches.append(self._session.run(n_rounds))
        return self._batches[-1].losses[:, 0]

    def margins(self) -> np.ndarray:
        if self._batches and self._batches[-1].margins:
            return self._batches[-1].margins[0]
        for batch in self._batches[self._n_added :]:
            forest = Forest(
                self._job.bins, 0 * self._job.base_margin, batch.trees, self._job.settings.oblivious
            )
            self._margins = self._margins + self._engine.predict(forest, self._table)
        self._n_added = len(self._batches)
        return self._margins

    def predict(self, forest: Forest) -> np.ndarray:
        """The held-out rows' margins, offsets included."""
        return self._held_out.with_offsets(self._engine.predict(forest, self._table))

    def forest(self, n_rounds: int) -> Forest:
        job = self._job
        if self._trees is None or len(self._trees) < n_rounds * len(job.base_margin):
            self._trees = Trees.join([batch.trees for batch in self._batches])
        trees = self._trees.head(n_rounds * len(job.base_margin))
        return Forest(job.bins, job.base_margin, trees, job.settings.oblivious)

    def fit(self, n_rounds: int) -> Fit:
        return collect(self._job, self._batches).head(n_rounds)

    @cached_property
    def _table(self) -> Table:
        return self._held_out.own_table()


@contextmanager
def open_pilot(engine: Engine, job: Job) -> Iterator[EnginePilot]:
    """The job's one evaluation set holds the held-out rows."""
    with engine.start(job) as session:
        pilot = EnginePilot(engine, job, session)
        yield pilot
    pilot._session = None


def run_pilots(
    engine: Engine, jobs: Sequence[Job], folds: Sequence[Fold], max_rounds: int, deadline: float
) -> tuple[int, np.ndarray]:
    """With a job for each fold: the best number of rounds, and the held-out margins after those."""
    job_of = dict(zip(map(id, folds), jobs, strict=True))
    (trial,) = Race(
        start_pilot=lambda _, fold: open_pilot(engine, job_of[id(fold)]),
        folds=folds,
        learning_rate=jobs[0].settings.learning_rate,
        max_rounds=max_rounds,
        bar=progress_bar(False),
        deadline=deadline,
    ).run([Candidate(0.0)])
    return trial.best_rounds, best_margins(trial)


def best_margins(trial: Trial[EnginePilot]) -> np.ndarray:
    """Of all folds' held-out rows, at the best round."""
    return np.hstack([pilot.predict(pilot.forest(trial.best_rounds)) for pilot in trial.pilots])
