"""Screening for XGBoost."""

from screening_plugins._extras import require

require("xgboost")

from screening_plugins.xgboost._callback import ScreeningCallback  # noqa: E402
from screening_plugins.xgboost._objective import TiltedObjective  # noqa: E402

__all__ = [
    "ScreeningCallback",
    "TiltedObjective",
]
