import numpy as np
import pytest

from screening_plugins.data._splits import draw_folds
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


def test_thin_evidence_takes_more_folds():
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
    assert len(shuffled.held_out) == pytest.approx(20_000, abs=1) == len(timed.held_out)
    assert (shuffled.needs_refit, timed.needs_refit, timed.held_out[-1]) == (False, True, len(y) - 1)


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
