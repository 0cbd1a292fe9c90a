"""What the transformer and the rule models share: reading the data, the rules, replay, and saving."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from screening_plugins import tables
from screening_plugins.common._files import PathLike, checked_value, write_document
from screening_plugins.conjunctions._fitted import Fitted
from screening_plugins.conjunctions._fitting import _dask
from screening_plugins.conjunctions._fitting._blocks import Blocks, LocalBlock, is_dask
from screening_plugins.conjunctions._fitting._gates import MAX_BINS, GateSet, choose_gates
from screening_plugins.conjunctions._fitting._risk import Oracle, Pass, Risk, Solution
from screening_plugins.conjunctions._fitting._rows import (
    Given,
    Problem,
    check_targets,
    choose_loss,
    read_problem,
)
from screening_plugins.conjunctions._fitting._sums import Block, Objective
from screening_plugins.conjunctions._limits import MAX_DEGREE
from screening_plugins.conjunctions._rule import Rule, coefficient_text, rule_column
from screening_plugins.tables import Table

MAX_RULES = 2000
MAX_GRAM_CELLS = 2**25

POSITIVE = Interval(Real, 0, np.inf, closed="neither")


class Prepared(NamedTuple):
    problem: Problem
    gates: GateSet
    risk: Risk
    oracle: Oracle


class ConjunctionModel(BaseEstimator):
    """A subclass says how y is read, in `_reading`, and ends its `fit` with `_adopt`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "max_rules": [Interval(Integral, 0, MAX_RULES, closed="both")],
        "max_degree": [Interval(Integral, 1, MAX_DEGREE, closed="both")],
        "rules_per_pass": [Interval(Integral, 1, None, closed="left")],
        "l2": [POSITIVE, None],
        "max_bins": [Interval(Integral, 2, MAX_BINS, closed="both"), None],
        "negations": ["boolean", StrOptions({"auto"})],
        "categorical_features": [Iterable, None],
        "budget": [Interval(Real, 0, np.inf, closed="right"), None],
        "n_jobs": [Integral, None],
    }
    _kind: ClassVar[str]
    max_rules: int
    max_degree: int
    max_bins: int | None
    negations: bool | str
    categorical_features: Any
    budget: float | None
    n_jobs: int | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rules_")

    def _reading(self) -> tuple[str, Any, Any]:
        """The task that `read_problem` takes, the objective, and the class weights."""
        raise NotImplementedError

    def _prepare(self, X: Any, y: Any, sample_weight: Any, base_margin: Any, temperature: Any) -> Prepared:
        problem, objective = self._read(X, y, sample_weight, base_margin, temperature)
        if problem.n_outputs * self.max_rules**2 > MAX_GRAM_CELLS:
            raise ValueError(
                f"{problem.n_outputs} classes times max_rules={self.max_rules} squared is over the limit of "
                f"{MAX_GRAM_CELLS:,}. Lower max_rules."
            )
        gates = choose_gates(problem, self.max_bins, self.negations)
        blocks = problem.rows.map(Block, gates.conditions, gates.sparse and problem.rows.takes_sparse_gates)
        oracle = Oracle(blocks, len(gates.conditions), self.max_degree, self.budget, self.n_jobs)
        return Prepared(problem, gates, Risk(blocks, problem.n_rows, objective), oracle)

    def _read(
        self, X: Any, y: Any, sample_weight: Any, base_margin: Any, temperature: float | None
    ) -> tuple[Problem, Objective]:
        arguments = (X, y, sample_weight, base_margin, self.categorical_features)
        given: Blocks = _dask.split(*arguments) if is_dask(X) else LocalBlock(Given(*arguments))
        task, objective, class_weight = self._reading()
        problem = read_problem(given, task, class_weight)
        loss = choose_loss(objective, problem.classes, problem.n_outputs)
        check_targets(problem, loss)
        return problem, Objective(loss, temperature)

    def _summarise(self, prepared: Prepared, solution: Solution) -> Fitted:
        problem, gates, risk, _ = prepared
        if not solution.model.terms[1:] and not all(found.optimal for _, found in solution.passes):
            warnings.warn(
                "The search spent its budget before it found a rule.", ConvergenceWarning, stacklevel=3
            )
        supports = risk.weight_sums(solution.model.terms) / risk.weight
        temperature = risk.objective.temperature
        return Fitted(
            problem.schema, problem.classes, gates.conditions, gates.sparse, temperature, *solution, supports
        )

    def _adopt(self, fitted: Fitted) -> Self:
        """Set every fitted attribute, all at once, so that a failed fit leaves the last one whole."""
        self._fitted = fitted
        tables.record_features(self, fitted.schema)
        self.gates_ = fitted.gates
        self.certificates_ = [certificate for _, certificate in fitted.passes]
        self.rules_: list[Rule] = fitted.rules()
        return self

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        return tables.read_like(X, self._fitted.schema, type(self).__name__)

    def _rule_columns(self, table: Table) -> list[np.ndarray]:
        """One 0/1 column a rule, for a table read with the training schema."""
        return [rule_column(rule.conditions, table).view(np.uint8) for rule in self.rules_]

    def verify(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> bool:
        """Replay each pass on the training data, and check its certificate with the independent checker.

        Parameters
        ----------
        X, y, sample_weight, base_margin
            As they were passed to `fit`, in memory.

        Returns
        -------
        bool
            Whether every certificate holds and every rule marked `certified` won an exact search. False
            for other data, unless the fit made no search.
        """
        if is_dask(X):
            raise TypeError("verify runs on one machine. Pass the computed X and y.")
        self._table(X)
        fitted = self._fitted
        problem, objective = self._read(X, y, sample_weight, base_margin, fitted.temperature)
        winners = {
            tuple(fitted.gates[gate] for gate in certificate.conjunction)
            for certificate in self.certificates_
            if certificate.optimal and max(certificate.conjunction, default=-1) < len(fitted.gates)
        }
        if (
            problem.schema.categories != fitted.schema.categories
            or problem.n_outputs != len(fitted.model.coefficients)
            or len(self.certificates_) != len(fitted.passes)
            or any(rule.certified and rule.conditions not in winners for rule in self.rules_)
        ):
            return False
        risk = Risk(problem.rows.map(Block, fitted.gates, fitted.sparse), problem.n_rows, objective)
        models = (model for model, _ in fitted.passes)
        return all(map(risk.confirms, map(Pass, models, self.certificates_)))

    def rules_table(self) -> list[dict[str, Any]]:
        """One record a rule, ready for `pandas.DataFrame` or `polars.DataFrame`.

        Returns
        -------
        list of dict
            With the keys "rule", "coefficient", "support", "degree" and "certified".
        """
        check_is_fitted(self)
        return [
            {
                "rule": str(rule),
                "coefficient": rule.coefficient,
                "support": rule.support,
                "degree": len(rule.conditions),
                "certified": rule.certified,
            }
            for rule in self.rules_
        ]

    def summary(self) -> str:
        """The rules as aligned text, with their coefficients and supports."""
        check_is_fitted(self)
        classes, heading = self._fitted.classes, "coefficient"
        if classes is not None:
            heading = f"log-odds of {', '.join(map(str, classes[1:] if len(classes) == 2 else classes))}"
        lines = [(heading, "support", "certified", "rule"), *self._summary_lines()]
        width = max(len(line[0]) for line in lines)
        return "\n".join(f"{line[0]:>{width}}  {line[1]:>7}  {line[2]:<9}  {line[3]}" for line in lines)

    def _summary_lines(self) -> list[tuple[str, str, str, str]]:
        return [
            (coefficient_text(rule.coefficient), f"{rule.support:.1%}", "yes" * rule.certified, str(rule))
            for rule in self.rules_
        ]

    def save(self, path: PathLike) -> None:
        """Write the fitted object as JSON, for `screening_plugins.load`.

        Parameters
        ----------
        path : str or path-like
        """
        check_is_fitted(self)
        write_document(path, self._kind, self._to_json())

    def _to_json(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        if self.categorical_features is not None and not isinstance(self.categorical_features, str):
            parameters["categorical_features"] = list(self.categorical_features)
        return {"parameters": parameters, **self._fitted.to_json()}

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        model = cls(**checked_value(content["parameters"], "parameters", dict))
        model._validate_params()
        return model._adopt(Fitted.from_json(content))
