import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mean_poisson_deviance

from screening_plugins import ScreeningRegressor
from screening_plugins._progress import progress_bar
from screening_plugins.boosting import _defaults, _piloted
from screening_plugins.boosting._boosting import blend, make_job, prune, run_job
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import Softmax
from screening_plugins.selection import _shortlist
from screening_plugins.selection._defaults import TRAINER
from screening_plugins.selection._held_out import greedy_weights

X, Y = make_friedman1(600, 6, noise=1, random_state=0)
TABLE, ENGINE = read_table(X), CEngine(1)
BINS = ENGINE.find_bins(TABLE, 255)


def grown(n_rounds, **settings):
    train = Dataset(TABLE, np.digitize(Y, [12, 17]).astype(float))
    job = make_job(ENGINE, train, BINS, Softmax(n_outputs=3), TreeSettings(**settings), 0.1)
    return run_job(ENGINE, job, n_rounds, progress_bar(False))


def margins(fit):
    return ENGINE.predict(fit.forest, TABLE)


def test_greedy_weights_find_a_planted_mix():
    parts = list(np.random.default_rng(0).normal(size=(3, 1, 500)))
    weights = greedy_weights(parts, lambda mix: -np.mean((mix - 0.3 * parts[0] - 0.7 * parts[2]) ** 2))
    np.testing.assert_allclose(weights, [0.3, 0, 0.7])


def test_a_blend_predicts_the_weighted_mean_of_its_members():
    fits = [grown(5, max_depth=4), grown(3, max_depth=2, oblivious=True)]
    both = blend(fits, [0.25, 0.75])
    np.testing.assert_allclose(margins(both), 0.25 * margins(fits[0]) + 0.75 * margins(fits[1]), atol=1e-12)
    assert [record["round"] for record in both.history] == list(range(8))


@pytest.mark.parametrize("oblivious", [False, True])
def test_pruning_keeps_its_share_and_most_of_the_effect(oblivious):
    fit = grown(20, max_depth=6, oblivious=oblivious)
    pruned = prune(fit, 0.25, np.ones(3))
    before, after = ((one.forest.trees.left >= 0).sum() for one in (fit, pruned))
    assert after == pytest.approx(before / 4, rel=0.1)
    assert after == sum(record["kept"] for record in pruned.history)
    assert np.var(margins(pruned) - margins(fit)) < 0.2 * np.var(margins(fit))


def test_the_held_out_loss_is_that_of_the_pruned_and_rescaled_model():
    X_val, y_val = make_friedman1(2000, 6, noise=4, random_state=1)
    model = ScreeningRegressor(learning_rate=0.2).fit(
        *make_friedman1(1000, 6, noise=4, random_state=2), X_val=X_val, y_val=y_val
    )
    assert model.held_out_loss_ == pytest.approx(np.mean((model.predict(X_val) - y_val) ** 2) / 2)


def test_pruning_costs_little_where_the_loss_is_mostly_a_constant(monkeypatch):
    """The Poisson loss of large counts lies far below zero, however well they are predicted."""
    (X_new, signal), rng = make_friedman1(2000, 6, random_state=1), np.random.default_rng(0)
    y, y_new = rng.poisson(1000 * make_friedman1(600, 6, random_state=0)[1]), rng.poisson(1000 * signal)

    def deviance():
        model = ScreeningRegressor(loss="poisson", learning_rate=0.2).fit(X, y)
        return mean_poisson_deviance(y_new, model.predict(X_new))

    pruned = deviance()
    monkeypatch.setattr(_piloted, "KEPT_SHARES", ())
    assert pruned < 1.02 * deviance()


def test_the_report_adds_up_to_the_model():
    model = ScreeningRegressor(learning_rate=0.2).fit(X, Y)
    assert {record["shape"] for record in model.pilots_} >= set(TRAINER.shapes)
    assert sum(record["rounds"] for record in model.pilots_) == model.n_rounds_ == len(model.history_)
    assert sum(record["weight"] for record in model.pilots_) == pytest.approx(1)
    assert model.pilots_[0]["held_out_loss"] == pytest.approx(model.pilot_curve_.min(), rel=1e-3)
    assert model.held_out_loss_ < 1.003 * model.pilots_[0]["held_out_loss"]


def test_pilots_of_longer_steps_cover_the_same_ground_in_half_the_rounds():
    X, y = make_friedman1(1500, 6, noise=3, random_state=0)
    settings = {"max_depth": 2, "tree_type": "oblivious", "colsample_bynode": 1.0}
    quick, slow = (ScreeningRegressor(learning_rate=rate, **settings).fit(X, y) for rate in ("auto", 0.05))
    gaps = [abs(quick.pilot_curve_[:50] - slow.pilot_curve_[k - 1 :: k][:50]).mean() for k in (1, 2, 3)]
    assert gaps[1] < min(gaps[0], gaps[2]) / 3
    assert quick.held_out_loss_ == pytest.approx(slow.held_out_loss_, rel=0.03)


@pytest.mark.parametrize("tree_type", ["auto", "oblivious", "non_oblivious"])
def test_what_the_user_sets_binds_every_candidate(tree_type):
    with pytest.warns(ConvergenceWarning):
        model = ScreeningRegressor(n_estimators=12, max_depth=2, subsample=1.0, tree_type=tree_type).fit(X, Y)
    assert model.n_rounds_ <= 12
    assert model.node_diagnostics()["depth"].max() == 2
    assert {record["subsample"] for record in model.pilots_} == {1.0}
    assert tree_type == "auto" or model._fitted.forest.oblivious == (tree_type == "oblivious")


@pytest.mark.parametrize(("huge_table", "most_finalists"), [(1000, 2), (550, 1)])
def test_a_large_table_races_on_a_sample(monkeypatch, huge_table, most_finalists):
    monkeypatch.setattr(_defaults, "TRAINER", TRAINER._replace(large_table=500))
    monkeypatch.setattr(_defaults, "HUGE_TABLE", huge_table)
    monkeypatch.setattr(_shortlist, "SAMPLE_ROWS", 200)
    model = ScreeningRegressor(learning_rate=0.2).fit(X, Y)
    assert len({record["shape"].partition(",")[0] for record in model.pilots_}) <= most_finalists
    assert model.score(*make_friedman1(600, 6, noise=1, random_state=1)) > 0.8


def test_past_200_000_rows_one_pilot_runs_on_all_rows_and_is_the_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(720_000, 2)).astype(np.float32)
    y = np.sign(X[:, 0]) + 0.5 * np.sign(X[:, 1]) + rng.normal(size=len(X))
    model = ScreeningRegressor(learning_rate=0.5).fit(X[:-20_000], y[:-20_000])
    (pilot,) = model.pilots_
    assert pilot["rounds"] == model.n_rounds_ <= model.pilot_curve_.argmin() + 1
    assert np.mean((model.predict(X[-20_000:]) - y[-20_000:]) ** 2) < 1.02
