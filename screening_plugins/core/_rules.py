"""The screening rules, as functions of a grown tree and its per-node sums.

This is the specification; native/core/rules.c and the GPU backend hold copies that are tested against it.
A round calls `screen` on each of its trees, and then `step` once with the sum of their evidence.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from screening_plugins.core._params import WIDTH_FLOOR, LearnedScreening, ScreeningParams
from screening_plugins.core._tree import LEAF, Tree

LITERAL, STANDARDIZED, LEARNED = range(3)

# Columns of a proposal's sums. The first four are over the bag; the held ones are over the other rows.
COUNT, GRADIENT, HESSIAN, SQUARES, HELD_GRADIENT, HELD_HESSIAN = range(N_SUMS := 6)

# Places in a rule's state. Those after FINISHED belong to the learned rule; the last three are pairs.
THRESHOLD, WIDTH, FINISHED, ROUNDS, QUIET_ROUNDS, POSITION, MOMENTUM, VARIANCE = 0, 1, 2, 3, 4, 5, 7, 9
STATE_SIZE = 16

# Places in a verdict's evidence: the total rho, whether anything was left to fit, and a pair of slopes.
MASS, LIVE, SLOPE = range(3)
EVIDENCE_SIZE = 8

BAG_RATE, MAX_BAG_RATE = 0.8, 0.9
START_THRESHOLD, START_WIDTH = 0.2, 0.3
STEP_SIZE, MOMENTUM_DECAY, VARIANCE_DECAY = 0.05, 0.9, 0.99
LOWEST, HIGHEST = (-3.0, -4.0), (5.0, 4.0)
QUIET_MASS, PATIENCE = 0.05, 3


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

    @classmethod
    def start(
        cls,
        params: ScreeningParams | LearnedScreening,
        n_candidates: int = 1,
        *,
        hard: bool = False,
        oblivious: bool = False,
    ) -> "Rule":
        """`n_candidates` is 1 + the sum over features of (bins - 1).

        `hard` keeps passing splits whole, since shrinking them could break a monotone constraint.
        `oblivious` judges each level of a tree as one split.
        """
        state = np.zeros(STATE_SIZE)
        if isinstance(params, ScreeningParams):
            state[THRESHOLD], state[WIDTH] = params.threshold, params.tau
            kind = STANDARDIZED if params.standardize else LITERAL
            return cls(kind, state, lam=params.lam, hard=True, oblivious=oblivious)
        state[THRESHOLD], state[WIDTH] = START_THRESHOLD, START_WIDTH
        state[POSITION : POSITION + 2] = np.log([START_WIDTH, START_THRESHOLD / START_WIDTH])
        return cls(LEARNED, state, log_candidates=math.log(n_candidates), hard=hard, oblivious=oblivious)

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
    """Score candidate splits of a root, whose children's sums are the rows of `left` and `right`."""
    return _normalize(rule, *_score_terms(rule, gain, np.broadcast_to(root, left.shape), left, right), root)


def screen(rule: Rule, proposal: Proposal, learning_rate: float) -> Verdict:
    tree, value = proposal.tree, proposal.value
    score = _scores(rule, proposal)
    passes = score > rule.state[THRESHOLD]
    rho = relevance(score, rule.state[THRESHOLD], rule.state[WIDTH])
    keep = _with_ancestors(tree, passes) if rule.kind == LEARNED else _top_down(tree, passes)

    output = value.copy()
    for node in tree.splits:
        for child in (tree.left[node], tree.right[node]):
            if not keep[node]:
                output[child] = output[node]
            elif not rule.hard:
                output[child] = output[node] + rho[node] * (value[child] - value[node])
    output *= learning_rate

    evidence = np.zeros(EVIDENCE_SIZE)
    if rule.kind == LEARNED and _dispersion(proposal.sums[0]) * rule.log_candidates > 0:
        evidence[MASS], evidence[LIVE] = rho.sum(), 1
        evidence[SLOPE : SLOPE + 2] = _held_out_slopes(rule, proposal, score, output)
    return Verdict(keep, output, rho, evidence)


