"""The tilted risk as a CatBoost objective."""

from collections.abc import Sequence

import numpy as np

from screening_plugins.losses._tilted import TiltedRisk


class TiltedObjective(TiltedRisk):
    """The tilted risk as a `loss_function` for CatBoost, which then needs an `eval_metric` too.

    For a classifier, give `predict(X, prediction_type="RawFormulaVal")` to `probabilities`.

    Parameters
    ----------
    loss : {"logistic", "softmax", "squared_error"}, default="logistic"
        With "softmax" CatBoost calls Python once a row, which is slow.
    temperature : float, default=1.0
        The tau of `tau * log(mean(exp(loss / tau)))`, in the loss's units.
    """

    # CatBoost maximises, so both methods negate. It chooses between them by the evaluation metric.

    def calc_ders_range(
        self, approxes: Sequence[float], targets: Sequence[float], weights: Sequence[float] | None
    ) -> list[list[float]]:
        """CatBoost's hook for one output: both derivatives for each row of a block."""
        return (-np.column_stack(self._derivatives(approxes, targets, weights))).tolist()

    def calc_ders_multi(
        self, approxes: Sequence[float], target: float, weight: float
    ) -> tuple[list[float], list[list[float]]]:
        """CatBoost's hook for several classes: one row's gradient and hessian."""
        gradient, hessian = self._derivatives([approxes], [target], [weight])
        # Twice its diagonal bounds the whole hessian closely enough that no step overshoots.
        return (-gradient[0]).tolist(), np.diag(-2 * hessian[0]).tolist()
