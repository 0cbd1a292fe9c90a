"""Online screening in plain NumPy, from the printed formulas.

It shares only the bag's hash and the rule's constants with the package.
Trees are grown exactly, on columns of small whole numbers, which every host bins without loss.
"""

from dataclasses import dataclass, field

import numpy as np

from screening_plugins._sampling import in_bag
from screening_plugins.screening._rules import PRIOR_ROWS, WIDTH_PER_THRESHOLD

PENALTY, MIN_HESSIAN, DEPTH = 1.0, 4.6, 3


@dataclass
class Node:
    rows: np.ndarray  # Boolean, in the bag or not
    value: float
    gain: float = 0.0
    feature: int = -1
    children: list = field(default_factory=list)
    keep: bool = False
    rho: float = 1.0

    def splits(self):
        """Parents first."""
        return [self, *(node for child in self.children for node in child.splits())] if self.children else []

    def outputs(self, output):
        """Each row's output, given this node's, and zero for the rows of other nodes."""
        if not self.keep:
            return self.rows * output
        return sum(child.outputs(output + self.rho * (child.value - self.value)) for child in self.children)


def grow(X, g, h, rows, features, narrows, depth=DEPTH):
    """If `narrows`, as in LightGBM, a feature that gains nothing at a node is not tried below it."""

    def worth(side):
        return g[side].sum() ** 2 / (h[side].sum() + PENALTY)

    node = Node(rows, -g[rows].sum() / (h[rows].sum() + PENALTY))
    useful = set()
    for feature in features if depth else []:
        for bound in np.unique(X[rows, feature])[:-1]:
            sides = rows & (X[:, feature] <= bound), rows & (X[:, feature] > bound)
            gain = worth(sides[0]) + worth(sides[1]) - worth(rows)
            if gain > 0 and min(h[side].sum() for side in sides) >= MIN_HESSIAN:
                useful.add(feature)
                if gain > node.gain:
                    node.gain, node.feature, best = gain, feature, sides
    if node.gain:
        node.children = [
            grow(X, g, h, side, useful if narrows else features, narrows, depth - 1) for side in best
        ]
    return node


def fixed_rule(params, node, g, h, bag):
    if not node.children:
        return
    rows = node.rows & bag
    gain, hessian = node.gain, h[rows].sum()
    if params.standardize:
        unit_g, unit_h = (g - g[rows].mean()) / g[rows].std(), h / h[rows].mean()
        sides = [child.rows & bag for child in node.children]
        gain = sum(unit_g[side].sum() ** 2 / (unit_h[side].sum() + params.lam) for side in sides)
        hessian = unit_h[rows].sum()
    similarity = 1 - np.exp(-gain / max(hessian, 1) / (np.exp(params.s_w) + 1e-6))
    node.keep = 1 - (np.exp(params.s_r) + 1) * (1 - similarity) > 0
    for child in node.children if node.keep else []:
        fixed_rule(params, child, g, h, bag)


def welch(node, g, h, bag):
    def scatter(rows):
        return g[rows].var() * rows.sum()

    rows, steps, variances = node.rows & bag, [], []
    share = PRIOR_ROWS / rows.sum()
    for side in (child.rows & bag for child in node.children):
        steps.append(g[side].sum() / h[side].sum())
        dispersion = (scatter(side) + share * scatter(rows)) / (h[side].sum() + share * h[rows].sum())
        variances.append(dispersion / h[side].sum())
    return (steps[0] - steps[1]) ** 2 / sum(variances)


def learned_rule(threshold, root, g, h, bag, n_candidates):
    for node in reversed(root.splits()):
        score = welch(node, g, h, bag) / np.log(n_candidates)
        node.rho = max(1 - np.exp((threshold - score) / (WIDTH_PER_THRESHOLD * threshold + 1e-6)), 0) ** 2
        node.keep = node.rho > 0 or any(child.keep for child in node.children)
    for node in [root, *(child for split in root.splits() for child in split.children)]:
        node.value = -g[node.rows].sum() / (h[node.rows].sum() + PENALTY)


def boost(X, derivatives, margins, params, learning_rates, seed, bag_rate, narrows):
    """Return the final margins, shaped (n_outputs, n_rows), and each tree's kept features.

    `params` is a fixed rule, or the learned rule's threshold.
    """
    features = []
    n_candidates = 1 + sum(len(np.unique(column)) - 1 for column in X.T)
    for round_index, learning_rate in enumerate(learning_rates):
        gradients, hessians = derivatives(margins)
        bag = in_bag(seed, round_index, np.arange(len(X)), bag_rate)
        pairs = list(zip(gradients, hessians, strict=True))
        roots = [
            grow(X, g * bag, h * bag, np.ones(len(X), bool), range(X.shape[1]), narrows) for g, h in pairs
        ]
        for root, (g, h) in zip(roots, pairs, strict=True):
            if isinstance(params, float):
                learned_rule(params, root, g, h, bag, n_candidates)
            else:
                fixed_rule(params, root, g, h, bag)
        margins = margins + learning_rate * np.array([root.outputs(root.value) for root in roots])
        features += [sorted(node.feature for node in root.splits() if node.keep) for root in roots]
    return margins, features
