"""Fits that are planned but not started, so that a test can launch their kernels one at a time."""

import numpy as np

from screening_plugins.core import _losses
from screening_plugins.trainer._backend import Settings
from screening_plugins.trainer._boosting import _plan
from screening_plugins.trainer._numpy_backend import NumpyBackend

# Each built-in loss, and how to make its targets from a real signal.
LOSSES = {
    "squared_error": (_losses.SquaredError(), np.copy),
    "logistic": (_losses.Logistic(), lambda y: (y > np.median(y)) * 1.0),
    "softmax": (_losses.Softmax(n_outputs=3), lambda y: y.argsort().argsort() * 3 // len(y) * 1.0),
    "poisson": (_losses.Poisson(), lambda y: np.abs(y).round()),
    "gamma": (_losses.Gamma(), np.abs),
    "tweedie": (_losses.Tweedie(parameter=1.3), lambda y: np.maximum(y, 0)),
    "pseudo_huber": (_losses.PseudoHuber(parameter=0.7), np.copy),
}


def plan(train, loss=LOSSES["squared_error"][0], evaluations=(), **settings):
    return _plan(NumpyBackend(), train, loss, Settings(**settings), evaluations)
