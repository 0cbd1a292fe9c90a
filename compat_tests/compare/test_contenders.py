from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from screening_plugins.compare import _tuning
from screening_plugins.compare._contenders import CONTENDERS, TUNED, Entry
from screening_plugins.compare._folds import Result
from screening_plugins.compare._hosts import Settings, early_stopped, lightgbm, screened, xgboost
from screening_plugins.compare._inspect import count_leaves, count_rounds, read_history
from screening_plugins.compare._problem import Source, read_problem
from screening_plugins.compare._recipe import Call
from screening_plugins.compare._verdict import difference, judge


@pytest.fixture(scope="module", params=["regression", "multiclass"])
def problem(request, tmp_path_factory):
    """Names that the hosts refuse, and gaps in numbers and in categories."""
    random = np.random.default_rng(0)
    x, city = random.normal(size=150), random.choice(["Lima", "Oslo", "Pune", None], 150)
    y = x + (city == "Oslo") + 0.5 * random.normal(size=150)
    x[::10] = np.nan
    if request.param == "multiclass":
        y = pd.qcut(y, 3, labels=["low", "middle", "high"])
    path = tmp_path_factory.mktemp("tables") / "it's.csv"
    pd.DataFrame({"x<1, [a]": x, 'city: "b"': city, "y": y}).to_csv(path, index=False)
    return read_problem(Source(str(path), "y"))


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
    recipe = entry.contender(sample, Settings())
    recipe = replace(recipe, estimator=shortened(recipe.estimator))
    model = recipe.fit(sample)
    script = {}
    exec(recipe.source(problem.source.call(), sample), script)
    predictions = recipe.predict(model, sample)
    np.testing.assert_array_equal(recipe.predict(script["model"], sample), predictions)
    constant = np.full(predictions.shape, 1.0 if sample.n_classes else sample.y.mean())
    assert sample.loss(predictions) < 0.9 * sample.loss(constant)
    assert bool(read_history(model)) == ("screening" in entry.name.lower())
    assert entry.name == "Rule model" or 0 < count_rounds(model) < count_leaves(model)


@pytest.mark.parametrize("host", [lightgbm, xgboost])
def test_screening_and_early_stopping_differ_only_in_how_they_stop(host, problem):
    ours, theirs = (
        make(host)(problem.sample, Settings()).estimator.keywords for make in (screened, early_stopped)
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
    recipe = early_stopped(host)(problem.sample, Settings())
    model = recipe.fit(problem.sample)
    reached = leaves_of(model, recipe.prepare(problem.sample.X))
    assert reached.shape[1] == count_rounds(model) * max(problem.sample.n_classes, 1)
    assert sum(len(set(tree)) for tree in reached.T) == count_leaves(model)


def results(**losses):
    entries = {name: Entry(name, lightgbm, ours=name.startswith("ours")) for name in losses}
    return [Result(entries[name], list(values), [1.0] * len(values)) for name, values in losses.items()]


BASE = np.array([1.0, 2.0, 1.5, 1.2, 1.8])


@pytest.mark.parametrize(
    ("change", "outcome", "headline"),
    [
        ([-0.1, -0.11, -0.09, -0.1, -0.1], "gain", "A gain here: use ours."),
        ([-0.3, 0.2, -0.2, 0.1, -0.1], "tie", "No gain here."),
        ([0.0] * 5, "tie", "No gain here."),
        ([0.1, 0.11, 0.09, 0.1, 0.1], "loss", "No gain here."),
    ],
)
def test_only_a_paired_difference_beyond_the_noise_is_a_gain(change, outcome, headline):
    verdict = judge(results(weak_host=2 * BASE, host=BASE, ours_weak=3 * BASE, ours=BASE + change))
    assert (verdict["outcome"], verdict["headline"]) == (outcome, headline)


def test_a_host_that_improves_is_named_though_another_is_as_good():
    plain, strong, ours = results(**{"Slow plain": 1.2 * BASE, "Strong": BASE, "ours": BASE})
    ours.entry = ours.entry._replace(rival="Slow plain")
    verdict = judge([plain, strong, ours])
    assert verdict["headline"] == "No gain here over Strong, but Slow did improve."
    assert verdict["details"][0].startswith("ours has 16.7% lower loss than Slow plain, beyond the noise")


def test_the_noise_is_the_paired_t_interval_widened_for_shared_rows():
    other = BASE + np.random.default_rng(0).normal(size=5)
    low, high = stats.ttest_rel(other, BASE).confidence_interval()
    assert difference(other, BASE).noise * BASE.mean() == pytest.approx((high - low) / 2 * np.sqrt(1 + 5 / 4))
