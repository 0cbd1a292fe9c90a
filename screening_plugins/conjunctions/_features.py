"""Certified conjunctions as columns for any other model."""

from __future__ import annotations

import math
import warnings
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils._param_validation import HasMethods, Interval, Options, StrOptions

from screening_plugins.conjunctions._base import ConjunctionModel, Prepared, ReadArguments
from screening_plugins.conjunctions._docstrings import SEARCH_DOC
from screening_plugins.conjunctions._fitting._newton import fit_newton
from screening_plugins.conjunctions._fitting._risk import Solution
from screening_plugins.conjunctions._fitting._rows import Given
from screening_plugins.conjunctions._fitting._stepwise import stands_out
from screening_plugins.conjunctions._rule import Term
from screening_plugins.conjunctions._stop import ALPHA
from screening_plugins.conjunctions._transformer import ColumnAdder
from screening_plugins.conjunctions._validation import RuleChoice, Validation, Validator
from screening_plugins.data import Schema, Table
from screening_plugins.data._records import record_from_json, record_to_json
from screening_plugins.selection._racing import part_of_time

AMOUNT_LOSSES = {"squared_error", "poisson", "gamma", "tweedie", "pseudo_huber"}
_UNSAVED = "custom"  # stands in a saved file for an objective that was a function


