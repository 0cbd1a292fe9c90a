"""The boosting loop. An engine runs the rounds; this starts them and keeps their results."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from screening_plugins.boosting.engines._protocol import MAX_COUNT, Batch, Engine, Job, TreeSettings
from screening_plugins.data._bins import Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.features._protocol import Column
from screening_plugins.losses import Loss
from screening_plugins.screening._params import ScreeningParams
from screening_plugins.screening._rules import ScreeningRule
from screening_plugins.selection._report import PilotReport, RoundRecord, round_record
from screening_plugins.trees._blending import blend_forests, interleaved
from screening_plugins.trees._forest import Forest, Trees
from screening_plugins.trees._pruning import pruned

_KEEP_EVERY_SPLIT = ScreeningParams(s_w=-math.inf, s_r=-math.inf, standardize=False)

Screening = ScreeningParams | float | None  # a fixed rule, a threshold for Welch's score, or no screening


class HeldOut(NamedTuple):
    """Rows, and the margins (offsets included) that a model which had not seen them gave them."""

    data: Dataset
    margins: np.ndarray


class Fit(NamedTuple):
    """Early stopping cuts the forest back to its best round. The records cover every round that was run."""

    forest: Forest
    history: list[RoundRecord]
    accept_rates: np.ndarray
    losses: np.ndarray  # (n_rounds, n_evaluations)
    pilot: PilotReport = PilotReport()
    held_out: Sequence[HeldOut] = ()  # one for each fold
    cut_short: bool = False  # the pilots asked for more rounds than were allowed
    columns: Sequence[Column] = ()  # the last of the forest's features

    def head(self, n_rounds: int) -> "Fit":
        records = {name: getattr(self, name)[:n_rounds] for name in ("history", "accept_rates", "losses")}
        return self._replace(forest=self.forest.head(min(n_rounds, self.forest.n_rounds)), **records)


def make_job(
    engine: Engine,
    train: Dataset,
    bins: Bins,
    loss: Loss,
    settings: TreeSettings,
    screening: Screening,
    evaluations: Sequence[Dataset] = (),
    *,
    safe_steps: bool = True,
) -> Job:
    max_step, oblivious = loss.max_step if safe_steps else math.inf, settings.oblivious
    if screening is None or isinstance(screening, ScreeningParams):
        rule = ScreeningRule.fixed(screening or _KEEP_EVERY_SPLIT, oblivious=oblivious, max_step=max_step)
    else:
        rule = ScreeningRule.welch(
            screening, bins.n_candidates, l2=settings.l2, max_step=max_step, oblivious=oblivious
        )
    return Job(train, evaluations, bins, engine.find_base_margin(train, loss), loss, rule, settings)


def run_job(
    engine: Engine,
    job: Job,
    n_rounds: int,
    bar: tqdm,
    *,
    early_stopping_rounds: int | None = None,
    deadline: float = math.inf,
) -> Fit:
    """Past the deadline, which is on the clock of time.monotonic, the fit ends with fewer rounds."""
    stopper, batches = EarlyStopper(early_stopping_rounds), []
    with engine.start(job) as session:
        while (allowed := min(n_rounds - stopper.n_rounds, stopper.rounds_left)) > 0:
            batches.append(session.run(allowed))
            stopper.record(batches[-1].losses)
            bar.update(len(batches[-1].kept))
            if time.monotonic() >= deadline:
                break
    return stopper.cut(collect(job, batches))


def collect(job: Job, batches: Sequence[Batch]) -> Fit:
    trees = Trees.join([batch.trees for batch in batches])
    counts = (pair for batch in batches for pair in zip(batch.proposed, batch.kept, strict=True))
    return Fit(
        Forest(job.bins, job.base_margin, trees, job.settings.oblivious),
        [round_record(index, *pair, job.rule.threshold, job.rule.width) for index, pair in enumerate(counts)],
        np.concatenate([batch.accept_rate for batch in batches]),
        np.concatenate([batch.losses for batch in batches]),
    )


def blend(fits: Sequence[Fit], weights: np.ndarray) -> Fit:
    forests = [fit.forest for fit in fits]
    order, records = interleaved(forests), [record for fit in fits for record in fit.history]
    history = [records[origin] | {"round": index} for index, origin in enumerate(order.tolist())]
    accept_rates = np.concatenate([fit.accept_rates for fit in fits])[order]
    return Fit(blend_forests(forests, weights), history, accept_rates, np.zeros((len(order), 0)))


def prune(fit: Fit, share: float, scales: np.ndarray) -> Fit:
    if share == 1 and scales.all():
        return fit
    (forest,) = pruned(fit.forest, [share])
    trees = forest.trees.scaled(np.tile(scales, forest.n_rounds))
    kept = (np.diff(trees.offsets) // 2).reshape(-1, forest.n_outputs).sum(axis=1).tolist()
    history = [record | {"kept": count} for record, count in zip(fit.history, kept, strict=True)]
    return fit._replace(forest=replace(forest, trees=trees), history=history)


class EarlyStopper:
    """The user's `early_stopping_rounds`, which watches the last evaluation set."""

    def __init__(self, patience: int | None) -> None:
        self.patience, self.best_loss = patience, math.inf
        self.n_rounds = self.best_rounds = 0

    @property
    def rounds_left(self) -> int:
        """Only the rounds that are sure to be needed, so that the size of batches changes nothing."""
        return MAX_COUNT if self.patience is None else self.best_rounds + self.patience - self.n_rounds

    def record(self, losses: np.ndarray) -> None:
        for by_set in losses:
            if self.rounds_left == 0:
                return
            self.n_rounds += 1
            if self.patience is None or by_set[-1] < self.best_loss:
                self.best_loss, self.best_rounds = by_set[-1] if self.patience else math.inf, self.n_rounds

    def cut(self, fit: Fit) -> Fit:
        if self.patience is None:
            return fit
        return fit.head(self.n_rounds)._replace(forest=fit.forest.head(self.best_rounds))
