"""An exported model is the same function, or the export says why it is not."""

import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.estimators._tables import QUICK, labels, mixed, plain
from compat_tests.exports._hosts import HOSTS, TOLERANCE, contributions, export, margins, pool, predictions
from screening_plugins import ScreeningClassifier, ScreeningParams, ScreeningRanker, ScreeningRegressor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
each_host = pytest.mark.parametrize("host", HOSTS)


def settings(host, **changes):
    return QUICK | {"tree_type": "oblivious" if host == "catboost" else "non_oblivious"} | changes


def assert_same(actual, expected, host):
    assert_allclose(actual, expected, rtol=TOLERANCE[host], atol=TOLERANCE[host])


@each_host
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "tweedie", "pseudo_huber"])
def test_every_loss_keeps_its_link(host, loss):
    X, y = mixed()
    model = ScreeningRegressor(loss=loss, **settings(host)).fit(X, np.exp(y / 3))
    later = mixed(seed=1)[0]
    assert_same(predictions(export(model, host), host, later), model.predict(later), host)


@each_host
@pytest.mark.parametrize("loss", [{"loss": "absolute_error"}, {"loss": "quantile", "quantile": 0.8}, None])
def test_medians_quantiles_and_rankers_export(host, loss):
    X, y = mixed()
    if loss is None:
        model = ScreeningRanker(**settings(host)).fit(X, np.digitize(y, [0, 2]), groups=np.arange(400) // 10)
    else:
        model = ScreeningRegressor(**loss, **settings(host)).fit(X, y)
    exported = pickle.loads(pickle.dumps(export(model, host)))
    assert_same(predictions(exported, host, X), model.predict(X), host)


@each_host
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "absolute_error"])
def test_several_targets_export_where_the_host_has_their_link(host, loss):
    X, y = mixed()
    model = ScreeningRegressor(loss=loss, **settings(host)).fit(X, np.c_[np.exp(y / 3), 100 + y * y])
    if loss == "poisson" and host != "xgboost":
        with pytest.raises(ValueError, match="to_xgboost"):
            export(model, host)
        return
    exported = pickle.loads(pickle.dumps(export(model, host)))
    assert_same(predictions(exported, host, X), model.predict(X), host)


@each_host
def test_several_quantiles_export_only_to_those_who_will_sort_them(host):
    X, y = mixed()
    model = ScreeningRegressor(loss="quantile", quantile=[0.4, 0.5, 0.6], **settings(host)).fit(X, y)
    with pytest.raises(ValueError, match="unsorted=True"):
        export(model, host)
    found = predictions(export(model, host, unsorted=True), host, X)
    assert_same(np.sort(found, axis=1), model.predict(X), host)


@each_host
@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_and_shap_agree(host, n_classes):
    X, y = mixed()
    model = ScreeningClassifier(**settings(host)).fit(X, labels(y, n_classes))
    exported, expected = pickle.loads(pickle.dumps(export(model, host))), model.predict_proba(X)
    assert_same(predictions(exported, host, X), expected[:, 1] if n_classes == 2 else expected, host)
    assert_allclose(
        contributions(exported, host, X).sum(axis=2).squeeze(), model.decision_function(X), atol=2e-5
    )


@each_host
@pytest.mark.parametrize("tree_type", ["oblivious", "non_oblivious"])
def test_shap_baseline_is_the_mean_training_margin(host, tree_type):
    X, y = mixed()
    model = ScreeningRegressor(**QUICK | {"max_depth": 5}, tree_type=tree_type).fit(X, y)
    if (host, tree_type) == ("catboost", "non_oblivious"):
        with pytest.raises(ValueError, match="tree_type='oblivious'"):
            export(model, host)
        return
    values = contributions(export(model, host), host, X)[:, 0]
    assert_allclose(values.sum(axis=1), model.predict(X), atol=2e-5)
    assert_allclose(values[:, -1], model.predict(X).mean(), atol=2e-5)


@each_host
def test_categories_match_on_values(host):
    X, y = mixed()
    model = ScreeningRegressor(**settings(host)).fit(X.astype({"city": object}), y)
    later = X[X["city"].isin(list("ca")) & (X["shop"] != 10)]
    later = later.assign(
        city=later["city"].cat.set_categories(list("ca")), shop=later["shop"].cat.set_categories([200, 30])
    )
    with nullcontext() if host == "catboost" else pytest.warns(UserWarning, match="city.*categorical type"):
        exported = export(model, host)
    assert_same(margins(exported, host, later), model.predict(later), host)


@each_host
def test_a_listed_category_that_training_lacked_follows_missing_values(host):
    X, y = mixed()
    model = ScreeningRegressor(**settings(host)).fit(X[X["city"] != "c"], y[X["city"] != "c"])
    assert_same(margins(export(model, host), host, X), model.predict(X), host)


