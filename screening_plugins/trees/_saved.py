"""A forest in a saved file. Every index is checked as it is read."""

from __future__ import annotations

from typing import Any

import numpy as np

from screening_plugins._files import checked_array, checked_value
from screening_plugins.data._bins import MAX_BINS, Bins
from screening_plugins.trees._forest import NO_SET, NODE_DTYPES, SET_BYTES, Forest, Trees, breadth_first_links
from screening_plugins.trees._tree import LEAF

# The links and the numbers of the category sets follow from the rest.
_STORED = {name: dtype for name, dtype in NODE_DTYPES.items() if name not in ("left", "category_set")}


def forest_to_json(forest: Forest) -> dict[str, Any]:
    """Splits and leaves are listed apart, as like values side by side compress best."""
    trees, is_split = forest.trees, forest.trees.left != LEAF
    return {
        "base_margin": forest.base_margin,
        "oblivious": forest.oblivious,
        "edges": forest.bins.edges,
        "n_edges": np.diff(forest.bins.offsets),
        "categorical": forest.bins.categorical,
        "n_nodes": np.diff(trees.offsets),
        "is_split": is_split,
        "splits": {name: getattr(trees, name)[is_split] for name in _STORED},
        "leaves": {name: getattr(trees, name)[~is_split] for name in _STORED},
        "category_sets": trees.category_sets[trees.category_set[is_split & (trees.category_set != NO_SET)]],
    }


def forest_from_json(content: dict[str, Any]) -> Forest:
    edges = checked_array(content["edges"], "edges", np.float64, finite=False)
    categorical = checked_array(content["categorical"], "categorical", bool)
    sets = checked_array(content["category_sets"], "category_sets", np.uint8, (None, SET_BYTES))
    edge_offsets, offsets, nodes = (
        _version_1(content) if "nodes" in content else _version_2(content, categorical)
    )
    return Forest(
        Bins(edges, edge_offsets, categorical),
        checked_array(content["base_margin"], "base_margin", np.float64),
        Trees(offsets=offsets, category_sets=sets, **nodes),
        checked_value(content["oblivious"], "oblivious", bool),
    ).check()


_Layout = tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]  # the edges' and the trees' offsets; the nodes


def _version_1(content: dict[str, Any]) -> _Layout:
    return (
        checked_array(content["edge_offsets"], "edge_offsets", np.int64, low=0),
        checked_array(content["tree_offsets"], "tree_offsets", np.int64, low=0),
        {name: checked_array(content["nodes"][name], name, dtype) for name, dtype in NODE_DTYPES.items()},
    )


def _version_2(content: dict[str, Any], categorical: np.ndarray) -> _Layout:
    is_split = checked_array(content["is_split"], "is_split", bool)
    n_edges = checked_array(content["n_edges"], "n_edges", np.int64, low=0, high=MAX_BINS)
    n_nodes = checked_array(content["n_nodes"], "n_nodes", np.int64, low=1, high=len(is_split))
    if n_nodes.sum() != len(is_split):
        raise ValueError("its trees do not add up to its nodes")
    edge_offsets, offsets = (np.concatenate([[0], np.cumsum(counts)]) for counts in (n_edges, n_nodes))
    nodes: dict[str, np.ndarray] = {name: np.empty(len(is_split), dtype) for name, dtype in _STORED.items()}
    for group, where in ("splits", is_split), ("leaves", ~is_split):
        for name, dtype in _STORED.items():
            nodes[name][where] = checked_array(content[group][name], name, dtype, (int(where.sum()),))
    has_set = is_split & categorical[nodes["feature"]]
    nodes["category_set"] = np.where(has_set, np.cumsum(has_set, dtype=np.int32) - 1, NO_SET)
    return edge_offsets, offsets, nodes | {"left": breadth_first_links(is_split, offsets)}
