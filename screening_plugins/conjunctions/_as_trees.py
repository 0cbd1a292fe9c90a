"""Conjunctions in the host-neutral form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from screening_plugins.conjunctions import _rule
from screening_plugins.conjunctions._rule import Rule
from screening_plugins.data import Schema
from screening_plugins.trees._ensemble import Condition, Nodes
from screening_plugins.trees._tree import LEAF


def conditions_of(term: Sequence[_rule.Condition], schema: Schema) -> tuple[Condition, ...]:
    return tuple(test for condition in term for test in _translate(condition, schema))


def rule_trees(rules: Sequence[Rule], schema: Schema) -> Nodes:
    """One round a rule, and in it one small tree an output. Covers are shares of the training weight."""
    nodes, offsets = [], [0]  # each node's test, value, cover and gain
    for index, rule in enumerate(rules):
        for value in np.atleast_1d(rule.coefficient).tolist():
            share = rule.support
            split = index, value * share, 1.0, value**2 * share * (1 - share)
            leaves = (LEAF, 0.0, 1.0 - share, 0.0), (LEAF, value, share, 0.0)
            nodes += [split, *leaves] if value else [(LEAF, 0.0, 1.0, 0.0)]
            offsets.append(len(nodes))
    test, *figures = np.reshape(nodes, (-1, 4)).T
    tests = [conditions_of(rule.conditions, schema) for rule in rules]
    return Nodes(tests, np.array(offsets), test.astype(np.intp), *figures)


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
