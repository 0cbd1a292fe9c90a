import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits

from screening_plugins.native import _common
from screening_plugins.native._common import count_threads


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(_common, "cpu_count", lambda: 8)
    with threadpool_limits(8, user_api="openmp"):
        yield


@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize(
    "limit",
    [
        lambda: threadpool_limits(3),
        lambda: threadpool_limits(3, user_api="openmp"),
        lambda: parallel_config(n_jobs=3),
        lambda: parallel_config("threading", n_jobs=-6),
    ],
)
def test_a_limit_holds_while_it_lasts_unless_a_count_is_given(limit):
    with limit():
        assert [count_threads(n_jobs) for n_jobs in (None, -1, -2, np.int64(5))] == [3, 3, 2, 5]
    assert count_threads(None) == 8


@pytest.mark.usefixtures("eight_cores")
def test_the_variable_that_workers_are_given_is_a_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert count_threads(None) == count_threads(-1) == 2


@pytest.mark.usefixtures("eight_cores")
def test_a_sequential_search_leaves_its_fits_every_core():
    assert Parallel(n_jobs=1)([delayed(count_threads)(None)]) == [8]
