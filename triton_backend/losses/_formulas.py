"""The copy of screening_plugins/losses, with one function for each loss.

A function returns each row's loss, gradient, hessian and bounded hessian. The compiler drops what a kernel
does not use. `scale` is `Loss.residual_scale`.
"""

from typing import Any

import triton
import triton.language as tl

from screening_plugins import losses
from screening_plugins.losses import _log_link, _loss, _quantile
from triton_backend.runtime._layout import at_least, at_most

_MIN_CURVATURE, _MAX_EXPONENT = tl.constexpr(_loss.MIN_CURVATURE), tl.constexpr(_log_link.MAX_EXPONENT)
_SMOOTHING, _SOFTENING = tl.constexpr(_quantile.SMOOTHING), tl.constexpr(_quantile.SOFTENING)
_CURVATURE, _RESOLUTION = tl.constexpr(_quantile.CURVATURE), tl.constexpr(_quantile.RESOLUTION)
_LEAN = tl.constexpr(_quantile.LEAN)
_MIN_SCALE, _SCALE_SHIFT = tl.constexpr(_loss.MIN_SCALE), tl.constexpr(53 - _loss.SCALE_BITS)


@triton.jit
def _exp(exponent: tl.tensor) -> tl.tensor:
    return tl.exp(at_most(at_least(exponent, -_MAX_EXPONENT), _MAX_EXPONENT))


@triton.jit
def _squared_error(margin: tl.tensor, y: tl.tensor, parameter: tl.tensor, scale: tl.tensor) -> tl.tuple:
    residual, ones = margin - y, tl.full(margin.shape, 1, tl.float64)
    return residual * residual / 2, residual, ones, ones


@triton.jit
def _logistic(margin: tl.tensor, y: tl.tensor, slope: tl.tensor, scale: tl.tensor) -> tl.tuple:
    logit = slope * margin
    value = y * at_least(-logit, 0) + (1 - y) * at_least(logit, 0) + tl.log(1 + tl.exp(-tl.abs(logit)))
    p = 1 / (1 + _exp(-logit))
    hessian = slope * slope * at_least(p * (1 - p), _MIN_CURVATURE)
    return value, slope * (p - y), hessian, hessian


@triton.jit
def _softmax(log_p: tl.tensor, is_class: tl.tensor, parameter: tl.tensor, scale: tl.tensor) -> tl.tuple:
    p = tl.exp(log_p)
    bounded = at_least(tl.abs(p - is_class), _MIN_CURVATURE)
    return -log_p * is_class, p - is_class, at_least(p * (1 - p), _MIN_CURVATURE), bounded


@triton.jit
def _poisson(margin: tl.tensor, y: tl.tensor, parameter: tl.tensor, scale: tl.tensor) -> tl.tuple:
    rate = _exp(margin)
    return rate - y * margin, rate - y, rate, rate - (rate - y) / 3


@triton.jit
def _gamma(margin: tl.tensor, y: tl.tensor, parameter: tl.tensor, scale: tl.tensor) -> tl.tuple:
    ratio = y * _exp(-margin)
    return ratio + margin, 1 - ratio, ratio, ratio + (1 - ratio) / 3


@triton.jit
def _tweedie(margin: tl.tensor, y: tl.tensor, power: tl.tensor, scale: tl.tensor) -> tl.tuple:
    low, high = 1 - power, 2 - power
    observed, expected = y * _exp(low * margin), _exp(high * margin)
    value = expected / high - tl.where(low == 0, y * margin, observed / low)
    gradient, hessian = expected - observed, high * expected - low * observed
    return value, gradient, hessian, hessian + (2 * power - 3) * gradient / 3


@triton.jit
def _pseudo_huber(margin: tl.tensor, y: tl.tensor, slope: tl.tensor, scale: tl.tensor) -> tl.tuple:
    residual = margin - y
    stretch = tl.sqrt(1 + (residual / slope) * (residual / slope))
    return slope * slope * (stretch - 1), residual / stretch, 1 / (stretch * stretch * stretch), 1 / stretch


@triton.jit
def _capped_root(value: tl.tensor) -> tl.tensor:
    return tl.sqrt(tl.sqrt(at_most(value, 1)))


@triton.jit
def _quantile_loss(margin: tl.tensor, y: tl.tensor, level: tl.tensor, scale: tl.tensor) -> tl.tuple:
    residual = margin - y
    moved = residual / scale + ((level < 0.5).to(tl.float64) - (level > 0.5).to(tl.float64)) * _LEAN
    slope, distance = (moved > 0).to(tl.float64) - level, (tl.abs(moved) + _RESOLUTION) / _SOFTENING
    rise = _capped_root(tl.abs(moved) / ((1 - tl.abs(slope)) * _SMOOTHING))
    gradient = scale / (2 * tl.sqrt(level * (1 - level))) * slope * rise
    hessian = _capped_root(distance) * _CURVATURE / distance
    return residual * ((residual > 0).to(tl.float64) - level), gradient, hessian, hessian


@triton.jit
def _absolute_error(margin: tl.tensor, y: tl.tensor, level: tl.tensor, scale: tl.tensor) -> tl.tuple:
    _, gradient, hessian, _ = _quantile_loss(margin, y, level, scale)
    return tl.abs(margin - y), gradient, hessian, hessian


_FORMULAS = {
    losses.SquaredError.code: _squared_error,
    losses.Logistic.code: _logistic,
    losses.Softmax.code: _softmax,
    losses.Poisson.code: _poisson,
    losses.Gamma.code: _gamma,
    losses.Tweedie.code: _tweedie,
    losses.PseudoHuber.code: _pseudo_huber,
    losses.Quantile.code: _quantile_loss,
    losses.AbsoluteError.code: _absolute_error,
}


def formula_of(loss: losses.Loss) -> Any:
    """None for a loss whose derivatives come from the host."""
    if loss.code is not None and loss.code not in _FORMULAS:
        raise ValueError(f"The GPU has no formula for the {loss.name} loss. Use device='cpu'.")
    return None if loss.code is None else _FORMULAS[loss.code]


@triton.jit
def residual_scale(scaled_loss: tl.tensor) -> tl.tensor:
    bits = at_least(scaled_loss, _MIN_SCALE).to(tl.int64, bitcast=True)
    return (bits >> _SCALE_SHIFT << _SCALE_SHIFT).to(tl.float64, bitcast=True)


@triton.jit
def log_sum_exp(margins: tl.tensor, output_stride: tl.tensor, n_outputs: tl.tensor) -> tl.tensor:
    largest = tl.load(margins)
    for output in range(1, n_outputs):
        largest = tl.maximum(largest, tl.load(margins + output * output_stride))
    total = tl.zeros_like(largest)
    for output in range(n_outputs):
        total += tl.exp(tl.load(margins + output * output_stride) - largest)
    return largest + tl.log(total)
