"""The C search against a plain NumPy twin, and against noise."""

from itertools import combinations

import numpy as np
import pytest

from screening_plugins.features._expression import Expression
from screening_plugins.features._pair_search import MOST_ROWS, Residuals, formulas_of, search_pairs
from screening_plugins.native._features import PRODUCT, SUM, FormulaRows

QUANTILES = np.array([2, 6, 12, 20, 30, 41, 52, 64, 76, 87, 98, 108, 116, 122, 126])


def twin_cells(values, formula):
    left, right, operation, factor = formula.item()
    a, b = values[left], values[right]
    column = (
        a + factor * b if operation == SUM else a * b if operation == PRODUCT else a / np.where(b, b, np.nan)
    )
    sample = np.sort(column[:128][~np.isnan(column[:128])])
    cuts = sample[QUANTILES * len(sample) // 128] if len(sample) else np.full(15, np.nan)
    cuts = np.where(np.append(cuts[:-1] == cuts[1:], False), np.nextafter(cuts, -np.inf), cuts)
    return np.where(np.isnan(column), 16, (column[:, None] > cuts).sum(axis=1))


def twin_score(cells, residuals):
    total = 0.0
    for gradients, variances in zip(residuals.gradients, residuals.variances, strict=True):
        sums, spreads = np.bincount(cells, gradients), np.bincount(cells, variances)
        total += np.sum(sums[spreads > 0] ** 2 / spreads[spreads > 0] - 1)
    return total


def all_pairs(values):
    return np.array(list(combinations(range(len(values)), 2)))


def search(values, gradients, hessians):
    operands = [Expression.column(index) for index in range(len(values))]
    residuals = Residuals(gradients[None], hessians[None])
    return search_pairs(operands, values, all_pairs(values), 0, residuals, lambda one: True, 1)


@pytest.mark.parametrize(("n_rows", "n_outputs"), [(5, 1), (700, 1), (300, 3), (300, 40), (MOST_ROWS, 1)])
def test_scores_are_the_twins_at_any_thread_count(n_rows, n_outputs):
    random = np.random.default_rng(n_rows)
    values = random.normal(size=(5, n_rows))
    values[1], values[2] = values[1].round(), np.exp(5 * values[2])
    values[3, random.random(n_rows) < 0.3] = values[4, :200] = np.nan
    residuals = Residuals(random.standard_cauchy((n_outputs, n_rows)), random.random((n_outputs, n_rows)))
    rows, formulas = (
        FormulaRows(values, residuals.gradients, residuals.variances),
        formulas_of(values, all_pairs(values)),
    )
    cells = [twin_cells(values, formula) for formula in formulas]
    np.testing.assert_array_equal([rows.cells(formula) for formula in formulas], cells)
    scores = rows.scores(formulas, 1)
    np.testing.assert_allclose(scores, [twin_score(one, residuals) for one in cells], atol=1e-9)
    np.testing.assert_array_equal(rows.scores(formulas, 3), scores)


@pytest.mark.parametrize("noise", ["normal", "heavy tails", "rare events", "growing spread"])
def test_noise_seldom_stands_out(noise):
    random, n_found = np.random.default_rng(0), 0
    for _ in range(20):
        values = random.lognormal(size=(8, 2000))
        gradients = {
            "normal": random.normal(size=2000),
            "heavy tails": random.lognormal(sigma=2, size=2000),
            "rare events": 0.01 - (random.random(2000) < 0.01),
            "growing spread": random.normal(size=2000) * values[0] / values[1],
        }[noise]
        n_found += bool(search(values, gradients, np.ones(2000))[0])
    assert n_found <= 1


@pytest.mark.parametrize("unit", [1, 1e-12, 1e9])
def test_a_product_is_found_in_any_unit(unit):
    values = np.random.default_rng(0).normal(size=(6, 1500))
    winners, record = search(values * unit, values[1] * values[4] / unit, np.ones(1500))
    assert winners[0] == Expression.column(1).apply("*", Expression.column(4))
    assert record.best_score > record.critical_value and record.n_candidates >= 4 * 15


def test_columns_of_different_units_are_subtracted_at_equal_spreads():
    values = np.random.default_rng(0).normal(size=(3, 2000))
    winner = search(values * [[1000], [1], [1]], np.sin(2 * (values[0] - values[1])), np.ones(2000))[0][0]
    assert winner.operator == "-" and winner.operands[1].operands[0].value == pytest.approx(1000, rel=0.11)
