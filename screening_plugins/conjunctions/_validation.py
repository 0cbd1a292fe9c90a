"""Decides how many rule columns to keep, on rows that their selection never saw."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from screening_plugins.conjunctions._base import ReadArguments
from screening_plugins.conjunctions._fitting._blocks import LocalBlock
from screening_plugins.conjunctions._fitting._dependence import in_memory
from screening_plugins.conjunctions._fitting._figures import Figures, measure_figures
from screening_plugins.conjunctions._fitting._rows import Problem, in_sample
from screening_plugins.conjunctions._judges import COUNTS, EstimatorJudge, Offer, Selector, TreeJudge
from screening_plugins.conjunctions._rule import Term
from screening_plugins.data._splits import N_PARTS, Fold, draw_folds, sides
from screening_plugins.selection._defaults import TRAINER
from screening_plugins.selection._paired import Gain, paired_gain

_STANDARD_ERRORS, _DECISIVE = 2.0, 4.0  # the gains, in standard errors, that are needed and that suffice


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

    @property
    def _is_marginal(self) -> bool:
        return self.kept and self.loss_without - self.loss_with < _DECISIVE * (self.standard_error or 0)


class RuleChoice(NamedTuple):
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


class Validator:
    """In each fold, selects rules afresh, and fits the judge with and without them.

    `select` takes a task and the most rules. `judge` is "auto" or an estimator.
    """

    def __init__(
        self,
        data: ReadArguments,
        select: Callable[[ReadArguments, int], Selector],
        judge: Any,
        cv: Any,
        n_jobs: int | None,
        deadline: float,
    ) -> None:
        self._data, self._select, self._is_auto = data, select, isinstance(judge, str)
        self._cv, self._deadline = N_PARTS if cv is None else cv, deadline
        is_count, is_local = isinstance(self._cv, Integral), isinstance(data.given, LocalBlock)
        if not is_count and not is_local:
            raise ValueError("With Dask input the folds are drawn on a sample, so cv must be a number.")
        self._given, rows, units = in_memory(data.given, data.problem)
        if self._is_auto and is_count and is_local and len(rows.y) > TRAINER.large_table:
            sampled = np.flatnonzero(in_sample(rows.index, TRAINER.large_table / len(rows.y)))
            rows, units = rows.take(sampled), units.take(sampled)
        self._rows, self._dataset = rows, rows.dataset(units)
        self._judge = (
            TreeJudge(self._dataset, data.objective.loss, n_jobs, deadline)
            if self._is_auto
            else EstimatorJudge(judge, self._given)
        )

    def run(self, max_rules: int, min_gain: float) -> RuleChoice:
        """Under "auto", an offer leaves the race once it is a standard error short of `min_gain`."""
        offers, folds = self._judge.offers(max_rules), self._folds()
        verdict = RuleChoice(Validation(False, self._judge.metric, math.nan, math.nan), 0)
        losses: dict[Offer, list[np.ndarray]] = {offer: [] for offer in (Offer(0), *offers)}

        def play(fold: Fold, offers: list[Offer]) -> Sequence[Term]:
            problem = self._data.problem.of_rows(self._rows.take(fold.train))
            selector = self._select(self._data._replace(problem=problem), max(offers).n_rules)
            met = {offer: offer.given(len(selector.rules_)) for offer in offers}
            found = {offer: self._judge.losses(selector, offer, fold) for offer in set(met.values())}
            for offer in offers:
                losses[offer].append(found[met[offer]])
            return [rule.conditions for rule in selector.rules_]

        def gain(offer: Offer) -> Gain:
            gains = np.concatenate(losses[Offer(0)]) - np.concatenate(losses[offer])
            return paired_gain(gains, scored.weights, scored.units.codes)

        for count, fold in enumerate(folds, 1):
            # Most tables gain nothing, which the first few rules show at a fraction of the cost.
            waiting = [max(offers)] if count == 1 and self._is_auto and max_rules > max(COUNTS) else []
            offers = [offer for offer in offers if offer not in waiting]
            terms = play(fold, [Offer(0), *offers])
            scored = self._dataset.take(np.concatenate([one.held_out for one in folds[:count]]))
            without = float(np.average(np.concatenate(losses[Offer(0)]), weights=scored.weights))
            needed = min_gain * abs(without)
            if waiting and time.monotonic() < self._deadline and _most(gain(max(offers))) > needed:
                terms, offers = play(fold, waiting), offers + waiting
            if count == 1:
                first_fold = self._data.problem.of_rows(replace(self._rows, fold=(fold.train, fold.held_out)))
                verdict = verdict._replace(first_fold=first_fold, first_terms=terms)

            gains = {offer: gain(offer) for offer in offers}
            found, best = self._decide(gains, without, needed)
            verdict = verdict._replace(validation=found, n_rules=best.n_rules * found.kept)
            if self._is_auto and not (offers := [offer for offer in offers if _most(gains[offer]) > needed]):
                break
            if time.monotonic() >= self._deadline:
                break
        return verdict

    def _decide(self, gains: dict[Offer, Gain], without: float, needed: float) -> tuple[Validation, Offer]:
        n_errors = _STANDARD_ERRORS if self._is_auto else 0.0
        clear = [offer for offer, gain in gains.items() if gain.exceeds(n_errors) and gain.mean > needed]
        best = max(clear or gains, key=lambda one: gains[one].mean - n_errors * gains[one].standard_error)
        details = (best.n_rules, gains[best].standard_error, best.alone) if self._is_auto else ()
        found = Validation(bool(clear), self._judge.metric, without, without - gains[best].mean, *details)
        return found, best

    def _folds(self) -> list[Fold]:
        """Positions among the rows of positive weight."""
        cv, given, data = self._cv, self._given, self._dataset
        if not isinstance(cv, Integral):
            counted, labels = given.counted_rows, np.asarray(given.y).ravel()
            splits = check_cv(cv).split(labels, labels, given.groups)
            masks = [(np.isin(counted, train), np.isin(counted, test)) for train, test in splits]
        elif self._is_auto or data.units.codes is not None:
            has_classes = self._data.problem.classes is not None
            folds = draw_folds(data.units, data.y, data.weights, classes=has_classes, enough=math.inf)
            return folds[: int(cv)]
        else:
            masks = list(sides(data.units, data.y, min(int(cv), len(data.y)), (), 0))
        return [Fold(np.flatnonzero(one), np.flatnonzero(other), 1.0, one.mean()) for one, other in masks]


def _most(gain: Gain) -> float:
    return gain.mean + gain.standard_error
