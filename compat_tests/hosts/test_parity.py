"""The callbacks against the plain hosts, and against an independent implementation."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from compat_tests.hosts import _reference
from compat_tests.hosts._hosts import (
    RULES,
    ZERO,
    awkward_table,
    each_rule,
    make_table,
    make_targets,
    short_runs,
)
from screening_plugins import LearnedScreening, ScreeningParams
from screening_plugins.hosts._forest import RoundTrees
from screening_plugins.selection._defaults import Candidate
from screening_plugins.selection._hosts import HostPolicy

pytestmark = [short_runs, pytest.mark.usefixtures("screened_under_any_cap")]
STANDARDIZED_ZERO = ScreeningParams(s_r=-np.inf)

SETTINGS = {
    "regression": {},
    "binary": {"task": "binary", "scale_pos_weight": 2},
    "multiclass": {"task": "multiclass"},
    "poisson": {"task": "poisson"},
    "penalties": {"reg_alpha": 2, "reg_lambda": 5, "min_split_gain": 0.5, "max_delta_step": 0.8},
    "monotone": {"monotone_constraints": (1, -1, 0, 0)},
    "sampling": {"subsample": 0.6, "colsample_bytree": 0.8, "colsample_bynode": 0.7, "seed": 3},
}


def host_settings(host, name):
    settings = dict(SETTINGS[name])
    if host.name == "xgboost" and "min_split_gain" in settings:
        settings["gamma"] = settings.pop("min_split_gain")
    return settings


@pytest.fixture(params=["as grown", "forced rewriting"])
def rewriting(request, host, monkeypatch):
    """Forced, every round corrects the host's running scores as though a split had been rejected."""
    calls = []
    if request.param == "forced rewriting":
        if "sampling" in request.node.name and host.name == "xgboost" and host.library.__version__ < "3.4":
            pytest.skip("on XGBoost 3.2, reloading a model takes one draw from the sampler")
        monkeypatch.setattr(RoundTrees, "is_unchanged_by", lambda *_: calls.append(1))
    yield
    assert bool(calls) == (request.param == "forced rewriting")


@pytest.mark.parametrize("name", SETTINGS)
def test_literal_rule_at_zero_is_the_plain_host(host, name, rewriting):
    settings = host_settings(host, name)
    X, y = make_table(settings.get("task", "regression"))
    plain, screened = (host.fit(X, y, rule, **settings) for rule in (False, ZERO))
    assert type(screened) is host.library.Booster
    assert_array_equal(host.predict(screened, X), host.predict(plain, X))


@pytest.mark.parametrize("kind", ["categorical", "sparse"])
def test_literal_rule_at_zero_is_the_plain_host_on_any_table(host, kind, rewriting):
    X, y = awkward_table(kind)
    plain, screened = (host.fit(X, y, rule) for rule in (False, ZERO))
    assert_array_equal(host.predict(screened, X), host.predict(plain, X))


def test_literal_rule_at_zero_ranks_as_the_plain_host(host, rewriting):
    X, y = make_table("multiclass")
    plain, screened = (
        host.fit(X, y, rule, task="ranking", data={"group": [25] * 20}) for rule in (False, ZERO)
    )
    assert_array_equal(host.predict(screened, X), host.predict(plain, X))


@pytest.mark.parametrize("name", [name for name in SETTINGS if name != "sampling"])
def test_given_gradients_grow_the_plain_hosts_trees(host, name):
    settings = host_settings(host, name)
    X, y = make_table(settings.get("task", "regression"))
    plain, screened = (
        host.fit(X, y, rule, 4, max_depth=2, **settings) for rule in (False, STANDARDIZED_ZERO)
    )
    assert_allclose(host.margins(screened, X), host.margins(plain, X), atol=1e-5)


