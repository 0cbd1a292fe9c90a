"""Pilots, folds and refits in threads."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pandas as pd
import pytest

from screening_plugins import ScreeningClassifier, ScreeningRegressor
from screening_plugins._threads import Threads
from screening_plugins.native._common import count_threads

pytestmark = pytest.mark.native


def table(n_rows, n_columns=12):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return X.assign(shop=pd.Categorical(rng.integers(50, size=n_rows))), X.x0 * X.x1 + X.x2 + rng.normal(
        size=n_rows
    )


@pytest.mark.parametrize("n_rows", [400, 6000])
def test_the_model_is_the_same_for_any_number_of_threads(n_rows):
    X, y = table(n_rows)
    models = [ScreeningClassifier(learning_rate=0.4, n_jobs=n_jobs).fit(X, y > 0) for n_jobs in (1, 3, 8)]
    for model in models[1:]:
        np.testing.assert_array_equal(model.decision_function(X), models[0].decision_function(X))
        assert model.pilots_ == models[0].pilots_


def test_jobs_share_the_threads_and_the_last_gets_them_all():
    threads, met = Threads(6), threading.Barrier(3)

    def job(index):
        met.wait(60)
        share = threads.share
        met.wait(60)
        while index == 2 and threads.share < 6:
            time.sleep(0.001)
        return share

    assert threads.map(job, range(3)) == [2, 2, 2]


def test_what_a_job_starts_keeps_to_the_jobs_share():
    met = threading.Barrier(2)

    def job(_):
        met.wait(60)
        counts = [count_threads(n_jobs) for n_jobs in (None, -1, 6, 2)]
        met.wait(60)
        return counts

    assert Threads(6).map(job, range(2)) == [[3, 3, 3, 2]] * 2
    assert count_threads(4) == 4


def test_a_cancelled_job_starts_no_more_work():
    started, cancelled, ended = threading.Event(), threading.Event(), []

    def job(index):
        if index == 0:
            started.wait(60)
            raise KeyError
        started.set()
        cancelled.wait(60)
        with pytest.raises(CancelledError):
            count_threads(None)
        ended.append(index)

    with pytest.raises(KeyError):
        Threads(2).map(job, range(2), cancelled.set)
    assert ended == [1]


def test_no_job_outlives_an_error_in_another():
    started, cancelled, ended = threading.Event(), threading.Event(), []

    def job(index):
        if index == 0:
            started.wait(60)
            raise KeyError
        started.set()
        ended.append(cancelled.wait(60))

    with pytest.raises(KeyError):
        Threads(2).map(job, range(2), cancelled.set)
    assert ended == [True]


def test_an_interrupt_ends_a_race_that_would_take_hours():
    model = ScreeningRegressor(learning_rate=1e-7, n_estimators=10**8, n_jobs=3)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 1)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(*table(20_000))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert not hasattr(model, "n_rounds_")


def test_the_users_own_loss_is_called_from_the_callers_thread():
    callers = set()

    def squared(y, margins):
        callers.add(threading.get_ident())
        return margins - y, np.ones_like(y)

    ScreeningRegressor(loss=squared, learning_rate=0.5, max_depth=2, n_jobs=4).fit(*table(200))
    assert callers == {threading.get_ident()}


def test_a_fit_in_a_thread_goes_on_when_the_main_thread_has_ended():
    script = """
import threading, numpy, screening_plugins
def fit():
    threading.main_thread().join()
    X = numpy.arange(100.0)[:, None]
    print(screening_plugins.ScreeningRegressor(learning_rate=0.5, n_jobs=2).fit(X, X[:, 0]).score(X, X[:, 0]))
threading.Thread(target=fit).start()
"""
    assert float(subprocess.check_output([sys.executable, "-c", script], timeout=120)) > 0.9
