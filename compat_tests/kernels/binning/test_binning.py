"""The extremes, cuts and binning kernels against data/_bins.py."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse

from compat_tests.boosting.engines._problems import mixed_table
from compat_tests.kernels._device import either, on_device, on_host
from screening_plugins.data import _bins, read_table
from triton_backend.binning import _binning, _edges
from triton_backend.runtime import _transfer

EXTREME = [-np.inf, -1e300, -0.0, 0.0, 5e-324, 20180131, 20180132, 1e39, 1e300, np.inf, np.nan, -np.nan]


def assert_bins_like_the_host(backend, table, host_table=None, max_bins=255):
    expected = _bins.find_bins(host_table or table, max_bins)
    found = backend.find_bins(table, max_bins)
    assert found.edges.tobytes() == expected.edges.tobytes()
    assert_array_equal(found.offsets, expected.offsets)
    assert_array_equal(found.categorical, expected.categorical)

    words = _binning.empty_words(table.n_rows, table.n_columns, backend.device)
    columns = torch.empty((table.n_columns, table.n_rows), dtype=torch.uint8, device=backend.device)
    _binning.bin_rows(found, table, words, columns.T)
    binned = _bins.apply_bins(expected, host_table or table)
    assert_array_equal(on_host(columns), binned)
    assert_array_equal(on_host(words).view(np.uint8)[:, : table.n_columns].T, binned)


@pytest.mark.parametrize("shape", [(1, 1), (65, 33), either((300, 3), (100_003, 70))])
def test_extremes_ignore_missing_values(backend, shape):
    rng = np.random.default_rng(0)
    X = np.where(rng.random(shape) < 0.3, np.nan, rng.normal(size=shape))
    X[:, -1] = np.nan
    found = _edges._column_extremes(read_table(X), backend.device)
    assert_array_equal(on_host(found), [np.fmin.reduce(X), np.fmax.reduce(X)])


@pytest.mark.parametrize("max_bins", [2, 17, 255])
def test_cuts_follow_heavy_values_and_quantiles(backend, max_bins):
    rng, n_rows = np.random.default_rng(max_bins), either(2100, 65_538)
    columns = [
        rng.normal(size=n_rows),
        rng.zipf(1.3, n_rows),
        np.where(rng.random(n_rows) < 0.7, rng.integers(3, size=n_rows), rng.normal(size=n_rows)),
        rng.integers(max_bins, size=n_rows),
        rng.integers(max_bins + 1, size=n_rows),
        rng.choice(EXTREME, n_rows),
        np.full(n_rows, np.nan),
    ]
    sample = np.column_stack(columns)
    found = _edges._numeric_edges(torch.tensor(sample, device=backend.device), max_bins)
    for edges, column in zip(found, sample.T, strict=True):
        assert_array_equal(edges, _bins.numeric_edges(column, max_bins))


@pytest.mark.parametrize("shape", [(1, 1), (257, 9), *either([], [(65_537, 17), (300_001, 70)])])
def test_mixed_columns_get_the_hosts_bins(backend, shape):
    assert_bins_like_the_host(backend, mixed_table(np.random.default_rng(0), *shape)[0])


def test_extreme_values_get_the_hosts_bins(backend):
    assert_bins_like_the_host(backend, read_table(np.array(EXTREME)[:, None]))


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, sparse.csc_array, lambda X: X[::-1, ::2]])
def test_a_host_table_is_sampled_and_goes_up_in_blocks(backend, layout, monkeypatch):
    monkeypatch.setattr(_transfer, "_BLOCK_CELLS", 100)
    monkeypatch.setattr(_bins, "SAMPLE_ROWS", 64)
    X = np.random.default_rng(0).poisson(1, (130, 3)).astype(np.float32)
    assert_bins_like_the_host(backend, read_table(layout(X)))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.float16, np.float32, np.float64])
def test_a_device_table_of_any_type_is_read_where_it_lies(backend, dtype, monkeypatch):
    monkeypatch.setattr(_bins, "SAMPLE_ROWS", 64)
    X = np.random.default_rng(0).exponential(40, (130, 4)).round(-1).astype(dtype)[::2, 1::2]
    assert_bins_like_the_host(backend, read_table(on_device(X)), read_table(X), max_bins=9)


def test_a_device_tables_categories_are_matched_on_their_values(backend):
    X = np.random.default_rng(0).choice([-7, 0.5, 3, 4, 1e6, np.inf, np.nan], (200, 2))
    table = backend.reader.read_table(on_device(X), weights=None, categorical=[1])
    assert table.schema == read_table(X, categorical=[1]).schema
    assert_bins_like_the_host(backend, table, read_table(X, categorical=[1]), max_bins=4)
