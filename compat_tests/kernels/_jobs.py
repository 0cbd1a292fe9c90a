"""Fits that are planned but not started, so that a test can launch their kernels one at a time."""

import numpy as np

from screening_plugins import losses
from screening_plugins.engines._numpy import NumpyEngine
from screening_plugins.engines._protocol import TreeSettings
from screening_plugins.training._boosting import _plan

# Each built-in loss, and how to make its targets from a real signal.
LOSSES = {
    "squared_error": (losses.SquaredError(), np.copy),
    "logistic": (losses.Logistic(), lambda y: (y > np.median(y)) * 1.0),
    "softmax": (losses.Softmax(n_outputs=3), lambda y: y.argsort().argsort() * 3 // len(y) * 1.0),
    "poisson": (losses.Poisson(), lambda y: np.abs(y).round()),
    "gamma": (losses.Gamma(), np.abs),
    "tweedie": (losses.Tweedie(parameter=1.3), lambda y: np.maximum(y, 0)),
    "pseudo_huber": (losses.PseudoHuber(parameter=0.7), np.copy),
}


def plan(train, loss=LOSSES["squared_error"][0], evaluations=(), **settings):
    return _plan(NumpyEngine(), train, loss, TreeSettings(**settings), evaluations)
