"""What "auto" means for the estimators: the settings, and the candidates that the policy races."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from screening_plugins.engines._protocol import TreeSettings
from screening_plugins.screening._policy import Candidate

LEAST_RATE, MOST_RATE, SMALL_TABLE = 0.05, 0.15, 20_000
MOST_ROUNDS, FIXED_ROUNDS = 10_000, 200
THRESHOLD, BAG = 0.4, 0.7

# These follow the mean weight, so that only relative weights matter, and the loss's `hessian_unit`.
_SUMS_OF_HESSIANS = ("l2", "min_hessian", "category_smoothing")


class Menu(NamedTuple):
    """What the policy may choose from. A candidate's `shape` is a key of `shapes`."""

    shapes: Mapping[str, TreeSettings]
    candidates: list[Candidate]


def default_settings(
    given: Mapping[str, Any], n_rows: int, n_columns: int, hessian_unit: float, *, stops_itself: bool
) -> TreeSettings:
    """`given` holds the fields of `TreeSettings` that the user set.

    `stops_itself` is whether pilots or early stopping will end the fit. A large table gets a higher learning
    rate, since it would otherwise need very many rounds.
    """
    rate = min(LEAST_RATE * max(n_rows / SMALL_TABLE, 1) ** (1 / 3), MOST_RATE)
    chosen: dict[str, Any] = {name: getattr(TreeSettings, name) * hessian_unit for name in _SUMS_OF_HESSIANS}
    chosen |= {
        "learning_rate": round(rate, 3) if stops_itself else 0.1,
        "max_depth": 8,
        "min_samples_leaf": 3 if n_rows >= 200 else 1,
        "colsample_bynode": 0.45 if n_columns > 4 else 1.0,
        "category_penalty": 1.5,
    }
    return TreeSettings(**chosen | dict(given))


def default_menu(given: Mapping[str, Any], n_rows: int, n_columns: int, hessian_unit: float) -> Menu:
    settings = default_settings(given, n_rows, n_columns, hessian_unit, stops_itself=True)
    # Small trees fit little noise.
    threshold = THRESHOLD * min(max(2**settings.max_depth, 8) / 32, 1) ** 1.5
    shape = "oblivious" if settings.oblivious else "deep"
    return Menu({shape: settings}, [Candidate(threshold, given.get("subsample", BAG), shape)])
