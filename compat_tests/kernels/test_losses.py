"""The advance, gradients and evaluate kernels against losses/_loss.py."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.kernels._device import either, on_host
from compat_tests.kernels._jobs import LOSSES, plan
from screening_plugins import losses
from screening_plugins.common._sampling import in_bag
from screening_plugins.engines._numpy_grower import round_to_units
from screening_plugins.engines._protocol import Dataset
from screening_plugins.tables import read_table
from triton_backend import _layout as layout
from triton_backend._advance import advance_margins
from triton_backend._evaluate import evaluate_loss
from triton_backend._gradients import round_gradients
from triton_backend._workspace import Workspace


def random_rows(rng, n_rows, targets, weighted):
    y = targets(rng.normal(size=n_rows))
    return Dataset(read_table(np.zeros((n_rows, 1))), y, rng.uniform(0.1, 9, n_rows) if weighted else None)


def test_every_built_in_loss_is_covered():
    assert LOSSES.keys() == losses.LOSSES.keys()


@pytest.mark.parametrize(
    ("name", "weighted"), [*((name, True) for name in LOSSES), ("squared_error", False), ("softmax", False)]
)
def test_margins_derivatives_and_losses_follow_the_specification(backend, name, weighted):
    rng, (loss, targets) = np.random.default_rng(0), LOSSES[name]
    train, held = (random_rows(rng, n, targets, weighted) for n in either((513, 67), (600_001, 300_007)))
    job, n_train = plan(train, loss, [held], max_depth=2, subsample=0.6, seed=2**32 - 1), len(train.y)
    space = Workspace(job, backend.device)
    places = rng.integers(1, 8, (loss.n_outputs, space.n_rows))
    outputs = rng.normal(size=space.outputs.shape) * 3
    space.growth.places[:, : space.n_rows] = torch.tensor(places)
    space.outputs[:], space.clock[:] = torch.tensor(outputs), 1
    for launch in advance_margins(space), evaluate_loss(space, 0), round_gradients(space):
        launch.run()

    margins = job.base_margin[:, None] + np.take_along_axis(outputs, places, axis=1)
    assert_array_equal(on_host(space.margins)[:, : space.n_rows], margins)
    total_weight = held.weights.sum() if weighted else len(held.y)
    expected = loss.mean(margins[:, n_train:], held.y, held.weights)
    assert on_host(space.loss_parts)[0].sum() / total_weight == pytest.approx(expected, rel=1e-12)

    pairs, bag = on_host(space.growth.pairs), in_bag(job.settings.seed, 1, np.arange(n_train), 0.6)
    derivatives = zip(*loss.gradients(margins[:, :n_train], train.y, train.weights), strict=True)
    for pair, tree, (gradients, hessians) in zip(
        pairs, on_host(space.growth.trees), derivatives, strict=True
    ):
        assert_array_equal(np.flatnonzero(pair & 1), np.flatnonzero(bag))
        found = np.array([(pair >> 32) - layout.GRADIENT_LIMIT.value, pair >> 1 & 2**31 - 1])[:, :n_train]
        rounded, units = zip(*(round_to_units(part, 26) for part in (gradients, hessians)), strict=True)
        assert_array_equal(
            tree[0, [layout.GRADIENT_UNIT.value, layout.HESSIAN_UNIT.value]].view(float), units
        )
        # Libraries round the exponential differently, which now and then moves a value by one unit.
        assert_allclose(found, np.divide(rounded, np.c_[list(units)]), rtol=0, atol=name != "squared_error")
        assert_array_equal(tree[2, :3], [bag.sum(), *found[:, bag].sum(axis=1)])
