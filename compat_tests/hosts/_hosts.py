"""One way to drive either host, so that a property is tested once. Parameters use XGBoost's names."""

import json
import os
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from screening_plugins import LearnedScreening, ScreeningParams

DEVICE = os.environ.get("SCREENING_TEST_DEVICE", "cpu")
ZERO = ScreeningParams(s_r=-np.inf, standardize=False)
RULES = {
    "literal": ScreeningParams(s_w=-2.0, s_r=-2.0, standardize=False),
    "standardized": ScreeningParams(s_w=-2.0, s_r=-1.5),
    "learned": LearnedScreening(),
}
each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
short_runs = pytest.mark.filterwarnings("ignore:Training reached its limit")


def make_table(task="regression", n_rows=500, n_columns=4, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, n_columns)).astype(np.float32)
    return X, make_targets(task, X[:, 0] + 0.3 * generator.normal(size=n_rows))


def make_targets(task, signal):
    if task == "binary":
        return (signal > 0.3).astype(float)
    if task == "multiclass":
        return np.digitize(signal, [-0.5, 0.7]).astype(float)
    return signal if task == "regression" else np.exp(signal / 2)


def awkward_table(kind, task="regression"):
    X, y = make_table(task)
    if kind == "sparse":
        return sparse.csr_matrix(np.where(np.abs(X) > 0.5, X, 0)), y
    X[::7, :2] = np.nan
    frame = pd.DataFrame(X, columns=list("abcd"))
    codes = np.random.default_rng(1).integers(40, size=(2, len(X)))
    frame["many"], frame["few"] = (
        pd.Categorical(codes[0]),
        pd.Categorical.from_codes(codes[1] % 3, list("xyz")),
    )
    return frame, y + (task == "regression") * (np.sin(codes[0]) + codes[1] % 3 / 2)


class Host:
    def __init__(self):
        self.library = pytest.importorskip(self.name)
        self.callback = import_module(f"screening_plugins.{self.name}").ScreeningCallback

    def params(self, task="regression", **overrides):
        objective = {"objective": self.objectives.get(task, task)}
        return self.defaults | objective | ({"num_class": 3} if task == "multiclass" else {}) | overrides

    def fit(self, X, y, rule, rounds=8, task="regression", data=None, **params):
        """Train on a new dataset, with no callback if `rule` is False."""
        callbacks = [] if rule is False else [self.callback(rule)]
        dataset = self.dataset(X, y, **data or {})
        return self.train(self.params(task, **params), dataset, rounds, callbacks)

    def history(self, model):
        return self.callback.from_model(model).history_


