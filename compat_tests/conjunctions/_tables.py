"""Small generated tables for the tests of rules."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from screening_plugins import ConjunctionFeatures

EveryRule = partial(ConjunctionFeatures, validate_with=False)


def mixed_table(n_rows=600, seed=0):
    """Numbers, flags and text with missing values, and a logit made of two rules."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": random.integers(18, 30, n_rows),
            "income": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows)),
            "member": random.random(n_rows) < 0.5,
            "city": random.choice(["Lima", "Oslo", "Pune"], n_rows),
        }
    )
    logit = 4.0 * (X.member & (X.city == "Oslo")) - 4.0 * ((X.age > 24) & ~X.member)
    return X, logit.to_numpy(), (random.random(n_rows) < expit(logit)).to_numpy().astype(int)


def flags(n_rows=400, n_columns=6, seed=0):
    return np.random.default_rng(seed).random((n_rows, n_columns)) < 0.5


def texts(model):
    return [str(rule) for rule in model.rules_]