@dataclass(eq=False, repr=False)
class ConjunctionFeatures(ColumnAdder, ConjunctionModel):
    __doc__ = f"""Adds 0/1 columns such as `a and b and c`, by searches certified on the training rows.

    Each pass searches the residuals of a ridge model on the rules so far. By default only the rules that help
    trees on held-out rows are kept, which on most tables is none.

    Parameters
    ----------
    max_rules : int, default=50
        The most columns added.
    max_degree : int, default=3
        The most conditions in a rule.
    validate_with : "auto", False or estimator, default="auto"
        What the columns must help, beside X's own, on rows that their selection never saw. "auto" keeps as
        many as clearly help the built-in boosted trees. An estimator gets all or none. False (or None) keeps
        them all, as linear models want.
    passthrough : bool, default=True
        Whether X's own columns come first, untouched.
    objective : str or callable, default="auto"
        "log_loss", "squared_error", "poisson", "gamma", "tweedie", "pseudo_huber", or a function
        `(y_true, margins) -> (gradients, hessians)` as in the hosts' scikit-learn classes. "auto" follows
        an estimator in `validate_with`. Otherwise y is classes if it is text, two whole numbers, or up to 30
        integers that are not spread as counts are.
    rules_per_pass : int, default=5
        The most rules taken from one search. Only the first of them is certified.
    l2 : float or None, default=1.0
        The ridge on the rules' coefficients, in rows of mean weight. None estimates one for each rule.
    cv : int or splitter, default=5
        The folds for `validate_with`. A number gives shuffled folds that keep copies, groups and periods
        whole; "auto" stops sooner once it is plain that the rules do not help.
    min_gain : float, default=0.02
        The share by which the columns must lower the held-out loss.
{SEARCH_DOC}

    Attributes
    ----------
    rules_ : list of Rule
        One for each new column, in order.
    gates_ : list of Condition
        The conditions that were searched, which the certificates index.
    certificates_ : list of Certificate
        One for each pass.
    validation_ : Validation or None
        What `validate_with` decided, and on which figures.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    """

    _kind, _prefix = "ConjunctionFeatures", "rule_"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ConjunctionModel._parameter_constraints,
        "validate_with": [HasMethods(["fit", "predict"]), StrOptions({"auto"}), Options(bool, {False}), None],
        "passthrough": ["boolean"],
        "objective": [StrOptions({"auto", "log_loss", _UNSAVED, *AMOUNT_LOSSES}), callable],
        "cv": ["cv_object"],
        "min_gain": [Interval(Real, 0, 1, closed="left")],
    }

    max_rules: int = 50
    max_degree: int = 3
    validate_with: Any = "auto"
    passthrough: bool = True
    _: KW_ONLY
    objective: Any = "auto"
    rules_per_pass: int = 5
    l2: float | None = 1.0
    cv: Any = 5
    min_gain: float = 0.02
    max_bins: int | None = None
    negations: bool | str = "auto"
    categorical_features: Any = None
    budget: float | None = None
    n_jobs: int | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Select the rules.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
        base_margin : array of shape (n_rows,) or (n_rows, n_classes), optional
            Another model's raw margins. The rules are then selected for what that model misses.
        groups, time : array of shape (n_rows,), optional
            Each row's customer, site or the like, and its time. The rules are judged on whole groups that
            they were not selected on, or on the latest rows.

        Returns
        -------
        self
        """
        self._validate_params()
        return self._fit(self._read(Given(X, y, sample_weight, base_margin, groups, time)))

    def _fit(self, data: ReadArguments, deadline: float = math.inf) -> Self:
        """Past the deadline, which is on the clock of time.monotonic, it ends with fewer rules."""
        prepared, verdict = self._prepare(data.problem, data.objective), None
        if self.max_rules and self.validate_with not in (None, False):
            verdict = self._validate(data, prepared, part_of_time(deadline, 2 / 3))
        n_rules = self.max_rules if verdict is None else verdict.n_rules
        solution = (
            self._select(prepared, n_rules, deadline) if n_rules else Solution(prepared.risk.zero_model(), [])
        )
        held_out = None if verdict is None else verdict.held_out_figures(solution.model.terms)
        fitted = self._summarise(prepared, solution, held_out)
        if verdict is not None and not n_rules and not self.passthrough:
            warnings.warn(
                f"{verdict.validation} With passthrough=False the output then has no columns. For a linear "
                "model, or one of the rules alone, pass validate_with=False.",
                stacklevel=3,
            )
        self.validation_ = verdict and verdict.validation
        return self._adopt(fitted)

    def _validate(self, data: ReadArguments, prepared: Prepared, deadline: float) -> RuleChoice:
        """Chance alone can give a narrow gain, so that counts only if some rule stands out from the noise."""

        def select(part: ReadArguments, max_rules: int) -> ConjunctionFeatures:
            plain = {"validate_with": False, "passthrough": True, "objective": self._settled_objective()}
            selector = copy(self).set_params(max_rules=max_rules, **plain)
            return selector._fit(part, part_of_time(deadline, 1 / 2))

        validator = Validator(data, select, self.validate_with, self.cv, self.n_jobs, deadline)
        verdict = validator.run(self.max_rules, self.min_gain)
        if verdict.validation._is_marginal and not stands_out(prepared.risk, prepared.oracle, ALPHA):
            return RuleChoice(replace(verdict.validation, kept=False), 0)
        return verdict

    def _reading(self) -> tuple[str, Any, Any]:
        objective = self._settled_objective()
        if objective == _UNSAVED:
            raise ValueError("A custom objective is not saved. Give it with set_params(objective=function).")
        if callable(objective):
            return "custom", objective, None
        return {"auto": "auto", "log_loss": "classification"}.get(objective, "regression"), objective, None

    def _settled_objective(self) -> Any:
        if self.objective != "auto" or not hasattr(self.validate_with, "fit"):
            return self.objective
        return "log_loss" if is_classifier(self.validate_with) else "squared_error"

    def _select(self, prepared: Prepared, max_rules: int, deadline: float) -> Solution:
        _, gates, risk, oracle = prepared

        def repeats_a_column(term: Term) -> bool:
            """Such a rule still takes its effect out of the residuals, but is not worth a column."""
            is_single = self.passthrough and len(term) == 1
            return is_single and term[0].column in gates.two_valued_columns

        l2 = None if self.l2 is None else self.l2 * risk.row_weight
        model, passes, *_ = fit_newton(
            risk, oracle, max_rules, self.rules_per_pass, l2, repeats_a_column, deadline
        )
        shown = [index for index, term in enumerate(model.terms) if not repeats_a_column(term)]
        return Solution(model.keeping(shown), passes)

    def _remarks(self) -> list[str]:
        return [] if self.validation_ is None else [str(self.validation_)]

    def _added_columns(self, table: Table) -> list[np.ndarray]:
        return self._rule_columns(table)

    @property
    def _schema(self) -> Schema:
        return self._fitted.schema

    @property
    def _n_added(self) -> int:
        return len(self.rules_)

    def _to_json(self) -> dict[str, Any]:
        content, objective = super()._to_json(), self._settled_objective()
        # Files hold no code, so they hold no estimator, splitter or function.
        content["parameters"] |= {
            "validate_with": None if hasattr(self.validate_with, "fit") else self.validate_with,
            "cv": self.cv if isinstance(self.cv, Integral) else None,
            "objective": _UNSAVED if callable(objective) else objective,
        }
        return content | {"validation": record_to_json(self.validation_)}

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        features = super()._from_json(content)
        features.validation_ = record_from_json(Validation | None, content["validation"], "validation")
        return features
