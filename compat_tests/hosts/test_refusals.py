"""What cannot be screened correctly is refused by name, before any round."""

import numpy as np
import pytest

from compat_tests.hosts._hosts import RULES, make_table, short_runs

pytestmark = short_runs


def check_refused(host, rule, params, named):
    (X, y), callback, rounds = make_table("binary"), host.callback(rule), []
    dataset = host.dataset(X, y, **{"group": [25] * 20} if "rank" in str(params) else {})
    with pytest.raises(ValueError, match=named):
        host.train(
            host.params(**params), dataset, 3, [host.each_round(lambda *_: rounds.append(1)), callback]
        )
    assert not rounds and not callback.history_


each_fixed_rule = pytest.mark.parametrize("rule", [RULES["literal"], RULES["standardized"]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"booster": "gblinear"}, "gblinear"),
        ({"process_type": "update", "updater": "refresh"}, "process_type"),
        ({"subsample": 0}, "subsample=0"),
    ],
)
def test_what_no_rule_can_do_in_xgboost(xgb, params, named):
    check_refused(xgb, None, params, named)


@each_fixed_rule
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"booster": "dart", "one_drop": 1}, "dart"),
        ({"multi_strategy": "multi_output_tree"}, "multi_strategy"),
        ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, "lambdarank_unbiased"),
    ],
)
def test_fixed_rules_need_xgboost_trees_that_can_be_edited(xgb, rule, params, named):
    check_refused(xgb, rule, params, f"{named}.*default rule")


@each_fixed_rule
@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"boosting_type": "dart"}, "boosting=dart"),
        ({"boost": "random_forest", "subsample": 0.5}, "boosting=rf"),
        ({"boosting": "goss"}, "goss"),
        ({"data_sample_strategy": "goss"}, "data_sample_strategy"),
        ({"linear_trees": True}, "linear_tree"),
        ({"mc": [1, 0, 0, 0], "mc_method": "advanced"}, "monotone_constraints_method"),
        ({"cegb_penalty_feature_coupled": [1, 1, 1, 1]}, "cegb_penalty_feature_coupled"),
    ],
)
def test_fixed_rules_need_lightgbm_trees_that_can_be_edited(lgb, rule, params, named):
    check_refused(lgb, rule, params, f"{named}.*default rule")


def test_the_standardized_rule_needs_gradients(host):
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
        check_refused(host, RULES["standardized"], params, rf"{next(iter(params))}=.*standardize=False")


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


def test_lightgbm_is_told_of_its_own_callback(lgb, xgb):
    with pytest.raises(TypeError, match=r"screening_plugins\.lightgbm"):
        lgb.train(lgb.params(), lgb.dataset(*make_table()), 2, [xgb.callback()])


def test_a_newer_host_must_pass_the_self_test(host, monkeypatch):
    monkeypatch.setattr(host.library, "__version__", "99.0.0")
    monkeypatch.setattr(host.callback, "_passed_self_test", False)
    with monkeypatch.context() as changed_host:
        # A host whose loop no longer calls the stand-in's update would train without screening.
        kind = "XG" if host.name == "xgboost" else "LGBM"
        stand_in = f"screening_plugins.{host.name}._booster.Screened{kind}Booster"
        changed_host.setattr(f"{stand_in}.update", host.library.Booster.update)
        with pytest.raises(RuntimeError, match=rf"self-test on {host.name} 99.*pip install"):
            host.callback()
    assert host.callback().history_ == []
    assert host.callback._passed_self_test
