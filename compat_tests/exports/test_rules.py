"""Conjunctions become plain trees on the user's own columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from compat_tests.conjunctions._tables import EveryRule
from compat_tests.estimators._tables import QUICK, labels, mixed
from compat_tests.exports._hosts import HOSTS, contributions, export, margins, matrix
from screening_plugins import RuleClassifier, RuleRegressor, ScreeningRegressor, load
from screening_plugins.catboost import _levels
from screening_plugins.trees import _ensemble

each_host = pytest.mark.parametrize("host", HOSTS)


@each_host
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_rule_model_exports_one_round_a_rule(host, n_classes, tmp_path):
    (X, y), later = mixed(), mixed(seed=1)[0]
    model = RuleClassifier(12).fit(X, labels(y, n_classes)) if n_classes else RuleRegressor(12).fit(X, y)
    model.save(tmp_path / "rules.json")
    exported = export(load(tmp_path / "rules.json"), host)
    predict = model.decision_function if n_classes else model.predict
    assert_allclose(margins(exported, host, later), predict(later), atol=2e-5)
    values = contributions(exported, host, X)
    assert_allclose(values.sum(axis=2).squeeze(), predict(X), atol=2e-5)
    assert_allclose(values[0, :, -1], predict(X).mean(axis=0), atol=2e-5)
    if host == "lightgbm":
        assert exported.current_iteration() == len(model.rules_)


@each_host
@pytest.mark.parametrize("column", ["up", "city"])
@pytest.mark.parametrize("operator", ["is missing", "is present", "first", "second"])
def test_every_kind_of_condition_exports(host, column, operator):
    X, y = mixed()
    model = RuleRegressor(1).fit(X, y)
    comparisons = {"up": [("<=", 0.25), (">", 0.25)], "city": [("==", "c"), ("!=", "c")]}[column]
    operator, value = dict(zip(["first", "second"], comparisons, strict=True)).get(operator, (operator, None))
    tests = [(list(X).index(column), column, operator, value), (2, "down town", "<=", 1.0)]
    rule = model.rules_[0]
    model.rules_ = [type(rule)(tuple(type(rule.conditions[0])(*test) for test in tests), 1.0, 0.3, False)]
    assert len(set(model.predict(X))) == 2
    assert_allclose(margins(export(model, host), host, X), model.predict(X), atol=1e-5)


@pytest.mark.parametrize("host", ["xgboost", "catboost"])
def test_a_rule_that_float32_would_change_is_refused(host):
    X = pd.DataFrame({"day": [20180131, 20180132, np.nan] * 50})
    model = RuleRegressor().fit(X, [0, 1, 5] * 50)
    with pytest.raises(ValueError, match=r"float32.*'day'"):
        export(model, host)
    found = margins(export(model, "xgboost", encoded=True), "xgboost", model.export_input(X))
    assert_allclose(found, model.predict(X), atol=1e-5)


@each_host
def test_a_short_threshold_holds_for_every_float32(host):
    X = np.float32([[0.07], [0.13]] * 50)
    model = RuleRegressor(1).fit(X, [0, 1] * 50)
    cut = np.float32(model.rules_[0].conditions[0].value)
    assert float(cut) > model.rules_[0].conditions[0].value
    probes = np.float32([[np.nextafter(cut, -1)], [cut], [np.nextafter(cut, 1)]])
    assert_allclose(margins(export(model, host), host, probes), model.predict(probes), atol=1e-6)


@each_host
def test_trees_that_split_on_rules_need_no_extra_columns(host, monkeypatch):
    (X, y), later = mixed(), mixed(seed=1)[0]
    tree_type = "oblivious" if host == "catboost" else "non_oblivious"
    model = ScreeningRegressor(conjunctions=EveryRule(8, 2), tree_type=tree_type, **QUICK).fit(X, y)
    assert any(" and " in name for name in model.node_diagnostics()["feature"] if name)
    exported = export(model, host)
    assert_allclose(margins(exported, host, later), model.predict(later), atol=2e-5)
    assert_allclose(contributions(exported, host, X)[0, 0, -1], model.predict(X).mean(), atol=2e-5)
    monkeypatch.setattr(_ensemble, "MAX_NODES", 0)
    monkeypatch.setattr(_levels, "MAX_DEPTH", 3)
    with pytest.raises(ValueError, match="cannot be exported exactly"):
        export(model, host)


@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_host_goes_on_boosting_from_rules_under_the_callback(host, n_classes):
    library, (X, y) = pytest.importorskip(host), mixed()
    callback = pytest.importorskip(f"screening_plugins.{host}").ScreeningCallback()
    y = np.unique(labels(y, n_classes), return_inverse=True)[1] if n_classes else y
    rules = (RuleClassifier if n_classes else RuleRegressor)(2).fit(X, y)
    start, settings = export(rules, host), {"num_class": 3} if n_classes == 3 else {}
    if host == "xgboost":
        settings["objective"] = {0: "reg:squarederror", 2: "binary:logistic", 3: "multi:softprob"}[n_classes]
        rows = matrix(X)
        rows.set_label(y)
        booster = library.train(settings, rows, 300, xgb_model=start, callbacks=[callback])
        first_rounds = booster.predict(rows, output_margin=True, iteration_range=(0, 2))
    else:
        settings |= {"objective": {0: "l2", 2: "binary", 3: "multiclass"}[n_classes], "verbose": -1}
        booster = library.train(settings, library.Dataset(X, y), 300, init_model=start, callbacks=[callback])
        first_rounds = booster.predict(X, raw_score=True, num_iteration=2)
    assert_allclose(first_rounds, rules._margins(X).T.squeeze(), atol=1e-5)
    loss = rules._ensemble().loss
    before, after = (loss.mean(np.atleast_2d(margins(model, host, X).T), y) for model in (start, booster))
    assert after < 0.7 * before
