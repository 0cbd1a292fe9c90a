"""`Screened` inside scikit-learn's and Optuna's tools."""

import numpy as np
import optuna
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.inspection import partial_dependence
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils import estimator_checks

from compat_tests.screened._hosts import customers, every_host, make, numbers, untidy
from screening_plugins import DerivedFeatures, Screened
from screening_plugins.estimators import _outer_split

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
BRIEF = {"n_estimators": 8, "learning_rate": 0.5}
ESTIMATORS = [
    Screened(make(host, kind, **BRIEF))
    for host, kind in (("xgboost", "Classifier"), ("lightgbm", "Regressor"), ("catboost", "Regressor"))
]
EXPECTED_FAILURES = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "rows are sampled and counted whatever their weight",
)


@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_feature_name_checks():
    for estimator in ESTIMATORS:
        estimator_checks.check_dataframe_column_names_consistency("Screened", estimator)


@every_host
def test_clone_and_nested_parameters(host):
    lists = {"cat_features": [2]} if host == "catboost" else {}
    model = Screened(make(host, **lists), DerivedFeatures())
    twin = clone(model).set_params(estimator__max_depth=2, features__max_features=3)
    for one, expected in (model, (3, 18)), (twin, (2, 3)):
        assert (one.get_params()["estimator__max_depth"], one.features.max_features) == expected
    assert twin.estimator.get_params().items() >= lists.items()


def by_hand(model, X, y, splits, **structure):
    return [
        clone(model)
        .fit(X[train], y[train], **{name: values[train] for name, values in structure.items()})
        .score(X[test], y[test])
        for train, test in splits
    ]


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("structure", ["groups", "time", "the order of the rows"])
def test_groups_and_time_reach_each_fold(structure, in_pipeline, is_routed):
    X, y, groups = customers()
    model, cv = (
        Screened(make("lightgbm", n_estimators=40)),
        GroupKFold(2) if structure == "groups" else TimeSeriesSplit(2),
    )
    meant = {structure: groups} if " " not in structure else {"time": np.arange(len(y))}
    splits = list(cv.split(X, groups=meant.get("groups")))
    expected, whole = by_hand(model, X, y, splits, **meant), clone(model).fit(X, y, **meant)
    assert expected != by_hand(model, X, y, splits)

    prefix, given = "model__" * in_pipeline, meant if " " not in structure else {}
    model = Pipeline([("model", model)]) if in_pipeline else model
    if structure == "time" and not is_routed:
        given = {prefix + "time": groups}
    with config_context(enable_metadata_routing=is_routed):
        search = GridSearchCV(model, {prefix + "estimator__max_depth": [3]}, cv=cv).fit(X, y, **given)
        arguments = given if structure == "groups" and not is_routed else {"params": given}
        assert cross_validate(model, X, y, cv=cv, **arguments)["test_score"].tolist() == expected
    assert [search.cv_results_[f"split{fold}_test_score"][0] for fold in range(2)] == expected
    np.testing.assert_array_equal(search.predict(X), whole.predict(X))


def test_groups_reach_other_processes_and_the_users_arguments_stay_as_they_are():
    X, y, groups = customers()
    model, cv, params = Screened(make("lightgbm", **BRIEF)), GroupKFold(6), {}
    found = cross_validate(model, X, y, groups=groups, cv=cv, params=params, n_jobs=2, pre_dispatch=2)
    assert found["test_score"].tolist() == by_hand(model, X, y, cv.split(X, y, groups), groups=groups)
    assert params == {}


def test_plain_folds_and_other_models_are_told_nothing():
    X, y, groups = customers()
    model = Screened(make("lightgbm", **BRIEF))
    assert cross_validate(model, X, y, cv=2)["test_score"].tolist() == by_hand(model, X, y, KFold(2).split(X))
    search = GridSearchCV(Pipeline([("model", model)]), {"model": [Ridge()]}, cv=GroupKFold(2))
    assert isinstance(search.fit(X, y, groups=groups).best_estimator_[-1], Ridge)


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_ranker_is_scored_on_each_folds_queries(is_routed):
    X, y = numbers(480)
    search = GridSearchCV(Screened(make("lightgbm", "Ranker")), {}, cv=GroupKFold(2), error_score="raise")
    with config_context(enable_metadata_routing=is_routed):
        assert search.fit(X, (y > 1) * 1, groups=np.arange(480) % 40).best_score_ > 0.9


