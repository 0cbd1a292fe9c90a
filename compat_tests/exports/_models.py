"""A small model of every kind, and new rows with gaps and unseen categories."""

from functools import cache

import numpy as np

from compat_tests.conjunctions._tables import EveryRule
from compat_tests.estimators._tables import BRIEF, QUICK, labels, mixed
from screening_plugins import (
    RuleClassifier,
    RuleRegressor,
    ScreeningClassifier,
    ScreeningParams,
    ScreeningRanker,
    ScreeningRegressor,
)


def table(n_rows, seed):
    (X, y), user = mixed(n_rows, seed), np.random.default_rng(seed).integers(60 + seed, size=n_rows)
    return X.assign(user=[f"Zoë {one}" for one in user]), y + 2 * np.sin(user)


X, Y = table(400, 0)
LATER = table(200, 9)[0].assign(city=lambda rows: rows["city"].cat.rename_categories({"a": "new"}))
POSITIVE = np.exp(Y / 3)
FITS = {
    "regression": lambda: ScreeningRegressor(**BRIEF).fit(X, Y),
    "poisson": lambda: ScreeningRegressor(loss="poisson", **QUICK).fit(X, POSITIVE),
    "quantile": lambda: ScreeningRegressor(loss="quantile", quantile=0.8, **QUICK).fit(X, Y),
    "quantiles": lambda: ScreeningRegressor(loss="quantile", quantile=[0.48, 0.5, 0.52], **QUICK).fit(X, Y),
    "targets": lambda: ScreeningRegressor(loss="gamma", **QUICK).fit(X, np.c_[1 + Y * Y, POSITIVE]),
    "ranking": lambda: ScreeningRanker(**QUICK).fit(X, np.digitize(Y, [0, 2]), groups=np.arange(400) // 10),
    "two classes": lambda: ScreeningClassifier(**BRIEF).fit(X, Y > 1),
    "three classes": lambda: ScreeningClassifier(**QUICK, tree_type="oblivious").fit(X, labels(Y, 3)),
    "constant": lambda: ScreeningRegressor(**QUICK | {"params": ScreeningParams(9, 9)}).fit(X, Y),
    "conjunctions": lambda: ScreeningRegressor(conjunctions=EveryRule(8, 2), **QUICK).fit(X, Y),
    "rules": lambda: RuleRegressor(4).fit(X, Y),
    "no rules": lambda: RuleClassifier(0).fit(X, np.digitize(Y, [0, 2])),
    "rules of classes": lambda: RuleClassifier(4).fit(X, labels(Y, 3)),
}


@cache
def fitted(kind):
    return FITS[kind]()
