"""The predict kernel against the NumPy backend."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from compat_tests.boosting.engines._problems import boost, mixed_table
from compat_tests.kernels._device import either
from compat_tests.kernels._jobs import LOSSES
from screening_plugins import ScreeningParams
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._numpy import NumpyEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data._dataset import Dataset
from triton_backend.predict import _predict


@pytest.mark.parametrize(
    ("name", "settings", "screening", "n_features"),
    [
        ("softmax", {"max_depth": 4}, None, 7),
        ("logistic", {"oblivious": True}, None, 1),
        ("squared_error", {"max_depth": 20}, None, 33),
        ("squared_error", {}, ScreeningParams(s_r=50), 7),
        ("squared_error", {"max_depth": 3}, None, 130),
    ],
    ids=["multiclass", "oblivious", "deeper than the GPU trains", "only roots", "wide"],
)
def test_margins_are_the_cpus_to_the_last_bit(backend, name, settings, screening, n_features, monkeypatch):
    monkeypatch.setattr(_predict, "_CELLS_AT_ONCE", either(290, 14_000) * n_features)
    (loss, targets), rng = LOSSES[name], np.random.default_rng(0)
    table, y = mixed_table(rng, either(300 if n_features < 8 else 60, 30_001), n_features)
    train = Dataset(table.take(slice(None, None, 2)), targets(y[::2]))
    forest = boost(CEngine(1), train, loss, TreeSettings(**settings), 2, screening).forest
    assert_array_equal(backend.predict(forest, table), NumpyEngine().predict(forest, table))
    assert backend.predict(forest, table.take(slice(0))).shape == (loss.n_outputs, 0)
