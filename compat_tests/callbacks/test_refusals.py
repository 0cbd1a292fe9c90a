"""What cannot be screened correctly is refused by name, before any round."""

import numpy as np
import pytest

from compat_tests.callbacks._hosts import RULES, each_rule, make_table, short_runs

pytestmark = short_runs


def check_refused(host, rule, params, named):
    (X, y), callback, rounds = make_table("binary"), host.callback(rule), []
    dataset = host.dataset(X, y, **{"group": [25] * 20} if "rank" in str(params) else {})
    with pytest.raises(ValueError, match=named):
        host.train(
            host.params(**params), dataset, 3, [host.each_round(lambda *_: rounds.append(1)), callback]
        )
    assert not rounds and not callback.history_


@each_rule
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"booster": "dart"}, "dart"),
        ({"booster": "dart", "one_drop": 1}, "dart"),
        ({"booster": "gblinear"}, "gblinear"),
        ({"multi_strategy": "multi_output_tree"}, "multi_strategy"),
        ({"process_type": "update", "updater": "refresh"}, "process_type"),
        ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, "lambdarank_unbiased"),
    ],
)
def test_xgboost_refusals(xgb, rule, params, named):
    check_refused(xgb, rule, params, named)


@pytest.mark.parametrize(
    "params", [{"objective": "reg:absoluteerror"}, {"objective": "reg:quantileerror", "quantile_alpha": 0.3}]
)
def test_xgboost_quantile_losses_need_newton_leaves(xgb, params):
    if xgb.library.__version__ < "3.4":
        check_refused(xgb, RULES["literal"], params, params["objective"])
        return
    X, y = make_table()
    model = xgb.fit(X, y, RULES["literal"], 30, **params)
    assert np.mean(y < xgb.predict(model, X)) == pytest.approx(params.get("quantile_alpha", 0.5), abs=0.1)
    assert xgb.callback.from_model(model).kept_fraction() < 1


@each_rule
@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"boosting_type": "dart"}, "boosting=dart"),
        ({"boost": "random_forest", "subsample": 0.5}, "boosting=rf"),
        ({"boosting": "goss"}, "goss"),
        ({"data_sample_strategy": "goss"}, "data_sample_strategy"),
        ({"linear_trees": True}, "linear_tree"),
        ({"mc": [1, 0, 0, 0], "mc_method": "advanced"}, "monotone_constraints_method"),
        ({"objective": "mae"}, "regression_l1"),
        ({"objective": "quantile"}, "quantile"),
        ({"objective": "mape"}, "mape"),
        ({"cegb_penalty_feature_coupled": [1, 1, 1, 1]}, "cegb_penalty_feature_coupled"),
    ],
)
def test_lightgbm_refusals(lgb, rule, params, named):
    check_refused(lgb, rule, params, named)


@pytest.mark.parametrize("rule", [RULES["standardized"], None])
def test_rules_that_read_rows_point_to_the_literal_one(host, rule):
    cases = {
        "xgboost": [
            {"objective": "reg:squaredlogerror"},
            {"sampling_method": "gradient_based", "subsample": 0.5},
        ],
        "lightgbm": [
            {"objective": "huber"},
            {"use_quantized_grad": True},
            {"pos_bagging_fraction": 0.5, "bagging_freq": 1},
        ],
    }
    for params in [{"objective": host.objectives["ranking"]}, *cases[host.name]]:
        check_refused(host, rule, params, rf"{next(iter(params))}=.*standardize=False")


def test_bad_arguments_are_named(host):
    X, y = make_table()
    with pytest.raises(TypeError, match="ScreeningParams"):
        host.callback({"s_w": -2})
    with pytest.raises(ValueError, match="second ScreeningCallback"):
        host.train(host.params(), host.dataset(X, y), 2, [host.callback(), host.callback()])
    for derivatives, named in ((y[:9], y[:9]), "shape"), ((y * np.nan, y * 0 + 1), "not finite"):
        with pytest.raises(ValueError, match=named):
            host.train(
                host.params(), host.dataset(X, y), 2, [host.callback()], objective=lambda *_, d=derivatives: d
            )


def test_lightgbm_does_not_ignore_a_callback_among_its_parameters(lgb):
    X, y = make_table()
    estimator = lgb.library.LGBMRegressor(callbacks=[lgb.callback()], verbosity=-1)
    assert str(lgb.callback()) in str(estimator)
    with pytest.raises(ValueError, match="not to the constructor"):
        estimator.fit(X, y)
    with pytest.raises(ValueError, match="in params"):
        lgb.library.train(lgb.params(callbacks=[lgb.callback()]), lgb.dataset(X, y))


def test_a_newer_host_must_pass_the_self_test(host, monkeypatch):
    monkeypatch.setattr(host.library, "__version__", "99.0.0")
    monkeypatch.setattr(host.callback, "_passed_self_test", False)
    with monkeypatch.context() as changed_host:
        # A host whose loop no longer calls the stand-in's update would train without screening.
        stand_in = f"screening_plugins.{host.name}._booster.ScreenedBooster"
        changed_host.setattr(f"{stand_in}.update", host.library.Booster.update)
        with pytest.raises(RuntimeError, match=rf"self-test on {host.name} 99.*pip install"):
            host.callback()
    assert host.callback().history_ == []
    assert host.callback._passed_self_test
