"""Online screening in plain NumPy, from the printed formulas.

It shares only the bag's hash and the rule's constants with the package.
Trees are grown exactly, on columns of small whole numbers, which every host bins without loss.
"""

from dataclasses import dataclass, field

import numpy as np

from screening_plugins import LearnedScreening
from screening_plugins.common._sampling import in_bag
from screening_plugins.screening import _learning as learning
from screening_plugins.screening._rules import PRIOR_ROWS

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


def learned_rule(state, roots, gradients, hessians, bag, n_candidates, learning_rate):
    """Screen one round's trees, update `state` (at first empty), and return whether to stop."""
    start_width = learning.START_WIDTH * (max(2**DEPTH, learning.SMALL_TREE) / learning.LARGE_TREE) ** 1.5
    s = state.setdefault("s", np.log([start_width, learning.START_THRESHOLD / learning.START_WIDTH]))
    gains, times = state.setdefault("gains", [0.0]), state.setdefault("times", [0.0])
    caution = learning.START_CAUTION / (1 + (max(gains) / learning.CONVINCING_GAIN) ** 2)
    width, threshold, slope, mass, gain = np.exp(s[0]), np.exp(s.sum()), np.zeros(2), 0, 0
    for root, g, h in zip(roots, gradients, hessians, strict=True):
        phi = (g[bag] ** 2).sum() / h[bag].sum()
        scores = [welch(node, g, h, bag) / np.log(n_candidates) - caution for node in root.splits()]
        for node, u in reversed(list(zip(root.splits(), scores, strict=True))):
            node.rho = max(1 - np.exp((threshold - u) / width), 0) ** 2
            node.keep = node.rho > 0 or any(child.keep for child in node.children)
        outputs = learning_rate * root.outputs(root.value)
        gain -= (~bag * (g * outputs + h * outputs**2 / 2)).sum() / phi / len(roots)
        held = ~bag * (g + h * outputs)
        for node, u in zip(root.splits(), scores, strict=True):
            by_rho = sum((child.value - node.value) * held[child.rows].sum() for child in node.children) / phi
            slope -= by_rho * 2 * (node.rho**0.5 - node.rho) / width * np.array([u, threshold])
            mass += node.rho
        for node in [root, *(child for split in root.splits() for child in split.children)]:
            node.value = -g[node.rows].sum() / (h[node.rows].sum() + PENALTY)
    gains.append(gains[-1] + gain)
    times.append(times[-1] + learning_rate)
    t, peak = len(times) - 1, np.argmax(gains)
    m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * slope
    v = state["v"] = 0.99 * state.get("v", 0) + 0.01 * slope**2
    size = learning.STEP_PER_TIME * learning_rate / (1 + times[peak] / learning.SETTLING_TIME)
    s[:] = np.clip(s - size * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-8), [-3, -4], [5, 4])
    state["quiet"] = state.get("quiet", 0) + 1 if mass < learning.QUIET_MASS else 0
    spent = times[-1] >= np.clip(times[peak], 1, learning.MAX_STRETCH) * times[peak]
    return t - peak >= learning.PATIENCE and (spent or state["quiet"] >= learning.PATIENCE)


def boost(X, derivatives, margins, params, learning_rates, seed, bag_rate, narrows):
    """Return the final margins, shaped (n_outputs, n_rows), and each tree's kept features."""
    state, features = {}, []
    n_candidates = 1 + sum(len(np.unique(column)) - 1 for column in X.T)
    for round_index, learning_rate in enumerate(learning_rates):
        gradients, hessians = derivatives(margins)
        bag, stop = in_bag(seed, round_index, np.arange(len(X)), bag_rate), False
        pairs = list(zip(gradients, hessians, strict=True))
        roots = [
            grow(X, g * bag, h * bag, np.ones(len(X), bool), range(X.shape[1]), narrows) for g, h in pairs
        ]
        if isinstance(params, LearnedScreening):
            stop = learned_rule(state, roots, gradients, hessians, bag, n_candidates, learning_rate)
        else:
            for root, (g, h) in zip(roots, pairs, strict=True):
                fixed_rule(params, root, g, h, bag)
        margins = margins + learning_rate * np.array([root.outputs(root.value) for root in roots])
        features += [sorted(node.feature for node in root.splits() if node.keep) for root in roots]
        if stop:
            break
    return margins, features
