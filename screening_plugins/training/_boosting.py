"""The boosting loop. Backends run the rounds; this starts them, keeps their results and stops them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from screening_plugins.engines._protocol import (
    MAX_COUNT,
    MAX_OUTPUTS,
    Batch,
    Dataset,
    Engine,
    Job,
    TreeSettings,
)
from screening_plugins.losses import Loss
from screening_plugins.screening._history import RoundRecord, round_record
from screening_plugins.screening._params import LearnedScreening, ScreeningParams
from screening_plugins.screening._rules import Rule
from screening_plugins.tables._targets import on_host
from screening_plugins.trees._forest import Forest, Trees

_KEEP_EVERY_SPLIT = ScreeningParams(s_w=-math.inf, s_r=-math.inf, standardize=False)


class Fit(NamedTuple):
    """Early stopping cuts the forest back to its best round. The records cover every round that was run."""

    forest: Forest
    history: list[RoundRecord]
    accept_rates: np.ndarray
    losses: np.ndarray  # (n_rounds, n_evaluations)
    cut_short: bool  # the round limit came before the learned rule's own stop


def boost(
    backend: Engine,
    train: Dataset,
    loss: Loss,
    settings: TreeSettings,
    *,
    evaluations: Sequence[Dataset] = (),
    progress: bool | None = None,
) -> Fit:
    """Fit a forest. With `progress=None`, a fit that takes a while shows a bar if there is a terminal."""
    job = _plan(backend, train, loss, settings, evaluations)
    stopper, batches, n_rounds = _EarlyStopper(settings.early_stopping_rounds), [], 0
    stops_itself = isinstance(settings.screening, LearnedScreening)
    bar = tqdm(
        total=None if stops_itself else settings.n_rounds,
        unit=" rounds",
        disable=None if progress is None else not progress,
        delay=0 if progress else 1,
        leave=bool(progress),
    )
    with bar, backend.start(job) as session:
        finished = False
        while n_rounds < settings.n_rounds and not finished:
            batch = session.run(min(settings.n_rounds - n_rounds, stopper.rounds_left))
            batches.append(batch)
            stopper.record(batch.losses)
            n_rounds += len(batch.kept)
            bar.update(len(batch.kept))
            finished = batch.finished or stopper.rounds_left == 0
    trees = Trees.join([batch.trees for batch in batches])
    if settings.early_stopping_rounds is not None:
        trees = trees.head(stopper.best_rounds * loss.n_outputs)
    return Fit(
        Forest(job.bins, job.base_margin, trees, settings.oblivious).without_unused_edges(),
        _history(batches),
        np.concatenate([batch.accept_rate for batch in batches]),
        np.concatenate([batch.losses for batch in batches]),
        stops_itself and not finished,
    )


def _plan(
    backend: Engine,
    train: Dataset,
    loss: Loss,
    settings: TreeSettings,
    evaluations: Sequence[Dataset],
) -> Job:
    if loss.n_outputs > MAX_OUTPUTS:
        raise ValueError(
            f"y has {loss.n_outputs:,} classes, and the limit is {MAX_OUTPUTS:,}: each takes a tree a round. "
            "If y is a quantity, use a regressor."
        )
    if len(train.y) > MAX_COUNT:
        raise ValueError(f"X has {len(train.y):,} rows, and the limit is {MAX_COUNT:,}.")
    if settings.early_stopping_rounds is not None and not evaluations:
        raise ValueError("early_stopping_rounds needs an evaluation set: pass eval_set=[(X, y)] to fit.")
    train = _without_weightless_rows(train)
    bins = backend.find_bins(train.table, settings.max_bins)
    rule = Rule.start(
        settings.screening or _KEEP_EVERY_SPLIT,
        bins.n_candidates,
        max_leaves=2**settings.max_depth,
        l2=settings.l2,
        oblivious=settings.oblivious,
    )
    base_margin = backend.find_base_margin(train, loss)
    return Job(train, evaluations, bins, base_margin, loss, rule, settings)


def _without_weightless_rows(data: Dataset) -> Dataset:
    if data.weights is None or data.weights.all():
        return data
    rows = np.flatnonzero(on_host(data.weights > 0, "sample_weight"))
    offsets = None if data.offsets is None else data.offsets.take(rows, axis=1)
    return Dataset(data.table.take(rows), data.y[rows], data.weights[rows], offsets)


def _history(batches: Sequence[Batch]) -> list[RoundRecord]:
    rounds = (
        figures
        for batch in batches
        for figures in zip(batch.proposed, batch.kept, batch.threshold, batch.width, strict=True)
    )
    return [round_record(index, *figures) for index, figures in enumerate(rounds)]


class _EarlyStopper:
    """Allows only the rounds that are sure to be needed, so that the size of batches changes nothing."""

    def __init__(self, patience: int | None) -> None:
        self.patience, self.best_loss = patience, math.inf
        self.n_rounds = self.best_rounds = 0

    @property
    def rounds_left(self) -> int:
        return MAX_COUNT if self.patience is None else self.best_rounds + self.patience - self.n_rounds

    def record(self, losses: np.ndarray) -> None:
        if self.patience is None:
            return
        for loss in losses[:, -1]:
            self.n_rounds += 1
            if loss < self.best_loss:
                self.best_loss, self.best_rounds = loss, self.n_rounds
