"""The predict kernel against the NumPy backend."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from compat_tests.engines._problems import mixed_table
from compat_tests.kernels._device import either
from compat_tests.kernels._jobs import LOSSES
from screening_plugins import ScreeningParams
from screening_plugins.engines._c import CEngine
from screening_plugins.engines._numpy import NumpyEngine
from screening_plugins.engines._protocol import Dataset, TreeSettings
from screening_plugins.training._boosting import boost
from triton_backend import _predict


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("softmax", {"max_depth": 4}),
        ("logistic", {"oblivious": True}),
        ("squared_error", {"max_depth": 20}),
        ("squared_error", {"screening": ScreeningParams(s_r=50)}),
    ],
    ids=["multiclass", "oblivious", "deeper than the GPU trains", "only roots"],
)
def test_margins_are_the_cpus_to_the_last_bit(backend, name, settings, monkeypatch):
    monkeypatch.setattr(_predict, "_CELLS_AT_ONCE", either(2000, 100_000))
    (loss, targets), rng = LOSSES[name], np.random.default_rng(0)
    table, y = mixed_table(rng, either(300, 30_001), 7)
    train = Dataset(table.take(slice(None, None, 2)), targets(y[::2]))
    forest = boost(CEngine(1), train, loss, TreeSettings(n_rounds=2, **settings)).forest
    assert_array_equal(backend.predict(forest, table), NumpyEngine().predict(forest, table))
    assert backend.predict(forest, table.take(slice(0))).shape == (loss.n_outputs, 0)
