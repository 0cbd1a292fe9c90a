"""The screening rules, as functions of a grown tree and its per-node sums.

This is the specification; native/core/rules.c and the GPU backend hold copies that are tested against it.
A round calls `screen` on each of its trees, and then `step` once with the sum of their evidence.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from screening_plugins.screening import _learning
from screening_plugins.screening._learning import EVIDENCE_SIZE, FINISHED, STATE_SIZE, THRESHOLD, WIDTH
from screening_plugins.screening._params import WIDTH_FLOOR, LearnedScreening, ScreeningParams
from screening_plugins.trees._tree import LEAF, Tree

LITERAL, STANDARDIZED, LEARNED = range(3)

# Columns of a proposal's sums. The first four are over the bag; the held ones are over the other rows.
COUNT, GRADIENT, HESSIAN, SQUARES, OOB_GRADIENT, OOB_HESSIAN = range(N_SUMS := 6)

BAG_RATE, MAX_BAG_RATE = 0.7, 0.9
PRIOR_ROWS = 5.0  # a side's variance is estimated as if it also held this many of its node's average rows
ROUNDING = 1e-12  # a scatter below this share of the squares means that a node's gradients are all equal


class Proposal(NamedTuple):
    """A tree as it was grown. Every array is float64 and has a row for each node."""

    tree: Tree
    gain: np.ndarray  # G_L^2 / (H_L + lam) + G_R^2 / (H_R + lam) - G^2 / (H + lam); ignored at leaves
    value: np.ndarray  # the Newton value, with the grower's penalties and clamps, before the learning rate
    sums: np.ndarray  # the literal rule reads only HESSIAN


class Verdict(NamedTuple):
    keep: np.ndarray  # True at the splits that stay; their ancestors stay too
    output: np.ndarray  # learning rate included; nodes below a removed split repeat its output
    rho: np.ndarray
    evidence: np.ndarray


@dataclass(frozen=True)
class Rule:
    """A rule at work in one fit. Only `state` changes."""

    kind: int
    state: np.ndarray
    lam: float = 0.0
    log_candidates: float = 0.0
    hard: bool = False
    oblivious: bool = False
    refit: bool = False

    @classmethod
    def start(
        cls,
        params: ScreeningParams | LearnedScreening,
        n_candidates: int = 1,
        *,
        max_leaves: float = math.inf,
        hard: bool = False,
        l2: float | None = None,
        oblivious: bool = False,
    ) -> "Rule":
        """`n_candidates` is 1 + the sum over features of (bins - 1).

        `max_leaves` is the most that the grower's settings allow a tree.
        `hard` keeps passing splits whole, since shrinking them could break a monotone constraint.
        `l2` is the grower's L2 penalty, if nothing else shapes its values. The learned rule then works
        them out again over all rows, held-out ones too.
        `oblivious` judges each level of a tree as one split.
        """
        if isinstance(params, ScreeningParams):
            state = np.zeros(STATE_SIZE)
            state[THRESHOLD], state[WIDTH] = params.threshold, params.tau
            kind = STANDARDIZED if params.standardize else LITERAL
            return cls(kind, state, lam=params.lam, hard=True, oblivious=oblivious)
        state, refit = _learning.start_state(max_leaves), l2 is not None and not hard
        return cls(LEARNED, state, l2 or 0.0, math.log(n_candidates), hard, oblivious, refit)

    @property
    def finished(self) -> bool:
        """Whether training should stop after the round just ended. A fixed rule never says so."""
        return bool(self.state[FINISHED])


def bag_rate(params: ScreeningParams | LearnedScreening | None, subsample: float) -> float:
    """The share of rows to grow on, given the user's own row sampling. The learned rule needs some left."""
    return BAG_RATE if isinstance(params, LearnedScreening) and subsample > MAX_BAG_RATE else subsample


def log_scale(threshold: float, width: float) -> tuple[float, float]:
    """The (s_w, s_r) that stand for a threshold and a width."""
    log_r = threshold / width
    s_w = math.log(width - WIDTH_FLOOR) if width > WIDTH_FLOOR else -math.inf
    return s_w, log_r + math.log(-math.expm1(-log_r)) if log_r > 0 else -math.inf


