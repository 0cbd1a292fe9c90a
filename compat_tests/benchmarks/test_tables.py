import numpy as np
import pandas as pd
import pytest

from benchmarks import _tables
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
