"""Rules as columns that the trainer's trees may split on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from screening_plugins.conjunctions._as_trees import conditions_of
from screening_plugins.conjunctions._features import AMOUNT_LOSSES, ConjunctionFeatures
from screening_plugins.conjunctions._fitting._rows import Given
from screening_plugins.conjunctions._rule import Condition, Term, rule_column
from screening_plugins.data import Schema, Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.features._protocol import Learned
from screening_plugins.losses import Loss
from screening_plugins.selection._racing import part_of_time
from screening_plugins.trees._ensemble import HostCondition


@dataclass(frozen=True)
class RuleColumn:
    """1 where all of the conditions hold."""

    kind: ClassVar[str] = "rule"
    is_encoded: ClassVar[bool] = False

    term: Term

    @property
    def sources(self) -> list[int]:
        return [condition.column for condition in self.term]

    @property
    def trends(self) -> Iterator[tuple[int, int]]:
        return ((one.column, trend) for one in self.term for trend in one._trends)

    def name(self, schema: Schema) -> str:
        return " and ".join(map(str, self.term))

    def values(self, table: Table) -> np.ndarray:
        return rule_column(self.term, table).view(np.uint8)

    def conditions(self, schema: Schema, goes_right: Callable[..., Any]) -> tuple[HostCondition, ...]:
        return conditions_of(self.term, schema)

    def recoded(self, old: Schema, new: Schema) -> RuleColumn:
        return self

    def to_json(self) -> dict[str, Any]:
        return {"conditions": [condition._to_json() for condition in self.term]}

    @classmethod
    def from_json(cls, content: dict[str, Any], schema: Schema) -> RuleColumn:
        if not content["conditions"]:
            raise ValueError("a rule has no condition")
        return cls(tuple(Condition._from_json(one, schema) for one in content["conditions"]))


@dataclass(frozen=True)
class RuleLearner:
    """The rules of `fitted` suit a fold's held-out rows too well, so a fold selects as many of its own."""

    is_stable: ClassVar[bool] = False

    fitted: ConjunctionFeatures
    deadline: float  # of the whole fit

    def learn(self, data: Dataset) -> list[Learned]:
        selector = self.fitted
        if data.rows is not None:
            selector = copy(selector).set_params(
                validate_with=False, max_rules=len(selector.rules_), objective=selector._settled_objective()
            )
            fit_rules(selector, data.own_table(), data, part_of_time(self.deadline, 1 / 10))
        columns = [RuleColumn(tuple(rule.conditions)) for rule in selector.rules_]
        return [Learned(column, column.values(data.table)) for column in columns]


def rule_objective(loss: Loss) -> Any:
    """The search's nearest to it. A loss with no curvature, such as a quantile's, gives no Newton score."""
    if loss.built_in.is_log_loss:
        return "log_loss"
    return getattr(loss, "function", loss.name if loss.name in AMOUNT_LOSSES else "squared_error")


def fit_rules(features: ConjunctionFeatures, X: Any, data: Dataset, deadline: float = math.inf) -> None:
    """`features.fit`, with all that it takes beside X from `data`."""
    features._validate_params()
    y, margins = data.y, None if data.offsets is None else data.offsets.T
    if features.objective == "log_loss":
        y = y.astype(np.intp)
    elif margins is not None and features.objective in AMOUNT_LOSSES:
        margins = margins.mean(axis=1)  # of several quantiles
    given = Given(X, y, data.weights, margins, data.units.groups, data.units.periods)
    features._fit(features._read(given), deadline)
