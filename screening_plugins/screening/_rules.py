"""The screening rules, as functions of a grown tree and its per-node sums.

This is the specification; native/core/rules.c and the GPU backend hold copies that are tested against it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from screening_plugins.screening._params import WIDTH_FLOOR, ScreeningParams
from screening_plugins.trees._tree import Tree

LITERAL, STANDARDIZED, WELCH = range(3)

# Columns of a proposal's sums. The first four are over the bag; the last two are over the other rows.
COUNT, GRADIENT, HESSIAN, SQUARES, OOB_GRADIENT, OOB_HESSIAN = range(N_SUMS := 6)

WIDTH_PER_THRESHOLD = 2.25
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


@dataclass(frozen=True, kw_only=True)
class ScreeningRule:
    """How the splits of a grown tree are scored, and the score that they must pass."""

    kind: int
    threshold: float
    width: float
    lam: float = 0.0
    log_candidates: float = 0.0
    max_step: float = math.inf  # the most that a tree may move a margin, learning rate included
    hard: bool = False  # splits that pass stay whole, where shrinking could break a monotone constraint
    oblivious: bool = False  # each level of a tree is judged as one split
    refit: bool = False  # values are worked out again over all rows, in the bag or not, with the penalty lam

    @classmethod
    def fixed(
        cls, params: ScreeningParams, *, oblivious: bool = False, max_step: float = math.inf
    ) -> "ScreeningRule":
        return cls(
            kind=STANDARDIZED if params.standardize else LITERAL,
            threshold=params.threshold,
            width=params.tau,
            lam=params.lam,
            max_step=max_step,
            hard=True,
            oblivious=oblivious,
        )

    @classmethod
    def welch(
        cls,
        threshold: float,
        n_candidates: int,
        *,
        l2: float | None = None,
        max_step: float = math.inf,
        hard: bool = False,
        oblivious: bool = False,
    ) -> "ScreeningRule":
        """The rule of `LearnedScreening`, at a threshold that the policy is trying or has chosen.

        `n_candidates` is 1 + the sum over features of (bins - 1). `l2` is the grower's L2 penalty, if nothing
        else shapes its values; they are then refitted on all rows.
        """
        return cls(
            kind=WELCH,
            threshold=threshold,
            width=WIDTH_PER_THRESHOLD * threshold + WIDTH_FLOOR,
            lam=l2 or 0.0,
            log_candidates=math.log(n_candidates),
            max_step=max_step,
            hard=hard,
            oblivious=oblivious,
            refit=l2 is not None and not hard,
        )


def log_scale(threshold: float, width: float) -> tuple[float, float]:
    """The (s_w, s_r) that stand for a threshold and a width."""
    log_r = threshold / width
    s_w = math.log(width - WIDTH_FLOOR) if width > WIDTH_FLOOR else -math.inf
    return s_w, log_r + math.log(-math.expm1(-log_r)) if log_r > 0 else -math.inf


def relevance(score: np.ndarray, threshold: float, width: float) -> np.ndarray:
    """The screening transform rho = max(1 - r * exp(-score / tau), 0)^2, where threshold = tau * ln r."""
    return np.expm1(-np.maximum(score - threshold, 0) / width) ** 2


def root_scores(
    rule: ScreeningRule, gain: np.ndarray, root: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Score candidate splits of a root, whose children's sums are the rows of `left` and `right`.

    Histograms hold no squares, so Welch's score takes the variance to be the same on both sides.
    """
    if rule.kind != WELCH:
        return _normalize(rule, *_score_terms(rule, gain, np.broadcast_to(root, left.shape), left, right))
    noise = _dispersion(root)
    return _normalize(rule, gain / noise if noise > 0 else np.zeros_like(gain), np.ones_like(gain))


def screen(rule: ScreeningRule, proposal: Proposal, learning_rate: float) -> Verdict:
    tree, score = proposal.tree, _scores(rule, proposal)
    passes, rho = score > rule.threshold, relevance(score, rule.threshold, rule.width)
    keep = _with_ancestors(tree, passes) if rule.kind == WELCH else _top_down(tree, passes)

    longest = rule.max_step / learning_rate if learning_rate > 0 else math.inf
    value = np.clip(_refitted(rule, proposal) if rule.refit else proposal.value, -longest, longest)
    output = value.copy()
    for node in tree.splits:
        for child in (tree.left[node], tree.right[node]):
            if not keep[node]:
                output[child] = output[node]
            elif not rule.hard:
                output[child] = output[node] + rho[node] * (value[child] - value[node])
    return Verdict(keep, np.clip(output, -longest, longest) * learning_rate, rho)


def _dispersion(root: np.ndarray) -> float:
    """The gain that one random split is expected to show on noise."""
    return root[SQUARES] / root[HESSIAN] if root[HESSIAN] > 0 else 0.0


def _scatter(sums: np.ndarray) -> np.ndarray:
    """The sum of the squared gradients about their mean."""
    return sums[..., SQUARES] - sums[..., GRADIENT] ** 2 / np.maximum(sums[..., COUNT], 1)


def _scores(rule: ScreeningRule, proposal: Proposal) -> np.ndarray:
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
    rule: ScreeningRule, gain: np.ndarray, node: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A gain and a size for each split. Both add up over the nodes of an oblivious level."""
    if rule.kind == LITERAL:
        return gain, node[:, HESSIAN]
    with np.errstate(divide="ignore", invalid="ignore"):
        if rule.kind == WELCH:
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


def _normalize(rule: ScreeningRule, gain: np.ndarray, size: np.ndarray) -> np.ndarray:
    if rule.kind != WELCH:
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


def _refitted(rule: ScreeningRule, proposal: Proposal) -> np.ndarray:
    sums = proposal.sums
    weight = sums[:, HESSIAN] + sums[:, OOB_HESSIAN] + rule.lam
    gradient = sums[:, GRADIENT] + sums[:, OOB_GRADIENT]
    return np.divide(-gradient, weight, proposal.value.copy(), where=(sums[:, HESSIAN] > 0) & (weight > 0))
