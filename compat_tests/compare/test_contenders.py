from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from screening_plugins.compare import _tuning
from screening_plugins.compare._contenders import CONSTANT, CONTENDERS, TUNED
from screening_plugins.compare._hosts import (
    FitOptions,
    bagged_and_refitted,
    catboost,
    early_stopped,
    lightgbm,
    screened,
    xgboost,
)
from screening_plugins.compare._inspect import count_leaves, count_rounds, read_pilot_curve
from screening_plugins.compare._metrics import METRICS
from screening_plugins.compare._problem import read_problem
from screening_plugins.compare._recipe import Call
from screening_plugins.compare._sample import Sample
from screening_plugins.compare._source import Source


@pytest.fixture(scope="module", params=["multiclass", "counts"])
def problem(request, tmp_path_factory):
    """Names that the hosts refuse, and gaps in numbers and in categories; for counts, exposure and groups."""
    random = np.random.default_rng(0)
    x, city = random.normal(size=150), random.choice(["Lima", "Oslo", "Pune", None], 150)
    y = x + (city == "Oslo") + 0.5 * random.normal(size=150)
    x[::10] = np.nan
    if request.param == "multiclass":
        y = pd.qcut(y, 3, labels=["low", "middle", "high"])
    options, extra = {}, {"day": pd.to_datetime(random.integers(0, 9000, 150), unit="D")}
    if request.param == "counts":
        extra = {"years": random.uniform(1, 9, 150), "who": np.arange(150) // 2}
        y, options = random.poisson(np.exp(y / 2) * extra["years"]), {"exposure": "years", "group": "who"}
    path = tmp_path_factory.mktemp("tables") / "it's.csv"
    pd.DataFrame({"x<1, [a]": x, 'city: "b"': city, "y": y, **extra}).to_csv(path, index=False)
    return read_problem(Source(str(path), "y", **options))


def shortened(value):
    """CatBoost's thousand default rounds would show nothing that thirty do not."""
    if not isinstance(value, Call):
        return value
    if value.module == "catboost":
        return value.updated(n_estimators=30)
    return Call(value.path, *map(shortened, value.arguments), **value.keywords)


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize("entry", [*CONTENDERS, TUNED], ids=lambda entry: entry.name)
def test_the_printed_code_fits_the_contenders_model(entry, problem, monkeypatch):
    monkeypatch.setattr(_tuning, "TRIALS", 2)
    sample = problem.sample
    recipe = entry.contender(sample, FitOptions())
    recipe = replace(recipe, estimator=shortened(recipe.estimator))
    model = recipe.fit(sample)
    script = {}
    exec(recipe.source(problem.source.call(), "predict_proba" if sample.n_classes else "predict"), script)
    predictions = recipe.predict(model, sample)
    np.testing.assert_array_equal(recipe.predict(script["model"], sample), predictions)
    np.testing.assert_array_equal(script["predict"](problem.source.path), predictions)
    constant = np.full(predictions.shape, 1.0 if sample.n_classes else sample.y.mean())
    assert (sample.loss(predictions) < 0.9 * sample.loss(constant)) == (entry is not CONSTANT)
    assert bool(read_pilot_curve(model)) == ("screening" in entry.name.lower())
    assert entry.name in ("Rule model", "Constant") or 0 < count_rounds(model) < count_leaves(model)


@pytest.mark.parametrize("host", [lightgbm, xgboost])
def test_screening_and_early_stopping_differ_only_in_how_they_stop(host, problem):
    ours, theirs = (
        make(host)(problem.sample, FitOptions()).estimator.keywords for make in (screened, early_stopped)
    )
    assert ours.pop("callbacks", True)
    assert theirs.pop("early_stopping_rounds")
    assert ours == theirs


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize(
    ("host", "leaves_of"),
    [
        (lightgbm, lambda model, X: model.predict(X, pred_leaf=True)),
        (xgboost, lambda model, X: model.apply(X)),
    ],
)
def test_rounds_and_leaves_are_those_that_predictions_use(host, leaves_of, problem):
    recipe = early_stopped(host)(problem.sample, FitOptions())
    model = recipe.fit(problem.sample)
    reached = leaves_of(model, recipe.prepare(problem.sample.X))
    assert reached.shape[1] == count_rounds(model) * max(problem.sample.n_classes, 1)
    assert sum(len(set(tree)) for tree in reached.T) == count_leaves(model)


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize("host", [lightgbm, xgboost, catboost])
def test_early_stopping_watches_the_weighted_loss(host):
    """Rows that count little contradict the others, and would stop the fit at once if they counted fully."""
    x = np.random.default_rng(0).normal(size=300)
    counts_much = np.arange(300) % 3 == 0
    sample = Sample(pd.DataFrame({"x": x}), np.where(counts_much, x, -x), 0, np.where(counts_much, 3, 0.01))
    recipe = early_stopped(host)(sample, FitOptions())
    assert sample.loss(recipe.predict(recipe.fit(sample), sample)) < 0.5


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_the_fair_peer_is_bagged_and_refitted_on_every_row(problem):
    recipe = bagged_and_refitted(lightgbm)(problem.sample, FitOptions())
    stopped = replace(recipe.updated(n_estimators=5000, early_stopping_rounds=50), validated=True)
    assert not recipe.validated
    assert recipe.estimator.keywords["subsample"] == 0.7
    assert recipe.estimator.keywords["n_estimators"] == round(
        1.2 * stopped.fit(problem.sample).best_iteration_
    )


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize("host", [lightgbm, xgboost, catboost])
@pytest.mark.parametrize(
    ("name", "n_classes", "counts"),
    [("auc", 2, False), ("accuracy", 2, False), ("accuracy", 3, False), ("mae", 0, False), ("rmse", 0, True)],
)
def test_a_host_stops_on_the_weighted_metric_that_was_asked_for(host, name, n_classes, counts):
    random, metric = np.random.default_rng(0), METRICS[name]
    X = pd.DataFrame(random.normal(size=(200, 2)), columns=["a", "b"])
    y = np.exp((X["a"] + random.normal(size=200)) / 2).to_numpy()
    y = pd.qcut(y, n_classes, labels=False) if n_classes else y
    sample = Sample(X, y, n_classes, random.uniform(0.2, 2, 200), counts=counts)
    recipe = early_stopped(host)(sample, FitOptions(metric=metric))
    if host is catboost and counts:
        assert "eval_metric" not in recipe.estimator.keywords
        return
    model, (_, valid) = recipe.fit(sample), sample.hold_out()
    scores = {"": model.best_score} if host is xgboost else [*model.best_score_.values()][-1]
    watched = scores.get(recipe.estimator.keywords.get("eval_metric")) or next(iter(scores.values()))
    loss = valid.loss(recipe.predict(model, valid), metric)
    is_score = name == "auc" or (name == "accuracy" and host is catboost)
    assert watched == pytest.approx(1 - loss if is_score else loss, rel=1e-4)


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize("entry", [*CONTENDERS, TUNED], ids=lambda entry: entry.name)
def test_every_contender_that_stops_does_so_on_auc_though_a_class_is_rare(entry, monkeypatch):
    monkeypatch.setattr(_tuning, "TRIALS", 1)
    x = np.random.default_rng(0).normal(size=120)
    sample = Sample(pd.DataFrame({"x": x}), np.where(np.arange(120) < 3, 2, x > 0), 3)
    if any(word in entry.name for word in ("early", "creening", "bagged", "tuned")):
        recipe = entry.contender(sample, FitOptions(metric=METRICS["auc"]))
        is_refit = "bagged" in entry.name or entry is TUNED
        assert is_refit or "auc" in recipe.source(Call("a.b"), "").lower()
        assert sample.loss(recipe.predict(recipe.fit(sample), sample), METRICS["auc"]) < 0.3
