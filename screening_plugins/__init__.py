"""Split screening, certified conjunctions and a fast trainer for gradient-boosted trees."""

from screening_plugins._load import load
from screening_plugins.core._params import LearnedScreening, ScreeningParams

__all__ = [
    "LearnedScreening",
    "ScreeningParams",
    "load",
]
