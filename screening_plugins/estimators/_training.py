"""One fit of an estimator: from checked rows and arguments to the record that it leaves."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._as_trees import rule_thresholds
from screening_plugins.conjunctions._rule import Rule, rule_column
from screening_plugins.engines._protocol import Dataset, Engine
from screening_plugins.estimators import _describing
from screening_plugins.estimators._conjunctions import rules_of_fold
from screening_plugins.estimators._constraints import Constraints
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._objectives import link_of
from screening_plugins.losses import LambdaRank, Loss
from screening_plugins.screening._params import LearnedScreening, ScreeningParams
from screening_plugins.tables import Table
from screening_plugins.tables._bins import check_width
from screening_plugins.tables._folds import Fold
from screening_plugins.tables._units import Units
from screening_plugins.training._boosting import Fit, boost
from screening_plugins.training._defaults import (
    FIXED_ROUNDS,
    MOST_ROUNDS,
    Size,
    default_menu,
    default_settings,
)
from screening_plugins.training._learned import LearnedFit
from screening_plugins.training._level_scoring import LevelScorer, columns_to_score, groups_with_scores
from screening_plugins.training._rows import counted_rows
from screening_plugins.trees._level_scores import LevelScores, with_level_scores
from screening_plugins.trees._traits import Traits

VALIDATION_PATIENCE = 50  # rounds, where X_val stops a fit that has no pilot


class _Prepared(NamedTuple):
    """The rows that count. Their tables have all features: the columns, the rules and the level scores."""

    train: Dataset
    units: Units
    evaluations: list[Dataset]
    given: dict[str, Any]
    size: Size
    level_scores: Sequence[LevelScores] = ()
    fold_table: Callable[[Fold], Table] | None = None


@dataclass(frozen=True, kw_only=True)
class Training:
    """The tables hold only the user's columns, and `conjunctions` is already fitted."""

    engine: Engine
    train: Dataset
    loss: Loss
    given: Mapping[str, Any]  # the fields of `TreeSettings` that are not left on "auto"
    screening: ScreeningParams | LearnedScreening | None
    n_estimators: int | None
    units: Units = Units()  # noqa: RUF009 (a tuple)
    classes: np.ndarray | None = None
    stratify: bool = False  # y numbers the classes
    validation: Dataset | None = None  # X_val, which decides when to stop
    evaluations: Sequence[Dataset] = ()
    early_stopping_rounds: int | None = None
    conjunctions: ConjunctionFeatures | None = None
    constraints: Constraints = Constraints()  # noqa: RUF009 (a tuple)
    first_round: int = 0  # the rounds of an earlier fit, whose margins the offsets hold
    deadline: float = math.inf  # on the clock of time.monotonic
    safe_steps: bool = True
    progress: bool | None = None

    @property
    def is_learned(self) -> bool:
        return isinstance(self.screening, LearnedScreening)

    @property
    def rules(self) -> list[Rule]:
        return [] if self.conjunctions is None else self.conjunctions.rules_

    @property
    def scored(self) -> list[Dataset]:
        """The rows behind each column of `eval_losses_`."""
        return [*self.evaluations, *([] if self.validation is None else [self.validation])]

    @property
    def patience(self) -> int | None:
        stops_on_validation = self.validation is not None and not self.is_learned
        return self.early_stopping_rounds or (VALIDATION_PATIENCE if stops_on_validation else None)

    @property
    def max_rounds(self) -> int:
        return self.n_estimators or (MOST_ROUNDS if self.is_learned or self.patience else FIXED_ROUNDS)

    def run(self) -> tuple[Fitted, Fit]:
        fit = self._grow()
        return self.record(fit), fit

    def record(self, fit: Fit) -> Fitted:
        table = self.train.table
        rules = self.rules
        thresholds = [*_describing.numeric_thresholds(fit.forest, table.n_columns), *rule_thresholds(rules)]
        traits = Traits.observe(table, thresholds)
        return Fitted(
            table.schema,
            traits,
            fit.forest.with_missing_as_zero() if traits.sparse and not traits.stored_missing else fit.forest,
            link_of(self.loss),
            self.classes,
            self.conjunctions,
            fit.history,
            fit.accept_rates,
            fit.losses,
            fit.pilot,
            level_scores=tuple(fit.level_scores),
        )

    def _grow(self) -> Fit:
        train, units, scored, given, size, level_scores, fold_table = self._prepare()
        if isinstance(self.screening, LearnedScreening):
            return (
                LearnedFit(
                    engine=self.engine,
                    train=train,
                    units=units,
                    loss=self.loss,
                    classes=self.stratify,
                    menu=default_menu(given, size),
                    max_rounds=self.max_rounds,
                    validation=None if self.validation is None else scored[-1],
                    fold_table=fold_table,
                    pilots_can_serve=self.validation is not None or not self.rules,
                    deadline=self.deadline,
                    progress=self.progress,
                )
                .run(scored, self.patience)
                ._replace(level_scores=level_scores)
            )
        return boost(
            self.engine,
            train,
            self.loss,
            default_settings(given, size, stops_itself=self.patience is not None),
            self.max_rounds,
            self.screening,
            evaluations=scored,
            early_stopping_rounds=self.patience,
            safe_steps=self.safe_steps,
            first_round=self.first_round,
            deadline=self.deadline,
            progress=self.progress,
        )._replace(level_scores=level_scores)

    def _prepare(self) -> _Prepared:
        check_width(self.train.table)
        self.engine.prepare(self.train.table, self.loss)
        # To a ranking loss, a copy is one more row to put in order, and not a heavier one.
        merge = self.is_learned and not isinstance(self.loss, LambdaRank)
        train, units = counted_rows(self.train, self.units, merge=merge)
        mean_weight = 1 if train.weights is None else float(train.weights.mean())
        n_classes = 0 if self.classes is None else len(self.classes)
        size = Size(
            len(train.y), train.table.n_columns, n_classes, mean_weight * self.loss.hessian_unit(train.y)
        )
        rules = self.rules
        constraints = self.constraints.with_rules(rules, train.table.n_columns)
        given = {**self.given, **constraints._asdict()}
        settings = default_settings(given, size, stops_itself=True)
        # CatBoost's trees cannot hold a set of levels, and oblivious trees are the ones that export to it.
        columns = columns_to_score(
            train.table, settings, only_if_needed=settings.oblivious or not self.is_learned
        )
        plain = train
        train, *scored = map(self._with_rules, (train, *self.scored))

        def fold_rules(fold: Fold) -> Table:
            if self.conjunctions is None or not rules:
                return train.table
            return self._with_rules(
                plain, rules_of_fold(self.conjunctions, plain, fold, self.constraints)
            ).table

        if not columns:
            return _Prepared(train, units, scored, given, size, fold_table=fold_rules if rules else None)
        scorer = LevelScorer(self.engine, train, units, self.loss, settings, columns)
        table, scores = scorer.fit(train.table)
        return _Prepared(
            train._replace(table=table),
            units,
            [data._replace(table=with_level_scores(data.table, scores)) for data in scored],
            given
            | {"interactions": groups_with_scores(settings.interactions, scores, train.table.n_columns)},
            size,
            scores,
            lambda fold: scorer.fit(fold_rules(fold), fold.train)[0],
        )

    def _with_rules(self, data: Dataset, rules: Sequence[Rule | None] | None = None) -> Dataset:
        """None, or a rule that would break a constraint, gets a column that no tree splits on."""
        if self.conjunctions is None:
            return data
        columns = [
            rule_column(rule.conditions, data.table).view(np.uint8)
            if rule is not None and self.constraints.allow(rule)
            else np.zeros(data.table.n_rows, np.uint8)
            for rule in rules or self.rules
        ]
        return data._replace(table=data.table.with_columns(self.conjunctions._rule_names(), columns))
