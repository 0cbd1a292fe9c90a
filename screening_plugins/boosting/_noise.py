"""A small forest for the size of a model's errors, fitted to its held-out residuals."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.boosting._boosting import make_job, run_job
from screening_plugins.boosting._pilots import run_pilots
from screening_plugins.boosting.engines._protocol import Engine, Job, TreeSettings
from screening_plugins.data import Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import FEWEST_UNITS, draw_folds
from screening_plugins.data._units import Units
from screening_plugins.losses import Gamma
from screening_plugins.selection._paired import paired_gain
from screening_plugins.trees._forest import Forest

LOSS = Gamma(bounded=True)
SETTINGS = TreeSettings(
    learning_rate=0.25, max_depth=3, max_bins=128, min_samples_leaf=20, category_penalty=1.5
)
THRESHOLD, MOST_ROUNDS = 0.2, 60
FEWEST_ROWS = 100
TRUST_UNDER_TIME = 0.5  # of the log sizes, as drift adds to the errors of quiet rows too
STANDARD_ERRORS = 2.0  # by which the forest must beat a constant size
ENOUGH = 2500  # the effective sample size of the held-out rows
# An error counts as at least this share of the mean error, and as at most this quantile of the errors.
SMALLEST_ERROR, LARGEST_ERROR = 0.02, 0.99


class Noise(NamedTuple):
    forest: Forest | None  # its margin is the log of the error's relative size; None if that is constant
    rows: np.ndarray  # the rows that were held out from it
    log_sizes: np.ndarray  # for those rows, from forests that had not seen them


def fit_noise(
    engine: Engine,
    table: Table,
    errors: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray | None,
    windows: np.ndarray | None,
    deadline: float,
) -> Noise:
    """`errors` are absolute, and `weights` have a mean of 1.

    `codes` are the rows' units. Rows in order of time come with `windows`, each of which is held out in turn.
    """
    constant = Noise(None, np.arange(len(errors)), np.zeros(len(errors)))
    errors = np.minimum(errors, np.quantile(errors, LARGEST_ERROR))
    has_few_groups = windows is None and codes is not None and len(np.unique(codes)) < FEWEST_UNITS
    if len(errors) < FEWEST_ROWS or not errors.any() or has_few_groups or time.monotonic() >= deadline:
        return constant
    units, enough = (Units(groups=codes), ENOUGH) if windows is None else (Units(groups=windows), np.inf)
    data = Dataset(table, errors / np.average(errors, weights=weights) + SMALLEST_ERROR, weights)
    folds = draw_folds(units, data.y, weights, enough=enough)
    bins = engine.find_bins(table, SETTINGS.max_bins)

    def job_for(train: Dataset, *held_out: Dataset) -> Job:
        return make_job(engine, train, bins, LOSS, SETTINGS, THRESHOLD, held_out)

    jobs = [job_for(data.take(fold.train), data.take(fold.held_out)) for fold in folds]
    n_rounds, (log_sizes,) = run_pilots(engine, jobs, folds, MOST_ROUNDS, deadline)
    if not n_rounds:
        return constant
    # No longer than the pilots, whose held-out rows must stand for this forest's.
    forest = run_job(engine, job_for(data), n_rounds, progress_bar(False)).forest.without_unused_edges()
    rows = np.concatenate([fold.held_out for fold in folds])
    is_real = _beats_chance(log_sizes, data.y[rows], weights[rows], units.take(rows).codes)
    trust = 1.0 if windows is None else TRUST_UNDER_TIME
    forest = replace(forest, base_margin=trust * forest.base_margin, trees=forest.trees.scaled(trust))
    return Noise(forest, rows, trust * log_sizes) if is_real else constant


def _beats_chance(
    log_sizes: np.ndarray, errors: np.ndarray, weights: np.ndarray, codes: np.ndarray | None
) -> bool:
    """A forest that suits a few held-out units by luck would make their errors look small."""
    constant = np.full(len(errors), np.log(np.average(errors, weights=weights)))
    gains = LOSS.values(constant[None], errors) - LOSS.values(log_sizes[None], errors)
    return paired_gain(gains, weights, codes).exceeds(STANDARD_ERRORS)
