import itertools
import os
import signal

import numpy as np
import pytest

from compat_tests.conjunctions._brute_force import coded_gates
from screening_plugins.conjunctions._checker._verify import check
from screening_plugins.conjunctions._matrix import CodedGates
from screening_plugins.conjunctions._search import _columns, _distributed
from screening_plugins.conjunctions._search._distributed import DistributedSearcher
from screening_plugins.conjunctions._search._searcher import Searcher

pytest.importorskip("distributed")


def make_problem(n_rows, newton=True):
    random = np.random.default_rng(0)
    gates = coded_gates(random, n_rows, 6, 5)
    gradients = random.normal(size=(2, n_rows)) + gates.support([0, gates.n_gates - 1])
    gradients -= gradients.mean(axis=1, keepdims=True)
    # One block alone would choose another scale.
    gradients[0, -1] = 40
    return gates, gradients, random.random((2, n_rows)) if newton else None


def spread(client, problem, cuts, rebuildable=False):
    gates, gradients, hessians = problem
    blocks, residuals = [], []
    for (first, last), worker in zip(itertools.pairwise(cuts), itertools.cycle(client.nthreads())):
        block = CodedGates(gates.codes[:, first:last], gates.members)
        pair = gradients[:, first:last], None if hessians is None else hessians[:, first:last]
        for futures, value in ((blocks, block), (residuals, pair)):
            if rebuildable:
                futures.append(client.submit(lambda v=value: v, workers=worker, allow_other_workers=True))
            else:
                futures += client.scatter([value], workers=worker, hash=False)
    return blocks, residuals


@pytest.mark.parametrize("newton", [False, True])
@pytest.mark.parametrize("cuts", [(0, 1, 1, 700, 900), (0, 450, 900)])
def test_certificate_and_pool_equal_one_machines_however_rows_are_split(client, cuts, newton, monkeypatch):
    if len(cuts) > 3:
        monkeypatch.setattr(_columns, "_PACKING_WORK", 0)
        monkeypatch.setattr(_distributed, "_CELLS_A_MESSAGE", 5000)
    gates, *residuals = problem = make_problem(900, newton)
    blocks, futures = spread(client, problem, cuts)
    searcher = DistributedSearcher(client, blocks, 3)
    for budget in (None, 80_000):
        found, pool = searcher.search(futures, budget=budget, pool_size=30)
        assert (found, pool) == Searcher(gates, 3).search(*residuals, budget=budget, pool_size=30)
        assert found.optimal == (budget is None)
        assert check(found, gates, *residuals)


def test_sums_from_many_shares_are_merged_on_the_workers(client, monkeypatch):
    monkeypatch.setattr(_distributed, "_FAN_IN", 2)
    monkeypatch.setattr(client, "nthreads", lambda real=client.nthreads: dict.fromkeys(real(), 3))
    gates, *residuals = problem = make_problem(600)
    blocks, futures = spread(client, problem, range(0, 601, 100))
    assert DistributedSearcher(client, blocks, 2).search(futures) == Searcher(gates, 2).search(*residuals)


def test_the_bytes_moved_do_not_grow_with_the_rows(client):
    def bytes_sent():
        return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    moved = []
    for n_rows in (1000, 100_000):
        blocks, futures = spread(client, make_problem(n_rows), range(0, n_rows + 1, n_rows // 4))
        before = bytes_sent()
        DistributedSearcher(client, blocks, 3).search(futures)
        moved.append(bytes_sent() - before)
    assert 0 < moved[1] < 1.05 * moved[0]


def test_bad_residuals_are_refused_with_the_cause(client):
    gates, gradients, hessians = make_problem(100)
    gradients[0, 70] = np.nan
    blocks, futures = spread(client, (gates, gradients, hessians), (0, 50, 100))
    with pytest.raises(ValueError, match="finite"):
        DistributedSearcher(client, blocks, 2).search(futures)


def test_a_killed_worker_gives_the_same_result_or_a_clear_error(client, monkeypatch):
    gates, *residuals = problem = make_problem(600)
    rebuildable, scattered = (spread(client, problem, (0, 300, 600), again) for again in (True, False))
    searchers = [DistributedSearcher(client, blocks, 3) for blocks, _ in (rebuildable, scattered)]
    victims, gather = [min(client.run(os.getpid).values())], _distributed.gather

    def kill_then_gather(*arguments):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return gather(*arguments)

    monkeypatch.setattr(_distributed, "gather", kill_then_gather)
    assert searchers[0].search(rebuildable[1]) == Searcher(gates, 3).search(*residuals)
    with pytest.raises(RuntimeError, match="lost a block"):
        searchers[1].search(scattered[1])

    monkeypatch.setattr("screening_plugins.data._dask.SECONDS_WITHOUT_WORKERS", 1)
    client.wait_for_workers(2)
    for nanny in list(client.cluster.workers.values()):
        client.sync(nanny.close)
    with pytest.raises(RuntimeError, match="no worker"):
        searchers[0].search(rebuildable[1])
