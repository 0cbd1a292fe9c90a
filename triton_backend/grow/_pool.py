"""An oblivious level's best candidate for each feature: its nodes' gains are added, strictly in order."""

import triton.language as tl

from triton_backend.grow._candidates import best_candidate
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, kernel
from triton_backend.runtime._layout import N_BINS
from triton_backend.runtime._workspace import Growth

_AT_ONCE = tl.constexpr(8)  # loads in flight


@kernel
def pool_kernel(
    all_gains: tl.tensor,
    best_gains: tl.tensor,
    best_candidates: tl.tensor,
    n_features: tl.int32,
    n_places: tl.int32,
    n_nodes: tl.int32,
) -> None:
    await_previous()
    feature, output = tl.program_id(0), tl.program_id(1)
    missing_right, missing_left = tl.zeros([N_BINS], tl.float64), tl.zeros([N_BINS], tl.float64)
    for first in range(0, n_nodes, _AT_ONCE):
        for offset in tl.static_range(_AT_ONCE):
            node = tl.minimum(first + offset, n_nodes - 1)
            entry = layout.entry_of(output, node, feature, n_places, n_features)
            gains = all_gains + entry * 2 * N_BINS + tl.arange(0, N_BINS)
            missing_right += tl.where(first + offset < n_nodes, tl.load(gains), 0)
            missing_left += tl.where(first + offset < n_nodes, tl.load(gains + N_BINS), 0)
    gain, candidate = best_candidate(missing_right, missing_left)
    tl.store(best_gains + layout.entry_of(output, 0, feature, n_places, n_features), gain)
    tl.store(best_candidates + layout.entry_of(output, 0, feature, n_places, n_features), candidate)


def pool_gains(growth: Growth, depth: int) -> Launch:
    """The result is left as that of the level's first node."""
    arrays = growth.all_gains, growth.best_gains, growth.best_candidates
    arguments = *arrays, growth.n_features, growth.n_places, 2**depth
    return Launch(pool_kernel, (growth.n_features, growth.n_outputs, 1), arguments, 8)
