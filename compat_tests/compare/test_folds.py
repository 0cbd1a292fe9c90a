import numpy as np
import pandas as pd
import pytest

from screening_plugins.compare._cautions import find_cautions
from screening_plugins.compare._folds import make_folds
from screening_plugins.compare._metrics import METRICS
from screening_plugins.compare._problem import read_problem
from screening_plugins.compare._sample import Sample
from screening_plugins.compare._source import Source

N_ROWS = 600
RANDOM = np.random.default_rng(0)
X, LABELS = pd.DataFrame({"x": RANDOM.normal(size=N_ROWS)}), RANDOM.integers(0, 2, N_ROWS)
GROUPS, TIME = RANDOM.integers(0, 60, N_ROWS), RANDOM.integers(0, 40, N_ROWS)


@pytest.mark.parametrize("n_folds", [1, 4])
@pytest.mark.parametrize(
    "units",
    [{"groups": GROUPS}, {"repeats": GROUPS}, {"time": TIME}, {"groups": GROUPS, "time": TIME}],
    ids=" ".join,
)
def test_neither_a_fold_nor_early_stopping_inside_it_cuts_a_unit_or_looks_ahead(units, n_folds):
    sample = Sample(X, LABELS, 2, **units)
    folds = make_folds(sample, n_folds, 0, METRICS["log_loss"], [])
    tested = np.concatenate([fold.test for fold in folds])
    assert len(folds) == n_folds and len(set(tested)) == len(tested)
    assert (len(tested) == N_ROWS) == (n_folds > 1 and "time" not in units)
    assert sum(fold.share for fold in folds) == pytest.approx(1)
    for fold in folds:
        train, test = fold.samples(sample)
        for earlier, later in (train, test), train.hold_out():
            for name in units:
                before, after = getattr(earlier, name), getattr(later, name)
                assert before.max() < after.min() if name == "time" else not set(before) & set(after)


def test_a_rare_class_is_spread_over_the_folds_though_its_rows_are_grouped():
    sample = Sample(X, (GROUPS < 5).astype(int), 2, groups=GROUPS)
    assert all(sample.y[fold.test].any() for fold in make_folds(sample, 5, 0, METRICS["log_loss"], []))


def test_time_that_leaves_nothing_to_learn_from_is_refused():
    with pytest.raises(ValueError, match="takes three"):
        make_folds(Sample(X, LABELS, 2, time=TIME % 2), 5, 0, METRICS["log_loss"], [])
    with pytest.raises(ValueError, match="No fold has varied targets"):
        make_folds(Sample(X, (TIME == 39).astype(int), 2, time=TIME), 5, 0, METRICS["log_loss"], [])


AMOUNT = X["x"] + RANDOM.normal(size=N_ROWS)


@pytest.mark.parametrize(
    ("columns", "advice"),
    [
        ({}, None),
        ({"age": GROUPS, "region": GROUPS % 4}, None),
        ({"y": LABELS, "hour": TIME}, None),
        ({"months_as_member": GROUPS}, None),
        ({"customer_id": GROUPS}, "--group 'customer_id'"),
        ({"who": GROUPS, "y": GROUPS * 7 % 3 == 0, "x": X["x"]}, "--group 'who'"),
        ({"who": GROUPS, "height": np.sin(GROUPS), "income": np.cos(GROUPS)}, "--group 'who'"),
        ({"with tax": 1.2 * AMOUNT}, "--drop 'with tax'"),
        ({"y": LABELS, "left on": np.where(LABELS, X["x"], np.nan)}, "--drop 'left on'"),
        ({"y": LABELS, "status": np.where(LABELS, "closed", "open")}, "--drop 'status'"),
        ({"age": np.where(LABELS, TIME, -1)}, "--missing 'age=-1'"),
        ({"age": np.where(TIME, TIME, 999), "size": np.where(TIME, AMOUNT, 999)}, "--missing '999'"),
        ({"y": np.where(TIME, np.where(LABELS, "a", "b"), "-999")}, "in the target 'y'"),
        ({"age": np.where(TIME > 1, TIME, TIME - 999)}, "--missing 'age=-999'"),
        ({"age": np.where(TIME > 1, TIME, TIME + 9998)}, "--missing 'age=9998'"),
        ({"member": np.where(LABELS, 1, -888)}, "--missing 'member=-888'"),
        ({"side": 2 * LABELS - 1}, None),
        ({"age": 60 + TIME, "sign": TIME % 3 - 1}, None),
        ({"day": pd.to_datetime(TIME, unit="D")}, "--time 'day'"),
    ],
)
def test_a_column_that_would_flatter_the_models_is_named(columns, advice, tmp_path):
    X.assign(y=AMOUNT).assign(**columns).to_parquet(tmp_path / "table.parquet")
    cautions = find_cautions(read_problem(Source(str(tmp_path / "table.parquet"), "y")))
    assert advice in cautions[0] if advice else cautions == []
