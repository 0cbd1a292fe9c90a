"""The kernels that run between rounds, against screening_plugins/losses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.kernels._device import either, on_host
from compat_tests.kernels._jobs import LOSSES, plan, workspace
from screening_plugins import losses
from screening_plugins._sampling import in_bag
from screening_plugins.boosting.engines._numpy_grower import round_to_units
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset
from triton_backend._session import plan_rounds
from triton_backend.losses._formulas import formula_of
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import run_each


def random_rows(rng, n_rows, targets, weighted):
    y = targets(rng.normal(size=n_rows))
    return Dataset(read_table(np.zeros((n_rows, 1))), y, rng.uniform(0.1, 9, n_rows) if weighted else None)


def test_every_built_in_loss_is_covered():
    assert LOSSES.keys() >= {name for name, loss in losses.LOSSES.items() if loss.code is not None}


def test_a_peak_at_a_power_of_two_has_the_unit_of_those_just_below():
    """Otherwise the logistic loss would often change its unit, and so repeat the gradients' pass."""
    peaks = np.nextafter(0.25, 0), 0.25, np.nextafter(0.25, 1)
    assert [round_to_units(np.array([peak]), 26)[1] for peak in peaks] == [2.0**-28, 2.0**-28, 2.0**-27]


def test_an_unknown_loss_code_is_refused():
    with pytest.raises(ValueError, match="no formula for the new loss"):
        formula_of(type("New", (losses.SquaredError,), {"name": "new", "code": 99})())


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted and bounded"])
def test_margins_derivatives_and_losses_follow_the_specification(backend, name, weighted):
    rng, (loss, targets) = np.random.default_rng(0), LOSSES[name]
    loss = replace(loss, bounded=weighted)
    train, held = (random_rows(rng, n, targets, weighted) for n in either((99, 67), (600_001, 300_007)))
    job, n_train = plan(train, loss, [held], max_depth=2, subsample=0.6, seed=2**32 - 1), len(train.y)
    space = workspace(job._replace(first_round=1), backend.device)
    places = rng.integers(1, 8, (loss.n_outputs, space.n_rows))
    outputs = rng.normal(size=space.outputs.shape) * 3
    space.growth.places[:, : space.n_rows] = torch.tensor(places)
    space.outputs[:] = torch.tensor(outputs)
    between, each = plan_rounds(space)
    run_each([*between, each[-1], *each[:2]])  # the end of a round, and the start of the next

    margins = job.base_margin[:, None] + np.take_along_axis(outputs, places, axis=1)
    assert_array_equal(on_host(space.margins)[:, : space.n_rows], margins)
    expected = loss.mean(margins[:, n_train:], held.y, held.weights)
    assert space.targets[1].mean_losses(on_host(space.totals[0]))[0] == pytest.approx(expected, rel=1e-12)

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
