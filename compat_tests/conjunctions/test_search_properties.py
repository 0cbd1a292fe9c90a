import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from compat_tests.conjunctions._brute_force import METHODS, coded_gates, draw_problem, exact_scores
from screening_plugins.conjunctions._checker._verify import check, verify
from screening_plugins.conjunctions._search import _columns, _histogram
from screening_plugins.conjunctions._search._searcher import Searcher, best_conjunction

pytestmark = pytest.mark.native
both_scores = pytest.mark.parametrize("newton", [False, True], ids=["correlation", "newton"])


@both_scores
@pytest.mark.parametrize("seed", range(48))
def test_every_engine_returns_the_winner_and_score_of_brute_force(seed, newton):
    gates, residuals, hessians, degree = draw_problem(seed, newton)
    scores = exact_scores(gates, residuals, hessians, degree)
    winner = max(scores, key=scores.get)
    for index, method in enumerate(METHODS):
        given = sparse.coo_matrix(gates) if (seed + index) % 2 else gates
        found = best_conjunction(
            given, residuals, degree, method, hessians=hessians, n_jobs=1 + (seed + index) % 3
        )
        assert (found.conjunction, found.output) == winner, method
        assert found.score == found.upper_bound == scores[winner]
        assert found.optimal
        if method in ("prefix", "histogram"):
            assert verify(found, gates, residuals, hessians=hessians)


