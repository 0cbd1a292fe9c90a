import _thread
import math
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

from compat_tests.conjunctions._brute_force import METHODS
from screening_plugins.conjunctions._checker._verify import check, verify
from screening_plugins.conjunctions._limits import MAX_DEGREE, MAX_GATES, default_budget
from screening_plugins.conjunctions._matrix import CodedGates, DenseGates
from screening_plugins.conjunctions._search._columns import find_columns
from screening_plugins.conjunctions._search._searcher import Searcher, best_conjunction

GATES, RESIDUALS = np.eye(3, dtype=bool), np.array([1.0, -2.0, 1.0])


def noise_table(n_rows, n_columns, n_codes=8):
    random = np.random.default_rng(0)
    below = np.tri(n_codes - 1, n_codes, dtype=bool)
    codes = random.integers(n_codes, size=(n_columns, n_rows), dtype=np.uint8)
    return CodedGates(codes, [np.vstack([below, ~below])] * n_columns), random.normal(size=n_rows)


@pytest.fixture
def peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gates": np.eye(3) / 2}, "0 and 1"),
        ({"gates": np.full((3, 3), np.nan)}, "0 and 1"),
        ({"gates": np.full((3, 3), "1")}, "0 and 1"),
        ({"gates": 2 * sparse.eye_array(3)}, "0 and 1"),
        ({"gates": np.ones(3, bool)}, "matrix"),
        ({"gates": GATES[:0], "residuals": []}, "no rows"),
        ({"gates": sparse.csr_array((3, MAX_GATES + 1))}, "gates; the limit"),
        ({"gates": np.ones((3, 100), bool), "degree": MAX_DEGREE + 1}, "the limit is 64"),
        ({"residuals": [1, np.inf, 0]}, "finite"),
        ({"residuals": [1, 2]}, "3 rows of gates but 2"),
        ({"residuals": np.ones((3, 0))}, "no outputs"),
        ({"residuals": np.ones((3, 1, 1))}, "shaped"),
        ({"residuals": [1j, 0, 0]}, "real numbers"),
        ({"hessians": [1, -1, 1]}, "not negative"),
        ({"hessians": np.ones((3, 2))}, "shape"),
        ({"hessians": np.ones(3), "lam": 0}, "lam"),
        ({"degree": -1}, "degree"),
        ({"degree": 2.5}, "degree"),
        ({"method": "fast"}, "method"),
        ({"budget": -1}, "budget"),
        ({"budget": math.nan}, "budget"),
        ({"gradient_error": -1}, "gradient_error"),
        ({"gradient_error": math.inf}, "gradient_error"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        best_conjunction(**{"gates": GATES, "residuals": RESIDUALS} | change)


@pytest.mark.native
@pytest.mark.parametrize("newton", [False, True])
@pytest.mark.parametrize("scale", [5e-324, 1e-300, 8e307])
def test_residuals_at_the_ends_of_the_float_range_do_not_overflow(scale, newton):
    residuals, hessians = RESIDUALS * scale, np.full(3, scale) if newton else None
    found = best_conjunction(GATES, residuals, hessians=hessians, lam=scale)
    assert found.conjunction == (1,)
    assert verify(found, GATES, residuals, hessians=hessians)


@pytest.mark.native
def test_an_untidy_sparse_matrix_is_read_by_value_and_left_alone():
    untidy = sparse.csr_array(([1, 0, 1, 0, 1], [2, 1, 0, 0, 1], [0, 3, 3, 5]), shape=(3, 3))
    assert best_conjunction(untidy, RESIDUALS) == best_conjunction(untidy.toarray(), RESIDUALS)
    assert untidy.indices.tolist() == [2, 1, 0, 0, 1]


def test_an_index_that_will_not_fit_is_refused_before_it_is_built_and_auto_avoids_it(peak_bytes):
    gates, residuals = noise_table(2000, 12, 12)
    dense = gates.by_gate().T
    with pytest.raises(ValueError, match=r"index .* would take [\d,]+ bytes"):
        best_conjunction(dense, residuals, method="scan")
    found = best_conjunction(dense, residuals)
    assert (found.method, found.optimal) == ("histogram", True)
    assert peak_bytes() < 50e6


def test_sparse_gates_stay_sparse(peak_bytes):
    random = np.random.default_rng(0)
    rows, columns = np.repeat(np.arange(20_000), 4), random.integers(200_000, size=80_000)
    columns[: 4 * 50] = np.tile([7, 70_000, 199_999, 8], 50)
    gates = sparse.csr_array((np.ones(80_000, bool), (rows, columns)), shape=(20_000, 200_000))
    residuals = np.where(np.arange(20_000) < 50, 399.0, -1.0)
    found = best_conjunction(gates, residuals)
    assert found.conjunction in [(7,), (8,), (70_000,), (199_999,)]
    assert verify(found, gates, residuals)
    with pytest.raises(ValueError, match="dense"):
        best_conjunction(gates, residuals, method="exhaustive")
    assert peak_bytes() < 100e6


@pytest.mark.native
def test_a_tables_columns_are_recovered_from_its_shuffled_gates():
    gates, _ = noise_table(500, 6)
    shuffled = gates.by_gate().T[:, np.random.default_rng(0).permutation(gates.n_gates)]
    codes, columns = find_columns(DenseGates(shuffled))
    assert len(columns) == 6
    for column, (own, members) in zip(codes, columns, strict=True):
        assert np.array_equal(members[:, column].T, shuffled[:, own])


def test_dense_noise_takes_bounded_work_and_memory_and_reports_its_open_gap(peak_bytes):
    gates, gradients = noise_table(7000, 200, 4)
    found, pool = Searcher(gates, 3).search(gradients, np.ones(7000), pool_size=100)
    assert found.work <= default_budget(7000, 1)
    assert peak_bytes() < 150e6
    assert not found.optimal and found.gap > 0
    assert len(found.conjunction) == 3 and len(pool) == 100
    assert check(found, gates, gradients, np.ones(7000))


@pytest.mark.native
def test_a_search_cut_short_still_finds_a_rule_whose_parts_stand_out():
    gates, gradients = noise_table(1000, 60)
    rule = (3, 14 * 30 + 3, 14 * 59 + 3)
    found, _ = Searcher(gates, 3).search(gradients + 3 * gates.support(rule), np.ones(1000), budget=10**7)
    assert (found.conjunction, found.optimal) == (rule, False)


@pytest.mark.native
def test_columns_too_fine_for_a_histogram_leave_an_honest_gap():
    gates, gradients = noise_table(300, 3, 256)
    found, _ = Searcher(gates, 3).search(gradients, np.ones(300))
    assert not found.optimal and found.score >= Searcher(gates, 2).search(gradients, np.ones(300))[0].score
    assert check(found, gates, gradients, np.ones(300))


@pytest.mark.parametrize("newton", [False, True])
def test_the_bound_skips_columns_whose_gates_are_rare(newton):
    random = np.random.default_rng(0)
    codes = (random.random((300, 4000)) < np.where(np.arange(300) < 3, 0.5, 0.002)[:, None]).astype(np.uint8)
    gates = CodedGates(codes, [np.array([[False, True]])] * 300)
    gradients = gates.support((0, 1, 2)) + (2.0 * codes[:3] - 1).prod(axis=0) - 0.125
    hessians = np.ones(4000) if newton else None
    found, _ = Searcher(gates, 3).search(gradients, hessians, budget=2 * 10**7)
    assert (found.conjunction, found.optimal) == ((0, 1, 2), True)
    assert check(found, gates, gradients, hessians)


@pytest.mark.parametrize("method", ["exhaustive", "prefix", "histogram"])
def test_ctrl_c_stops_a_search_that_would_run_for_hours(method):
    gates, gradients = noise_table(20_000, 30, 4)
    searcher, interrupted = Searcher(gates, 7, method, n_jobs=1), []
    timer = threading.Timer(0.3, lambda: (interrupted.append(time.process_time()), _thread.interrupt_main()))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        searcher.search(gradients, np.ones(20_000), budget=math.inf)
    assert time.process_time() - interrupted[0] < 1


@pytest.mark.native
def test_searches_in_several_threads_at_once_give_the_lone_results():
    gates, residuals = noise_table(300, 4, 4)
    jobs = [(gates.by_gate().T, np.roll(residuals, i), 3, method) for i, method in enumerate(METHODS * 2)]
    with ThreadPoolExecutor(4) as executor:
        together = list(executor.map(lambda job: best_conjunction(*job, n_jobs=2), jobs))
    assert together == [best_conjunction(*job, n_jobs=1) for job in jobs]
