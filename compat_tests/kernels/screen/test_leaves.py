"""The leaves kernel against `bincount`, on values that overflow its 32-bit cells."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from compat_tests.kernels._device import either, on_host
from compat_tests.kernels._jobs import LIMIT, extreme_rows
from triton_backend.runtime import _workspace
from triton_backend.screen._leaves import sum_leaves


@pytest.mark.parametrize(
    ("n_rows", "max_depth"), [(1, 1), (2049, 2), (3000, 11), *either([], [(3_000_001, 6), (900_001, 12)])]
)
def test_leaf_sums_are_exact(backend, n_rows, max_depth, monkeypatch):
    monkeypatch.setattr(_workspace, "_MANY_PLACES", 0)
    rng = np.random.default_rng(max_depth)
    space, bag, gradients, hessians = extreme_rows(backend, rng, n_rows, 1, max_depth)
    # Half of the rows are in a leaf just below the root.
    leaves = np.maximum(rng.integers(2**max_depth, size=n_rows), 2 ** (max_depth - 1) - 1)
    is_shallow = leaves < 2 ** (max_depth - 1)
    places = (
        np.where(is_shallow, 2, 2**max_depth + leaves) - 2 ** (8 * space.growth.places.itemsize - 1) * ~bag
    )
    space.growth.places[0, :n_rows] = torch.tensor(places)
    sum_leaves(space).run()
    parts = *np.divmod(bag * gradients**2, LIMIT), ~bag * gradients, ~bag * hessians
    expected = [np.bincount(leaves * ~is_shallow, part, 2**max_depth) for part in parts]
    assert_array_equal(on_host(space.leaf_sums)[0].T, expected)
