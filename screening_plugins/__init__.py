"""Split screening, certified conjunctions and a fast trainer for gradient-boosted trees."""

from screening_plugins._load import load
from screening_plugins.conjunctions import ConjunctionFeatures, RuleClassifier, RuleRegressor
from screening_plugins.core._params import LearnedScreening, ScreeningParams
from screening_plugins.trainer._booster import ScreeningBooster
from screening_plugins.trainer._estimators import ScreeningClassifier, ScreeningRegressor
from screening_plugins.trainer._param_search import ScreeningParamSearch

__all__ = [
    "ConjunctionFeatures",
    "LearnedScreening",
    "RuleClassifier",
    "RuleRegressor",
    "ScreeningBooster",
    "ScreeningClassifier",
    "ScreeningParamSearch",
    "ScreeningParams",
    "ScreeningRegressor",
    "load",
]
