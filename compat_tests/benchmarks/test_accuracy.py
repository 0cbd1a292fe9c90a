import json

import numpy as np
import pandas as pd
import pytest

from benchmarks import _contenders, _publish, accuracy
from benchmarks._accuracy_report import by_table, summary
from benchmarks._contenders import CONTENDERS, TunedEnsemble, greedy_weights
from benchmarks._measure import FIGURES, Cache, measure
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
    figures = measure(contender, *load_split(folder, "multiclass"))
    assert figures["loss"] < 0.3  # a constant has over 1
    assert figures["leaves"] > 10


def test_the_blend_finds_the_mixture_whose_errors_cancel():
    candidates = [np.array([1.0]), np.array([50.0]), np.array([-3.0])]
    np.testing.assert_allclose(greedy_weights(candidates, lambda mean: mean[0] ** 2), [0.75, 0, 0.25])


def test_the_summary_pairs_splits_and_counts_the_tables_that_each_row_covers():
    losses = [
        *[("trainer", "s", split, loss) for split, loss in enumerate([2.0, 8.0, 99.0])],
        *[("trainer", "t", 0, 1.0), ("trainer", "u", 0, 1.0)],
        *[("old", "s", 0, 1.0), ("old", "s", 1, 1.0), ("old", "t", 0, 16.0), ("old", "u", 0, 2.0)],
        *[("tuned", "t", 0, 0.5), ("catboost", "v", 0, 1.0)],
    ]
    results = pd.DataFrame(losses, columns=["contender", "table", "split", "loss"])
    results[FIGURES[1:]] = np.where(results[["contender"]] == "trainer", 1.0, [4.0, np.nan, 2.0, 10.0])
    assert [list(row.values()) for row in summary(results)] == [
        ["Tuned LightGBM ensemble", "2.000", "2.000 (t)", "2.000", "0 of 1", "0.25", None, "0.5", "0.1"],
        ["old", "0.500", "4.000 (s)", "0.500", "2 of 3", "0.25", None, "0.5", "0.1"],
    ]
    assert [row["tuned"] for row in by_table(results)] == [None, "2.000", None]


def run(folder, *flags):
    accuracy.main(["--data", str(folder), "--cache", str(folder / "cache"), *flags])
    return Cache(folder / "cache").read(["regression", "binary"]).set_index("contender")


def test_fresh_fits_ours_again_and_never_a_peer(folder):
    cache = Cache(folder / "cache")
    for name in ("trainer", "lightgbm"):
        cache.write(name, "regression", 0, dict.fromkeys(FIGURES, 7.0))
    assert run(folder, "--only", "trainer", "lightgbm")["loss"].tolist() == [7, 7]
    losses = run(folder, "--only", "trainer", "lightgbm", "--fresh")["loss"]
    assert len(losses) == 2
    assert losses["trainer"] < 1
    assert losses["lightgbm"] == 7


def test_a_failed_fit_is_reported_after_the_rest_have_run(folder, monkeypatch):
    monkeypatch.setitem(CONTENDERS, "xgboost", CONTENDERS["lightgbm"]._replace(fit=lambda train: 1 / 0))
    with pytest.raises(SystemExit, match="1 of the fits failed"):
        run(folder, "--only", "xgboost", "lightgbm")
    assert run(folder, "--only").index.tolist() == ["lightgbm"]


def test_labelled_results_stay_out_of_the_manual(folder, monkeypatch):
    monkeypatch.setattr(_publish, "ROOT", folder)
    monkeypatch.setattr(_publish, "RESULTS", folder)
    page = folder / "docs" / "page.md"
    page.parent.mkdir()
    page.write_text("<!-- accuracy -->\n<!-- /accuracy -->\n")
    run(folder, "--only", "trainer", "--label", "draft")
    assert "draft" in run(folder, "--only", "trainer", "lightgbm", "--publish").index
    assert "LightGBM, defaults" in page.read_text()
    assert "draft" not in page.read_text() + (folder / "accuracy.json").read_text()
