"""Under the default rule, each setting of a host means what the host's manual says."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import root_mean_squared_error

from compat_tests.hosts._hosts import LightGBM, XGBoost, make_table, short_runs
from screening_plugins.hosts import _plan
from screening_plugins.xgboost._host import RELEASE

pytestmark = [short_runs, pytest.mark.usefixtures("screened_under_any_cap")]
X, _ = make_table(n_rows=800)
y = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(3 * X[:, 0]) + X[:, 3] + make_table(n_rows=800, seed=1)[1] / 4
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    d=pd.Categorical(np.random.default_rng(0).permutation(20)[np.digitize(X[:, 3], np.linspace(-2, 2, 19))])
)


@pytest.fixture(autouse=True)
def one_short_pilot(monkeypatch):
    monkeypatch.setattr(_plan, "HOSTS", _plan.HOSTS._replace(enough=0))


def nodes(model):
    """One row for each node, with the same columns for both hosts."""
    frame = model.trees_to_dataframe()
    if "Tree" in frame:
        frame["Feature"] = frame["Feature"].mask(frame["Feature"] == "Leaf")
        columns = ["Tree", "ID", "Yes", "No", "Feature", "Split", "Gain", "Gain", "Cover"]
    else:
        columns = ["tree_index", "node_index", "left_child", "right_child", "split_feature", "threshold"]
        columns += ["split_gain", "value", "weight"]
    names = ["tree", "id", "left", "right", "feature", "threshold", "gain", "value", "hessian"]
    return frame[columns].set_axis(names, axis=1)


def leaves(model):
    return nodes(model).loc[lambda frame: frame.feature.isna()]


def splits(model):
    return nodes(model).dropna(subset="feature")


def paths(model):
    """For each leaf, the features of the splits above it."""
    above = {}
    for node in splits(model).itertuples():
        above[node.left] = above[node.right] = (*above.get(node.id, ()), int(node.feature[-1]))
    return [above.get(leaf, ()) for leaf in leaves(model).id]


def predict(model, rows=X, **options):
    return model.predict(XGBoost().dataset(rows) if hasattr(model, "get_dump") else rows, **options)


def fewest_rows(model):
    return min(np.unique(tree, return_counts=True)[1].min() for tree in predict(model, pred_leaf=True).T)


def largest_drop(model):
    grid = [predict(model, np.c_[np.full(40, value), X[:40, 1:]]) for value in np.linspace(-3, 3, 60)]
    return -np.diff(grid, axis=0).min()


def is_timid(model):
    return np.std(predict(model)) < 0.1


def has_groups_apart(model):
    return all(set(path) <= {0, 1} or set(path) <= {2, 3} for path in paths(model))


def shared(params, promise):
    return [(host, params, promise) for host in (XGBoost, LightGBM)]


def is_monotone(model):
    return largest_drop(model) <= 0


PROMISES = [
    *shared({"max_depth": 2}, lambda model: max(map(len, paths(model))) == 2),
    *shared({"max_leaves": 5}, lambda model: leaves(model).tree.value_counts().max() == 5),
    *shared({"min_child_weight": 60}, lambda model: fewest_rows(model) >= 60),
    *shared(
        {"max_delta_step": 0.2}, lambda model: leaves(model).query("tree > 0").value.abs().max() < 0.0601
    ),
    *shared({"reg_lambda": 1e5}, is_timid),
    *shared({"reg_alpha": 1e3}, is_timid),
    *shared({"learning_rate": 0.001}, is_timid),
    *shared(
        {"colsample_bytree": 0.25}, lambda model: splits(model).groupby("tree").feature.nunique().max() == 1
    ),
    *shared({"subsample": 0.3}, lambda model: nodes(model).hessian.max() < 0.4 * len(y)),
    *shared({"monotone_constraints": (1, 0, 0, 0)}, is_monotone),
    (XGBoost, {"gamma": 20}, lambda model: splits(model).gain.min() >= 20),
    (XGBoost, {"max_bin": 4}, lambda model: splits(model).groupby("feature").threshold.nunique().max() <= 4),
    (XGBoost, {"interaction_constraints": "[[0, 1], [2, 3]]"}, has_groups_apart),
    (
        XGBoost,
        {"num_parallel_tree": 2},
        lambda model: len(model.get_dump()) == 2 * model.num_boosted_rounds(),
    ),
    (XGBoost, {"base_score": 9}, lambda model: leaves(model).query("tree == 0").value.mean() < -1.5),
    (
        XGBoost,
        {"tree_method": "exact"},
        lambda model: not splits(model).threshold.astype("f4").isin(X.ravel()).any(),
    ),
    (
        XGBoost,
        {"updater": "grow_colmaker,prune"},
        lambda model: not splits(model).threshold.astype("f4").isin(X.ravel()).any(),
    ),
    (LightGBM, {"min_data_in_leaf": 90}, lambda model: fewest_rows(model) >= 90),
    (LightGBM, {"min_gain_to_split": 20}, lambda model: splits(model).gain.min() >= 20),
    (LightGBM, {"max_bin": 4}, lambda model: splits(model).groupby("feature").threshold.nunique().max() <= 4),
    (LightGBM, {"interaction_constraints": [[0, 1], [2, 3]]}, has_groups_apart),
    (LightGBM, {"path_smooth": 1e5}, is_timid),
    (LightGBM, {"feature_contri": [0, 1, 1, 1]}, lambda model: not model.feature_importance()[0]),
    (
        LightGBM,
        {"cegb_penalty_feature_coupled": [1e6, 0, 0, 0]},
        lambda model: not model.feature_importance()[0],
    ),
    (LightGBM, {"mc": [1, 0, 0, 0], "mc_method": "advanced"}, is_monotone),
    (
        LightGBM,
        {"mc": [1, 0, 0, 0], "mc_penalty": 2},
        lambda model: not any(0 in p[:2] for p in paths(model)),
    ),
    (LightGBM, {"linear_tree": True}, lambda model: "is_linear=1" in model.model_to_string()),
]


def name(value):
    return getattr(value, "name", " ".join(map(str, value.items())) if isinstance(value, dict) else "")


@pytest.fixture(scope="module")
def unconstrained():
    return {kind: kind().fit(X, y, None, 10, max_depth=4) for kind in (XGBoost, LightGBM)}


@pytest.mark.parametrize(("kind", "params", "promise"), PROMISES, ids=name)
def test_a_setting_keeps_its_promise(kind, params, promise, unconstrained):
    assert promise(kind().fit(X, y, None, 10, **{"max_depth": 4} | params))
    assert not promise(unconstrained[kind])


OTHER_SETTINGS = [
    *((XGBoost, {key: 0.5}) for key in ("colsample_bylevel", "colsample_bynode")),
    (XGBoost, {"sampling_method": "gradient_based", "subsample": 0.5}),
    (XGBoost, {"num_parallel_tree": 2, "subsample": 0.5}),
    (XGBoost, {"booster": "dart", "rate_drop": 0.1}),
    (XGBoost, {"grow_policy": "lossguide", "max_leaves": 4}),
    (XGBoost, {"max_cat_to_onehot": 50 if RELEASE < (3, 5) else 4}),  # the other side of its default
    (XGBoost, {"max_cat_to_onehot": 4, "max_cat_threshold": 2}),
    (XGBoost, {"multi_strategy": "multi_output_tree"}),
    (LightGBM, {"boosting": "dart", "skip_drop": 0, "drop_rate": 0.5}),
    (LightGBM, {"boosting": "rf", "subsample": 0.5}),
    (LightGBM, {"data_sample_strategy": "goss"}),
    (LightGBM, {"use_quantized_grad": True}),
    (LightGBM, {"extra_trees": True}),
    (LightGBM, {"feature_fraction_bynode": 0.5}),
    (LightGBM, {"subsample": 0.5, "subsample_freq": 3}),
    (LightGBM, {"cegb_penalty_split": 0.2}),
    (LightGBM, {"boost_from_average": False}),
    (LightGBM, {"max_cat_to_onehot": 50}),
    (LightGBM, {"max_cat_threshold": 1}),
    (LightGBM, {"cat_smooth": 50}),
    (LightGBM, {"min_data_per_group": 5}),
]


@pytest.mark.filterwarnings("ignore:.*booster=dart")
@pytest.mark.parametrize(("kind", "params"), OTHER_SETTINGS, ids=name)
def test_a_setting_takes_effect_and_the_log_is_the_models(kind, params):
    host, log = kind(), {}
    dataset = host.dataset(FRAME, y)
    model = host.train(host.params(**params), dataset, 6, [host.callback()], {"train": dataset}, log)
    ((metric, logged),) = log["train"].items()
    error = root_mean_squared_error(y, host.predict(model, FRAME))
    assert logged[-1] == pytest.approx(error if metric == "rmse" else error**2, rel=1e-5)
    assert np.isfinite(host.callback.from_model(model).held_out_loss_)
    assert not np.allclose(host.predict(model, FRAME), host.predict(host.fit(FRAME, y, None, 6), FRAME))


def test_lightgbms_category_penalty_shrinks_the_leaves(lgb):
    plain, screened = (lgb.fit(FRAME[["d"]], y, rule, 1, cat_l2=1e4) for rule in (False, None))
    assert 0 < screened.predict(FRAME[["d"]]).std() < 1.5 * plain.predict(FRAME[["d"]]).std()


def test_lightgbm_splits_on_no_level_of_fewer_rows_than_cat_smooth(lgb):
    levels = np.arange(len(y)) // 8
    frame, effects = pd.DataFrame({"shop": pd.Categorical(levels)}), X[levels, 0]
    for rule in False, None:
        assert lgb.fit(frame, effects, rule, 3, cat_smooth=4).feature_importance().any()
        assert not lgb.fit(frame, effects, rule, 3, cat_smooth=9, subsample=1).feature_importance().any()


def test_the_callbacks_own_bag_hides_no_level_from_lightgbm(lgb):
    levels = np.arange(len(y)) // 11
    frame, effects = pd.DataFrame({"shop": pd.Categorical(levels)}), X[levels, 0]
    assert lgb.fit(frame, effects, False, 3).feature_importance().any()
    assert lgb.fit(frame, effects, None, 3, extra_trees=False).feature_importance().any()


def test_approx_sketches_anew_in_each_round(xgb):
    model = xgb.fit(X, y > 1, None, 15, "binary", tree_method="approx", max_bin=4)
    assert splits(model).groupby("feature").threshold.nunique().max() > 4


def test_the_final_booster_has_the_users_configuration(xgb):
    params = {"subsample": 0.8, "gamma": 0.5, "objective": "reg:pseudohubererror", "eval_metric": "mae"}
    plain, screened = (json.loads(xgb.fit(X, y, rule, 2, **params).save_config()) for rule in (False, None))
    for config in plain, screened:
        config["learner"]["generic_param"].pop("rng_state", None)
        del config["learner"]["learner_model_param"]["boost_from_average"]
    assert screened == plain


@pytest.mark.parametrize(
    ("change", "promise"),
    [
        ({"reg_lambda": 1e7}, lambda later: later.value[later.feature.isna()].abs().max() < 1e-3),
        ({"max_depth": 1}, lambda later: later.tree.value_counts().max() == 3),
        ({"max_delta_step": 0.1}, lambda later: later.value[later.feature.isna()].abs().max() < 0.0301),
        ({"subsample": 0.3, "subsample_freq": 1}, lambda later: later.hessian.max() < 0.4 * len(y)),
    ],
    ids=name,
)
@pytest.mark.filterwarnings("ignore:(?s).*subsample_freq")
def test_any_parameter_may_change_during_training(host, change, promise):
    def schedule(model, round_index):
        if round_index == 2:
            (model.set_param if host.name == "xgboost" else model.reset_parameter)(change)

    model = host.train(host.params(), host.dataset(X, y), 6, [host.callback(), host.each_round(schedule)])
    assert promise(nodes(model).query("tree > 2")) and not promise(nodes(model).query("0 < tree <= 2"))


@pytest.mark.parametrize("objective", ["regression", "huber"])
def test_lightgbm_trains_on_after_the_stop(lgb, objective):
    dataset = lgb.dataset(X, y, free_raw_data=False)
    params = lgb.params(objective=objective, metric="rmse")
    model = lgb.train(params, dataset, 2000, [lgb.callback()], keep_training_booster=True)
    rounds, before = len(lgb.history(model)), model.predict(X)
    continued = lgb.train(params, lgb.dataset(X, y), 1, [], start=model)
    model.update()
    assert lgb.rounds(model) == rounds + 1 < 2000
    assert_allclose(model.predict(X, num_iteration=rounds), before)
    assert_allclose(model.predict(X), continued.predict(X), atol=1e-9)
    assert root_mean_squared_error(y, model.predict(X)) < root_mean_squared_error(y, before)
