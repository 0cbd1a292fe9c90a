"""The tilted risk as an XGBoost objective."""

from screening_plugins.losses._tilted import TiltedFunction


class TiltedObjective(TiltedFunction):
    """Minimises `temperature * log(mean(exp(loss / temperature)))`, which weighs the hardest rows most.

    Pass it as `obj=` to `xgboost.train` or `cv`, or as `objective=` to the scikit-learn classes. A
    classifier's margins are then not log-odds: give `predict(..., output_margin=True)` to `probabilities`.

    Parameters
    ----------
    loss : {"logistic", "softmax", "squared_error"}, default="logistic"
    temperature : float, default=1.0
        In the loss's units. The higher it is, the closer the risk is to the plain mean loss.
    """
