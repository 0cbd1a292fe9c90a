import numpy as np
import pytest

from screening_plugins.data._splits import cross_fitting_parts, draw_folds, is_held_out
from screening_plugins.data._units import Units


@pytest.mark.parametrize("seed", range(30))
def test_no_unit_lies_on_both_sides_and_no_future_trains(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(60, 900)
    groups = rng.zipf(1.5, n_rows) % 40 if seed % 3 != 0 else None
    time = rng.integers(0, rng.integers(2, 50), n_rows) if seed % 3 != 1 else None
    y, weights = rng.integers(0, 3, n_rows), rng.integers(0, 4, n_rows).astype(float)
    folds = draw_folds(Units.read(n_rows, groups, time), y, weights, classes=True, seed=seed)
    held_out = np.concatenate([fold.held_out for fold in folds])
    assert len(set(held_out)) == len(held_out)
    for fold in folds:
        assert weights[fold.train].all() and weights[fold.held_out].all()
        assert fold.weight == weights[fold.held_out].sum()
        assert set(y[fold.held_out]) <= set(y[fold.train])
        assert groups is None or not set(groups[fold.train]) & set(groups[fold.held_out])
        assert time is None or time[fold.train].max() < time[fold.held_out].min()


def test_a_small_effective_sample_takes_more_folds():
    rng = np.random.default_rng(0)
    y = rng.normal(size=20_000)
    assert len(draw_folds(Units(), y)) == 1
    assert len(draw_folds(Units(), y[:300])) == 5
    assert len(draw_folds(Units(), y, np.exp(3 * rng.normal(size=len(y))))) == 5
    assert len(draw_folds(Units(groups=np.arange(len(y)) % 100), y)) == 5
    assert len(draw_folds(Units(), y > 2.9, classes=True)) == 5


def test_a_rare_class_is_spread_evenly():
    y = np.arange(1000) < 10
    assert [y[fold.held_out].sum() for fold in draw_folds(Units(), y, classes=True)] == [2] * 5


def test_a_large_table_holds_out_little_and_needs_a_refit_only_under_time():
    y = np.arange(1_000_000) % 2
    (shuffled,), (timed,) = (
        draw_folds(units, y, classes=True) for units in (Units(), Units(periods=np.arange(len(y))))
    )
    assert len(shuffled.held_out) == pytest.approx(20_000, abs=3 * 20_000**0.5)
    assert len(timed.held_out) == pytest.approx(20_000, abs=1)
    assert (shuffled.needs_refit, timed.needs_refit, timed.held_out[-1]) == (False, True, len(y) - 1)


@pytest.mark.parametrize("sizes", [(40, 1960), (1960, 40), (20, 1960, 20), (400, 1200, 400)])
def test_a_short_period_leaves_no_side_nearly_empty(sizes):
    periods, y = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(0).normal(size=2000)
    units = Units(periods=periods, repeats=np.arange(2000) // 2)
    folds = draw_folds(units, y)
    assert len(folds[0].train) > 1400 and len(folds[0].held_out) > 300
    for fold in folds:
        assert len(fold.train) > 700 and periods[fold.train].max() <= periods[fold.held_out].min()
        assert not set(fold.train // 2) & set(fold.held_out // 2)
    assert np.bincount(cross_fitting_parts(units, 2000, 0)).max() <= 1200


def test_a_hashed_fold_depends_on_keys_and_seed_alone():
    keys = np.arange(10_000) // 2
    whole = is_held_out(keys, 0.2, -1)
    assert whole.tolist() == np.concatenate([is_held_out(one, 0.2, -1) for one in np.split(keys, 4)]).tolist()
    assert whole.mean() == pytest.approx(0.2, abs=0.02) and (whole[::2] == whole[1::2]).all()
    assert (whole & is_held_out(keys, 0.2, 0)).mean() == pytest.approx(0.04, abs=0.01)


def test_a_tiny_table_has_no_folds_unless_it_has_groups():
    y = np.arange(6.0)
    assert draw_folds(Units(), y) == []
    assert len(draw_folds(Units(groups=np.arange(6) // 3), y)) == 2


@pytest.mark.parametrize(
    ("units", "message"),
    [
        (Units(groups=np.zeros(40, int)), "only one group"),
        (Units(periods=np.zeros(40, int)), "only one value"),
        (Units(groups=np.arange(40) % 2), "no rows to validate on"),  # a group is a class
    ],
)
def test_too_few_units_are_named(units, message):
    with pytest.raises(ValueError, match=message):
        draw_folds(units, np.arange(40) % 2, classes=True)
