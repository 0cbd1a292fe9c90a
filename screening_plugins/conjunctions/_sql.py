"""Conditions and rule models as SQL expressions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from screening_plugins.conjunctions._rule import MISSING, Condition, Rule
from screening_plugins.features._sql import SqlWriter

_MAX_EXPONENT = 300  # some databases raise an error where exp would overflow or underflow


def model_sql(
    rules: Sequence[Rule], intercepts: np.ndarray, classes: np.ndarray | None, method: str, sql: SqlWriter
) -> str | list[str]:
    tests = [term_sql(rule.conditions, sql) for rule in rules]

    def margin(coefficients: np.ndarray) -> str:
        constant, *values = map(sql.literal, coefficients.tolist())
        cases = (f"\n  + CASE WHEN {a} THEN {b} ELSE 0 END" for a, b in zip(tests, values, strict=True))
        return f"({sql.double(constant)}{''.join(cases)})"

    def power(coefficients: np.ndarray) -> str:
        exponent = margin(coefficients)
        if np.abs(coefficients).sum() > _MAX_EXPONENT:
            for _ in range(2):
                exponent = "-" + sql.greatest([exponent, f"-{_MAX_EXPONENT}"])
        return f"EXP({exponent})" if coefficients.any() else "1"

    outputs = np.vstack([intercepts, *(rule.coefficient for rule in rules)]).T
    if classes is None or method == "decision_function":
        return margin(outputs[0]) if len(outputs) == 1 else list(map(margin, outputs))
    if method == "predict_proba":
        outputs = np.vstack([0 * outputs, outputs]) if len(outputs) == 1 else outputs
        if np.abs(outputs).sum(axis=1).max() <= _MAX_EXPONENT:  # a database may then compute each power once
            powers = list(map(power, outputs))
            return [f"({own} / ({' + '.join(powers)}))" for own in powers]
        return [f"(1e0 / ({' + '.join(map(power, outputs - own))}))" for own in outputs]
    labels, margins = list(map(sql.literal, classes.tolist())), list(map(margin, outputs))
    if len(labels) == 2:
        return f"CASE WHEN {margins[0]} > 0 THEN {labels[1]} ELSE {labels[0]} END"
    branches = (f"\nWHEN {own} THEN {label}" for own, label in zip(margins, labels, strict=True))
    return f"CASE {sql.greatest(margins)}{''.join(branches)} END"


def term_sql(conditions: Sequence[Condition], sql: SqlWriter) -> str:
    """True where all the conditions hold, and false or null elsewhere."""
    return " AND ".join(_test(condition, sql) for condition in conditions)


def _test(condition: Condition, sql: SqlWriter) -> str:
    column, operator, value = condition.column, condition.operator, condition.value
    if sql.schema.is_categorical(column):
        # An unseen category counts as missing, so the test names those that get the other answer.
        levels = categories = sql.schema.categories[column]
        if value is not None:
            names_own = condition.holds_if_missing == condition._excludes
            levels = tuple(level for level in categories if (level in condition._levels) == names_own)
        test = sql.is_in(column, levels)
        return f"({test}) IS NOT TRUE" if condition.holds_if_missing else test
    number = sql.number(column, may_be_boolean=value is None or condition._style == "flag")
    if value is None:
        return f"{number} IS {'' if operator == MISSING else 'NOT '}NULL"
    test = f"{number} {operator.replace('==', '=')} {sql.literal(float(value))}"
    return f"({test}) IS NOT FALSE" if condition.holds_if_missing else test