@both_scores
@pytest.mark.parametrize("seed", range(100, 112))
def test_any_budget_encloses_the_true_maximum(seed, newton):
    gates, residuals, hessians, _ = draw_problem(seed, newton)
    scores = exact_scores(gates, residuals, hessians, 3)
    for method in METHODS[:-1]:
        searcher = Searcher(gates, 3, method)
        arguments = residuals.T, None if hessians is None else hessians.T
        needed = searcher.search(*arguments)[0].work
        for budget in (0, needed // 10, needed // 2, needed * 9 // 10):
            found, _ = searcher.search(*arguments, budget=budget)
            assert scores[found.conjunction, found.output] == found.score
            assert found.score <= max(scores.values()) <= found.upper_bound
            assert not found.optimal or (found.conjunction, found.output) == max(scores, key=scores.get)
            assert check(found, searcher.gates, *arguments)


@both_scores
@pytest.mark.parametrize("method", METHODS[:-1])
def test_threads_change_neither_certificate_nor_pool_nor_work(method, newton):
    random = np.random.default_rng(0)
    gates = random.random((400, 30)) < 0.3
    gradients = random.permuted(np.resize([-1, 0, 0, 1], (2, 400)), axis=1)
    hessians = np.ones(400) if newton else None
    needed = Searcher(gates, 3, method).search(gradients, hessians)[0].work
    for budget in (needed // 3, None):
        answers = [
            Searcher(gates, 3, method, n_jobs).search(gradients, hessians, budget=budget, pool_size=20)
            for n_jobs in (1, 2, 5)
        ]
        assert answers[0] == answers[1] == answers[2]
        assert len({certificate.work for certificate, _ in answers}) == 1
        assert answers[0][0].optimal == (budget is None)


@both_scores
@pytest.mark.parametrize("method", METHODS[:-1])
def test_the_pool_starts_with_the_winner_and_holds_true_scores_in_order(method, newton):
    random = np.random.default_rng(1)
    gates, gradients = random.random((90, 10)) < 0.6, random.integers(-50, 50, 90).astype(float)
    hessians = random.integers(1, 9, 90).astype(float) if newton else None
    scores = exact_scores(gates, gradients, hessians, 3)
    found, pool = Searcher(gates, 3, method).search(gradients, hessians, pool_size=25)
    assert len(set(pool)) == 25 and pool[0] == found.conjunction
    ranked = [scores[conjunction, 0] for conjunction in pool]
    assert ranked == sorted(ranked, reverse=True)


@both_scores
@pytest.mark.parametrize("seed", range(12))
def test_the_allowance_covers_rounding_and_gradient_error(seed, newton):
    random = np.random.default_rng(seed)
    gates = random.random((40, 6)) < 0.6
    exact = (
        random.normal(size=40) * 10.0 ** random.uniform(-12, 0, 40) * 10.0 ** random.choice([-140, 0, 140])
    )
    hessians = random.random(40) ** 20 * (random.random(40) < 0.9) if newton else None
    given = exact * (1 + (seed % 2) * 1e-3 * random.normal(size=40))
    error = sum(abs(Fraction(a) - Fraction(b)) for a, b in zip(exact, given, strict=True))
    lam = 10.0 ** random.uniform(-6, 3)
    found = best_conjunction(gates, given, gradient_error=error, hessians=hessians, lam=lam)
    scores = exact_scores(gates, exact, hessians, 3, lam)
    assert abs(scores[found.conjunction, 0] - found.score) <= found.allowance / 2
    assert max(scores.values()) <= found.upper_bound + found.allowance / 2
    assert seed % 2 or found.allowance < found.score / 10**5
    assert verify(found, gates, given, hessians=hessians)


@pytest.mark.parametrize("method", METHODS[:-1])
@pytest.mark.parametrize("winner", [0, 1])
def test_newton_scores_closer_than_a_double_can_tell_are_ordered_exactly(method, winner):
    # One unit less of gradient and of hessian nearly cancel.
    gradients = np.array([2.0**48, -(2.0**48) + 1, -1, 0])
    hessians = np.array([2.0**47, 2.0**47 - 1, 2.0**49 - 1, 2.0**49 - 1])
    gates = np.eye(4, 2, dtype=bool)[:, :: 1 if winner else -1]
    scores = exact_scores(gates, gradients, hessians, 1)
    assert abs(scores[(0,), 0] / scores[(1,), 0] - 1) < 1e-14
    found = best_conjunction(gates, gradients, 1, method, hessians=hessians)
    assert (found.conjunction, 0) == max(scores, key=scores.get)
    assert found.score == max(scores.values())


@both_scores
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("packed", [False, True])
def test_coded_gates_give_the_certificate_of_their_dense_matrix(seed, newton, packed, monkeypatch):
    if packed:
        monkeypatch.setattr(_columns, "_PACKING_WORK", 0)
        monkeypatch.setattr(_histogram, "_TUPLES_A_BOUND", 0)
    random = np.random.default_rng(seed)
    gates, degree = coded_gates(random, 3000, 5, 3 + seed), 4 if seed < 2 else 3
    gradients = random.normal(size=(2, 3000)) + gates.support([1, 2, gates.n_gates - 1])
    gradients -= gradients.mean(axis=1, keepdims=True)
    hessians = random.random((2, 3000)) if newton else None
    found, _ = Searcher(gates, degree).search(gradients, hessians)
    assert found == Searcher(gates.by_gate().T, degree, "exhaustive").search(gradients, hessians)[0]
    assert (found.method, found.optimal) == ("histogram", True)
    assert check(found, gates, gradients, hessians)


@both_scores
@pytest.mark.parametrize("method", METHODS)
def test_any_degree_works(method, newton):
    gates = ~np.eye(12, 11, dtype=bool)
    residuals, hessians = np.append(-np.ones(11), 11), np.ones(12) if newton else None
    found = best_conjunction(gates, residuals, 10**9, method, math.inf, hessians=hessians)
    assert found.conjunction == tuple(range(11))
    assert verify(found, gates, residuals, hessians=hessians)


@both_scores
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_gates", [0, 30])
def test_nothing_to_find_gives_the_empty_conjunction(method, newton, n_gates):
    gates = np.random.default_rng(0).random((50, n_gates)) < 0.5
    residuals, hessians = (np.full(50, 0.3), np.ones(50)) if newton else (np.zeros(50), None)
    found = best_conjunction(gates, residuals, 3, method, hessians=hessians)
    assert (found.conjunction, found.score, found.optimal) == ((), 0, True)
    assert verify(found, gates, residuals, hessians=hessians)