def relevance(score: np.ndarray, threshold: float, width: float) -> np.ndarray:
    """The screening transform rho = max(1 - r * exp(-score / tau), 0)^2, where threshold = tau * ln r."""
    return np.expm1(-np.maximum(score - threshold, 0) / width) ** 2


def root_scores(
    rule: Rule, gain: np.ndarray, root: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Score candidate splits of a root, whose children's sums are the rows of `left` and `right`.

    Histograms hold no squares, so the learned rule takes the variance to be the same on both sides.
    """
    if rule.kind != LEARNED:
        return _normalize(rule, *_score_terms(rule, gain, np.broadcast_to(root, left.shape), left, right))
    noise = _dispersion(root)
    return _normalize(rule, gain / noise if noise > 0 else np.zeros_like(gain), np.ones_like(gain))


def screen(rule: Rule, proposal: Proposal, learning_rate: float) -> Verdict:
    tree = proposal.tree
    score = _scores(rule, proposal)
    passes = score > rule.state[THRESHOLD]
    rho = relevance(score, rule.state[THRESHOLD], rule.state[WIDTH])
    keep = _with_ancestors(tree, passes) if rule.kind == LEARNED else _top_down(tree, passes)

    def outputs(value: np.ndarray) -> np.ndarray:
        output = value.copy()
        for node in tree.splits:
            for child in (tree.left[node], tree.right[node]):
                if not keep[node]:
                    output[child] = output[node]
                elif not rule.hard:
                    output[child] = output[node] + rho[node] * (value[child] - value[node])
        return output * learning_rate

    output, evidence = outputs(proposal.value), np.zeros(EVIDENCE_SIZE)
    if rule.kind == LEARNED and _dispersion(proposal.sums[0]) * rule.log_candidates > 0:
        evidence = _evidence(rule, proposal, score, output, learning_rate)
    return Verdict(keep, outputs(_refitted(rule, proposal)) if rule.refit else output, rho, evidence)


def step(rule: Rule, evidence: np.ndarray) -> None:
    """End a round. Only the learned rule changes."""
    if rule.kind == LEARNED:
        _learning.learn(rule.state, evidence)


def _dispersion(root: np.ndarray) -> float:
    """The gain that one random split is expected to show on noise."""
    return root[SQUARES] / root[HESSIAN] if root[HESSIAN] > 0 else 0.0


def _scatter(sums: np.ndarray) -> np.ndarray:
    """The sum of the squared gradients about their mean."""
    return sums[..., SQUARES] - sums[..., GRADIENT] ** 2 / np.maximum(sums[..., COUNT], 1)


def _scores(rule: Rule, proposal: Proposal) -> np.ndarray:
    tree, sums, splits = proposal.tree, proposal.sums, proposal.tree.splits
    children = sums[tree.left[splits]], sums[tree.right[splits]]
    gain, size = _score_terms(rule, proposal.gain[splits], sums[splits], *children)
    if rule.oblivious:
        level = tree.depths()[splits]
        gain, size = np.bincount(level, gain)[level], np.bincount(level, size)[level]
    score = np.zeros(len(tree))
    score[splits] = _normalize(rule, gain, size)
    return score


def _score_terms(
    rule: Rule, gain: np.ndarray, node: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A gain and a size for each split. Both add up over the nodes of an oblivious level."""
    if rule.kind == LITERAL:
        return gain, node[:, HESSIAN]
    with np.errstate(divide="ignore", invalid="ignore"):
        if rule.kind == LEARNED:
            return _welch_terms(node, left, right)
        return _standardized_gain(rule.lam, node, left, right), node[:, COUNT]


def _standardized_gain(lam: float, node: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    count = node[:, COUNT]
    mean, mean_square = node[:, GRADIENT] / count, node[:, SQUARES] / count
    variance, mean_hessian = mean_square - mean**2, node[:, HESSIAN] / count
    # Centred gradients sum to zero, so the children's sums are opposite and the parent's term vanishes.
    centred = left[:, GRADIENT] - left[:, COUNT] * mean
    weights = [side[:, HESSIAN] / mean_hessian + lam for side in (left, right)]
    usable = (variance > ROUNDING * mean_square) & (weights[0] > 0) & (weights[1] > 0)
    return np.where(usable, centred**2 / variance * (1 / weights[0] + 1 / weights[1]), 0)


def _welch_terms(node: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared difference of the two sides' Newton steps, over its variance."""
    prior_scatter = PRIOR_ROWS * _scatter(node) / node[:, COUNT]
    prior_hessian = PRIOR_ROWS * node[:, HESSIAN] / node[:, COUNT]
    variance = sum(
        (_scatter(side) + prior_scatter) / (side[:, HESSIAN] + prior_hessian) / side[:, HESSIAN]
        for side in (left, right)
    )
    difference = left[:, GRADIENT] / left[:, HESSIAN] - right[:, GRADIENT] / right[:, HESSIAN]
    usable = (left[:, HESSIAN] > 0) & (right[:, HESSIAN] > 0) & (_scatter(node) > ROUNDING * node[:, SQUARES])
    return np.where(usable, difference**2 / variance, 0), usable.astype(float)


def _normalize(rule: Rule, gain: np.ndarray, size: np.ndarray) -> np.ndarray:
    if rule.kind != LEARNED:
        return gain / np.maximum(size, 1)
    if not rule.log_candidates > 0:
        return np.zeros_like(gain)
    # Each further node of an oblivious level adds one unit of noise, whichever split is chosen.
    return (gain - np.maximum(size - 1, 0)) / rule.log_candidates


def _top_down(tree: Tree, passes: np.ndarray) -> np.ndarray:
    keep = passes.copy()
    for node in tree.splits:
        if not keep[node]:
            keep[tree.left[node]] = keep[tree.right[node]] = False
    return keep


def _with_ancestors(tree: Tree, passes: np.ndarray) -> np.ndarray:
    """A weak split stays if a strong one lies below it: the first split of an XOR gains nothing."""
    keep = passes.copy()
    for node in tree.splits[::-1]:
        keep[node] |= keep[tree.left[node]] | keep[tree.right[node]]
    return keep


def _refitted(rule: Rule, proposal: Proposal) -> np.ndarray:
    """Newton values over all rows. With no penalty at all, a leaf of one class would grow ever surer.

    What is added to the grower's penalty pulls towards the root's value, which may be far from zero.
    """
    sums, l2 = proposal.sums, max(rule.lam, min(rule.state[_learning.FIRST_HESSIAN], 1))
    weight = sums[:, HESSIAN] + sums[:, OOB_HESSIAN] + l2
    usable = (sums[:, HESSIAN] > 0) & (weight > 0)
    pull = (l2 - rule.lam) * sums[0, GRADIENT] / (sums[0, HESSIAN] + l2) if sums[0, HESSIAN] > 0 else 0.0
    gradient = sums[:, GRADIENT] + sums[:, OOB_GRADIENT] + pull
    return np.divide(-gradient, weight, proposal.value.copy(), where=usable)


def _evidence(
    rule: Rule, proposal: Proposal, score: np.ndarray, output: np.ndarray, learning_rate: float
) -> np.ndarray:
    """What the held-out rows say of outputs that were worked out without them, in units of noise gain."""
    tree, value, sums, splits = proposal.tree, proposal.value, proposal.sums, proposal.tree.splits
    threshold, width, caution = rule.state[[THRESHOLD, WIDTH, _learning.CAUTION]]
    root, noise = sums[0], _dispersion(sums[0])
    before = np.where(tree.left == LEAF, sums[:, OOB_GRADIENT], 0)
    after = np.where(tree.left == LEAF, before + sums[:, OOB_HESSIAN] * output, 0)
    held_gain = -(before + after) / 2 @ output / noise

    # The derivatives of the held-out loss in (ln width, ln(threshold / width)).
    after = tree.sum_up(after)
    by_rho = sum(
        (value[side] - value[splits]) * after[side] for side in (tree.left[splits], tree.right[splits])
    )
    decay = np.exp(-np.maximum(score[splits] - threshold, 0) / width)
    by_score = by_rho / noise * 2 * (1 - decay) * decay / width
    slopes = -by_score @ (score[splits] - caution), -by_score.sum() * (threshold - caution)

    mass = relevance(score, threshold, width).sum()
    return np.array(
        [1, learning_rate, mass, held_gain, *root[[COUNT, HESSIAN, SQUARES]], _scatter(root), *slopes]
    )
