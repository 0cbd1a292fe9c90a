"""A forest's loss after each round, against the NumPy engine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from compat_tests.boosting.engines._problems import boost, mixed_table
from compat_tests.boosting.engines.test_c import CustomCauchy
from compat_tests.kernels._device import either
from compat_tests.kernels._jobs import LOSSES
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._numpy import NumpyEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data._dataset import Dataset


@pytest.mark.parametrize("name", either(["softmax", "custom"], [*LOSSES, "custom"]))
def test_losses_are_the_specifications(backend, name):
    (loss, targets), rng = LOSSES.get(name, (CustomCauchy(), np.copy)), np.random.default_rng(0)
    table, y = mixed_table(rng, either(200, 9001), 3)
    data = Dataset(table, targets(y), rng.uniform(0.5, 2, len(y)), rng.normal(size=(loss.n_outputs, len(y))))
    forest, some = (
        boost(CEngine(1), data, loss, TreeSettings(max_depth=2), 3).forest,
        data.take(np.flatnonzero(y > 0)),
    )
    assert_allclose(
        backend.evaluate(forest, some, loss), NumpyEngine().evaluate(forest, some, loss), rtol=1e-12
    )
