"""Internal: one record for each loss, in a file for each family.

A new loss is a subclass of `Loss`, listed here. It then trains on the CPU with derivatives from NumPy, and is
saved and exported. To run it at full speed, give it a `code`, and one function each in native/core/losses.c
and triton_backend/losses/_formulas.py.
"""

from collections.abc import Mapping
from typing import Any

from screening_plugins.losses._classification import Logistic, Softmax
from screening_plugins.losses._log_link import Gamma, Poisson, Tweedie
from screening_plugins.losses._loss import Derivatives, Loss
from screening_plugins.losses._quantile import AbsoluteError, Quantile
from screening_plugins.losses._ranking import LambdaRank
from screening_plugins.losses._regression import PseudoHuber, SquaredError
from screening_plugins.losses._stacked import Quantiles, SeveralTargets, Stacked

__all__ = [
    "LOSSES",
    "REGRESSION_LOSSES",
    "AbsoluteError",
    "Derivatives",
    "Gamma",
    "LambdaRank",
    "Logistic",
    "Loss",
    "Poisson",
    "PseudoHuber",
    "Quantile",
    "Quantiles",
    "SeveralTargets",
    "Softmax",
    "SquaredError",
    "Stacked",
    "Tweedie",
    "loss_from_dict",
    "loss_to_dict",
]

_REGRESSION = SquaredError, AbsoluteError, Quantile, PseudoHuber, Poisson, Gamma, Tweedie
REGRESSION_LOSSES = tuple(loss.name for loss in _REGRESSION)
LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in (*_REGRESSION, Logistic, Softmax, LambdaRank)}
_STACKED = {loss.name: loss for loss in (Quantiles, SeveralTargets)}


def loss_to_dict(loss: Loss) -> dict[str, Any]:
    """What a saved model keeps of its loss."""
    if loss.is_stacked:
        return {"name": loss.name, "parts": list(map(loss_to_dict, loss.parts)), "shares": list(loss.shares)}
    return {"name": loss.name, "parameter": loss.parameter}


def loss_from_dict(content: Mapping[str, Any], n_outputs: int) -> Loss:
    if content["name"] not in _STACKED:
        return LOSSES[content["name"]](n_outputs=n_outputs, parameter=float(content["parameter"]))
    parts = tuple(LOSSES[part["name"]](parameter=float(part["parameter"])) for part in content["parts"])
    if not len(parts) == len(content["shares"]) == n_outputs:
        raise ValueError("The model is damaged: its loss does not fit its outputs.")
    return _STACKED[content["name"]](stack=parts, shares=tuple(map(float, content["shares"])))
