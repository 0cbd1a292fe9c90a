"""The policy, on pilots whose held-out losses are given in advance."""

import time
from contextlib import nullcontext

import numpy as np
import pytest

from screening_plugins.common._progress import progress_bar
from screening_plugins.screening._policy import NOTHING_PASSES, Candidate, Policy
from screening_plugins.tables._folds import Fold

ROUNDS = np.arange(1, 2001)


class Scripted:
    initial_loss = 1.0

    def __init__(self, curve, batch):
        self.curve, self.batch, self.n_run = curve, batch, 0

    def run(self, n_rounds):
        losses = self.curve[self.n_run :][: min(n_rounds, self.batch)]
        self.n_run += len(losses)
        return losses


def valley(at, depth):
    return 1 - depth * ROUNDS / at * np.exp(1 - ROUNDS / at)


def race(curve_of, candidates=None, *, weights=(1.0,), batch=1000, needs_refit=True, **options):
    """`curve_of` takes a candidate and a fold's weight. The patience is 40 rounds."""
    folds = [Fold(np.arange(4), np.array([4]), weight, 0.8, needs_refit) for weight in weights]
    return Policy(
        start_pilot=lambda candidate, fold: nullcontext(Scripted(curve_of(candidate, fold.weight), batch)),
        folds=folds,
        bar=progress_bar(False),
        **{"learning_rate": 0.1, "max_rounds": 2000} | options,
    ).race(candidates or [Candidate(0.4)])


@pytest.mark.parametrize("batch", [1, 7, 1000])
def test_it_stops_a_patience_after_the_best_round_whatever_the_batches(batch):
    (trial,) = race(lambda *_: valley(100, 0.5), batch=batch)
    assert (trial.best_rounds, trial.pilots[0].n_run, trial.refit_rounds) == (100, 140, 120)
    assert trial.loss == pytest.approx(0.5)


def test_a_pilot_that_saw_nearly_all_rows_keeps_its_round_count():
    assert race(lambda *_: valley(100, 0.5), needs_refit=False)[0].refit_rounds == 100


def test_folds_are_pooled_by_their_weight():
    (trial,) = race(lambda _, weight: valley(30 * weight, 0.5), weights=(1.0, 3.0), batch=9)
    pooled = (valley(30, 0.5) + 3 * valley(90, 0.5)) / 4
    assert trial.best_rounds == pooled.argmin() + 1
    np.testing.assert_allclose(trial.curve, pooled[: len(trial.curve)])


def test_a_hopeless_candidate_is_dropped_early_and_a_slow_winner_is_not():
    curves = {"good": valley(50, 0.5), "poor": 0.9 + 0.1 / ROUNDS**0.5, "slow": valley(400, 0.6)}
    trials = race(
        lambda candidate, _: curves[candidate.shape], [Candidate(0.4, shape=name) for name in curves]
    )
    assert [trial.candidate.shape for trial in trials] == ["slow", "good", "poor"]
    assert len(trials[-1].curve) == 80


def test_the_threshold_rises_while_that_helps():
    trials = race(
        lambda candidate, _: valley(10, 0.5 - abs(candidate.threshold - 0.9) / 10),
        [Candidate(0.1)],
        search_time=99,
    )
    assert [trial.candidate.threshold for trial in trials] == pytest.approx([0.9, 0.3, 0.1, 2.7])


@pytest.mark.parametrize("curve", [1 + ROUNDS / 100, np.full(2000, np.nan)])
def test_if_no_round_helps_the_model_is_a_constant(curve):
    (trial,) = race(lambda *_: curve)
    assert (trial.candidate.threshold, trial.refit_rounds, trial.loss) == (NOTHING_PASSES, 1, 1.0)


def test_the_cap_and_the_deadline_end_a_pilot():
    (capped,) = race(lambda *_: valley(500, 0.5), max_rounds=70)
    assert (len(capped.curve), capped.refit_rounds) == (70, 84)
    (late,) = race(
        lambda *_: valley(500, 0.5), [Candidate(0.4), Candidate(1.0)], batch=3, deadline=time.monotonic()
    )
    assert len(late.curve) == 3
