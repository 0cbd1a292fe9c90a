"""A rule model as a SQL expression."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from screening_plugins.conjunctions._rule import MISSING, Condition, Rule
from screening_plugins.data import Schema

_LEAST_EXPONENT = -700  # some databases raise an error where exp would underflow


def model_sql(
    rules: Sequence[Rule], intercepts: np.ndarray, schema: Schema, classes: np.ndarray | None, method: str
) -> str | list[str]:
    _check_names(rules, schema)
    tests = [" AND ".join(_test(condition, schema) for condition in rule.conditions) for rule in rules]
    coefficients = np.reshape([rule.coefficient for rule in rules], (len(rules), len(intercepts)))
    margins = [
        _margin(intercept, tests, own) for intercept, own in zip(intercepts, coefficients.T, strict=True)
    ]
    if classes is None or method == "decision_function":
        return margins[0] if len(margins) == 1 else margins
    margins = ["0", *margins] if len(margins) == 1 else margins
    largest = f"GREATEST({', '.join(margins)})"
    if method == "predict_proba":
        powers = [f"EXP(GREATEST({margin} - {largest}, {_LEAST_EXPONENT}))" for margin in margins]
        return [f"({power} / ({' + '.join(powers)}))" for power in powers]
    labels = list(map(_literal, classes.tolist()))
    if len(labels) == 2:
        return f"CASE WHEN {margins[1]} > 0 THEN {labels[1]} ELSE {labels[0]} END"
    branches = (f"\nWHEN {margin} THEN {label}" for margin, label in zip(margins, labels, strict=True))
    return f"CASE {largest}{''.join(branches)} END"


def _margin(intercept: float, tests: list[str], coefficients: np.ndarray) -> str:
    pairs = zip(tests, coefficients.tolist(), strict=True)
    cases = (f"\n  + CASE WHEN {test} THEN {_number(value)} ELSE 0 END" for test, value in pairs)
    return f"(CAST({_number(intercept)} AS FLOAT8){''.join(cases)})"


def _test(condition: Condition, schema: Schema) -> str:
    """True where the condition holds, and false or null elsewhere."""
    column, name = condition.column, _quoted(_label(schema, condition.column), '"')
    if schema.is_categorical(column):
        levels = schema.categories[column] if condition.value is None else condition._levels
        if any(isinstance(level, str) for level in schema.categories[column]):
            name, levels = f"CAST({name} AS VARCHAR)", tuple(map(str, levels))
        test = f"{name} IN ({', '.join(map(_literal, levels))})"
        # An unseen category counts as missing.
        return f"({test}) IS NOT TRUE" if condition._excludes or condition.operator == MISSING else test
    number = f"EXTRACT(EPOCH FROM {name})" if column in schema.times else name
    # In SQL, NaN is larger than every number.
    number = f"NULLIF(CAST({number} AS FLOAT8), 'NaN')"
    if condition.value is None:
        return f"{number} IS {'' if condition.operator == MISSING else 'NOT '}NULL"
    return f"{number} {condition.operator.replace('==', '=')} {_number(condition.value)}"


def _label(schema: Schema, column: int) -> str:
    return schema.names[column] if schema.labels is None else str(schema.labels[column])


def _check_names(rules: Sequence[Rule], schema: Schema) -> None:
    counts = Counter(str(label).lower() for label in schema.labels or ())
    for name in (_label(schema, condition.column) for rule in rules for condition in rule.conditions):
        if not name or counts[name.lower()] > 1:
            raise ValueError(
                f"SQL cannot name the column {name!r}, which is empty or differs from another only by case. "
                "Rename it and fit again."
            )


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return _quoted(value, "'")
    return _number(value) if isinstance(value, float) else str(value).upper()


def _number(value: float) -> str:
    """With an exponent, since a plain decimal would not be read as a double."""
    text = repr(float(value))
    if math.isinf(value):
        return f"CAST('{text}inity' AS FLOAT8)"
    return text if "e" in text else f"{text.removesuffix('.0')}e0"


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold {text!r}, which has a null character.")
    return mark + text.replace(mark, 2 * mark) + mark
