"""Conjunctions in the host-neutral form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from screening_plugins.conjunctions._rule import Condition, Rule
from screening_plugins.data import Schema
from screening_plugins.data._edges import float32_boundary
from screening_plugins.trees._ensemble import HostCondition, Nodes
from screening_plugins.trees._tree import LEAF


def conditions_of(term: Sequence[Condition], schema: Schema) -> tuple[HostCondition, ...]:
    return tuple(test for condition in term for test in _translate(condition, schema))


def rule_trees(rules: Sequence[Rule], schema: Schema) -> Nodes:
    """One round a rule, and in it one small tree an output. Covers are shares of the training weight."""
    nodes, offsets = list[tuple[float, ...]](), [0]  # each node's test, value, cover and gain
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
    conditions = [condition for rule in rules for condition in rule.conditions]
    whole = (one for one in conditions if one.operator == "==" and type(one.value) is int)
    return [
        *((one.column, [one.value]) for one in conditions if one.operator in ("<=", ">")),
        *((one.column, _around(one.value)) for one in whole),  # a category's codes are never blurred
    ]


def _around(value: float) -> list[float]:
    """Thresholds on both sides of a whole number, which stay there when a host rounds them to float32."""
    return [float(float32_boundary(np.nextafter(np.float32(value), -np.inf))), float(value)]


def _translate(condition: Condition, schema: Schema) -> list[HostCondition]:
    column, operator, value = condition.column, condition.operator, condition.value
    if_missing = condition.holds_if_missing
    if schema.is_categorical(column):
        codes = schema.codes(column)
        named = {codes[level] for level in (codes if value is None else condition._levels)}
        if value is not None and if_missing != condition._excludes:
            named = set(codes.values()) - named
        return [HostCondition(column, if_missing, codes=tuple(sorted(named)))]
    if value is None:
        return [HostCondition(column, if_missing, above=if_missing)]
    if operator == "==":
        below, top = _around(value)
        return [HostCondition(column, if_missing, below), HostCondition(column, if_missing, top, False)]
    return [HostCondition(column, if_missing, value, above=operator == ">")]