def test_weights_and_a_hosts_argument_are_routed_on_request():
    X, y = numbers()
    offsets = np.random.default_rng(0).normal(scale=30, size=len(y))
    with config_context(enable_metadata_routing=True):
        model = Screened(make("xgboost")).set_fit_request(sample_weight=True, base_margin=True)
        params = {"sample_weight": np.arange(len(y)) % 2, "base_margin": offsets}
        model.set_score_request(sample_weight=False)
        found = cross_validate(model, X, y + offsets, cv=2, params=params, return_estimator=True)
    assert all(one.held_out_loss_ < 1 for one in found["estimator"])


@every_host
def test_calibration_partial_dependence_and_optuna(host):
    X, y = untidy()
    model = Screened(make(host, "Classifier", **BRIEF))
    assert CalibratedClassifierCV(model, cv=2).fit(X, y > 1).score(X, y > 1) > 0.85
    curve = partial_dependence(clone(model).fit(X, y > 1), X, ["size [m]"], grid_resolution=3)["average"][0]
    assert curve[0] < curve[1] < curve[2]

    def objective(trial):
        tried = clone(model).set_params(estimator__learning_rate=trial.suggest_float("rate", 0.001, 0.5))
        return tried.fit(X, y > 1).held_out_score_

    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.GridSampler({"rate": [0.001, 0.5]})
    )
    study.optimize(objective)
    assert study.best_params == {"rate": 0.5}


@pytest.mark.parametrize(("cv", "lost"), [(GroupKFold(2), "groups"), (TimeSeriesSplit(2), "time")])
def test_a_wrapper_that_would_hide_the_split_is_refused_until_it_routes(cv, lost):
    X, y, groups = customers()
    model, given = Screened(make("lightgbm", **BRIEF)), {"groups": groups} if lost == "groups" else {}
    wrapped = TransformedTargetRegressor(model)
    with pytest.raises(ValueError, match=f"not told the splitter's {lost}"):
        cross_validate(wrapped, X, y, cv=cv, **given)
    with pytest.raises(ValueError, match=f"not told the splitter's {lost}"):
        GridSearchCV(Pipeline([("model", Ridge())]), {"model": [model]}, cv=cv).fit(X, y, **given)
    expected = by_hand(model, X, y, cv.split(X, y, **given), **{lost: groups})
    with config_context(enable_metadata_routing=True):
        assert cross_validate(wrapped, X, y, cv=cv, params={lost: groups})["test_score"].tolist() == expected


def test_a_search_over_time_may_be_cross_validated_over_time():
    X, y, _ = customers()
    search = GridSearchCV(Screened(make("lightgbm", **BRIEF)), {}, cv=(cv := TimeSeriesSplit(2)))
    expected = by_hand(search.estimator, X, y, cv.split(X), time=np.arange(len(y)))
    assert cross_validate(search, X, y, cv=cv)["test_score"].tolist() == expected


def test_calibration_over_time_stops_on_the_latest_rows():
    X, y, _ = customers()
    model, cv, labels = Screened(make("lightgbm", "Classifier", **BRIEF)), TimeSeriesSplit(2), y > y.mean()
    fitted = CalibratedClassifierCV(model, cv=cv).fit(X, labels).calibrated_classifiers_[0].estimator
    rows = next(cv.split(X))[0]
    assert fitted.held_out_loss_ == model.fit(X[rows], labels[rows], time=rows).held_out_loss_


def test_a_newer_scikit_learn_must_show_that_the_split_is_seen(monkeypatch):
    assert _outer_split.passes_self_test.__wrapped__()
    monkeypatch.setattr(_outer_split, "NEWEST_TESTED", (1, 0))
    monkeypatch.setattr(_outer_split, "passes_self_test", _outer_split.passes_self_test.__wrapped__)
    monkeypatch.setattr(_outer_split, "_callers", lambda: [{"renamed": None}])
    with pytest.warns(UserWarning, match="cannot see the splitter"):
        cross_validate(Screened(make("lightgbm", **BRIEF)), *numbers(), cv=2)
