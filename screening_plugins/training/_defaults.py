"""What "auto" means for `ScreeningRegressor` and `ScreeningClassifier`."""

from typing import Any

LEAST_RATE, MOST_RATE, SMALL_TABLE = 0.05, 0.15, 20_000


def default_settings(n_rows: int, n_columns: int, *, stops_itself: bool) -> dict[str, Any]:
    """Fields of `Settings`; the user's own arguments replace them.

    `n_rows` counts the rows of positive weight. `stops_itself` is whether the learned rule or early stopping
    will end the fit. More rows bear longer steps, and would need very many short ones.
    """
    rate = min(LEAST_RATE * max(n_rows / SMALL_TABLE, 1) ** (1 / 3), MOST_RATE)
    return {
        "n_rounds": 10_000 if stops_itself else 200,
        "learning_rate": round(rate, 3) if stops_itself else 0.1,
        "max_depth": 8,
        "min_samples_leaf": 3 if n_rows >= 200 else 1,
        "colsample_bynode": 0.45 if n_columns > 4 else 1.0,
        "category_penalty": 1.5,
        "l2": 1.0,
    }
