"""The copy of losses/_loss.py. `LOSS` is a loss's `code`, or GIVEN when the host computes the derivatives."""

import triton
import triton.language as tl

from screening_plugins import losses as core
from screening_plugins.losses import _log_link, _loss
from triton_backend._layout import HESSIAN_SCALE, LOSS_PARAMETER, at_least, at_most

GIVEN = tl.constexpr(-1)
SOFTMAX = tl.constexpr(core.Softmax.code)
_SQUARED, _LOGISTIC = tl.constexpr(core.SquaredError.code), tl.constexpr(core.Logistic.code)
_POISSON, _GAMMA = tl.constexpr(core.Poisson.code), tl.constexpr(core.Gamma.code)
_TWEEDIE = tl.constexpr(core.Tweedie.code)
_MIN_CURVATURE, _MAX_EXPONENT = tl.constexpr(_loss.MIN_CURVATURE), tl.constexpr(_log_link.MAX_EXPONENT)


@triton.jit
def _exp(exponent: tl.tensor) -> tl.tensor:
    return tl.exp(at_most(at_least(exponent, -_MAX_EXPONENT), _MAX_EXPONENT))


@triton.jit
def _stretch(residual: tl.tensor, slope: tl.tensor) -> tl.tensor:
    return tl.sqrt(1 + (residual / slope) * (residual / slope))


@triton.jit
def _derivatives(margin: tl.tensor, y: tl.tensor, parameter: tl.tensor, LOSS: tl.constexpr) -> tl.tuple:
    if LOSS == _SQUARED:
        gradient, hessian = margin - y, tl.full(margin.shape, 1, tl.float64)
    elif LOSS == _LOGISTIC:
        p = 1 / (1 + _exp(-parameter * margin))
        gradient, hessian = parameter * (p - y), parameter * parameter * at_least(p * (1 - p), _MIN_CURVATURE)
    elif LOSS == SOFTMAX:
        p = tl.exp(margin)
        gradient, hessian = p - y, at_least(p * (1 - p), _MIN_CURVATURE)
    elif LOSS == _POISSON:
        hessian = _exp(margin)
        gradient = hessian - y
    elif LOSS == _GAMMA:
        hessian = y * _exp(-margin)
        gradient = 1 - hessian
    elif LOSS == _TWEEDIE:
        low, high = 1 - parameter, 2 - parameter
        observed, expected = y * _exp(low * margin), _exp(high * margin)
        gradient, hessian = expected - observed, high * expected - low * observed
    else:
        stretch = _stretch(margin - y, parameter)
        gradient, hessian = (margin - y) / stretch, 1 / (stretch * stretch * stretch)
    return gradient, hessian


@triton.jit
def weighted_derivatives(
    margin: tl.tensor,
    output: tl.tensor,
    rows: tl.tensor,
    valid: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    settings: tl.tensor,
    LOSS: tl.constexpr,
) -> tl.tuple:
    """One output's derivatives, and zeros where not `valid`. A softmax margin must be a log probability."""
    target = tl.load(y + rows, mask=valid, other=0)
    if LOSS == SOFTMAX:
        target = (target == output.to(tl.float64)).to(tl.float64)
    gradient, hessian = _derivatives(margin, target, tl.load(settings + LOSS_PARAMETER), LOSS)
    hessian *= tl.load(settings + HESSIAN_SCALE)
    if weights is not None:
        weight = tl.load(weights + rows, mask=valid, other=0)
        gradient, hessian = gradient * weight, hessian * weight
    return tl.where(valid, gradient, 0), tl.where(valid, at_least(hessian, 0), 0)


@triton.jit
def loss_values(margin: tl.tensor, y: tl.tensor, parameter: tl.tensor, LOSS: tl.constexpr) -> tl.tensor:
    """A softmax margin must be the log probability of the row's own class."""
    if LOSS == _SQUARED:
        values = (margin - y) * (margin - y) / 2
    elif LOSS == _LOGISTIC:
        logit = parameter * margin
        values = y * at_least(-logit, 0) + (1 - y) * at_least(logit, 0) + tl.log(1 + tl.exp(-tl.abs(logit)))
    elif LOSS == SOFTMAX:
        values = -margin
    elif LOSS == _POISSON:
        values = _exp(margin) - y * margin
    elif LOSS == _GAMMA:
        values = y * _exp(-margin) + margin
    elif LOSS == _TWEEDIE:
        low, high = 1 - parameter, 2 - parameter
        values = _exp(high * margin) / high - y * tl.where(low == 0, margin, _exp(low * margin) / low)
    else:
        values = parameter * parameter * (_stretch(margin - y, parameter) - 1)
    return values
