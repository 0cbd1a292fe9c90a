"""What the transformer and the rule models share: reading the data, replay, and saving."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from screening_plugins._files import PathLike, checked_value, write_document
from screening_plugins.conjunctions._fitted import FittedRules
from screening_plugins.conjunctions._fitting import _dask
from screening_plugins.conjunctions._fitting._blocks import Blocks, LocalBlock
from screening_plugins.conjunctions._fitting._figures import Figures, measure_figures
from screening_plugins.conjunctions._fitting._gates import MAX_BINS, GateSet, choose_gates
from screening_plugins.conjunctions._fitting._risk import Oracle, Risk, Solution
from screening_plugins.conjunctions._fitting._rows import Given, Problem, choose_loss, read_problem
from screening_plugins.conjunctions._fitting._stepwise import confirms_stop
from screening_plugins.conjunctions._fitting._sums import Block, RiskObjective
from screening_plugins.conjunctions._limits import MAX_DEGREE
from screening_plugins.conjunctions._report import RuleReport
from screening_plugins.data import record_features
from screening_plugins.data._dask import is_dask

MAX_RULES = 2000
MAX_GRAM_CELLS = 2**25

POSITIVE = Interval(Real, 0, np.inf, closed="neither")


class ReadArguments(NamedTuple):
    given: Blocks
    problem: Problem
    objective: RiskObjective


class Prepared(NamedTuple):
    problem: Problem
    gates: GateSet
    risk: Risk
    oracle: Oracle


class ConjunctionModel(RuleReport, BaseEstimator):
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

    def _read(self, given: Given, weight_unit: float | None = None) -> ReadArguments:
        given = replace(given, categorical=self.categorical_features)
        blocks = _dask.split(given) if is_dask(given.X) else LocalBlock(given)
        task, objective, class_weight = self._reading()
        problem = read_problem(blocks, task, class_weight, weight_unit)
        loss = choose_loss(objective, problem.classes, problem.n_outputs)
        if problem.classes is None:  # amounts suit a loss if the least and the largest do
            loss.check_training_targets(np.ravel(problem.rows.gather(lambda one: (one.y.min(), one.y.max()))))
        return ReadArguments(blocks, problem._replace(has_log_link=loss.has_log_link), RiskObjective(loss))

    def _prepare(self, problem: Problem, objective: RiskObjective) -> Prepared:
        if problem.n_outputs * self.max_rules**2 > MAX_GRAM_CELLS:
            raise ValueError(
                f"{problem.n_outputs} classes times max_rules={self.max_rules} squared is over the limit of "
                f"{MAX_GRAM_CELLS:,}. Lower max_rules."
            )
        gates = choose_gates(problem, self.max_bins, self.negations)
        blocks = problem.rows.map(Block, gates.conditions, gates.sparse and problem.rows.takes_sparse_gates)
        oracle = Oracle(blocks, gates, self.max_degree, self.budget, self.n_jobs)
        return Prepared(problem, gates, Risk(blocks, problem.n_rows, objective, problem.cluster_size), oracle)

    def _summarise(
        self, prepared: Prepared, solution: Solution, held_out: Figures | None = None
    ) -> FittedRules:
        (problem, gates, risk, oracle), (model, passes, _, stop) = prepared, solution
        found_nothing = all(not found.score and not found.optimal for _, found, _ in passes)
        if passes and found_nothing and not model.terms[1:]:
            warnings.warn(
                "The search spent its budget before it found a rule.", ConvergenceWarning, stacklevel=4
            )
        # A search may have proved a winner that an earlier pass took as a runner-up.
        proved = (
            (gates.spell(oracle.term(found.conjunction)), seen) for seen, found, _ in passes if found.optimal
        )
        winners = {
            side for won, seen in proved for side in (won, gates.smaller_side(won)) if side not in seen.terms
        }
        has_offsets = any(problem.rows.gather(lambda one: one.offsets is not None))
        return FittedRules(
            problem.schema,
            problem.classes,
            gates.conditions,
            gates.sparse,
            risk.objective.temperature,
            model,
            passes,
            risk.weight_sums(model.terms) / risk.weight,
            np.array([term in winners for term in model.terms]),
            problem.weight_unit,
            measure_figures(problem, model.terms),
            held_out,
            stop,
            log_link=problem.has_log_link,
            has_exposures=problem.has_log_link and has_offsets,
        )

    def _adopt(self, fitted: FittedRules) -> Self:
        """Set every fitted attribute, all at once, so that a failed fit leaves the last one whole."""
        self._fitted = fitted
        record_features(self, fitted.schema)
        self.gates_ = list(fitted.shown(fitted.gates)) if fitted.derived else fitted.gates
        self.certificates_ = [search.certificate for search in fitted.passes]
        self.rules_ = fitted.rules()
        return self

    def verify(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        offset: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> bool:
        """Replay each search on the training data, and check its certificate with the independent checker.

        Parameters
        ----------
        X, y, sample_weight, base_margin, offset, groups, time
            As they were passed to `fit`, in memory.

        Returns
        -------
        bool
            Whether every certificate holds, those of a rule model's `stop_` included, and every rule marked
            `certified` won an exact search. False for other data, unless the fit made no search.
        """
        if is_dask(X):
            raise TypeError("verify runs on one machine. Pass the computed X and y.")
        self._table(X)
        fitted, base_margin = self._fitted, offset if base_margin is None else base_margin
        _, problem, objective = self._read_again(Given(X, y, sample_weight, base_margin, groups, time))
        if (
            problem.schema.categories != fitted.schema.categories
            or problem.n_outputs != len(fitted.model.coefficients)
            or len(self.certificates_) != len(fitted.passes)
        ):
            return False
        blocks = problem.rows.map(Block, fitted.gates, fitted.sparse)
        risk = Risk(blocks, problem.n_rows, objective._replace(temperature=fitted.temperature))
        claims = [
            search._replace(certificate=found)
            for search, found in zip(fitted.passes, self.certificates_, strict=True)
        ]
        if not all(map(risk.confirms, claims)):
            return False
        (block,), stop = blocks.fetch(), getattr(self, "stop_", None)
        # A rule may be spelt more briefly than the conjunction that won, or as its opposite, which ties.
        won = (block.gates.support(found.conjunction) for found in self.certificates_ if found.optimal)
        winners = {side.tobytes() for rows in won for side in (rows, ~rows)}
        if any(
            rule.certified and block.support(rule.conditions).tobytes() not in winners for rule in self.rules_
        ):
            return False
        return stop is None or confirms_stop(risk, fitted.model, stop, len(fitted.gates), self.max_degree)

    def _read_again(self, given: Given) -> ReadArguments:
        """The training data, as the fit read it."""
        return self._read(given, self._fitted.weight_unit)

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
        return model._adopt(FittedRules.from_json(content))
