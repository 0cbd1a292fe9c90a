"""The tilted risk as a LightGBM objective."""

from screening_plugins.losses._tilted import TiltedFunction


class TiltedObjective(TiltedFunction):
    """The tilted risk, `temperature * log(mean(exp(loss / temperature)))`, for LightGBM.

    It is the value of the `objective` parameter, in `lightgbm.train`, `cv` and the scikit-learn classes.
    Predictions are then raw margins; `probabilities` turns a classifier's into calibrated probabilities.

    Parameters
    ----------
    loss : {"logistic", "softmax", "squared_error"}, default="logistic"
        "softmax" needs `num_class`.
    temperature : float, default=1.0
        In the loss's units. A low one weighs the hardest rows most; a high one gives the plain loss.
    """
