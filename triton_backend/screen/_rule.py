"""The formulas of screening/_rules.py. Sums are (count, gradient, hessian), then perhaps squares."""

import triton
import triton.language as tl

from screening_plugins.screening import _rules as core
from triton_backend.runtime._layout import LAM, LOG_CANDIDATES, RULE, THRESHOLD, WIDTH, at_least


@triton.jit
def other_side(node: tl.tuple, side: tl.tuple) -> tl.tuple:
    return node[0] - side[0], node[1] - side[1], node[2] - side[2]


@triton.jit
def dispersion(root: tl.tuple) -> tl.tensor:
    """The gain that one random split is expected to show on noise."""
    return tl.where(root[2] > 0, root[3] / root[2], 0)


@triton.jit
def scatter(sums: tl.tuple) -> tl.tensor:
    """The sum of the squared gradients about their mean."""
    return sums[3] - sums[1] * sums[1] / at_least(sums[0], 1)


@triton.jit
def _standardized_gain(lam: tl.tensor, node: tl.tuple, left: tl.tuple, right: tl.tuple) -> tl.tensor:
    mean, mean_square = node[1] / node[0], node[3] / node[0]
    variance, mean_hessian = mean_square - mean * mean, node[2] / node[0]
    centred = left[1] - left[0] * mean
    left_weight, right_weight = left[2] / mean_hessian + lam, right[2] / mean_hessian + lam
    gain = centred * centred / variance * (1 / left_weight + 1 / right_weight)
    gain = tl.where((left_weight > 0) & (right_weight > 0), gain, 0)
    return tl.where(variance > core.ROUNDING * mean_square, gain, 0)


@triton.jit
def _step_variance(side: tl.tuple, node: tl.tuple) -> tl.tensor:
    prior_scatter = core.PRIOR_ROWS * scatter(node) / node[0]
    prior_hessian = core.PRIOR_ROWS * node[2] / node[0]
    return (scatter(side) + prior_scatter) / (side[2] + prior_hessian) / side[2]


@triton.jit
def _welch_terms(node: tl.tuple, left: tl.tuple, right: tl.tuple) -> tl.tuple:
    difference = left[1] / left[2] - right[1] / right[2]
    variance = _step_variance(left, node) + _step_variance(right, node)
    usable = (left[2] > 0) & (right[2] > 0) & (scatter(node) > core.ROUNDING * node[3])
    return tl.where(usable, difference * difference / variance, 0), usable.to(tl.float64)


@triton.jit
def score_terms(
    gain: tl.tensor, node: tl.tuple, left: tl.tuple, right: tl.tuple, settings: tl.tensor
) -> tl.tuple:
    """A gain and a size for each split. Both add up over the nodes of an oblivious level."""
    if tl.load(settings + RULE) == core.LITERAL:
        size = node[2]
    elif tl.load(settings + RULE) == core.WELCH:
        gain, size = _welch_terms(node, left, right)
    else:
        gain, size = _standardized_gain(tl.load(settings + LAM), node, left, right), node[0]
    return gain, size


@triton.jit
def normalize(gain: tl.tensor, size: tl.tensor, settings: tl.tensor) -> tl.tensor:
    if tl.load(settings + RULE) == core.WELCH:
        log_candidates = tl.load(settings + LOG_CANDIDATES)
        score = tl.where(log_candidates > 0, (gain - at_least(size - 1, 0)) / log_candidates, 0)
    else:
        score = gain / at_least(size, 1)
    return score


@triton.jit
def root_scores(gain: tl.tensor, root: tl.tuple, left: tl.tuple, settings: tl.tensor) -> tl.tensor:
    """Histograms hold no squares, so Welch's score takes the variance to be the same on both sides."""
    kind = tl.load(settings + RULE)
    if kind == core.WELCH:
        noise = dispersion(root)
        gain, size = tl.where(noise > 0, gain / noise, 0), tl.full([], 1, tl.float64)
    elif kind == core.LITERAL:
        size = root[2]
    else:
        gain, size = _standardized_gain(tl.load(settings + LAM), root, left, other_side(root, left)), root[0]
    return normalize(gain, size, settings)


@triton.jit
def relevance(score: tl.tensor, settings: tl.tensor) -> tl.tensor:
    """The screening transform rho = max(1 - r * exp(-score / tau), 0)^2."""
    decay = tl.exp(-at_least(score - tl.load(settings + THRESHOLD), 0) / tl.load(settings + WIDTH))
    return (1 - decay) * (1 - decay)
