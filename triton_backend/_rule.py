"""The copy of the formulas in core/_rules.py, with its constants. Sums are (count, gradient, hessian)."""

import math

import triton
import triton.language as tl

from screening_plugins.core import _rules as core
from triton_backend._layout import LAM, LOG_CANDIDATES, at_least, at_most

LITERAL, STANDARDIZED, LEARNED = map(tl.constexpr, (core.LITERAL, core.STANDARDIZED, core.LEARNED))
THRESHOLD, WIDTH, FINISHED = map(tl.constexpr, (core.THRESHOLD, core.WIDTH, core.FINISHED))
MASS, LIVE, SLOPE, EVIDENCE_SIZE = map(tl.constexpr, (core.MASS, core.LIVE, core.SLOPE, core.EVIDENCE_SIZE))
_ROUNDS, _QUIET_ROUNDS = map(tl.constexpr, (core.ROUNDS, core.QUIET_ROUNDS))
_POSITION, _MOMENTUM, _VARIANCE = map(tl.constexpr, (core.POSITION, core.MOMENTUM, core.VARIANCE))
_STEP_SIZE, _QUIET_MASS, _PATIENCE = map(tl.constexpr, (core.STEP_SIZE, core.QUIET_MASS, core.PATIENCE))
_DECAYS = tl.constexpr((core.MOMENTUM_DECAY, core.VARIANCE_DECAY))
_LOG_DECAYS = tl.constexpr((math.log(core.MOMENTUM_DECAY), math.log(core.VARIANCE_DECAY)))
_LOWEST, _HIGHEST = tl.constexpr(core.LOWEST), tl.constexpr(core.HIGHEST)


@triton.jit
def other_side(node: tl.tuple, side: tl.tuple) -> tl.tuple:
    return node[0] - side[0], node[1] - side[1], node[2] - side[2]


@triton.jit
def dispersion(root_squares: tl.tensor, root: tl.tuple) -> tl.tensor:
    """The gain that one random split is expected to show on noise."""
    return tl.where(root[2] > 0, root_squares / root[2], 0)


@triton.jit
def score_terms(
    gain: tl.tensor,
    node: tl.tuple,
    left: tl.tuple,
    squares: tl.tensor,
    settings: tl.tensor,
    RULE: tl.constexpr,
) -> tl.tuple:
    """A gain and a size for each split. Both add up over the nodes of an oblivious level."""
    right = other_side(node, left)
    if RULE == LITERAL:
        size = node[2]
    elif RULE == LEARNED:
        size = ((left[0] > 0) & (right[0] > 0)).to(tl.float64)
    else:
        size, lam = node[0], tl.load(settings + LAM)
        mean, mean_square = node[1] / size, squares / size
        variance, mean_hessian = mean_square - mean * mean, node[2] / size
        centred = left[1] - left[0] * mean
        left_weight, right_weight = left[2] / mean_hessian + lam, right[2] / mean_hessian + lam
        gain = centred * centred / variance * (1 / left_weight + 1 / right_weight)
        gain = tl.where((left_weight > 0) & (right_weight > 0), gain, 0)
        gain = tl.where(variance > 1e-12 * mean_square, gain, 0)  # else the node's gradients are all equal
    return gain, size


@triton.jit
def normalize(
    gain: tl.tensor, size: tl.tensor, noise: tl.tensor, settings: tl.tensor, RULE: tl.constexpr
) -> tl.tensor:
    if RULE == LEARNED:
        log_candidates = tl.load(settings + LOG_CANDIDATES)
        score = tl.where(
            noise * log_candidates > 0, (gain / noise - at_least(size - 1, 0)) / log_candidates, 0
        )
    else:
        score = gain / at_least(size, 1)
    return score


@triton.jit
def root_passes(
    gain: tl.tensor,
    root: tl.tuple,
    left: tl.tuple,
    squares: tl.tensor,
    settings: tl.tensor,
    state: tl.tensor,
    RULE: tl.constexpr,
) -> tl.tensor:
    gain, size = score_terms(gain, root, left, squares, settings, RULE)
    return normalize(gain, size, dispersion(squares, root), settings, RULE) > tl.load(state + THRESHOLD)


@triton.jit
def decay(score: tl.tensor, state: tl.tensor) -> tl.tensor:
    """r * exp(-score / tau), at most 1. The relevance rho is the square of what this leaves of 1."""
    return tl.exp(-at_least(score - tl.load(state + THRESHOLD), 0) / tl.load(state + WIDTH))


@triton.jit
def _adam(state: tl.tensor, slope: tl.tensor, n_rounds: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    momentum = _DECAYS[0] * tl.load(state + _MOMENTUM + AXIS) + (1 - _DECAYS[0]) * slope
    variance = _DECAYS[1] * tl.load(state + _VARIANCE + AXIS) + (1 - _DECAYS[1]) * (slope * slope)
    spread = tl.sqrt(variance / (1 - tl.exp(n_rounds * _LOG_DECAYS[1]))) + 1e-8
    move = _STEP_SIZE * momentum / (1 - tl.exp(n_rounds * _LOG_DECAYS[0])) / spread
    position = at_most(at_least(tl.load(state + _POSITION + AXIS) - move, _LOWEST[AXIS]), _HIGHEST[AXIS])
    tl.store(state + _MOMENTUM + AXIS, momentum)
    tl.store(state + _VARIANCE + AXIS, variance)
    tl.store(state + _POSITION + AXIS, position)
    return position


@triton.jit
def step(state: tl.tensor, evidence: tl.tensor, valid: tl.tensor) -> tl.tensor:
    """One Adam step on the sum of the `valid` rows of evidence. Returns whether to stop. For a single warp."""
    n_rounds = tl.load(state + _ROUNDS) + 1
    log_width = _adam(state, tl.sum(tl.load(evidence + SLOPE, valid, 0)), n_rounds, 0)
    log_ratio = _adam(state, tl.sum(tl.load(evidence + SLOPE + 1, valid, 0)), n_rounds, 1)
    is_quiet = tl.sum(tl.load(evidence + MASS, valid, 0)) < _QUIET_MASS
    n_quiet = tl.where(is_quiet, tl.load(state + _QUIET_ROUNDS) + 1, 0)
    finished = ((n_quiet >= _PATIENCE) | (tl.sum(tl.load(evidence + LIVE, valid, 0)) == 0)).to(tl.float64)
    tl.store(state + _ROUNDS, n_rounds)
    tl.store(state + WIDTH, tl.exp(log_width))
    tl.store(state + THRESHOLD, tl.exp(log_width + log_ratio))
    tl.store(state + _QUIET_ROUNDS, n_quiet)
    tl.store(state + FINISHED, finished)
    return finished
