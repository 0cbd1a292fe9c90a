"""Small, quiet estimators of each host, and tables for them."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

_FAMILIES = {
    "xgboost": (xgboost, "XGB", {"n_jobs": 1}),
    "lightgbm": (lightgbm, "LGBM", {"n_jobs": 1, "verbose": -1}),
    "catboost": (catboost, "CatBoost", {"thread_count": 1, "verbose": 0, "allow_writing_files": False}),
}
every_host = pytest.mark.parametrize("host", _FAMILIES)


def make(host, kind="Regressor", **settings):
    """A setting of None is left out."""
    module, prefix, quiet = _FAMILIES[host]
    settings = quiet | {"max_depth": 3, "learning_rate": 0.3} | settings
    return getattr(module, prefix + kind)(**{name: one for name, one in settings.items() if one is not None})


def numbers(n_rows=400, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, 3))
    return X, 2 * X[:, 0] + np.abs(X[:, 1]) + generator.normal(scale=0.5, size=n_rows)


def untidy(n_rows=400, seed=0):
    """Text with gaps and accents, a date, a flag, and names that the hosts refuse."""
    X, y = numbers(n_rows, seed)
    town = np.random.default_rng(seed + 1).choice(np.array(["Oslo", "Zürich", "Bern", None]), n_rows)
    columns = {"size [m]": X[:, 0], 'a<b:"c"': X[:, 1], "town": town, "member": X[:, 2] > 0}
    frame = pd.DataFrame(columns).assign(day=pd.date_range("2020-01-01", periods=n_rows))
    return frame, y + 3 * (town == "Zürich") - 3 * pd.isna(town)


def customers(n_groups=40, size=12, seed=0):
    """The columns name the customer, whose own level is most of y. Random folds reward learning it."""
    generator = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n_groups), size)
    X = generator.normal(size=(n_groups, 4))[groups] + generator.normal(scale=0.01, size=(len(groups), 4))
    X[:, 0] = generator.normal(size=len(groups))
    return X, X[:, 0] + 2 * generator.normal(size=n_groups)[groups], groups