class XGBoost(Host):
    name = "xgboost"

    def __init__(self):
        super().__init__()
        self.defaults = {"learning_rate": 0.3, "max_depth": 3, "nthread": 1, "device": DEVICE}
        self.one_shape = {"colsample_bynode": 1}
        self.objectives = {
            "regression": "reg:squarederror",
            "binary": "binary:logistic",
            "multiclass": "multi:softprob",
            "poisson": "count:poisson",
            "gamma": "reg:gamma",
            "tweedie": "reg:tweedie",
            "ranking": "rank:ndcg",
        }

    def dataset(self, X, y=None, offset=None, reference=None, **options):
        return self.library.DMatrix(X, y, base_margin=offset, enable_categorical=True, nthread=1, **options)

    def train(
        self, params, dataset, rounds, callbacks, valid=None, log=None, start=None, objective=None, **more
    ):
        if "metric" in more:
            more["custom_metric"] = more.pop("metric")
        options = {"evals_result": log, "xgb_model": start, "obj": objective, "verbose_eval": False} | more
        evals = [(data, name) for name, data in (valid or {}).items()]
        return self.library.train(params, dataset, rounds, evals=evals, callbacks=callbacks, **options)

    def margins(self, model, X):
        return model.predict(self.dataset(X), output_margin=True)

    def predict(self, model, X, rounds=0):
        return model.predict(self.dataset(X), iteration_range=(0, rounds))

    def contributions(self, model, X):
        return model.predict(self.dataset(X), pred_contribs=True)

    def rounds(self, model):
        return model.num_boosted_rounds()

    def split_features(self, model):
        """For each tree, its splits' features in ascending order."""
        trees = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        pairs = (zip(tree["split_indices"], tree["left_children"], strict=True) for tree in trees)
        return [sorted(feature for feature, left in nodes if left != -1) for nodes in pairs]

    def importances(self, model):
        scores = model.get_score(importance_type="weight")
        return np.array([scores.get(f"f{column}", 0) for column in range(model.num_features())])

    def load(self, path):
        return self.library.Booster(model_file=path)

    def each_round(self, function):
        """A callback that calls function(model, round) after each round."""

        class EachRound(self.library.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                function(model, epoch)

        return EachRound()

    def early_stopping(self, patience):
        return self.library.callback.EarlyStopping(rounds=patience)

    def best_round(self, model):
        return model.best_iteration

    def schedule(self, rates):
        """Before 3.5, XGBoost's scheduler sets a round's rate after the round before."""
        late = self.library.__version__ < "3.5"
        return self.library.callback.LearningRateScheduler([*rates[1:], 1] if late else list(rates))

    def fit_estimator(self, kind, X, y, rule, fit=None, **params):
        estimator = getattr(self.library, f"XGB{kind}")
        return estimator(callbacks=[self.callback(rule)], **self.defaults | params).fit(X, y, **fit or {})


class LightGBM(Host):
    name = "lightgbm"

    def __init__(self):
        super().__init__()
        self.defaults = {"learning_rate": 0.3, "max_depth": 3, "n_jobs": 1, "verbosity": -1, "reg_lambda": 1}
        # Otherwise LightGBM times both ways of building histograms, and their rounding differs.
        self.defaults["force_col_wise"] = True
        self.one_shape = {"extra_trees": False}
        self.objectives = {"ranking": "lambdarank"}

    def params(self, task="regression", **overrides):
        if "subsample" in overrides:
            overrides.setdefault("subsample_freq", 1)
        return super().params(task, **overrides)

    def dataset(self, X, y=None, offset=None, **options):
        return self.library.Dataset(X, y, init_score=offset, **options)

    def train(
        self, params, dataset, rounds, callbacks, valid=None, log=None, start=None, objective=None, **more
    ):
        if metric := more.pop("metric", None):
            more["feval"] = lambda predictions, data: (*metric(predictions, data), False)
        if valid:
            more |= {"valid_sets": list(valid.values()), "valid_names": list(valid)}
        callbacks = callbacks + ([] if log is None else [self.library.record_evaluation(log)])
        params = params | ({"objective": objective} if objective else {})
        return self.library.train(params, dataset, rounds, init_model=start, callbacks=callbacks, **more)

    def margins(self, model, X):
        return model.predict(X, raw_score=True, num_iteration=-1)

    def predict(self, model, X, rounds=-1):
        return model.predict(X, num_iteration=rounds)

    def contributions(self, model, X):
        return model.predict(X, pred_contrib=True)

    def rounds(self, model):
        return model.current_iteration()

    def split_features(self, model):
        def features(node):
            if "split_feature" not in node:
                return []
            return [node["split_feature"], *features(node["left_child"]), *features(node["right_child"])]

        return [sorted(features(tree["tree_structure"])) for tree in model.dump_model(-1)["tree_info"]]

    def importances(self, model):
        return model.feature_importance()

    def load(self, path):
        return self.library.Booster(model_file=path)

    def each_round(self, function):
        return lambda env: function(env.model, env.iteration - env.begin_iteration)

    def early_stopping(self, patience):
        return self.library.early_stopping(patience, verbose=False)

    def best_round(self, model):
        return model.best_iteration - 1

    def schedule(self, rates):
        return self.library.reset_parameter(learning_rate=list(rates))

    def fit_estimator(self, kind, X, y, rule, fit=None, **params):
        estimator = getattr(self.library, f"LGBM{kind}")(**self.defaults | params)
        return estimator.fit(X, y, callbacks=[self.callback(rule)], **fit or {})


def rmse_params(host, **overrides):
    return host.params(**{"eval_metric" if host.name == "xgboost" else "metric": "rmse"} | overrides)
