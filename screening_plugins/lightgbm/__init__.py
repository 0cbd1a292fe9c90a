"""Screening for LightGBM."""

from screening_plugins._extras import require

require("lightgbm")

from screening_plugins.lightgbm._callback import ScreeningCallback  # noqa: E402
from screening_plugins.lightgbm._objective import TiltedObjective  # noqa: E402

__all__ = [
    "ScreeningCallback",
    "TiltedObjective",
]
