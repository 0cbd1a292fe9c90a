"""Certified search for Boolean conjunctions, and the features and models built on it."""

from screening_plugins.conjunctions._certificate import Certificate
from screening_plugins.conjunctions._checker._verify import verify
from screening_plugins.conjunctions._estimators import RuleClassifier, RuleRegressor
from screening_plugins.conjunctions._features import ConjunctionFeatures
from screening_plugins.conjunctions._reasons import Reason
from screening_plugins.conjunctions._rule import Condition, Rule
from screening_plugins.conjunctions._search._searcher import best_conjunction
from screening_plugins.conjunctions._stop import Stop
from screening_plugins.conjunctions._validation import Validation

__all__ = [
    "Certificate",
    "Condition",
    "ConjunctionFeatures",
    "Reason",
    "Rule",
    "RuleClassifier",
    "RuleRegressor",
    "Stop",
    "Validation",
    "best_conjunction",
    "verify",
]
