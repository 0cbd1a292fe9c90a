import os

import numpy as np
import pandas as pd
import pytest

from benchmarks import _tables
from benchmarks.comparison import _run
from benchmarks.comparison._plan import METHODS
from benchmarks.comparison._ratios import interval, mean_ratio, paired_ratios
from benchmarks.comparison._results import COLUMNS, forget_results, read_results
from screening_plugins.compare._sample import Sample


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    X = pd.DataFrame({"row": np.arange(200), "x": x})
    return Sample(X, (x + random.normal(size=200) > 0).astype(int), 2)


def test_splits_are_seeded_disjoint_and_capped(table):
    (train, test), (again, _), (other, _) = (_tables.split_table(table, split, 100) for split in (0, 0, 1))
    assert (len(train), len(test)) == (80, 20)
    assert not set(train.X["row"]) & set(test.X["row"])
    assert train.X.equals(again.X)
    assert set(train.X["row"]) != set(other.X["row"])
    np.testing.assert_array_equal(train.y, table.y[train.X["row"]])


def test_the_halves_share_no_table_and_cover_openml():
    assert not set(_tables.CHOOSE) & set(_tables.REPORT)
    assert set(_tables.OPENML) <= {*_tables.CHOOSE, *_tables.REPORT}


def test_a_table_from_openml_loads_as_from_a_folder(monkeypatch, tmp_path):
    X = pd.DataFrame({"V1": np.arange(22.0), "V2": ["a", "b"] * 11, "V12": 1})
    target = pd.Series(["no", "yes"] * 10 + ["rare"] * 2, dtype="category")
    asked = []
    monkeypatch.setattr(_tables, "fetch_openml", lambda name, **_: asked.append(name) or (X, target))
    X.drop(columns="V12").assign(target=target).to_parquet(tmp_path / "bank_marketing.parquet")
    fetched, stored = (_tables.load_table(folder, "bank_marketing") for folder in (None, tmp_path))
    assert asked == ["bank-marketing"]
    pd.testing.assert_frame_equal(fetched.X, stored.X)
    assert (fetched.n_classes, fetched.categorical, fetched.y.tolist()) == (2, (1,), [0, 1] * 10)


forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def spin(sample, settings):
    while True:
        pass


@forks
@pytest.mark.parametrize(
    ("contender", "failure"),
    [(spin, "time limit"), (lambda *_: os._exit(3), "exit 3"), (lambda *_: 1 / 0, "ZeroDivisionError")],
)
def test_a_fit_that_spins_dies_or_raises_becomes_a_row(contender, failure, table):
    assert failure in _run.fit_apart(contender, table, table, depth=6, limit=1)["failure"]


@forks
def test_a_second_run_fits_only_what_the_cache_lacks(table, tmp_path, monkeypatch):
    monkeypatch.setattr(_run, "LIBRARIES", ["lightgbm"])
    path, tables = tmp_path / "rows.csv", {"table": table}
    methods = [m._replace(splits=1) for m in METHODS if m.name in ("lightgbm/early/d3", "lightgbm/early/d6")]
    _run.run(methods, tables, path, workers=1)
    first = read_results(path).set_index("contender")
    early, refit = first.loc["lightgbm/early/d3"], first.loc["lightgbm/refit/d3"]
    assert refit["rounds"] == early["rounds"]
    assert refit["seconds"] > early["seconds"]
    forget_results(path, ["lightgbm/early/d6", "lightgbm/refit/d6"])
    _run.run(methods, tables, path, workers=1)
    second = pd.read_csv(path).set_index("contender")
    pd.testing.assert_series_equal(second["loss"], first["loss"], check_like=True)
    assert (second["seconds"] == first.loc[second.index, "seconds"]).tolist() == [True, True, False, False]


def rows(*given):
    return pd.DataFrame(given, columns=COLUMNS[:5]).assign(seconds=1.0, rounds=1, leaves=1, failure=None)


def test_ratios_pair_splits_and_weigh_tables_equally():
    results = rows(
        *[("a", "s", split, 10, loss) for split, loss in enumerate([2.0, 8.0, 99.0])],
        *[("b", "s", split, 10, 1.0) for split in range(2)],
        *[("a", "t", 0, 10, 1.0), ("b", "t", 0, 10, 16.0), ("a", "u", 0, 10, 1.0), ("b", "u", 0, 10, np.nan)],
    )
    ratios = paired_ratios(results, "a", "b")
    assert ratios.to_dict() == pytest.approx({"s": 4, "t": 1 / 16})
    assert mean_ratio(ratios) == pytest.approx(0.5)
    assert interval(ratios) == pytest.approx((1 / 16, 4))
