"""A sorted sample's cuts, a program for each feature: the copy of `data._bins.numeric_edges`."""

import torch
import triton
import triton.language as tl

from screening_plugins.data._bins import HEAVY_PASSES
from triton_backend.runtime._launch import Launch, kernel
from triton_backend.runtime._layout import N_BINS

_BLOCK = tl.constexpr(2048)
_HEAVY_PASSES = tl.constexpr(HEAVY_PASSES)


@triton.jit
def _list_runs(values: tl.tensor, bounds: tl.tensor, n_rows: tl.tensor) -> tl.tensor:
    """Count the distinct values. The copies of value v lie from bounds[v] to bounds[v + 1]."""
    n_runs = tl.zeros([], tl.int32)
    tl.store(bounds, 0)
    for first in range(0, n_rows, _BLOCK):
        rows = first + tl.arange(0, _BLOCK)
        value = tl.load(values + rows, rows < n_rows, float("nan"))
        ends = (value == value) & (value != tl.load(values + rows + 1, rows + 1 < n_rows, float("nan")))
        tl.store(bounds + n_runs + tl.cumsum(ends.to(tl.int32), 0), rows + 1, ends)
        n_runs += tl.sum(ends.to(tl.int32))
    tl.debug_barrier()
    return n_runs


@triton.jit
def _counts(bounds: tl.tensor, runs: tl.tensor, n_runs: tl.tensor) -> tl.tensor:
    return tl.load(bounds + runs + 1, runs < n_runs, 0) - tl.load(bounds + runs, runs < n_runs, 0)


@triton.jit
def _tally(bounds: tl.tensor, n_runs: tl.tensor, limit: tl.tensor) -> tl.tuple:
    """How many values have more copies than the limit, the cuts that they force, and the other rows."""
    zeros = tl.zeros([_BLOCK], tl.int32)
    heavy, forced, light = zeros, zeros, zeros
    for first in range(0, n_runs, _BLOCK):
        runs = first + tl.arange(0, _BLOCK)
        count, following = _counts(bounds, runs, n_runs), _counts(bounds, runs + 1, n_runs)
        heavy += (count > limit).to(tl.int32)
        forced += ((following > 0) & (tl.maximum(count, following) > limit)).to(tl.int32)
        light += tl.where(count > limit, 0, count)
    return tl.sum(heavy), tl.sum(forced), tl.sum(light)


@kernel
def cuts_kernel(
    values: tl.tensor, bounds: tl.tensor, sides: tl.tensor, n_rows: tl.int32, max_bins: tl.int32
) -> None:
    feature = tl.program_id(0).to(tl.int64)
    values, bounds = values + feature * n_rows, bounds + feature * (n_rows + 1)
    sides += feature * 2 * N_BINS
    n_runs = _list_runs(values, bounds, n_rows)
    # If every value can have a bin, a limit of 0 makes all of them heavy.
    limit = tl.where(n_runs > max_bins, n_rows, 0)
    n_heavy, n_forced, n_light = _tally(bounds, n_runs, limit)
    for _ in range(_HEAVY_PASSES):
        limit = tl.minimum(limit, 2 * n_light // tl.maximum(max_bins - 2 * n_heavy, 1))
        n_heavy, n_forced, n_light = _tally(bounds, n_runs, limit)

    n_shares, n_halves = max_bins - n_forced, tl.maximum(2 * n_light, 1)
    n_before, n_cuts = tl.zeros([], tl.int32), tl.zeros([], tl.int32)
    for first in range(0, n_runs, _BLOCK):
        runs = first + tl.arange(0, _BLOCK)
        count, following = _counts(bounds, runs, n_runs), _counts(bounds, runs + 1, n_runs)
        light = tl.where(count > limit, 0, count)
        halves = 2 * (n_before + tl.cumsum(light, 0))
        moves_on = (halves - count) * n_shares // n_halves != (halves + following) * n_shares // n_halves
        cuts = (following > 0) & (moves_on | (tl.maximum(count, following) > limit))
        above = values + tl.load(bounds + runs + 1, cuts, 1)
        places = sides + n_cuts + tl.cumsum(cuts.to(tl.int32), 0) - 1
        tl.store(places, tl.load(above - 1, cuts).to(tl.float64), cuts)
        tl.store(places + N_BINS, tl.load(above, cuts).to(tl.float64), cuts)
        n_before, n_cuts = n_before + tl.sum(light), n_cuts + tl.sum(cuts.to(tl.int32))


def cut_sample(values: torch.Tensor, max_bins: int, sides: torch.Tensor) -> Launch:
    """A row of `values` is a feature's, ascending and then NaN.

    `sides` is (n_features, 2, N_BINS), and gets the value below each cut and the value above it.
    """
    n_features, n_rows = values.shape
    bounds = torch.empty((n_features, n_rows + 1), dtype=torch.int32, device=values.device)
    return Launch(cuts_kernel, (n_features, 1, 1), (values, bounds, sides, n_rows, max_bins), 16)
