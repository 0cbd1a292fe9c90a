"""Conjunctions in the host-neutral form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from screening_plugins.conjunctions import _rule
from screening_plugins.conjunctions._rule import Rule
from screening_plugins.data import Schema
from screening_plugins.trees._ensemble import Condition, Node


def conditions_of(term: Sequence[_rule.Condition], schema: Schema) -> tuple[Condition, ...]:
    return tuple(test for condition in term for test in _translate(condition, schema))


def rule_trees(rules: Sequence[Rule], schema: Schema) -> list[Node]:
    """One round a rule, and in it one small tree an output. Covers are shares of the training weight."""
    trees = []
    for rule in rules:
        conditions = conditions_of(rule.conditions, schema)
        for coefficient in np.atleast_1d(rule.coefficient).tolist():
            leaves = Node(0.0, 1.0 - rule.support), Node(coefficient, rule.support)
            gain = coefficient**2 * rule.support * (1 - rule.support)
            split = Node(coefficient * rule.support, 1.0, conditions, leaves, gain)
            trees.append(split if coefficient else Node(0.0, 1.0))
    return trees


def rule_thresholds(rules: Sequence[Rule]) -> list[tuple[int, Any]]:
    return [(c.column, [c.value]) for rule in rules for c in rule.conditions if c.operator in ("<=", ">")]


def _translate(condition: _rule.Condition, schema: Schema) -> list[Condition]:
    column, operator, value = condition.column, condition.operator, condition.value
    wants_missing = operator == _rule.MISSING
    if schema.is_categorical(column):
        categories = schema.categories[column]
        codes = range(len(categories)) if value is None else map(categories.index, condition._levels)
        return [Condition(column, wants_missing or condition._excludes, codes=tuple(codes))]
    if value is None:
        return [Condition(column, wants_missing, above=wants_missing)]
    if operator == "==":
        below = math.nextafter(value, -math.inf)
        return [Condition(column, False, below), Condition(column, False, float(value), above=False)]
    return [Condition(column, False, value, above=operator == ">")]
