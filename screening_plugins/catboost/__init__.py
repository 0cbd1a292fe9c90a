"""For CatBoost: a ready Pool with conjunction features, and the tilted risk as an objective."""

from screening_plugins.catboost._objective import TiltedObjective
from screening_plugins.catboost._pool import make_pool

__all__ = ["TiltedObjective", "make_pool"]
