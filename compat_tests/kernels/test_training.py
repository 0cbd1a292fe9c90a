"""Whole trainings against the CPU's."""

import numpy as np
import pytest

from compat_tests.engines._problems import mixed_table, random_settings
from compat_tests.engines.test_c import CustomCauchy, assert_same_fit
from compat_tests.kernels._device import either, needs_card
from compat_tests.kernels._jobs import LOSSES
from screening_plugins import LearnedScreening, ScreeningParams
from screening_plugins.engines._c import CEngine
from screening_plugins.engines._protocol import Dataset, TreeSettings
from screening_plugins.losses import SquaredError
from screening_plugins.training._boosting import boost
from triton_backend import _workspace


def fit_on_both(backend, train, loss, settings, evaluations):
    return (boost(one, train, loss, settings, evaluations=evaluations) for one in (backend, CEngine(1)))


@pytest.mark.parametrize("seed", range(either(1, 200)))
def test_squared_error_grows_the_cpus_trees(backend, seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.choice(either([9, 150, 700], [1, 9, 150, 3000, 70_001]))
    table, y = mixed_table(rng, n_rows, rng.choice(either([2, 4], [1, 4, 9, 17, 35, 70])))
    weights = rng.choice([0.25, 1, 30.1], n_rows) if seed % 3 == 0 else None
    train = Dataset(table, y, weights, rng.normal(size=(1, n_rows)) if seed % 4 == 0 else None)
    settings = random_settings(rng, **either({"max_depth": 3, "n_rounds": 2}, {}))
    assert_same_fit(*fit_on_both(backend, train, SquaredError(), settings, [train]), 1e-9)


@pytest.mark.parametrize("name", either(["softmax", "custom"], [*LOSSES, "custom"]))
def test_other_losses_grow_the_cpus_trees_at_first(backend, name, monkeypatch):
    monkeypatch.setattr(_workspace, "_HISTOGRAM_BYTES", 2 * 4 * 2 * 6144)  # two classes grow together
    (loss, targets), rng = LOSSES.get(name, (CustomCauchy(), np.copy)), np.random.default_rng(0)
    table, y = mixed_table(rng, 300, 2)
    train = Dataset(table, targets(y), rng.uniform(0.5, 2, 300))
    settings = TreeSettings(
        n_rounds=2, max_depth=2, min_samples_leaf=20, l2=0.1, screening=LearnedScreening()
    )
    assert_same_fit(*fit_on_both(backend, train, loss, settings, [train, train._replace(weights=None)]), 1e-6)


def test_early_stopping_ends_in_the_cpus_round(backend, monkeypatch):
    monkeypatch.setattr(_workspace, "_ROUNDS_AT_ONCE", 2)
    table, y = mixed_table(np.random.default_rng(0), 50, 1)
    settings = TreeSettings(max_depth=1, learning_rate=0.3, early_stopping_rounds=3)
    actual, expected = fit_on_both(
        backend, Dataset(table, y), SquaredError(), settings, [Dataset(table, y / 2)]
    )
    assert_same_fit(actual, expected, 1e-9)
    assert len(actual.history) == actual.forest.n_rounds + 3


def test_rounds_past_the_rules_stop_are_dropped(backend):
    table, _ = mixed_table(np.random.default_rng(0), 50, 1)
    train, settings = (
        Dataset(table, np.ones(50)),
        TreeSettings(n_rounds=3, max_depth=1, screening=LearnedScreening()),
    )
    actual, expected = fit_on_both(backend, train, SquaredError(), settings, [train])
    assert_same_fit(actual, expected, 1e-9)
    assert (len(actual.history), actual.cut_short) == (1, False)


def test_partitioning_can_do_without_its_copy_of_the_bins(backend, monkeypatch):
    monkeypatch.setattr(_workspace, "_COPIED_FEATURES", 0)
    monkeypatch.setattr(_workspace, "_COPIED_BYTES", 0)
    train, settings = (
        Dataset(*mixed_table(np.random.default_rng(0), 99, 3)),
        TreeSettings(n_rounds=1, max_depth=2),
    )
    assert_same_fit(*fit_on_both(backend, train, SquaredError(), settings, []))


@needs_card
@pytest.mark.parametrize(("max_depth", "oblivious"), [(8, True), (10, False), (12, False), (12, True)])
@pytest.mark.parametrize("rule", [ScreeningParams(), LearnedScreening()], ids=["fixed", "learned"])
def test_deep_trees_are_the_cpus(backend, max_depth, oblivious, rule):
    train = Dataset(*mixed_table(np.random.default_rng(0), 200_000, 9))
    settings = TreeSettings(n_rounds=3, max_depth=max_depth, oblivious=oblivious, screening=rule)
    actual, expected = fit_on_both(backend, train, SquaredError(), settings, [])
    assert_same_fit(actual, expected, 1e-9)
    assert actual.forest.trees.topology(2).depths().max() > max_depth - 2


@needs_card
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("oblivious", [False, True])
def test_whole_fits_have_the_cpus_test_loss(backend, name, oblivious):
    (loss, targets), rng = LOSSES[name], np.random.default_rng(1)
    table, y = mixed_table(rng, 12_000, 9)
    train, test = (Dataset(table.take(rows), targets(y)[rows]) for rows in (slice(4000), slice(4000, None)))
    settings = TreeSettings(
        n_rounds=5000, oblivious=oblivious, colsample_bynode=0.5, screening=LearnedScreening()
    )
    actual, expected = fit_on_both(backend, train, loss, settings, [test])
    assert not actual.cut_short
    assert actual.losses[-1] == pytest.approx(expected.losses[-1], rel=0.002)
