"""What the classifier and the regressor share: the fit, and the model as SQL, reasons, trees or a file."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from screening_plugins._exporting import ExportMixin
from screening_plugins._files import checked_value
from screening_plugins.conjunctions._as_trees import rule_thresholds, rule_trees
from screening_plugins.conjunctions._base import POSITIVE, ConjunctionModel, Prepared, ReadArguments
from screening_plugins.conjunctions._fitted import FittedRules
from screening_plugins.conjunctions._fitting._dependence import in_memory, with_units
from screening_plugins.conjunctions._fitting._derived import select_derived, widened_schema, with_derived
from screening_plugins.conjunctions._fitting._figures import measure_figures
from screening_plugins.conjunctions._fitting._frank_wolfe import (
    FrankWolfeSettings,
    choose_radius,
    fit_frank_wolfe,
)
from screening_plugins.conjunctions._fitting._newton import fit_newton
from screening_plugins.conjunctions._fitting._risk import Risk, Solution
from screening_plugins.conjunctions._fitting._rows import Given, choose_loss
from screening_plugins.conjunctions._fitting._stepwise import fit_stepwise
from screening_plugins.conjunctions._reasons import Reason, list_reasons
from screening_plugins.conjunctions._rule import Condition, Term, rule_column
from screening_plugins.conjunctions._sql import model_sql
from screening_plugins.conjunctions._stop import ALPHA
from screening_plugins.features._constraints import Constraints, read_directions
from screening_plugins.features._export_input import ExportInput
from screening_plugins.features._expression import Expression
from screening_plugins.features._sql import SqlWriter
from screening_plugins.losses._tilted import log_odds_factor
from screening_plugins.trees._ensemble import Ensemble
from screening_plugins.trees._traits import Traits

_ADVERSE_WORDS = {"1", "y", "yes", "true", "high", "bad", "default"}


@dataclass(eq=False, repr=False)
class RuleModel(ExportMixin, ConjunctionModel):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ConjunctionModel._parameter_constraints,
        "solver": [StrOptions({"newton", "corrective", "pairwise"})],
        "features": [StrOptions({"auto"}), BaseEstimator, None],
        "alpha": [Interval(Real, 0, 1, closed="neither"), None],
        "temperature": [POSITIVE, None],
        "radius": [POSITIVE, None],
        "max_passes": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, np.inf, closed="left")],
    }

    max_rules: int = 30
    max_degree: int = 3
    solver: str = "newton"
    _: KW_ONLY
    alpha: float | None = ALPHA
    features: Any = None
    monotonic_cst: Any = None
    rules_per_pass: int = 5
    l2: float | None = None
    temperature: float | None = None
    radius: float | None = None
    max_passes: int = 300
    tol: float = 0.01
    max_bins: int | None = None
    negations: bool | str = "auto"
    categorical_features: Any = None
    budget: float | None = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        """Select the rules and fit their coefficients.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
            Only their ratios matter: a weight is not a count of independent rows.
        groups, time : array of shape (n_rows,), optional
            Each row's customer, site or the like, and its time. Rows that share one count for less evidence,
            as far as their residuals agree, and are held out together. With Dask, these, y and the weights
            are Dask collections partitioned like X.

        Returns
        -------
        self
        """
        return self._fit(Given(X, y, sample_weight, None, groups, time))

    def _fit(self, given: Given) -> Self:
        self._validate_params()
        if self.solver == "newton" and self.radius is not None:
            raise ValueError("solver='newton' has no radius. Set l2, or use 'corrective' or 'pairwise'.")
        blocks, problem, objective = self._read(given)
        monotone = read_directions(self.monotonic_cst, problem.schema)
        if monotone and (self.solver != "newton" or problem.n_outputs > 1):
            raise ValueError("monotonic_cst needs solver='newton', and at most two classes.")
        if problem.has_log_link and (self.solver != "newton" or self.temperature is not None):
            raise ValueError("loss='poisson' needs solver='newton', and no temperature.")
        schema, (_, rows, units) = problem.schema, in_memory(blocks, problem)
        problem = with_units(problem, rows, units, objective)
        derived: tuple[Expression, ...] = ()
        if self.features is not None:
            derived = select_derived(
                self.features, problem, rows.dataset(units), objective.loss, monotone, self.n_jobs
            )
        prepared = self._prepare(with_derived(problem, derived), objective)
        prepared.risk.monotone = Constraints(monotone).with_columns(derived, schema.n_columns).monotone
        prepared, solution = self._solve(prepared)
        terms, held_out = solution.model.terms, None
        if solution.pilot_terms:
            held_out = measure_figures(prepared.problem, terms, "held out")
            held_out = held_out.only([term in solution.pilot_terms for term in terms])
        fitted = self._summarise(prepared, solution, held_out)
        fitted = replace(fitted, schema=schema, derived=derived, majorities=_majorities(prepared, terms))
        cuts = rule_thresholds(fitted.rules())
        self._traits = Traits.merge(prepared.problem.rows.gather(lambda one: Traits.observe(one.table, cuts)))
        return self._adopt(fitted)

    def _solve(self, prepared: Prepared) -> tuple[Prepared, Solution]:
        """Also gives the risk that was minimised."""
        _, _, risk, oracle = prepared
        if self.solver != "newton" and self.radius is None and self.alpha is not None:
            # Held-out rows would choose some radius even for noise.
            tested = fit_stepwise(risk, oracle, 1, 1, None, float(self.alpha))
            if not tested.model.terms[1:]:
                self.radius_: float | None = 0.0
                self.gap_: float | None = 0.0
                self.n_passes_ = len(tested.passes)
                return prepared, tested
        centre, unit = 0.0, 1.0
        if self.solver != "newton" or self.temperature is not None:
            centre, unit, usual = self._scales(risk)
            temperature = usual if self.temperature is None else float(self.temperature) * unit**2
            prepared = prepared._replace(risk=risk.changed(temperature=temperature))
        if self.solver != "newton":
            return prepared, self._fit_frank_wolfe(prepared, centre, unit)
        l2 = None if self.l2 is None else self.l2 / prepared.problem.weight_unit
        arguments = prepared.risk, oracle, self.max_rules, self.rules_per_pass, l2
        solution = (
            fit_newton(*arguments) if self.alpha is None else fit_stepwise(*arguments, float(self.alpha))
        )
        self.radius_, self.gap_, self.n_passes_ = None, None, len(solution.passes)
        return prepared, solution

    def _read_again(self, given: Given) -> ReadArguments:
        blocks, problem, objective = super()._read_again(given)
        problem = with_units(problem, *in_memory(blocks, problem)[1:], objective)
        return ReadArguments(blocks, with_derived(problem, self._fitted.derived), objective)

    def _scales(self, risk: Risk) -> tuple[float, float, float]:
        """The centre and the unit of the margins, and the default temperature."""
        return 0.0, 1.0, 1.0

    def _fit_frank_wolfe(self, prepared: Prepared, centre: float, unit: float) -> Solution:
        problem, _, risk, oracle = prepared
        corrective = self.solver == "corrective"
        settings = FrankWolfeSettings(
            corrective, unit, self.tol * unit**2, self.max_passes, self.max_rules, centre
        )
        if self.radius is None:
            calibration = 1.0 if problem.classes is None else log_odds_factor(risk.objective.temperature)
            radius, start = choose_radius(risk, oracle, settings, unit, calibration)
        else:
            radius, start = self.radius * unit, None
        last, gap, n_passes = fit_frank_wolfe(risk, oracle, replace(settings, radius=radius), start)
        if n_passes >= self.max_passes and gap > settings.tol > 0:
            warnings.warn(
                f"The gap is still {gap / unit**2:.3g} at max_passes={self.max_passes}, above "
                f"tol={self.tol}. Raise max_passes or tol, or lower the radius.",
                ConvergenceWarning,
                stacklevel=5,
            )
        self.radius_, self.gap_, self.n_passes_ = radius / unit, gap / unit**2, n_passes
        return Solution(last.model.without_zeros(), [last])

    def _adopt(self, fitted: FittedRules) -> Self:
        constant, self.stop_ = fitted.coefficients[:, 0], fitted.stop
        self.expressions_ = [expression.name(fitted.schema) for expression in fitted.derived]
        self.intercept_ = float(constant[0]) if len(constant) == 1 else constant
        return super()._adopt(fitted)

    def _margins(self, X: Any) -> np.ndarray:
        """Shaped (n_outputs, n_rows). Rules are added one by one, so a row does not depend on its batch."""
        table = self._table(X)
        margins = np.repeat(np.reshape(self.intercept_, (-1, 1)), table.n_rows, axis=1)
        for rule in self.rules_:
            margins += np.reshape(rule.coefficient, (-1, 1)) * rule_column(rule.conditions, table)
        return margins

    def _export_input(self) -> ExportInput:
        return ExportInput(self._traits.of_blurred(rule_thresholds(self.rules_)), self._fitted.derived)

    def _ensemble(self, encoded: bool = False) -> Ensemble:
        check_is_fitted(self)
        schema, classes, intercept = self._fitted.schema, self._fitted.classes, np.atleast_1d(self.intercept_)
        if not encoded and (used := self._used_derived()):
            used[0].conditions(schema, np.isnan)  # which refuses, and names the way out
        loss = choose_loss("poisson" if self._fitted.log_link else "auto", classes, len(intercept))
        trees = rule_trees(self.rules_, schema)
        return Ensemble(
            schema, self._traits, loss, intercept, trees, classes, oblivious=True, is_init_model=True
        )

    def _used_derived(self) -> list[Expression]:
        used = {condition.column for rule in self.rules_ for condition in rule.conditions}
        return [one for column, one in enumerate(self._fitted.derived, self.n_features_in_) if column in used]

    def _remarks(self) -> list[str]:
        return [] if self.stop_ is None else [str(self.stop_)]

    def to_sql(self, method: str = "predict", *, dialect: str = "duckdb") -> Any:
        """The model as a SQL expression over the training table's columns.

        Parameters
        ----------
        method : {"predict", "decision_function", "predict_proba"}, default="predict"
            The method whose result the expression gives.
        dialect : {"duckdb", "sqlite", "postgres", "mysql", "mariadb"}, default="duckdb"

        Returns
        -------
        str or list of str
            A list, with an expression for each class, where the method gives a column for each.
        """
        check_is_fitted(self)
        if method not in ("predict", "decision_function", "predict_proba") or not hasattr(self, method):
            raise ValueError(f"method must be one by which {type(self).__name__} predicts, not {method!r}.")
        sql, used = SqlWriter(self._fitted.schema, dialect), self._used_derived()
        sql = SqlWriter(
            sql.schema, dialect, tuple(one.sql(sql) if one in used else "" for one in self._fitted.derived)
        )
        text = model_sql(self.rules_, np.atleast_1d(self.intercept_), self._fitted.classes, method, sql)
        return f"EXP({text})" if self._fitted.log_link else text

    def reasons(self, X: Any, *, adverse: Any = None) -> list[list[Reason]]:
        """For each row, the columns that count against it, worst first.

        An adverse rule that holds is shared among its conditions, and a protective rule that fails among the
        conditions that fail. The shares are added up by column.

        Parameters
        ----------
        X : frame, array or sparse matrix
        adverse : optional
            The bad outcome: one of two classes, or a regressor's "high" or "low". By default it is the higher
            one, or a label such as "yes" or "bad". Other words need it.

        Returns
        -------
        list of list of Reason
        """
        table = self._table(X)
        return list_reasons(self.rules_, self._sign_of(adverse), table, self._fitted.derived)

    def _sign_of(self, adverse: Any) -> int:
        """1 if a higher margin is worse."""
        outcomes = ["low", "high"] if self._fitted.classes is None else self._fitted.classes.tolist()
        if len(outcomes) > 2:
            raise ValueError("Reasons and points need two classes. With more, see rules_fired and explain.")
        if adverse is None:  # The order of the alphabet does not say which word is the bad one.
            plain = [one for one in outcomes if not isinstance(one, str) or one.lower() in _ADVERSE_WORDS]
            adverse = plain[-1] if plain else None
        if adverse not in outcomes:
            raise ValueError(f"adverse must name the bad outcome, one of {outcomes}, not {adverse!r}.")
        return 1 if adverse == outcomes[1] else -1

    def _to_json(self) -> dict[str, Any]:
        figures = {"radius": self.radius_, "gap": self.gap_, "n_passes": self.n_passes_}
        content = super()._to_json()
        content["parameters"]["features"] = None if self.features is None else "auto"  # files hold no code
        # JSON's keys are text, and a column's label need not be.
        if hasattr(given := self.monotonic_cst, "items") and all(isinstance(key, str) for key in dict(given)):
            content["parameters"]["monotonic_cst"] = dict(given)
        else:
            content["parameters"]["monotonic_cst"] = list(read_directions(given, self._fitted.schema)) or None
        return content | figures | {"traits": self._traits.to_json()}

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        # The first release tested no rule, and a refit of its models should not either.
        model = super()._from_json(content | {"parameters": {"alpha": None, **content["parameters"]}})
        classes = model._fitted.classes
        n_outputs = 1 if classes is None or len(classes) == 2 else len(classes)
        if (classes is None) != isinstance(model, RegressorMixin) or np.size(model.intercept_) != n_outputs:
            raise ValueError("the classes do not match the coefficients")
        model.radius_, model.gap_ = (
            checked_value(content[name], name, float, type(None)) for name in ("radius", "gap")
        )
        model.n_passes_ = checked_value(content["n_passes"], "n_passes", int)
        model._traits = Traits.from_json(
            content["traits"], widened_schema(model._fitted.schema, model._fitted.derived)
        )
        return model


def _majorities(prepared: Prepared, terms: Sequence[Term]) -> tuple[tuple[Condition, bool], ...]:
    conditions = [one for term in terms for one in term if one.column in prepared.gates.complete_columns]
    n_rows, *counts = measure_figures(prepared.problem, [(), *zip(conditions)]).rows.tolist()
    return tuple((one, 2 * count > n_rows) for one, count in zip(conditions, counts, strict=True))
