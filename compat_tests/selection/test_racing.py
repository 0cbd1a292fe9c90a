"""The race, on pilots whose held-out losses are given in advance."""

import time
from contextlib import nullcontext

import numpy as np
import pytest

from screening_plugins._progress import progress_bar
from screening_plugins.data._splits import Fold
from screening_plugins.selection._defaults import Candidate
from screening_plugins.selection._racing import NOTHING_PASSES, Race

ROUNDS = np.arange(1, 2001)


class Scripted:
    initial_loss = 1.0

    def __init__(self, curve, batch):
        self.curve, self.batch, self.n_run = curve, batch, 0

    def run(self, n_rounds):
        losses = self.curve[self.n_run :][: min(n_rounds, self.batch)]
        self.n_run += len(losses)
        return losses

    def margins(self):
        return np.array([[self.n_run]])


def valley(at, depth):
    return 1 - depth * ROUNDS / at * np.exp(1 - ROUNDS / at)


def race(curve_of, candidates=None, *, weights=(1.0,), batch=1000, needs_refit=True, **options):
    """`curve_of` takes a candidate and a fold's weight. The patience is 40 rounds."""
    folds = [Fold(np.arange(4), np.array([4]), weight, 0.8, needs_refit) for weight in weights]
    return Race(
        start_pilot=lambda candidate, fold: nullcontext(Scripted(curve_of(candidate, fold.weight), batch)),
        folds=folds,
        bar=progress_bar(False),
        **{"learning_rate": 0.1, "max_rounds": 2000} | options,
    ).run(candidates or [Candidate(0.4)])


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
    np.testing.assert_allclose(trial.losses.values, pooled[: len(trial.losses.values)])


def test_a_hopeless_candidate_is_dropped_early_and_a_slow_winner_is_not():
    curves = {"good": valley(50, 0.5), "poor": 0.9 + 0.1 / ROUNDS**0.5, "slow": valley(400, 0.6)}
    trials = race(
        lambda candidate, _: curves[candidate.shape], [Candidate(0.4, shape=name) for name in curves]
    )
    assert [trial.candidate.shape for trial in trials] == ["slow", "good", "poor"]
    assert trials[-1].n_rounds <= 80


@pytest.mark.parametrize(("depth", "tried"), [(0.9, [0.3, 0.2, 0.1, 0.4]), (0.5, [0.1])])
def test_with_little_noise_bolder_candidates_are_tried_while_they_help(depth, tried):
    trials = race(
        lambda candidate, _: valley(
            10, depth - abs(candidate.subsample - 0.3) / (1 if candidate.subsample > 0.35 else 10)
        ),
        [Candidate(0.1, 0.1)],
        floor=0.0,
        bolder=lambda candidate: candidate._replace(subsample=candidate.subsample + 0.1),
    )
    assert [trial.candidate.subsample for trial in trials] == pytest.approx(tried)


def test_a_pilot_stops_once_twice_the_rounds_gain_next_to_nothing():
    curve = 0.5 + 0.5 / ROUNDS
    assert race(lambda *_: curve)[0].n_rounds > 1500
    assert race(lambda *_: curve, floor=0.0)[0].n_rounds < 100
    assert race(lambda *_: curve, floor=0.5)[0].n_rounds > 1500


@pytest.mark.parametrize("curve", [1 + ROUNDS / 100, np.full(2000, np.nan)])
def test_if_no_round_helps_the_model_is_a_constant(curve):
    (trial,) = race(lambda *_: curve)
    assert (trial.candidate.threshold, trial.refit_rounds, trial.loss) == (NOTHING_PASSES, 1, 1.0)


def test_the_cap_and_the_deadline_end_a_pilot():
    (capped,) = race(lambda *_: valley(500, 0.5), max_rounds=70)
    assert (len(capped.losses.values), capped.refit_rounds) == (70, 84)
    late, _ = race(
        lambda *_: valley(500, 0.5), [Candidate(0.4), Candidate(1.0)], deadline=time.monotonic() + 99
    )
    assert late.best_rounds > 490
    (late,) = race(lambda *_: valley(500, 0.5), [Candidate(0.4), Candidate(1.0)], deadline=time.monotonic())
    assert late.n_rounds == 1


def test_a_score_picks_the_round_among_those_where_it_was_measured():
    (trial,) = race(lambda *_: valley(100, 0.5), score=lambda margins: -abs(margins.item() - 61))
    assert trial.best_rounds == min(trial.criterion.rounds, key=lambda n_rounds: abs(n_rounds - 61))
    assert abs(trial.best_rounds - 61) <= 5


def test_where_a_score_is_flat_the_loss_decides():
    (trial,) = race(lambda *_: valley(100, 0.5), score=lambda margins: 1.0)
    assert abs(trial.best_rounds - 100) <= 5


def test_a_pilot_of_longer_steps_reports_only_its_own_rounds():
    (trial,) = race(lambda *_: valley(30, 0.5), stride=3, needs_refit=False)
    np.testing.assert_array_equal(trial.losses.values, valley(30, 0.5)[: trial.pilots[0].n_run])
    assert 90 <= trial.refit_rounds <= 150


def test_the_order_of_the_jobs_changes_nothing():
    def backwards(function, jobs):
        return [function(job) for job in jobs[::-1]][::-1]

    arguments = (
        lambda candidate, weight: valley(300 * candidate.threshold, weight / 9),
        [Candidate(0.2), Candidate(0.9)],
    )
    found = [race(*arguments, weights=(1.0, 3.0), run_jobs=run_jobs) for run_jobs in (map, backwards)]
    assert (
        len({tuple((trial.candidate, trial.n_rounds, trial.loss) for trial in trials) for trials in found})
        == 1
    )


def test_short_steps_are_not_taken_for_a_loss_that_has_levelled():
    (trial,) = race(lambda *_: valley(1500, 0.04), learning_rate=0.001, floor=0.0)
    assert trial.best_rounds == pytest.approx(1500, abs=10)
