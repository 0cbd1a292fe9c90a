"""Certified conjunctions as columns for any other model."""

from __future__ import annotations

from dataclasses import asdict
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from sklearn.base import TransformerMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from screening_plugins import tables
from screening_plugins.common._files import checked_value
from screening_plugins.conjunctions._base import ConjunctionModel, Prepared
from screening_plugins.conjunctions._fitting import _dask
from screening_plugins.conjunctions._fitting._blocks import is_dask
from screening_plugins.conjunctions._fitting._newton import fit_newton
from screening_plugins.conjunctions._fitting._risk import Solution
from screening_plugins.conjunctions._fitting._sums import Model, Term
from screening_plugins.conjunctions._validation import Validation, validate

_AMOUNT_LOSSES = {"squared_error", "poisson", "gamma", "tweedie", "pseudo_huber"}
_UNSAVED = "custom"  # stands in a saved file for an objective that was a function


class ConjunctionFeatures(TransformerMixin, ConjunctionModel):
    """Adds 0/1 columns such as `a and b and c`, found by searches that are certified on the training rows.

    Each pass searches the residuals of a ridge model on the rules so far.

    Parameters
    ----------
    max_rules : int, default=50
        The most columns added. A fit ends sooner if no conjunction adds anything.
    max_degree : int, default=3
        The most conditions in a rule.
    validate_with : estimator, optional
        Keep the columns only if, beside X's own, they lower this estimator's cross-validated loss. Rules are
        selected afresh in each fold, so this costs `cv` more selections and twice as many of its fits.
    passthrough : bool, default=True
        Whether X's own columns come first, untouched.
    objective : str or callable, default="auto"
        "log_loss", "squared_error", "poisson", "gamma", "tweedie", "pseudo_huber", or a function
        `(y_true, margins) -> (gradients, hessians)` as in the hosts' scikit-learn classes. "auto" follows
        `validate_with`; without it, y is classes if it is text, two whole numbers, or up to 30 integers.
    rules_per_pass : int, default=5
        The most rules taken from one search. Only the first of them is certified.
    l2 : float or None, default=1.0
        The ridge on the rules' coefficients. None estimates one for each rule, as the rule models do.
    cv : int or splitter, default=3
        The folds for `validate_with`. A number gives shuffled folds, stratified for a classifier.
    min_gain : float, default=0.02
        The share by which the columns must lower that loss.
    max_bins : int, optional
        A numeric column gets fewer thresholds than this. None gives 32 down to 4, as the table widens.
    negations : bool or "auto", default="auto"
        Whether to use conditions that hold at zero, such as `not a`. "auto" does unless the table is sparse,
        or wide and mostly zero.
    categorical_features : sequence of names or indices, optional
        Numeric columns to treat as categories. Text and categorical columns always are.
    budget : number, optional
        The work allowed in one search, in units of about a nanosecond. None scales with the rows, and
        `math.inf` lifts it.
    n_jobs : int, optional
        Threads for the search; None means every core. The rules do not depend on it.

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

    _kind = "ConjunctionFeatures"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ConjunctionModel._parameter_constraints,
        "validate_with": [HasMethods(["fit", "predict"]), None],
        "passthrough": ["boolean"],
        "objective": [StrOptions({"auto", "log_loss", _UNSAVED, *_AMOUNT_LOSSES}), callable],
        "cv": ["cv_object"],
        "min_gain": [Interval(Real, 0, 1, closed="left")],
    }

    def __init__(
        self,
        max_rules: int = 50,
        max_degree: int = 3,
        validate_with: Any = None,
        passthrough: bool = True,
        *,
        objective: Any = "auto",
        rules_per_pass: int = 5,
        l2: float | None = 1.0,
        cv: Any = 3,
        min_gain: float = 0.02,
        max_bins: int | None = None,
        negations: bool | str = "auto",
        categorical_features: Any = None,
        budget: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.max_rules, self.max_degree = max_rules, max_degree
        self.validate_with, self.passthrough, self.objective = validate_with, passthrough, objective
        self.rules_per_pass, self.l2, self.cv, self.min_gain = rules_per_pass, l2, cv, min_gain
        self.max_bins, self.negations, self.categorical_features = max_bins, negations, categorical_features
        self.budget, self.n_jobs = budget, n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"] if self.passthrough else []
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> Self:
        """Select the rules.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
        base_margin : array of shape (n_rows,) or (n_rows, n_classes), optional
            Another model's raw margins. The rules are then selected for what that model misses.

        Returns
        -------
        self
        """
        self._validate_params()
        if self.validate_with is not None and is_dask(X):
            raise ValueError("validate_with fits on one machine, so it cannot take Dask input. Use a sample.")
        prepared = self._prepare(X, y, sample_weight, base_margin, None)
        validation = None
        if self.validate_with is not None:
            weights = tables.read_weights(sample_weight, tables.count_rows(X))
            validation = validate(self, X, y, weights, base_margin)
        is_wanted = validation is None or validation.kept
        solution = self._select(prepared) if is_wanted else Solution(prepared.risk.zero_model(), [])
        self.validation_ = validation
        return self._adopt(self._summarise(prepared, solution))

    def _reading(self) -> tuple[str, Any, Any]:
        objective = self._settled_objective()
        if objective == _UNSAVED:
            raise ValueError("A custom objective is not saved. Give it with set_params(objective=function).")
        if callable(objective):
            return "custom", objective, None
        return {"auto": "auto", "log_loss": "classification"}.get(objective, "regression"), objective, None

    def _settled_objective(self) -> Any:
        if self.objective != "auto" or self.validate_with is None:
            return self.objective
        return "log_loss" if is_classifier(self.validate_with) else "squared_error"

    def _select(self, prepared: Prepared) -> Solution:
        _, gates, risk, oracle = prepared

        def repeats_a_column(term: Term) -> bool:
            """Such a rule still takes its effect out of the residuals, but is not worth a column."""
            is_single = self.passthrough and len(term) == 1
            return is_single and gates.conditions[term[0]].column in gates.two_valued_columns

        solution = fit_newton(risk, oracle, self.max_rules, self.rules_per_pass, self.l2, repeats_a_column)
        model = solution.model
        shown = [index for index, term in enumerate(model.terms) if not repeats_a_column(term)]
        shown_terms = tuple(model.terms[index] for index in shown)
        return Solution(Model(shown_terms, model.coefficients[:, shown]), solution.passes)

    def transform(self, X: Any) -> Any:
        """X's own columns (if `passthrough`), then one 0/1 column a rule.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array

        Returns
        -------
        frame, array or sparse matrix
            Of the same kind as X. A frame's columns keep their types, and the new ones are uint8.
        """
        if is_dask(X):
            return _dask.map_rows(self.transform, X)
        table = self._table(X)
        columns = self._rule_columns(table)
        if scipy.sparse.issparse(X):
            return self._extend_sparse(X, columns)
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame) and (self.passthrough or columns):
            return self._extend_frame(frame, columns, table.schema.named)
        added = np.array(columns, np.uint8).reshape(len(columns), table.n_rows).T
        if not self.passthrough:
            return added
        own = np.asarray(X)
        own = own if own.dtype.kind in "biuf" else np.array(X, object)
        return np.hstack([own, added.astype(own.dtype)])

    def _extend_sparse(self, X: Any, columns: list[np.ndarray]) -> Any:
        layout = scipy.sparse.csc_matrix if scipy.sparse.isspmatrix(X) else scipy.sparse.csc_array
        own = layout(X if self.passthrough else (X.shape[0], 0), dtype=X.dtype)
        added = [layout(column[:, None], dtype=X.dtype) for column in columns]
        return scipy.sparse.hstack([own, *added], format="csc" if X.format == "csc" else "csr")

    def _extend_frame(self, frame: nw.DataFrame[Any], columns: list[np.ndarray], is_named: bool) -> Any:
        if not is_named:
            # Estimators refuse a mix of text and other labels.
            frame = frame.rename(dict(zip(frame.columns, self._fitted.schema.names, strict=True)))
        names = self._rule_names()
        added = nw.from_dict(dict(zip(names, columns, strict=True)), backend=frame.implementation)
        frame = frame.with_columns(added.iter_columns())
        frame = frame if self.passthrough else frame.select(names)
        # scikit-learn would convert another library's frame through an array of objects.
        converters = {"pandas": frame.to_pandas, "polars": frame.to_polars}
        return converters.get(_get_output_config("transform", self)["dense"], frame.to_native)()

    def _rule_names(self, taken: Any = None) -> list[str]:
        """rule_0, rule_1, ...: names that every host accepts, and that no input column has."""
        # LightGBM writes the spaces in a name as underscores.
        taken = {
            str(name).replace(" ", "_") for name in (self._fitted.schema.names if taken is None else taken)
        }
        prefix = "rule_"
        while taken.intersection(names := [f"{prefix}{index}" for index in range(len(self.rules_))]):
            prefix += "_"
        return names

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the output columns. The readable text of each rule is in `rules_`.

        Parameters
        ----------
        input_features : array of str, optional

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        own = _check_feature_names_in(self, input_features)
        return np.array([*(own if self.passthrough else ()), *self._rule_names(own)], object)

    def _to_json(self) -> dict[str, Any]:
        content, objective = super()._to_json(), self._settled_objective()
        # Files hold no code, so they hold no estimator, splitter or function.
        content["parameters"] |= {
            "validate_with": None,
            "cv": self.cv if isinstance(self.cv, Integral) else None,
            "objective": _UNSAVED if callable(objective) else objective,
        }
        return content | {"validation": self.validation_ and asdict(self.validation_)}

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        features, saved = super()._from_json(content), content["validation"]
        features.validation_ = None
        if saved is not None:
            kinds = {"kept": bool, "metric": str, "loss_without": float, "loss_with": float}
            features.validation_ = Validation(
                *(checked_value(saved[n], n, kind) for n, kind in kinds.items())
            )
        return features