def check_loss(host, task, labels=None, **params):
    """Three rounds agree only if base score, gradients and hessians all do."""
    X, y = make_table(task)
    y = y if labels is None else labels(y)
    generator = np.random.default_rng(2)
    weights = generator.uniform(0.2, 3, len(y))
    offsets = generator.normal(scale=0.3, size=(len(y), 3) if task == "multiclass" else y.shape)
    for data in {}, {"weight": weights}, {"weight": weights, "offset": offsets}:
        models = [
            host.fit(X, y, rule, 3, task, data, max_depth=2, **params) for rule in (False, STANDARDIZED_ZERO)
        ]
        assert_allclose(*(host.predict(model, X) for model in models), rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass", "poisson", "gamma", "tweedie"])
def test_losses_are_the_hosts_own(host, task):
    check_loss(host, task)


@pytest.mark.parametrize(
    ("task", "labels", "params"),
    [
        ("regression", None, {"objective": "reg:pseudohubererror", "huber_slope": 2}),
        ("regression", special.expit, {"objective": "reg:logistic"}),
        ("regression", lambda y: np.c_[y, np.abs(y)], {}),
        ("binary", lambda y: np.c_[y, 1 - y], {"scale_pos_weight": 3}),
        ("binary", None, {"objective": "binary:logitraw"}),
        ("binary", None, {"objective": "reg:squarederror", "scale_pos_weight": 3}),
        ("multiclass", None, {"objective": "multi:softmax"}),
        ("poisson", None, {"max_delta_step": 0.3}),
        ("tweedie", None, {"tweedie_variance_power": 1.2}),
        ("regression", None, {"num_parallel_tree": 3}),
    ],
)
def test_losses_follow_xgboosts_options(xgb, task, labels, params):
    check_loss(xgb, task, labels, **params)


@pytest.mark.parametrize(
    ("task", "labels", "params"),
    [
        ("binary", None, {"is_unbalance": True}),
        ("binary", lambda y: 1 - y, {"unbalanced_sets": True, "sigmoid": 0.7}),
        ("binary", lambda y: 2 * y - 1, {"scale_pos_weight": 3}),
        ("regression", special.expit, {"objective": "xentropy"}),
        ("regression", None, {"reg_sqrt": True}),
        ("regression", np.abs, {"boost_from_average": False}),
        ("multiclass", None, {"objective": "ovr", "is_unbalance": True}),
        ("poisson", None, {"poisson_max_delta_step": 0.3}),
        ("tweedie", None, {"tweedie_variance_power": 1.2}),
    ],
)
def test_losses_follow_lightgbms_options(lgb, task, labels, params):
    check_loss(lgb, task, labels, **params)


def reference_problem(host, task):
    generator = np.random.default_rng(0)
    X = generator.integers(4, size=(1500, 4)).astype(float)
    signal = (X[:, 0] - 1.5) * 0.5 + (X[:, 1] > 1) * (X[:, 2] - 1.5) * 0.4 + generator.normal(size=len(X))
    y = make_targets(task, signal).astype(np.float32)

    def derivatives(margins):
        if task == "regression":
            return margins - y, np.ones_like(margins)
        if task == "binary":
            return special.expit(margins) - y, special.expit(margins) * special.expit(-margins)
        p = special.softmax(margins, axis=0)
        g = p - (y == np.arange(3)[:, None])
        if host.name == "lightgbm":
            return g, 1.5 * p * (1 - p)
        return g, 2 * p * (1 - p) if host.library.__version__ < "3.5" else np.abs(g)

    offsets = generator.normal(scale=0.1, size=(3 if task == "multiclass" else 1, len(X)))
    return X, y, derivatives, offsets.astype(np.float32).astype(float)


@each_rule
@pytest.mark.parametrize(
    ("task", "variant"),
    [("regression", "custom"), ("regression", "subsample"), ("binary", "schedule"), ("multiclass", "plain")],
)
def test_trees_equal_the_reference(host, rule, task, variant, monkeypatch):
    monkeypatch.setattr(HostPolicy, "candidates", lambda _: [Candidate(0.4, 0.7)])
    X, y, derivatives, offsets = reference_problem(host, task)
    learns, rates = isinstance(rule, LearnedScreening), np.full(20, 0.3)
    params = host.params(task, min_child_weight=_reference.MIN_HESSIAN)
    params |= {"seed": 5} if host.name == "xgboost" else {"bagging_seed": 5, "min_data_in_leaf": 0}
    callbacks, objective, bag_rate = [host.callback(rule)], None, 0.7 if learns else 1
    if variant == "subsample" and rule is not RULES["literal"]:
        params, bag_rate = host.params(task, **params, subsample=0.625), 0.625
    if variant == "schedule":
        rates = 0.3 * 0.9 ** np.arange(20)
        callbacks.append(host.schedule(rates))
    if variant == "custom":
        objective = lambda margins, _: tuple(part[0] for part in derivatives(margins[None]))  # noqa: E731
    model = host.train(
        params, host.dataset(X, y, offsets.T.squeeze()), len(rates), callbacks, objective=objective
    )

    rule, rates = 0.4 if learns else rule, rates[: host.rounds(model)]
    assert len(rates) > 5
    margins, features = _reference.boost(
        X, derivatives, offsets, rule, rates, 5, bag_rate, host.name == "lightgbm"
    )
    assert host.split_features(model) == features
    assert 0 < callbacks[0].kept_fraction() < 1
    if host.name == "xgboost":
        found = model.predict(host.dataset(X, offset=offsets.T.squeeze()), output_margin=True)
    else:
        found = host.margins(model, X) + offsets.T.squeeze()
    assert_allclose(found, margins.T.squeeze(), atol=5e-5 if learns else 2e-6)


@each_rule
def test_walking_the_trees_equals_reading_the_scores(host, rule, monkeypatch):
    X, y = awkward_table("categorical", "multiclass")
    quick = host.fit(X, y, rule, task="multiclass")
    forest = "xgboost._trees.XGBoostForest" if host.name == "xgboost" else "lightgbm._format.LightGBMForest"
    # LightGBM's walk leaves labels in the scores, and those are still read.
    monkeypatch.setattr(f"screening_plugins.{forest}.find_leaves", lambda *_: None)
    assert_array_equal(host.margins(host.fit(X, y, rule, task="multiclass"), X), host.margins(quick, X))


def test_saved_models_need_only_the_host(host, tmp_path):
    X, y = make_table("binary")
    np.save(tmp_path / "X.npy", X)
    models = [host.fit(X, y, rule, task="binary") for rule in RULES.values()]
    for number, model in enumerate(models):
        model.save_model(tmp_path / f"{number}.json")
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["screening_plugins", "sklearn", "pandas", "dask"]))
import numpy as np, {host.name} as host
X = getattr(host, "DMatrix", np.asarray)(np.load("X.npy"))
np.save("found.npy", [host.Booster(model_file=f"{{number}}.json").predict(X) for number in range(3)])
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert_allclose(np.load(tmp_path / "found.npy"), [host.predict(model, X) for model in models], rtol=1e-6)
