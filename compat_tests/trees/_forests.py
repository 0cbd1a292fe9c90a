"""Random forests of any shape, made without training."""

import numpy as np

from screening_plugins.data._bins import Bins
from screening_plugins.trees._forest import NO_SET, NODE_DTYPES, Forest, Trees


def random_tree(rng, bins, depth, *, oblivious=False, share=0.8):
    """Below the root, each node above `depth` splits with the probability `share`."""

    def draw():
        feature = rng.integers(len(bins))
        goes_left = rng.random(256) < 0.5
        return feature, rng.integers(1, bins.sizes[feature]), goes_left

    levels, depths, nodes, sets = [draw() for _ in range(depth)], [0], [], []
    for level in depths:  # grows as it is read
        node = dict.fromkeys(NODE_DTYPES, 0) | {"left": -1, "category_set": NO_SET, "value": rng.normal()}
        if level < depth and (oblivious or level == 0 or rng.random() < share):
            feature, split_bin, goes_left = levels[level] if oblivious else draw()
            node |= {
                "left": len(depths),
                "feature": feature,
                "missing_left": goes_left[0],
                "gain": 1,
                "rho": 1,
            }
            if bins.categorical[feature]:
                node["category_set"] = len(sets)
                sets.append(np.packbits(goes_left, bitorder="little"))
            else:
                node["split_bin"] = split_bin
            depths += [level + 1] * 2
        nodes.append(node | {"count": 2 ** (depth - level), "hessian": 2.0 ** (depth - level)})
    arrays = {name: np.array([node[name] for node in nodes], dtype) for name, dtype in NODE_DTYPES.items()}
    category_sets = np.array(sets, np.uint8).reshape(-1, 32)
    return Trees(offsets=np.array([0, len(nodes)]), category_sets=category_sets, **arrays)


def blend(rng, bins, n_outputs=1):
    """Leaves, stumps, oblivious and ragged trees, and those on either side of 256 leaves, in any order."""
    shapes = [
        (0, False, 1),
        (1, False, 1),
        (3, False, 0.8),
        (12, False, 0.6),
        (8, False, 1),
        (9, False, 0.98),
    ]
    shapes += [(4, False, 1), (6, True, 1), (7, True, 1), (8, True, 1), (9, True, 1), (5, False, 0.9)]
    trees = Trees.join([random_tree(rng, bins, d, oblivious=o, share=share) for d, o, share in shapes])
    return Forest(bins, rng.normal(size=n_outputs), trees.take(rng.permutation(np.arange(72) % len(trees))))


def numeric_bins(n_features, n_edges=255):
    edges = np.append(np.linspace(-2, 2, n_edges - 1), np.inf)
    return Bins.from_edges([edges] * n_features, [False] * n_features)


def sum_up(tree, values):
    """Give every node the total of the leaves below it. Only the leaves' entries are read."""
    totals = values.copy()
    for node in tree.splits[::-1]:
        totals[node] = totals[tree.left[node]] + totals[tree.right[node]]
    return totals
