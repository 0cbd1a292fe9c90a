"""CatBoost's losses that need care in a pilot."""

import numpy as np

from compat_tests.screened._hosts import make, numbers
from screening_plugins import Screened


def test_large_counts_do_not_overshoot():
    X, y = numbers(200)
    counts = 300 * np.exp(y / 3)
    assert Screened(make("catboost", loss_function="Poisson")).fit(X, counts).score(X, counts) > 0.9


def test_cross_entropy_takes_no_class_names():
    X, y = numbers(200)
    model = Screened(make("catboost", "Classifier", loss_function="CrossEntropy"))
    assert model.fit(X, y > 1).score(X, y > 1) > 0.85