@pytest.mark.parametrize("host", ["lightgbm", "catboost"])
def test_unseen_categories_follow_missing_values(host):
    X, y = mixed()
    model = ScreeningRegressor(**settings(host)).fit(X, y)
    later = X.assign(city=X["city"].cat.rename_categories({"a": "new"}))
    assert_same(margins(export(model, host), host, later), model.predict(later), host)


@each_host
def test_any_text_serves_as_a_category(host):
    X = pd.DataFrame({"city": pd.Categorical(["Zürich", "東京", 'a "b"\n', "Århus", "z"] * 20)})
    model = ScreeningRegressor(**settings(host)).fit(X, np.arange(100) % 5)
    if host == "xgboost" and pytest.importorskip(host).__version__ < "3.4":
        with pytest.raises(ValueError, match="not ASCII"):
            export(model, host)
        return
    assert_same(margins(export(model, host), host, X), model.predict(X), host)


@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
def test_integer_categories_of_a_matrix_are_their_own_codes(host):
    X = np.tile([[3, 0.5], [70, 1], [41, np.nan], [np.nan, 2], [5, 1]], (20, 1))
    model = ScreeningRegressor(**QUICK, categorical_features=[0]).fit(X, np.arange(100) % 5 % 3)
    assert_same(margins(export(model, host), host, X), model.predict(X), host)


@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
def test_a_frames_numbered_categories_are_asked_for_as_categories(host):
    X, y = mixed()
    model = ScreeningRegressor(**QUICK, categorical_features=["shop"]).fit(X.astype({"shop": int}), y)
    with pytest.warns(UserWarning, match=r"\['shop'\] in a frame and with a categorical type"):
        exported = export(model, host)
    assert_same(margins(exported, host, X), model.predict(X), host)


@pytest.mark.parametrize(("n_classes", "objective"), [(2, "binary"), (3, "multiclass")])
def test_lightgbm_knows_the_objective_by_which_it_refits(n_classes, objective):
    X, y = plain()
    exported = export(ScreeningClassifier(**QUICK).fit(X, labels(y, n_classes)), "lightgbm")
    assert pickle.loads(pickle.dumps(exported)).params["objective"] == objective


@each_host
def test_thresholds_and_their_neighbours_go_the_same_way(host):
    X, y = plain()
    model = ScreeningRegressor(**settings(host)).fit(X[:, :1].round(2), y)
    for dtype in np.float32, np.float64:
        cuts = np.append(model.node_diagnostics()["threshold"], np.arange(-600, 600) / 200).astype(dtype)
        probes = np.concatenate([np.nextafter(cuts, -np.inf), cuts, np.nextafter(cuts, np.inf)])[:, None]
        assert_same(margins(export(model, host), host, probes), model.predict(probes), host)


@each_host
def test_absent_sparse_entries_stay_zero(host):
    X, y = plain()
    X = scipy.sparse.csr_matrix(np.where(np.abs(X) > 0.7, X, 0), dtype=np.float32)
    model = ScreeningRegressor(**settings(host)).fit(X, y)
    X.data[::5] = np.nan
    assert_same(margins(export(model, host), host, X), model.predict(X), host)


@each_host
def test_a_model_without_splits_is_its_constant(host):
    X, y = plain()
    model = ScreeningRegressor(**settings(host, params=ScreeningParams(5, 5))).fit(X, y + 3)
    assert model.kept_fraction() == 0
    exported = export(model, host)
    assert_same(margins(exported, host, X), model.predict(X), host)
    assert_allclose(contributions(exported, host, X).sum(axis=(1, 2)), model.predict(X), atol=1e-5)


@each_host
def test_names_that_a_host_refuses_do_not_stop_the_export(host):
    X, y = plain()
    frame = pd.DataFrame(X, columns=["distance, km", "[a].[b]", "a b", "a_b"])
    model = ScreeningRegressor(**settings(host)).fit(frame, y)
    assert_same(margins(export(model, host), host, X), model.predict(frame), host)
    if host == "lightgbm":
        assert export(model, host).feature_name() == ["distance__km", "_a_._b_", "a_b_", "a_b"]


@pytest.mark.parametrize("classes", [["no", "yes"], [-1, 1], [False, True], [0.0, 1.0], [5, 7, 9]])
def test_catboost_predicts_the_labels(classes):
    X, y = plain()
    model = ScreeningClassifier(**settings("catboost")).fit(
        X, np.array(classes)[np.digitize(y, [0, 1][: len(classes) - 1])]
    )
    assert_array_equal(export(model, "catboost").predict(pool(X)).ravel(), model.predict(X))
