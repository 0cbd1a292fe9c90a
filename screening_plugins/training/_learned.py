"""A fit under `LearnedScreening`: the policy's pilots on an engine, and then the refit."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from screening_plugins.common._progress import progress_bar
from screening_plugins.engines._protocol import Batch, Dataset, Engine, Job, Session
from screening_plugins.losses import Loss
from screening_plugins.screening._history import PilotReport
from screening_plugins.screening._policy import Candidate, Policy
from screening_plugins.tables._folds import Fold, draw_folds
from screening_plugins.tables._units import Units
from screening_plugins.training._boosting import EarlyStopper, Fit, HeldOut, collect, make_job, run_job
from screening_plugins.training._defaults import Menu
from screening_plugins.training._rows import with_host_arrays

SEARCH_TIME = 15.0


class EnginePilot:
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


@dataclass(frozen=True, kw_only=True)
class LearnedFit:
    """`train` and `units` come from `counted_rows`."""

    engine: Engine
    train: Dataset
    units: Units
    loss: Loss
    classes: bool
    menu: Menu
    max_rounds: int
    validation: Dataset | None = None  # the user's own held-out rows, which take the place of folds
    deadline: float = math.inf  # on the clock of time.monotonic
    progress: bool | None = None

    def run(self, evaluations: Sequence[Dataset] = (), early_stopping_rounds: int | None = None) -> Fit:
        """The evaluation sets see only the final model's rounds."""
        settings = self.menu.shapes[self.menu.candidates[0].shape]
        bins = self.engine.find_bins(self.train.table, settings.max_bins)
        host = with_host_arrays(self.train)
        if self.validation is None:
            folds = draw_folds(self.units, host.y, host.weights, classes=self.classes, seed=settings.seed)
        else:
            folds = [Fold(np.zeros(0, int), np.zeros(0, int), 1.0, 1.0, needs_refit=False)]

        def job_for(candidate: Candidate, train: Dataset, *held_out: Dataset) -> Job:
            shape = replace(self.menu.shapes[candidate.shape], subsample=candidate.subsample)
            return make_job(self.engine, train, bins, self.loss, shape, candidate.threshold, held_out)

        @contextmanager
        def start_pilot(candidate: Candidate, fold: Fold) -> Iterator[EnginePilot]:
            if self.validation is None:
                job = job_for(candidate, self.train.take(fold.train), self.train.take(fold.held_out))
            else:
                job = job_for(candidate, self.train, self.validation)
            with self.engine.start(job) as session:
                pilot = EnginePilot(job, session)
                yield pilot
            pilot.session = None

        with progress_bar(self.progress) as bar:
            policy = Policy(
                start_pilot=start_pilot,
                folds=folds,
                learning_rate=settings.learning_rate,
                max_rounds=self.max_rounds,
                bar=bar,
                search_time=SEARCH_TIME,
                deadline=self.deadline,
            )
            trials = policy.race(self.menu.candidates)
            best = trials[0]
            n_rounds = min(best.refit_rounds, self.max_rounds)
            pilots = [collect(pilot.job, pilot.batches).head(best.best_rounds) for pilot in best.pilots]
            bar.set_description("refit", refresh=False)
            fit = None
            if not best.best_rounds or folds[0].needs_refit:
                fit = run_job(
                    self.engine, job_for(best.candidate, self.train), n_rounds, bar, deadline=self.deadline
                )
            if fit is None or (fit.forest.n_rounds < min(n_rounds, best.best_rounds)):
                fit = pilots[0]

        held_out, codes = [], self.units.codes if self.validation is None else None
        for fold, pilot, grown in zip(folds, best.pilots, pilots, strict=True):
            data = pilot.job.evaluations[0]
            margins = self.engine.predict(grown.forest, data.own_table()) + (
                0 if data.offsets is None else data.offsets
            )
            held_out.append(HeldOut(data, margins, None if codes is None else codes[fold.held_out]))
        forest = fit.forest.without_unused_edges()
        losses = [self.engine.evaluate(forest, data, self.loss) for data in evaluations]
        fit = fit._replace(
            forest=forest,
            losses=np.reshape(losses, (len(evaluations), forest.n_rounds)).T,
            pilot=PilotReport.of(trials, [forest.n_rounds], [1.0], best.loss),
            held_out=held_out,
        )
        stopper = EarlyStopper(early_stopping_rounds)
        stopper.record(fit.losses)
        is_capped = max(best.refit_rounds, best.best_rounds + 1) > self.max_rounds
        return stopper.cut(fit)._replace(cut_short=is_capped and stopper.rounds_left > 0)
