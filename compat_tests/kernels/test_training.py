"""Whole trainings against the CPU's."""

import numpy as np
import pytest

from compat_tests.engine._problems import mixed_table, random_settings
from compat_tests.engine.test_c_backend import assert_same_fit
from compat_tests.kernels._device import either
from screening_plugins.core import _losses
from screening_plugins.trainer._backend import Dataset
from screening_plugins.trainer._boosting import boost
from screening_plugins.trainer._c_backend import CBackend


@pytest.mark.parametrize("seed", range(either(1, 300)))
def test_squared_error_grows_the_cpus_trees(backend, seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.choice(either([9, 150, 700], [1, 9, 150, 3000, 70_001]))
    table, y = mixed_table(rng, n_rows, rng.choice(either([2, 4], [1, 4, 9, 17, 35, 70])))
    weights = rng.choice([0.25, 1, 30.1], n_rows) if seed % 3 == 0 else None
    train = Dataset(table, y, weights, rng.normal(size=(1, n_rows)) if seed % 4 == 0 else None)
    settings = random_settings(rng, **either({"max_depth": 3, "n_rounds": 2}, {}))
    actual, expected = (
        boost(one, train, _losses.SquaredError(), settings, evaluations=[train])
        for one in (backend, CBackend(1))
    )
    assert_same_fit(actual, expected, 1e-9)
    np.testing.assert_array_equal(
        backend.predict(actual.forest, table), CBackend(1).predict(actual.forest, table)
    )
