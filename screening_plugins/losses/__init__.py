"""Internal: one record for each loss, in a file for each family.

A new loss is a subclass of `Loss`, listed here. It then trains on the CPU, with derivatives from NumPy. Give
it a `code` and one function each in native/core/losses.c and the GPU's losses to run it at full speed.
"""

from screening_plugins.losses._classification import Logistic, Softmax
from screening_plugins.losses._log_link import Gamma, Poisson, Tweedie
from screening_plugins.losses._loss import Derivatives, Loss
from screening_plugins.losses._regression import PseudoHuber, SquaredError

__all__ = [
    "LOSSES",
    "Derivatives",
    "Gamma",
    "Logistic",
    "Loss",
    "Poisson",
    "PseudoHuber",
    "Softmax",
    "SquaredError",
    "Tweedie",
]

LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (SquaredError, Logistic, Softmax, Poisson, Gamma, Tweedie, PseudoHuber)
}
