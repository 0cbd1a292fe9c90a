import json

import numpy as np
import pandas as pd
import pytest

from benchmarks import _contenders, _publish, accuracy
from benchmarks._accuracy_report import pairs
from benchmarks._contenders import CONTENDERS, TunedEnsemble, greedy_weights
from benchmarks._splits import Rows, load_split


@pytest.fixture
def folder(tmp_path):
    """A category with missing values decides each target. The column `row` tells the rows apart."""
    random = np.random.default_rng(0)
    level = random.integers(4, size=400)
    X = pd.DataFrame({"row": np.arange(400), "shop [a]": pd.Categorical.from_codes(level - 1, list("abc"))})
    targets = {"regression": level + random.normal(0, 0.1, 400), "binary": level % 2, "multiclass": level % 3}
    for task, target in targets.items():
        X.assign(target=target).to_parquet(tmp_path / f"{task}.parquet")
    entries = [{"name": task, "task": task, "rows": 400, "features": 2} for task in targets]
    entries[0]["tabarena"] = "Regression"
    (tmp_path / "datasets.json").write_text(json.dumps(entries))
    return tmp_path


def test_splits_are_seeded_disjoint_and_cut(folder):
    (train, test), (again, _), (other, _) = (load_split(folder, "binary", split, 100) for split in (0, 0, 1))
    assert (len(train.y), len(test.y)) == (75, 25)
    assert not set(train.X["row"]) & set(test.X["row"])
    assert train.X.equals(again.X)
    assert set(train.X["row"]) != set(other.X["row"])
    np.testing.assert_array_equal(train.y, (train.X["shop__a_"].cat.codes + 1) % 2)


def test_the_loss_is_squared_error_or_log_loss():
    assert Rows(None, np.array([1.0, 2.0]), 0).loss([4, 3]) == 5
    assert Rows(None, np.array([2]), 3).loss([[0.5, 0.25, 0.25]]) == pytest.approx(np.log(4))


@pytest.mark.parametrize("name", [name for name in CONTENDERS if name != "chimeraboost"])
def test_a_contender_learns_from_a_category_with_missing_values(name, folder, monkeypatch):
    monkeypatch.setattr(_contenders, "MAX_ROUNDS", 60)
    contender = CONTENDERS[name]
    if name == "tuned":
        contender = contender._replace(fit=lambda train: TunedEnsemble(train, n_settings=2))
    figures = accuracy.measure(contender, *load_split(folder, "multiclass"))
    assert figures["loss"] < 0.3  # a constant has over 1


def test_the_blend_finds_the_mixture_whose_errors_cancel():
    candidates = [np.array([1.0]), np.array([50.0]), np.array([-3.0])]
    np.testing.assert_allclose(greedy_weights(candidates, lambda mean: mean[0] ** 2), [0.75, 0, 0.25])


def test_a_pair_is_compared_on_the_tables_that_both_have_finished():
    rows = [("trainer", "s", 2, 1), ("trainer", "t", 1, 4), ("trainer", "u", 99, 99)]
    rows += [("tuned", "s", 1, 2), ("tuned", "t", 8, 32)]
    results = pd.DataFrame(rows, columns=["contender", "table", "loss", "fit_seconds"])
    (row,) = pairs(results, [("trainer", "tuned"), ("trainer", "catboost")])
    assert list(row.values())[2:] == ["-50.0%", "+100.0%", "2", "8"]


def test_a_run_keeps_the_stored_peers_and_rewrites_the_readme(folder, monkeypatch):
    monkeypatch.setattr(_publish, "ROOT", folder)
    monkeypatch.setattr(_publish, "RESULTS", folder)
    (folder / "docs").mkdir()
    (folder / "README.md").write_text("Before\n<!-- accuracy -->\nstale\n<!-- /accuracy -->\nAfter")
    stored = {"table": "regression", "loss": 7.0, "fit_seconds": 7.0}
    raw = [stored | {"contender": name} for name in ("trainer", "catboost", "lightgbm-early")]
    (folder / "accuracy.json").write_text(json.dumps({"raw": raw}))
    accuracy.main([str(folder), "--only", "trainer"])
    peer, baseline, ours = json.loads((folder / "accuracy.json").read_text())["raw"]
    assert (peer["contender"], peer["loss"]) == ("catboost", 7)
    assert peer["fit_seconds"] == pytest.approx(baseline["fit_seconds"])
    assert ours["loss"] < 1
    readme = (folder / "README.md").read_text()
    assert f"CatBoost's defaults | {ours['loss'] / 7 - 1:+.1%}" in readme
    assert readme.startswith("Before") and readme.endswith("After") and "stale" not in readme
    assert "The trainer" in (folder / "docs" / "loss-and-time.svg").read_text()
