"""The histogram and leaves kernels against `bincount`, on values that overflow their 32-bit cells."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from compat_tests.kernels._device import either, on_host
from compat_tests.kernels._jobs import plan
from screening_plugins import ScreeningParams
from screening_plugins.engines._protocol import Dataset
from screening_plugins.tables import read_table
from triton_backend import _histogram
from triton_backend import _layout as layout
from triton_backend._leaves import sum_leaves
from triton_backend._workspace import Workspace

LIMIT = layout.GRADIENT_LIMIT.value


def extreme_rows(backend, rng, n_rows, n_features, max_depth=1):
    """A workspace whose rows have derivatives at the limits; and their bag, gradients and hessians."""
    train = Dataset(read_table(np.zeros((1, n_features))), np.zeros(1))
    job = plan(train, max_depth=max_depth, screening=ScreeningParams())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("triton_backend._workspace.bin_rows", lambda *_: None)
        space = Workspace(job._replace(train=train._replace(y=np.zeros(n_rows))), backend.device)
    bag = rng.random(n_rows) < rng.choice([0.6, 0.95])
    gradients = rng.choice([-LIMIT, -1, 3, LIMIT - 1, LIMIT], n_rows, p=rng.dirichlet(np.ones(5)))
    hessians = rng.choice([0, LIMIT - 1, LIMIT, LIMIT], n_rows)
    space.growth.pairs[0, :n_rows] = torch.tensor((gradients + LIMIT) << 32 | hessians << 1 | bag)
    return space, bag, gradients, hessians


def assert_root_histogram(backend, bins):
    (n_rows, n_features), rng = bins.shape, np.random.default_rng(0)
    space, bag, gradients, hessians = extreme_rows(backend, rng, n_rows, n_features)
    space.growth.words.view(torch.uint8)[:, :n_features] = torch.tensor(bins)
    _histogram.build_histograms(space.growth, 0).run()
    expected = [
        [np.bincount(column, part, 256) for part in (bag, bag * gradients, bag * hessians)]
        for column in bins.T
    ]
    found = on_host(space.growth.histograms)[0, layout.FIRST_BUILT.value]
    assert_array_equal(found.reshape(n_features, 3, 256), expected)


@pytest.mark.parametrize(
    "shape", [(1, 1), (1025, 8), (700, 9), (257, 17), (300, 33), *either([], [(400_001, 5), (70_001, 257)])]
)
def test_histograms_are_exact(backend, shape):
    rng = np.random.default_rng(0)
    assert_root_histogram(backend, np.where(rng.random(shape) < 0.5, 255, rng.integers(256, size=shape)))


def test_a_cell_is_emptied_before_its_count_overflows(backend, monkeypatch):
    monkeypatch.setattr(_histogram, "_count_shares", lambda *_: 1)
    assert_root_histogram(backend, np.tile(np.arange(17), (either(18_000, 500_000), 1)))


@pytest.mark.parametrize(
    ("n_rows", "max_depth"), [(1, 1), (2049, 2), (3000, 11), *either([], [(3_000_001, 6), (900_001, 12)])]
)
def test_leaf_sums_are_exact(backend, n_rows, max_depth):
    rng = np.random.default_rng(max_depth)
    space, bag, gradients, hessians = extreme_rows(backend, rng, n_rows, 1, max_depth)
    # Half of the rows are in a leaf just below the root.
    leaves = np.maximum(rng.integers(2**max_depth, size=n_rows), 2 ** (max_depth - 1) - 1)
    is_shallow = leaves < 2 ** (max_depth - 1)
    places = np.where(is_shallow, 2, 2**max_depth + leaves) + layout.OUT_OF_BAG.value * ~bag
    space.growth.places[0, :n_rows] = torch.tensor(places)
    sum_leaves(space).run()
    parts = *np.divmod(bag * gradients**2, LIMIT), ~bag * gradients, ~bag * hessians
    expected = [np.bincount(leaves * ~is_shallow, part, 2**max_depth) for part in parts]
    assert_array_equal(on_host(space.leaf_sums)[0].T, expected)