def step(rule: Rule, evidence: np.ndarray) -> None:
    """Move the learned threshold by one Adam step, and decide whether to stop."""
    if rule.kind != LEARNED:
        return
    state, slope = rule.state, evidence[SLOPE : SLOPE + 2]
    position, momentum, variance = (state[first : first + 2] for first in (POSITION, MOMENTUM, VARIANCE))
    state[ROUNDS] += 1
    momentum[:] = MOMENTUM_DECAY * momentum + (1 - MOMENTUM_DECAY) * slope
    variance[:] = VARIANCE_DECAY * variance + (1 - VARIANCE_DECAY) * slope**2
    spread = np.sqrt(variance / (1 - VARIANCE_DECAY ** state[ROUNDS])) + 1e-8
    move = STEP_SIZE * momentum / (1 - MOMENTUM_DECAY ** state[ROUNDS]) / spread
    position[:] = np.clip(position - move, LOWEST, HIGHEST)
    state[WIDTH], state[THRESHOLD] = np.exp(position[0]), np.exp(position.sum())
    state[QUIET_ROUNDS] = state[QUIET_ROUNDS] + 1 if evidence[MASS] < QUIET_MASS else 0
    state[FINISHED] = state[QUIET_ROUNDS] >= PATIENCE or not evidence[LIVE]


def _dispersion(root: np.ndarray) -> float:
    """The gain that one random split is expected to show on noise."""
    return root[SQUARES] / root[HESSIAN] if root[HESSIAN] > 0 else 0.0


def _scores(rule: Rule, proposal: Proposal) -> np.ndarray:
    tree, sums, splits = proposal.tree, proposal.sums, proposal.tree.splits
    children = sums[tree.left[splits]], sums[tree.right[splits]]
    gain, size = _score_terms(rule, proposal.gain[splits], sums[splits], *children)
    if rule.oblivious:
        level = tree.depths()[splits]
        gain, size = np.bincount(level, gain)[level], np.bincount(level, size)[level]
    score = np.zeros(len(tree))
    score[splits] = _normalize(rule, gain, size, sums[0])
    return score


def _score_terms(
    rule: Rule, gain: np.ndarray, node: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A gain and a size for each split. Both add up over the nodes of an oblivious level."""
    if rule.kind == LITERAL:
        return gain, node[:, HESSIAN]
    if rule.kind == LEARNED:
        return gain, ((left[:, COUNT] > 0) & (right[:, COUNT] > 0)).astype(float)
    count = node[:, COUNT]
    with np.errstate(divide="ignore", invalid="ignore"):
        mean, mean_square = node[:, GRADIENT] / count, node[:, SQUARES] / count
        variance, mean_hessian = mean_square - mean**2, node[:, HESSIAN] / count
        # Centred gradients sum to zero, so the children's sums are opposite and the parent's term vanishes.
        centred = left[:, GRADIENT] - left[:, COUNT] * mean
        weights = [side[:, HESSIAN] / mean_hessian + rule.lam for side in (left, right)]
        standardized = centred**2 / variance * (1 / weights[0] + 1 / weights[1])
    # A variance at rounding level means that the node's gradients are all equal.
    usable = (variance > 1e-12 * mean_square) & (weights[0] > 0) & (weights[1] > 0)
    return np.where(usable, standardized, 0), count


def _normalize(rule: Rule, gain: np.ndarray, size: np.ndarray, root: np.ndarray) -> np.ndarray:
    if rule.kind != LEARNED:
        return gain / np.maximum(size, 1)
    if not _dispersion(root) * rule.log_candidates > 0:
        return np.zeros_like(gain)
    # Each further node of an oblivious level adds one unit of noise, whichever split is chosen.
    return (gain / _dispersion(root) - np.maximum(size - 1, 0)) / rule.log_candidates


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


def _held_out_slopes(rule: Rule, proposal: Proposal, score: np.ndarray, output: np.ndarray) -> np.ndarray:
    """The derivatives of the held-out rows' loss in (ln width, ln(threshold / width))."""
    tree, value, sums, splits = proposal.tree, proposal.value, proposal.sums, proposal.tree.splits
    threshold, width = rule.state[THRESHOLD], rule.state[WIDTH]
    after = sums[:, HELD_GRADIENT] + sums[:, HELD_HESSIAN] * output
    after = tree.sum_up(np.where(tree.left == LEAF, after, 0))
    by_rho = sum(
        (value[side] - value[splits]) * after[side] for side in (tree.left[splits], tree.right[splits])
    )
    decay = np.exp(-np.maximum(score[splits] - threshold, 0) / width)
    by_score = by_rho / _dispersion(sums[0]) * 2 * (1 - decay) * decay / width
    return -np.array([by_score @ score[splits], by_score.sum() * threshold])
