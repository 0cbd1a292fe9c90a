"""The specification of one tree: round the derivatives, grow, screen, prune."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from screening_plugins._sampling import draw
from screening_plugins.boosting.engines._numpy_constraints import allowed_features, clamp_outputs
from screening_plugins.boosting.engines._numpy_splitting import Candidates, Gains, NodeSplit, list_candidates
from screening_plugins.boosting.engines._protocol import (
    GRADIENT_BITS,
    MAX_GRADIENT,
    MIN_EXPONENT,
    Job,
    divergence_error,
)
from screening_plugins.screening import _rules
from screening_plugins.screening._rules import COUNT, GRADIENT, HESSIAN, SQUARES, Proposal, Verdict
from screening_plugins.trees._forest import NO_SET, NODE_DTYPES, Trees
from screening_plugins.trees._tree import LEAF, Tree


class Grown(NamedTuple):
    tree: Trees
    proposed: int
    kept: int
    n_passing: int  # of the root's candidates
    n_candidates: int


class _Node(NamedTuple):
    rows: np.ndarray  # in the bag or not
    place: int  # 1 at the root; the children of p are 2p and 2p + 1
    path: tuple[int, ...] = ()  # the features that its ancestors split on


def round_to_units(values: np.ndarray, bits: int) -> tuple[np.ndarray, float]:
    """Round, half to even, to multiples of the least power of two that leaves them at most 2^bits of it.

    The largest logistic hessian wavers between 0.25 and just below it. Both get the same unit.
    """
    largest = np.abs(values).max()
    if not largest <= MAX_GRADIENT:
        raise divergence_error()
    unit = 2.0 ** (int(np.frexp(np.nextafter(max(largest, 2.0**MIN_EXPONENT), 0))[1]) - bits)
    return np.rint(values / unit) * unit, unit


class Grower:
    def __init__(
        self, job: Job, binned: np.ndarray, derivatives: tuple[np.ndarray, ...], bag: np.ndarray, key: int
    ) -> None:
        self.job, self.settings, self.binned, self.bag, self.key = job, job.settings, binned, bag, key
        self.gradients, self.unit = round_to_units(derivatives[0], job.gradient_bits)
        self.hessians, hessian_unit = round_to_units(np.maximum(derivatives[1], 0), job.gradient_bits)
        self.nodes = [_Node(np.arange(len(bag)), 1)]
        directions = job.settings.directions(job.bins)
        self.directions = np.zeros(len(binned), np.int8) if directions is None else directions
        self.groups = job.settings.groups(len(binned))
        self.splits: dict[int, NodeSplit] = {}
        self.gains: dict[int, float] = {}
        self.root = root = self._sums(self.nodes[0])
        dispersion = root[SQUARES] / root[HESSIAN] if root[HESSIAN] else 0.0
        self.scorer = Gains(job.settings, max(job.settings.min_hessian, hessian_unit), dispersion)

    def grow(self) -> Grown:
        level = range(1)
        for _ in range(self.settings.max_depth):
            for group in [level] if self.settings.oblivious else [range(node, node + 1) for node in level]:
                self._split(group)
            level = range(level.stop, len(self.nodes))
        proposal = self._proposal()
        verdict = _rules.screen(self.job.rule, proposal, self.settings.learning_rate)
        directions = [int(self.directions[split.feature]) for split in self.splits.values()]
        verdict = verdict._replace(output=clamp_outputs(proposal.tree, directions, verdict.output))
        counts = len(self.splits), int(verdict.keep.sum()), *self._count_root_candidates()
        return Grown(self._pruned(proposal, verdict), *counts)

    def _sums(self, node: _Node) -> np.ndarray:
        inside, held = node.rows[self.bag[node.rows]], node.rows[~self.bag[node.rows]]
        # Squares need 52 bits each, so their high and low halves are added apart.
        high, low = np.divmod((self.gradients[inside] / self.unit).astype(np.int64) ** 2, 2**GRADIENT_BITS)
        squares = (float(high.sum()) * 2**GRADIENT_BITS + float(low.sum())) * self.unit**2
        sums = [part[rows].sum() for rows in (inside, held) for part in (self.gradients, self.hessians)]
        return np.array([len(inside), *sums[:2], squares, *sums[2:]])

    def _histogram(self, node: _Node, feature: int) -> np.ndarray:
        rows = node.rows[self.bag[node.rows]]
        bins, size = self.binned[feature, rows], len(self.job.bins.edges_of(feature)) + 1
        parts = np.ones(len(rows)), self.gradients[rows], self.hessians[rows]
        return np.stack([np.bincount(bins, part, size) for part in parts], axis=1).astype(np.float64)

    def _features(self, node: _Node) -> np.ndarray:
        """The tree takes the first features of a random order, and a node a circular window of those."""
        per_tree, per_node = self.settings.count_columns(len(self.binned))
        order = np.argsort(draw(draw(self.key, 0), np.arange(len(self.binned))))[:per_tree]
        first = int(draw(self.key, node.place)) % per_tree
        window = np.sort(order[(first + np.arange(per_node)) % per_tree])
        return window if self.groups is None else window[allowed_features(self.groups, node.path)[window]]

    def _search(self, group: range) -> Iterator[tuple[Candidates, np.ndarray]]:
        """Each feature's candidates, and their gains in each node of the group."""
        nodes = [self.nodes[index] for index in group]
        if not any(self.scorer.can_be_leaf(self._sums(node)) for node in nodes):
            return
        node_key = int(draw(self.key, nodes[0].place))
        for feature in self._features(nodes[0]):
            histograms = [self._histogram(node, feature) for node in nodes]
            categorical, total = self.job.bins.categorical[feature], np.sum(histograms, axis=0)
            found = list_candidates(self.settings, feature, categorical, total, node_key)
            monotone = int(self.directions[feature])
            gains = [
                self.scorer.gains(found.left_sums(histogram), histogram.sum(axis=0), found.n_levels, monotone)
                for histogram in (histograms if self.settings.oblivious else [found.histogram])
            ]
            yield found, np.where(found.allowed, gains, -np.inf)

    def _split(self, group: range) -> None:
        """Give a node, or an oblivious level, the split of the highest positive gain."""
        best, best_gain = None, 0.0
        for found, gains in self._search(group):
            gains = np.where(gains == -np.inf, 0, gains)
            total = np.cumsum(gains, axis=0)[-1]  # unlike sum, this adds the nodes strictly in order
            direction, position = divmod(int(total.argmax()), total.shape[1])
            if total[direction, position] > best_gain:
                best_gain = total[direction, position]
                best = found.split(direction, position), gains[:, direction, position]
        if best is None:
            return
        split, gains = best
        for index, gain in zip(group, gains, strict=True):
            rows, place, path = self.nodes[index]
            goes_left = split.goes_left[self.binned[split.feature, rows]]
            self.splits[index], self.gains[index] = split, gain
            for side, chosen in enumerate((goes_left, ~goes_left)):
                self.nodes.append(_Node(rows[chosen], 2 * place + side, (*path, split.feature)))

    def _proposal(self) -> Proposal:
        splits, gain = list(self.splits), np.zeros(len(self.nodes))
        left = np.full(len(self.nodes), LEAF, np.int32)
        left[splits], gain[splits] = 2 * np.arange(len(splits)) + 1, list(self.gains.values())
        sums = np.array([self._sums(node) for node in self.nodes])
        weight = sums[:, HESSIAN] + self.settings.l2
        value = np.divide(-sums[:, GRADIENT], weight, out=np.zeros(len(sums)), where=weight > 0)
        # An oblivious level splits all of its nodes; a child that is too small keeps its parent's value.
        for child in np.flatnonzero(~self.scorer.can_be_leaf(sums[1:])) + 1:
            value[child] = value[splits[(child - 1) // 2]]
        return Proposal(Tree(left, np.where(left == LEAF, left, left + 1)), gain, value, sums)

    def _count_root_candidates(self) -> tuple[int, int]:
        n_passing = n_candidates = 0
        for found, (gains,) in self._search(range(1)):
            usable = gains > -np.inf
            left = np.zeros((usable.sum(), len(self.root)))
            left[:, :SQUARES] = found.left_sums(found.histogram)[usable]
            scores = _rules.root_scores(self.job.rule, gains[usable], self.root, left, self.root - left)
            n_passing += int(np.count_nonzero(scores > self.job.rule.threshold))
            n_candidates += len(scores)
        return n_passing, n_candidates

    def _pruned(self, proposal: Proposal, verdict: Verdict) -> Trees:
        tree, origin = proposal.tree.pruned(verdict.keep)
        arrays: dict = {name: np.zeros(len(tree), dtype) for name, dtype in NODE_DTYPES.items()}
        arrays["left"][:], arrays["category_set"][:] = tree.left, NO_SET
        arrays["value"][:] = verdict.output[origin]
        arrays["count"][:], arrays["hessian"][:] = proposal.sums[origin][:, [COUNT, HESSIAN]].T
        sets: list[np.ndarray] = []
        for node, grown in zip(tree.splits, origin[tree.splits], strict=True):
            split = self.splits[grown]
            arrays["feature"][node], arrays["split_bin"][node] = split.feature, split.split_bin
            arrays["missing_left"][node] = split.goes_left[0]
            arrays["gain"][node], arrays["rho"][node] = proposal.gain[grown], verdict.rho[grown]
            if self.job.bins.categorical[split.feature]:
                arrays["category_set"][node] = len(sets)
                sets.append(split.goes_left)
        packed = np.packbits(np.array(sets, bool).reshape(-1, 256), axis=1, bitorder="little")
        return Trees(offsets=np.array([0, len(tree)], np.int64), category_sets=packed, **arrays)
