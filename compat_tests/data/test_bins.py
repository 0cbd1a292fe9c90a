"""Bin edges, and the C binner against its specification."""

import numpy as np
import pytest
from scipy import sparse

from screening_plugins import ScreeningRegressor
from screening_plugins.boosting.engines._c_bins import bin_table
from screening_plugins.data import read_table
from screening_plugins.data._bins import SAMPLE_ROWS, apply_bins, find_bins, numeric_edges
from screening_plugins.native._common import thread_pool

RNG = np.random.default_rng


def bin_sizes(values, max_bins=255):
    return np.bincount(np.searchsorted(numeric_edges(values, max_bins), values))


@pytest.mark.parametrize(
    "distinct",
    [
        [0, 1],
        [20180131, 20180132, 20180133],
        [1, np.nextafter(1, 2), np.float32(1) + np.finfo(np.float32).eps],
        [-np.inf, -1e308, -5e-324, 0, 5e-324, 1e39, 1e308, np.inf],
        [-np.inf, np.inf],
        range(255),
    ],
)
def test_few_values_get_a_bin_each_however_rare(distinct):
    values = np.concatenate([np.full(5000, distinct[0], np.float64), distinct])
    assert bin_sizes(values).tolist() == [5001] + [1] * (len(distinct) - 1)


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
def test_a_lone_one_outside_the_sample_gets_its_bin(as_matrix):
    X = np.zeros((3 * SAMPLE_ROWS, 3), np.float32)
    X[[0, 1, 2], [0, 1, 2]] = 1  # the sample holds only one of these rows
    assert find_bins(read_table(as_matrix(X)), 255).edges.astype(np.float32).tolist() == [0.5, np.inf] * 3


def test_sorted_and_periodic_columns_fill_their_bins_evenly():
    index = np.arange(4 * SAMPLE_ROWS)
    table = read_table(np.column_stack([index, index % 4 + RNG(0).random(len(index))]))
    for binned in apply_bins(find_bins(table, 16), table):
        np.testing.assert_allclose(np.bincount(binned)[1:], len(index) / 16, rtol=0.1)


def test_a_heavy_value_gets_one_bin_and_wastes_none():
    values = np.where(RNG(0).random(50_000) < 0.9, 0, RNG(1).normal(size=50_000))
    sizes = bin_sizes(values)
    assert sizes.max() == np.count_nonzero(values == 0)
    assert len(sizes) >= 253
    assert np.sort(sizes)[-2] <= 1.2 * np.count_nonzero(values) / 253


@pytest.mark.parametrize("seed", range(30))
def test_bins_are_never_empty_nor_too_many(seed):
    rng = RNG(seed)
    values = rng.permutation(600)[rng.zipf(rng.uniform(1.05, 2), 20_000) % 600].astype(np.float64)
    max_bins = rng.choice([2, 3, 5, 16, 255])
    sizes = bin_sizes(values, max_bins)
    assert 2 <= len(sizes) <= max_bins
    assert sizes.min() > 0


@pytest.mark.parametrize(
    "values",
    [
        RNG(0).normal(size=5000),
        RNG(0).integers(-9, 9, 5000) / 100,
        RNG(0).integers(0, 9, (5000, 4))
        @ [0.1, 0.1, 0.2, 0.7],  # few values, and copies that differ by noise
        1.7e9 + RNG(0).integers(0, 3e6, 60_000),  # a month in seconds, where float32 has a step of 128
        20180000.0 + RNG(0).integers(0, 1200, 5000),
        np.float64([1, np.nextafter(np.float32(1), 2), np.nextafter(np.nextafter(np.float32(1), 2), 2)]),
    ],
)
def test_rounding_to_float32_moves_no_number_across_an_edge(values):
    edges = numeric_edges(values, 255)[:-1]
    probes = np.concatenate([edges, np.nextafter(edges, np.inf), values])
    np.testing.assert_array_equal(np.searchsorted(edges, np.float32(probes)), np.searchsorted(edges, probes))
    assert bin_sizes(values).min() > 0
    assert len(edges) >= min(len(np.unique(np.float32(values))) - 1, 250)


def test_the_rarest_categories_count_as_missing():
    table = read_table(np.repeat([[0], [1], [2], [3]], [5, 1, 7, 5], axis=0), categorical=[0])
    assert apply_bins(find_bins(table, 2), table)[0].tolist() == [1] * 5 + [0] + [2] * 7 + [0] * 5


def test_an_oversized_sparse_matrix_is_refused():
    with pytest.raises(ValueError, match="past the limit"):
        ScreeningRegressor().fit(sparse.csr_array((10, 2**24 + 1)), np.arange(10.0))


@pytest.mark.native
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_bins", [2, 20, 255])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda X: X[::-1], sparse.csc_array])
def test_c_bins_each_edge_and_its_neighbours_like_numpy(dtype, max_bins, layout):
    bins = find_bins(read_table(RNG(0).normal(size=(600, 19)).astype(dtype)), max_bins)
    edges = bins.edges.reshape(19, -1).T.astype(dtype)
    special = np.tile(np.array([[np.nan], [-np.inf], [0], [-0.0]], dtype), (40, 19))
    rows = [edges, np.nextafter(edges, dtype(-np.inf)), np.nextafter(edges, dtype(np.inf)), special]
    table = read_table(layout(np.vstack(rows)))
    with thread_pool(2) as pool:
        np.testing.assert_array_equal(bin_table(bins, table, pool).dense, apply_bins(bins, table))
