"""A forest's nodes as the prediction kernel reads them. They stay on the GPU while the forest lives."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton.language as tl

from screening_plugins.trees._forest import NO_SET, Forest, Trees
from screening_plugins.trees._tree import LEAF
from triton_backend.runtime._layout import MAX_FEATURES

# A test holds the last bin that goes left, these two flags, and then the feature.
MISSING_RIGHT, HAS_SET, FEATURE_SHIFT = tl.constexpr(256), tl.constexpr(512), tl.constexpr(10)


class DeviceNodes(NamedTuple):
    """A leaf sends every bin to itself, so that a tree's rows all take the same number of steps."""

    roots: torch.Tensor
    depths: torch.Tensor
    links: torch.Tensor  # int64: a test, above the left child
    values: torch.Tensor
    set_numbers: torch.Tensor  # empty if no split is categorical
    sets: torch.Tensor


DTYPES = torch.int32, torch.int32, torch.int64, torch.float64, torch.int32, torch.int32


_UPLOADED: WeakKeyDictionary[Forest, DeviceNodes] = WeakKeyDictionary()


def upload_nodes(forest: Forest, device: torch.device) -> DeviceNodes:
    if len(forest.bins) > MAX_FEATURES:
        raise ValueError(f"A GPU predicts from at most {MAX_FEATURES:,} columns. Copy X to the host.")
    nodes = _UPLOADED.get(forest)
    if nodes is None or nodes.links.device != device:
        # These copies end before they return, so any stream may read them.
        pairs = zip(_pack(forest.trees), DTYPES, strict=True)
        nodes = _UPLOADED[forest] = DeviceNodes(
            *(torch.tensor(array, dtype=dtype, device=device) for array, dtype in pairs)
        )
    return nodes


def _pack(trees: Trees) -> tuple[np.ndarray, ...]:
    is_leaf, has_set = trees.left == LEAF, trees.category_set != NO_SET
    tests = trees.feature.astype(np.int64) << FEATURE_SHIFT.value | trees.split_bin
    tests |= ~trees.missing_left * MISSING_RIGHT.value | has_set * HAS_SET.value
    links = np.where(is_leaf, 255 << 32 | np.arange(len(is_leaf)), tests << 32 | trees.left_children())
    sets = trees.category_set[: None if has_set.any() else 0], trees.category_sets.ravel().view(np.int32)
    return trees.offsets[:-1], _depths(trees), links, trees.value, *sets


def _depths(trees: Trees) -> np.ndarray:
    """Breadth first, the first k levels have the root and two children for each split of the first k - 1."""
    splits_before, roots = np.concatenate([[0], np.cumsum(trees.left != LEAF)]), trees.offsets[:-1]
    depths, stops = np.zeros(len(trees), np.int32), roots + 1
    while (deeper := stops < trees.offsets[1:]).any():
        depths += deeper
        stops = roots + 1 + 2 * (splits_before[stops] - splits_before[roots])
    return depths
