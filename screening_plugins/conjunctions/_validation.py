"""Decides how many rule columns to keep, on rows that their selection never saw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, StratifiedKFold, check_cv

from screening_plugins._files import checked_value
from screening_plugins.conjunctions._fitting import _dask
from screening_plugins.conjunctions._fitting._blocks import LocalBlock
from screening_plugins.conjunctions._fitting._dependence import read_units
from screening_plugins.conjunctions._fitting._figures import Figures, measure_figures
from screening_plugins.conjunctions._fitting._rows import Given, Problem, Rows, conform, in_sample
from screening_plugins.conjunctions._fitting._stepwise import stands_out
from screening_plugins.conjunctions._judges import EstimatorJudge, TreeJudge, Trial
from screening_plugins.conjunctions._limits import SAMPLED_ROWS
from screening_plugins.conjunctions._rule import Term
from screening_plugins.data._splits import draw_folds
from screening_plugins.data._units import Units

if TYPE_CHECKING:
    from screening_plugins.conjunctions._base import Data, Prepared
    from screening_plugins.conjunctions._features import ConjunctionFeatures

_STANDARD_ERRORS, _BEYOND_LUCK = 2.0, 4.0  # the gains, in standard errors, that are needed and that suffice
_ALPHA = 0.05


@dataclass(frozen=True)
class Validation:
    """What `validate_with` decided. `str(validation)` says it in a sentence.

    Attributes
    ----------
    kept : bool
        Whether any rule columns were kept.
    metric : str
    loss_without, loss_with : float
        The mean loss on the held-out rows without the columns, and with them. NaN if the rows were too few.
    n_rules : int or None
        For "auto": the number of rules that did best, which `loss_with` is of.
    standard_error : float or None
        For "auto": of the difference between the losses.
    alone : bool
        For "auto": whether `loss_with` is of trees that were given only those rules.
    """

    kept: bool
    metric: str
    loss_without: float
    loss_with: float
    n_rules: int | None = None
    standard_error: float | None = None
    alone: bool = False

    def __str__(self) -> str:
        verb, losses = "Kept" if self.kept else "Dropped", f"{self.loss_with:.4g} with"
        if math.isnan(self.loss_without):
            return "Dropped the rule columns: there are too few rows to show that they help."
        if self.n_rules is None:
            return (
                f"{verb} the rule columns: the held-out {self.metric} is {losses} them and "
                f"{self.loss_without:.4g} without."
            )
        rules = "the first rule" if self.n_rules == 1 else f"up to {self.n_rules} rules"
        return (
            f"{verb} the rule columns, as they {'' if self.kept else 'do not '}clearly help trees: the "
            f"held-out {self.metric} is {losses} {rules}{' alone' * self.alone} and {self.loss_without:.4g} "
            f"with the table's own columns only (standard error {self.standard_error:.2g})."
        )

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Validation:
        kinds = {"kept": bool, "metric": str, "loss_without": float, "loss_with": float}
        if content.get("n_rules") is not None:
            kinds |= {"n_rules": int, "standard_error": float, "alone": bool}
        return cls(**{name: checked_value(content[name], name, kind) for name, kind in kinds.items()})


class Verdict(NamedTuple):
    """`first_fold` holds the rows of the fold on whose training side `first_terms` were selected."""

    validation: Validation
    n_rules: int
    first_fold: Problem | None = None
    first_terms: Sequence[Term] = ()

    def held_out_figures(self, terms: Sequence[Term]) -> Figures | None:
        if self.first_fold is None or not self.n_rules:
            return None
        figures = measure_figures(self.first_fold, terms, "held out")
        return figures.only([not term or term in self.first_terms for term in terms])


def validate(features: ConjunctionFeatures, data: Data, prepared: Prepared) -> Verdict:
    """Luck alone can give a narrow gain, so that counts only if some rule stands out from the noise."""
    verdict = _cross_validate(features, data)
    found = verdict.validation
    is_narrow = found.loss_without - found.loss_with < _BEYOND_LUCK * (found.standard_error or 0)
    if found.kept and is_narrow and not stands_out(prepared.risk, prepared.oracle, _ALPHA):
        return Verdict(replace(found, kept=False), 0)
    return verdict


def _cross_validate(features: ConjunctionFeatures, data: Data) -> Verdict:
    """In each fold, select the rules afresh, and fit the judge with and without them."""
    is_auto, problem = isinstance(features.validate_with, str), data.problem
    given, rows, units = _in_memory(features, data, is_auto)
    selector = copy(features).set_params(
        validate_with=False, passthrough=True, objective=features._settled_objective()
    )
    judge = (
        TreeJudge(rows, data.objective.loss, features.n_jobs)
        if is_auto
        else EstimatorJudge(features.validate_with, given)
    )
    trials = [Trial(0), *judge.trials(features.max_rules)]
    verdict = Verdict(Validation(False, judge.metric, math.nan, math.nan), 0)
    held_out, losses = [], []
    for train, test in _folds(features, given, rows, units, problem.classes is not None):
        selector._fit(data._replace(problem=problem.of_rows(rows.take(train))))
        possible = [trial.given(len(selector.rules_)) for trial in trials]
        by_trial = {trial: judge.losses(selector, trial, train, test) for trial in set(possible)}
        held_out.append(test)
        losses.append([by_trial[trial] for trial in possible])
        if verdict.first_fold is None:
            first_fold = problem.of_rows(replace(rows, fold=(train, test)))
            verdict = verdict._replace(first_fold=first_fold, first_terms=selector._fitted.model.terms)
        scored = np.concatenate(held_out)
        means, errors = _compare(np.hstack(losses), rows.weights[scored], units.take(scored))
        needed = means[0] - features.min_gain * abs(means[0])
        cautious = (means + is_auto * _STANDARD_ERRORS * errors)[1:]
        is_clear = (cautious < means[0]) & (means[1:] < needed)
        best = 1 + int(np.where(is_clear | ~is_clear.any(), cautious, np.inf).argmin())
        validation = Validation(bool(is_clear.any()), judge.metric, float(means[0]), float(means[best]))
        if is_auto:
            count, alone = trials[best]
            validation = replace(validation, n_rules=count, standard_error=float(errors[best]), alone=alone)
        verdict = verdict._replace(validation=validation, n_rules=trials[best].n_rules * validation.kept)
        if is_auto and (means - errors).min() >= needed:
            break  # more folds would hardly change that
    return verdict


def _in_memory(features: ConjunctionFeatures, data: Data, is_auto: bool) -> tuple[Given, Rows, Units]:
    """The rows to judge on: a sample, if they are on a cluster or if trees would take long."""
    problem = data.problem
    if not isinstance(data.given, LocalBlock):
        if not _is_count(features.cv):
            raise ValueError("With Dask input the folds are drawn on a sample, so cv must be a number.")
        given = _dask.sample(data.given, SAMPLED_ROWS)
        rows = conform(given, problem.schema, problem.classes, problem.n_outputs, 0)
        rows = replace(rows, weights=rows.weights / problem.weight_unit)
        return given, rows, read_units(given, rows)
    given, (rows,) = data.given.block, problem.rows.fetch()
    units = read_units(given, rows)
    if is_auto and _is_count(features.cv) and problem.n_rows > SAMPLED_ROWS:
        sampled = np.flatnonzero(in_sample(rows.index, SAMPLED_ROWS / problem.n_rows))
        return given, rows.take(sampled), units.take(sampled)
    return given, rows, units


def _is_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def _folds(
    features: ConjunctionFeatures, given: Given, rows: Rows, units: Units, has_classes: bool
) -> list[tuple[np.ndarray, ...]]:
    """Positions among the rows of positive weight."""
    cv, is_auto = features.cv, isinstance(features.validate_with, str)
    if not _is_count(cv):
        counted, labels = np.arange(given.table.n_rows)[given.counted], np.asarray(given.y).ravel()
        folds = check_cv(cv).split(labels, labels, given.groups)
        return [tuple(np.flatnonzero(np.isin(counted, side)) for side in fold) for fold in folds]
    if is_auto or units.codes is not None:
        drawn = draw_folds(units, rows.y, rows.weights, classes=has_classes, enough=math.inf)
        return [(fold.train, fold.held_out) for fold in drawn[: cv or 5]]
    splitter = StratifiedKFold if is_classifier(features.validate_with) else KFold
    # Shuffled, because tables are often sorted.
    return list(splitter(cv or 5, shuffle=True, random_state=0).split(rows.y, rows.y))


def _compare(losses: np.ndarray, weights: np.ndarray, units: Units) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each list of rows' losses, and the standard error of its difference from the first."""
    shares = weights / weights.sum()
    means = (losses * shares).sum(axis=1)
    deviations = (losses - losses[0] - (means - means[0])[:, None]) * shares
    if units.codes is not None and len(n := np.unique(units.codes)) > 1:
        by_unit = np.array([np.bincount(units.codes, row) for row in deviations])
        return means, np.sqrt(
            np.maximum((by_unit**2).sum(axis=1) * len(n) / (len(n) - 1), (deviations**2).sum(axis=1))
        )
    return means, np.sqrt((deviations**2).sum(axis=1))
