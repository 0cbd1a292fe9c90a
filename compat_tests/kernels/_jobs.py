"""Fits that are planned but not started, so that a test can launch their kernels one at a time."""

import numpy as np
import torch

from screening_plugins import ScreeningParams, losses
from screening_plugins.boosting._boosting import make_job
from screening_plugins.boosting.engines._numpy import NumpyEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset
from triton_backend.binning._binning import DeviceBinner, empty_words
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._workspace import Workspace

# Each built-in loss, and how to make its targets from a real signal.
LOSSES = {
    "squared_error": (losses.SquaredError(), np.copy),
    "logistic": (losses.Logistic(), lambda y: (y > np.median(y)) * 1.0),
    "softmax": (losses.Softmax(n_outputs=3), lambda y: y.argsort().argsort() * 3 // len(y) * 1.0),
    "poisson": (losses.Poisson(), lambda y: np.abs(y).round()),
    "gamma": (losses.Gamma(), np.abs),
    "tweedie": (losses.Tweedie(parameter=1.3), lambda y: np.maximum(y, 0)),
    "pseudo_huber": (losses.PseudoHuber(parameter=0.7), np.copy),
    "absolute_error": (losses.AbsoluteError(), np.copy),
    "quantile": (losses.Quantile(parameter=0.8, most_scale=0.6), np.copy),
    "quantiles": (losses.Quantiles.of([0.1, 0.6]), np.copy),
    "several_targets": (
        losses.SeveralTargets(stack=(losses.PseudoHuber(parameter=2), losses.PseudoHuber()), shares=(0.2, 3)),
        lambda y: np.column_stack([3 * y, y**2]),
    ),
}
LIMIT = layout.GRADIENT_LIMIT.value


def plan(train, loss=LOSSES["squared_error"][0], evaluations=(), screening=None, **settings):
    engine, settings = NumpyEngine(), TreeSettings(**settings)
    bins = engine.find_bins(train.table, settings.max_bins)
    return make_job(engine, train, bins, loss, settings, screening, evaluations)


def workspace(job, device):
    return Workspace(job, *DeviceBinner(device).stack(job.bins, [job.train, *job.evaluations]))


def read_histograms(stored, is_packed):
    """With axes for the three sums and for the bins."""
    sums = stored.reshape(*stored.shape[:-1], 3, 256).copy()
    if is_packed:
        sums[..., 0, :], sums[..., 2, :] = divmod(
            sums[..., 2, :].view(np.uint64), 2**layout.COUNT_SHIFT.value
        )
    return sums


def extreme_rows(backend, rng, n_rows, n_features, max_depth=1):
    """A workspace whose rows have derivatives at the limits; and their bag, gradients and hessians."""
    train = Dataset(read_table(np.zeros((1, n_features))), np.zeros(1))
    job = plan(train, max_depth=max_depth, screening=ScreeningParams())
    words = empty_words(n_rows, n_features, backend.device)
    space = Workspace(job._replace(train=train._replace(y=np.zeros(n_rows))), words, words.view(torch.uint8))
    bag = rng.random(n_rows) < rng.choice([0.6, 0.95])
    gradients = rng.choice([-LIMIT, -1, 3, LIMIT - 1, LIMIT], n_rows, p=rng.dirichlet(np.ones(5)))
    hessians = rng.choice([0, LIMIT - 1, LIMIT, LIMIT], n_rows)
    space.growth.pairs[0, :n_rows] = torch.tensor((gradients + LIMIT) << 32 | hessians << 1 | bag)
    return space, bag, gradients, hessians
