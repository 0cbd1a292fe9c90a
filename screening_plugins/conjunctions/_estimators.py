"""Small readable models: a constant plus a few weighted rules."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions

from screening_plugins.conjunctions._docstrings import RULE_MODEL_DOC, SEARCH_DOC
from screening_plugins.conjunctions._fitted import FittedRules
from screening_plugins.conjunctions._fitting._risk import Risk
from screening_plugins.conjunctions._fitting._rows import Given, choose_loss
from screening_plugins.conjunctions._fitting._sums import Model
from screening_plugins.conjunctions._rule_model import RuleModel
from screening_plugins.data import read_offsets
from screening_plugins.data._dask import is_dask, map_rows
from screening_plugins.losses._tilted import class_probabilities


@dataclass(eq=False, repr=False, kw_only=True)
class RuleRegressor(RegressorMixin, RuleModel):
    __doc__ = "A constant plus a few weighted conjunctions.\n" + RULE_MODEL_DOC.format(
        temperature="the constant model's largest loss. The loss is that of the standardised y",
        unit=", in standard deviations of y",
        own='\n    loss : {"squared_error", "poisson"}, default="squared_error"'
        "\n        Under the second, rules add to the log of the prediction.",
        classes="",
        search=SEARCH_DOC,
    )
    _kind = "RuleRegressor"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **RuleModel._parameter_constraints,
        "loss": [StrOptions({"squared_error", "poisson"})],
    }

    loss: str = "squared_error"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        offset: Any = None,
    ) -> Self:
        """Select the rules and fit their coefficients.

        Parameters
        ----------
        X, y, sample_weight, groups, time
            As for `RuleClassifier.fit`.
        offset : array of shape (n_rows,), optional
            Added to each row's margin. Under "poisson", it is the log of the exposure.

        Returns
        -------
        self
        """
        return self._fit(Given(X, y, sample_weight, offset, groups, time))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _reading(self) -> tuple[str, Any, Any]:
        return "regression", self.loss, None

    def _scales(self, risk: Risk) -> tuple[float, float, float]:
        mean = -risk.at(risk.zero_model()).gradient / risk.weight
        constant = risk.at(Model(((),), mean))
        unit = math.sqrt(2 * constant.loss) or 1.0
        # At the largest loss, no row's tilt is over e times another's, so an outlier cannot take the fit.
        return mean.item(), unit, constant.probe.shift or 1.0

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the target.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array
        offset : array of shape (n_rows,), optional
            Without it, a model of exposures predicts for one unit, as do its SQL and its exports.

        Returns
        -------
        ndarray of shape (n_rows,), or a lazy Dask array
        """
        if is_dask(X):
            return map_rows(self.predict, X, offset)
        (margins,) = self._margins(X)
        if (offsets := read_offsets(offset, len(margins), 1)) is not None:
            margins += offsets[0]
        return np.exp(margins) if self._fitted.log_link else margins

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R² of `predict`."""
        return float(r2_score(y, self.predict(X, offset=offset), sample_weight=sample_weight))


@dataclass(eq=False, repr=False, kw_only=True)
class RuleClassifier(ClassifierMixin, RuleModel):
    __doc__ = "Log-odds that are a constant plus a few weighted conjunctions.\n" + RULE_MODEL_DOC.format(
        temperature="1. Coefficients are converted to log-odds at any temperature",
        unit="",
        own='\n    class_weight : dict or "balanced", optional',
        classes="\n    classes_ : ndarray",
        search=SEARCH_DOC,
    )
    _kind = "RuleClassifier"

    class_weight: Any = None

    def _reading(self) -> tuple[str, Any, Any]:
        return "classification", "auto", self.class_weight

    def _adopt(self, fitted: FittedRules) -> Self:
        self.classes_: Any = fitted.classes
        return super()._adopt(fitted)

    def decision_function(self, X: Any) -> Any:
        """Log-odds: of the second class if there are two, otherwise one column a class.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes), or a lazy Dask array
        """
        if is_dask(X):
            return map_rows(self.decision_function, X)
        margins = self._margins(X)
        return margins[0] if len(margins) == 1 else margins.T

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class in `classes_`.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array

        Returns
        -------
        ndarray of shape (n_rows, n_classes), or a lazy Dask array
        """
        if is_dask(X):
            return map_rows(self.predict_proba, X)
        margins = self._margins(X)
        return class_probabilities(choose_loss("auto", self.classes_, len(margins)), margins)

    def predict(self, X: Any) -> Any:
        """The most probable class.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array

        Returns
        -------
        ndarray of shape (n_rows,), or a lazy Dask array
        """
        if is_dask(X):
            return map_rows(self.predict, X)
        margins = self._margins(X)
        return self.classes_[(margins[0] > 0).astype(int) if len(margins) == 1 else margins.argmax(axis=0)]

    def scorecard(
        self, *, points: float = 600, odds: float = 50, pdo: float = 20, adverse: Any = None
    ) -> list[dict[str, Any]]:
        """The model in points: a row scores those of "(always)", plus those of each rule that holds.

        Parameters
        ----------
        points, odds : float, default=600 and 50
            This score stands for these odds against the adverse class.
        pdo : float, default=20
            The points that double the odds. More points are better.
        adverse : label, optional
            As for `reasons`.

        Returns
        -------
        list of dict
            The records of `rules_table`, after one for "(always)", with the key "points".
        """
        records = self._records()
        if not (math.isfinite(points) and 0 < odds < math.inf and 0 < pdo < math.inf):
            raise ValueError(
                f"odds and pdo must be positive, and all finite, not {points=}, {odds=}, {pdo=}."
            )
        factor = -self._sign_of(adverse) * pdo / math.log(2)
        card = [{"rule": one["rule"], "points": factor * one["coefficient"]} | one for one in records]
        card[0]["points"] += points - pdo * math.log2(odds)
        return card

    def _to_json(self) -> dict[str, Any]:
        content = super()._to_json()
        if isinstance(self.class_weight, dict):
            # JSON's keys are text, and classes need not be.
            content["parameters"]["class_weight"] = list(self.class_weight.items())
        return content

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        model = super()._from_json(content)
        if isinstance(model.class_weight, list):
            model.class_weight = dict(model.class_weight)
        return model
