"""The histogram kernel against `bincount`, on values that overflow its 32-bit cells."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from compat_tests.kernels._device import either, on_host
from compat_tests.kernels._jobs import extreme_rows, read_histograms
from triton_backend.grow import _histogram
from triton_backend.runtime import _layout as layout
from triton_backend.runtime import _workspace


@pytest.fixture(params=["small", "medium", "large"])
def size(request, monkeypatch):
    """The table is treated as one of this size."""
    monkeypatch.setattr(_histogram, "_CACHED_BYTES", 2**30 if request.param == "small" else 0)
    monkeypatch.setattr(_workspace, "_MANY_PLACES", 0 if request.param == "large" else 2**30)
    if request.param != "small":
        monkeypatch.setattr(layout, "PACKED_ROWS", 0)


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
    assert_array_equal(read_histograms(found, space.growth.is_packed), expected)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1),
        (1025, 8),
        (700, 9),
        (257, 17),
        (300, 49),
        *either([], [(400_001, 5), (90_001, 44), (70_001, 257)]),
    ],
)
def test_histograms_are_exact(backend, shape, size):
    rng = np.random.default_rng(0)
    assert_root_histogram(backend, np.where(rng.random(shape) < 0.5, 255, rng.integers(256, size=shape)))


@pytest.mark.parametrize("n_features", [33, 48, 65])
def test_the_last_few_features_get_fewer_programs(backend, n_features, monkeypatch):
    monkeypatch.setattr(_histogram, "_CACHED_BYTES", 0)
    monkeypatch.setattr(_histogram, "_count_shares", lambda *_: either(7, 40))
    assert_root_histogram(
        backend, np.random.default_rng(0).integers(256, size=(either(1100, 99_001), n_features))
    )


def test_a_cell_is_emptied_before_its_count_overflows(backend, size, monkeypatch):
    monkeypatch.setattr(_histogram, "_count_shares", lambda *_: 1)
    assert_root_histogram(backend, np.tile(np.arange(17), (either(18_000, 2**19 - 1), 1)))
