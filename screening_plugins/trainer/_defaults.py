"""What "auto" means for `ScreeningRegressor` and `ScreeningClassifier`."""

from typing import Any


def default_settings(n_rows: int, n_columns: int, n_classes: int, *, stops_itself: bool) -> dict[str, Any]:
    """Fields of `Settings`; the user's own arguments replace them.

    `n_rows` counts the rows of positive weight, and `n_classes` is 0 for regression. `stops_itself` is
    whether the learned rule or early stopping will end the fit.
    """
    return {
        "n_rounds": 10_000 if stops_itself else 200,
        "learning_rate": 0.05,
        "max_depth": 10,
        "min_samples_leaf": 2 if n_rows >= 200 else 1,
        "colsample_bynode": 0.6 if n_columns > 4 else 1.0,
        "category_penalty": 1.5,
        "l2": 1.0,
    }
