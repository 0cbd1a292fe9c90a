"""The C on the machine at hand. Each wheel runs this where it is built, so it needs no extra."""

from itertools import combinations

import numpy as np
import pytest

from compat_tests.boosting.engines._problems import (
    assert_same_forest,
    boost,
    mixed_table,
    random_rule,
    random_settings,
)
from compat_tests.trees._forests import blend
from screening_plugins import RuleClassifier, ScreeningClassifier, load
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._numpy import NumpyEngine
from screening_plugins.data import read_table
from screening_plugins.data._bins import find_bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import SquaredError

pytestmark = pytest.mark.native


@pytest.mark.parametrize("seed", range(6))
def test_trees_are_numpys_to_the_bit(seed):
    rng = np.random.default_rng(seed)
    table, y = mixed_table(rng, 700, 17)
    arguments = Dataset(table, y), SquaredError(), random_settings(rng), 3, random_rule(rng)
    assert_same_forest(boost(CEngine(3), *arguments).forest, boost(NumpyEngine(), *arguments).forest, 0.0)


@pytest.mark.parametrize("n_rows", [1, 1300])
def test_predictions_are_numpys_to_the_bit(n_rows):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(1300, 3)), rng.integers(0, 300, 1300), rng.integers(0, 3, 1300)])
    table = read_table(np.where(rng.random(X.shape) < 0.1, np.nan, X), categorical=[3, 4])
    forest, table = blend(rng, find_bins(table, 255), 3), table.take(slice(n_rows))
    np.testing.assert_array_equal(CEngine(2).predict(forest, table), NumpyEngine().predict(forest, table))


def test_threads_and_saving_change_no_prediction(tmp_path):
    X = np.random.default_rng(0).normal(size=(30_000, 12))
    y = (X[:, 0] > 0) + (X[:, 1] > 1).astype(int)
    alone, together = (ScreeningClassifier(params="off", n_estimators=5, n_jobs=n).fit(X, y) for n in (1, 4))
    together.save(tmp_path / "model.json")
    np.testing.assert_array_equal(load(tmp_path / "model.json").predict_proba(X), alone.predict_proba(X))
    assert alone.score(X, y) > 0.8


@pytest.mark.parametrize("planted", list(combinations(range(3), 2)))
def test_the_search_finds_a_planted_rule_and_its_certificate_holds(planted):
    X = np.random.default_rng(0).integers(0, 2, (500, 20))
    y = X[:, planted].all(axis=1)
    model = RuleClassifier(max_rules=1, max_degree=2, n_jobs=2).fit(X, y)
    assert model.score(X, y) == 1
    assert model.verify(X, y)
