"""Whether a node tries a feature: the copy of `engines._numpy_grower.Grower._features`."""

import triton
import triton.language as tl

from triton_backend.runtime import _layout as layout
from triton_backend.runtime._layout import N_BINS


@triton.jit
def find_rank(
    feature: tl.tensor, n_features: tl.tensor, tree_key: tl.tensor, settings: tl.tensor
) -> tl.tensor:
    """The feature's position in the order of a tree's draws."""
    rank = tl.zeros([], tl.int32)
    if tl.load(settings + layout.COLUMNS_PER_NODE).to(tl.int32) < n_features:
        key, ahead = layout.draw(tree_key, 0), tl.zeros([N_BINS], tl.int32)
        for first in range(0, n_features, N_BINS):
            others = first + tl.arange(0, N_BINS)
            is_ahead = layout.draw(key, others) < layout.draw(key, feature)
            ahead += ((others < n_features) & is_ahead).to(tl.int32)
        rank = tl.sum(ahead)
    return rank


@triton.jit
def is_sampled(rank: tl.tensor, tree_key: tl.tensor, place: tl.tensor, settings: tl.tensor) -> tl.tensor:
    """A tree takes the first features by rank, and a node a circular window of those."""
    per_tree = tl.load(settings + layout.COLUMNS_PER_TREE).to(tl.uint32)
    per_node = tl.load(settings + layout.COLUMNS_PER_NODE).to(tl.uint32)
    rank = rank.to(tl.uint32)
    in_window = (rank + per_tree - layout.draw(tree_key, place) % per_tree) % per_tree < per_node
    return (rank < per_tree) & in_window


@triton.jit
def shares_group(
    feature: tl.tensor,
    place: tl.tensor,
    depth: tl.tensor,
    routes: tl.tensor,
    members: tl.tensor,
    n_groups: tl.tensor,
) -> tl.tensor:
    """Whether an interaction group holds the feature and all those that the node's ancestors split on."""
    n_shared = (n_groups == 0).to(tl.int32)
    for first in range(0, n_groups, N_BINS):
        groups = members + tl.minimum(first + tl.arange(0, N_BINS), n_groups - 1)
        shared = tl.load(groups + feature.to(tl.int64) * n_groups)
        for height in range(1, depth + 1):
            ancestor = layout.feature_of(tl.load(routes + (place >> height)))
            shared &= tl.load(groups + ancestor.to(tl.int64) * n_groups)
        n_shared += tl.sum(shared.to(tl.int32))
    return n_shared > 0
