"""Conjunctions in the host-neutral form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from screening_plugins.tables import Schema
from screening_plugins.trees._ensemble import Condition, Node

if TYPE_CHECKING:
    from screening_plugins.conjunctions._rule import Rule


def conditions_of(rule: Rule, schema: Schema) -> tuple[Condition, ...]:
    return tuple(_translate(c.column, c.operator, c.value, schema) for c in rule.conditions)


def rule_trees(rules: Sequence[Rule], schema: Schema) -> list[Node]:
    """One round a rule, and in it one small tree an output. Covers are shares of the training weight."""
    trees = []
    for rule in rules:
        conditions = conditions_of(rule, schema)
        for coefficient in np.atleast_1d(rule.coefficient).tolist():
            leaves = Node(0.0, 1.0 - rule.support), Node(coefficient, rule.support)
            gain = coefficient**2 * rule.support * (1 - rule.support)
            split = Node(coefficient * rule.support, 1.0, conditions, leaves, gain)
            trees.append(split if coefficient else Node(0.0, 1.0))
    return trees


def rule_thresholds(rules: Sequence[Rule]) -> list[tuple[int, Any]]:
    return [(c.column, [c.value]) for rule in rules for c in rule.conditions if c.operator in ("<=", ">")]


def _translate(column: int, operator: str, value: Any, schema: Schema) -> Condition:
    if operator in ("<=", ">"):
        return Condition(column, False, value, above=operator == ">")
    if operator in ("==", "!="):
        return Condition(column, operator == "!=", codes=(schema.categories[column].index(value),))
    wants_missing = operator == "is missing"
    if schema.is_categorical(column):
        return Condition(column, wants_missing, codes=tuple(range(len(schema.categories[column]))))
    return Condition(column, wants_missing, above=wants_missing)
