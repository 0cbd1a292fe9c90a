"""Split screening, certified conjunctions and a fast trainer for gradient-boosted trees."""

from screening_plugins._load import load
from screening_plugins.conjunctions import ConjunctionFeatures, RuleClassifier, RuleRegressor
from screening_plugins.estimators._booster import ScreeningBooster
from screening_plugins.estimators._classifier import ScreeningClassifier
from screening_plugins.estimators._derived import DerivedFeatures
from screening_plugins.estimators._param_search import ScreeningParamSearch
from screening_plugins.estimators._ranker import ScreeningRanker
from screening_plugins.estimators._regressor import ScreeningRegressor
from screening_plugins.estimators._screened import Screened
from screening_plugins.screening._params import LearnedScreening, ScreeningParams

__all__ = [
    "ConjunctionFeatures",
    "DerivedFeatures",
    "LearnedScreening",
    "RuleClassifier",
    "RuleRegressor",
    "Screened",
    "ScreeningBooster",
    "ScreeningClassifier",
    "ScreeningParamSearch",
    "ScreeningParams",
    "ScreeningRanker",
    "ScreeningRegressor",
    "load",
]
