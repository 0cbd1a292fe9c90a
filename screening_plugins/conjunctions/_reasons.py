"""What counts against each row under a rule model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from screening_plugins.conjunctions._rule import (
    MISSING,
    Condition,
    Rule,
    as_term,
    make_condition,
    rule_column,
)
from screening_plugins.data import Table
from screening_plugins.features._expression import Expression


@dataclass(frozen=True)
class Reason:
    """What one column's value costs a row. `str(reason)` is its text.

    Attributes
    ----------
    column : str
        Its name, or the formula of a derived column.
    sources : tuple of str
        The columns of X that it reads.
    text : str
        What is true of the row, such as "late > 0".
    effect : float
        Positive, in the unit of the coefficients. A row's effects add up to how much worse it does than one
        that meets every protective rule and no adverse one.
    """

    column: str
    sources: tuple[str, ...]
    text: str
    effect: float

    def __str__(self) -> str:
        return self.text


def list_reasons(
    rules: Sequence[Rule], sign: int, table: Table, derived: Sequence[Expression]
) -> list[list[Reason]]:
    """`sign` is that of an adverse coefficient. The table ends with the `derived` columns."""
    harms, n_own = [sign * np.sum(rule.coefficient).item() for rule in rules], table.n_columns - len(derived)
    conditions = list(dict.fromkeys(condition for rule in rules for condition in rule.conditions))
    gaps = {one.column: replace(one, operator=MISSING, value=None, _majority=None) for one in conditions}
    sources = {column: (gap.name,) for column, gap in gaps.items()} | {
        column: tuple(make_condition(table.schema, source, MISSING).name for source in expression.sources)
        for column, expression in enumerate(derived, n_own)
    }
    tests = [*conditions, *gaps.values()]
    answers = np.array([rule_column([test], table) for test in tests], bool).reshape(len(tests), table.n_rows)
    patterns, pattern_of = np.unique(answers.T, axis=0, return_inverse=True)

    def text(facts: list[Condition]) -> str:
        may_be_unseen = facts[0].operator == MISSING and table.schema.is_categorical(facts[0].column)
        return _tightest(facts) + " or unknown" * may_be_unseen

    def reasons_of(holds: dict[Condition, bool]) -> list[Reason]:
        effects, facts = defaultdict[int, float](float), defaultdict(list)
        for rule, harm in zip(rules, harms, strict=True):
            failed = [one for one in rule.conditions if not holds[one]]
            # An adverse rule counts through all of its conditions, and a protective one through the failed.
            blamed = rule.conditions if harm > 0 and not failed else failed if harm < 0 else ()
            for one in blamed:
                effects[one.column] += abs(harm) / len(blamed)
                fact = one if holds[one] else one._opposite()
                facts[one.column].append(gaps[one.column] if holds[gaps[one.column]] else fact)
        worst_first = sorted(effects, key=effects.__getitem__, reverse=True)
        return [Reason(gaps[key].name, sources[key], text(facts[key]), effects[key]) for key in worst_first]

    found = [reasons_of(dict(zip(tests, pattern, strict=True))) for pattern in patterns.tolist()]
    return [list(found[index]) for index in pattern_of.ravel()]


def _tightest(facts: list[Condition]) -> str:
    """The statements on one column, less those that others imply."""
    above, below, equal = (
        [one for one in as_term(facts) if one.operator == sign] for sign in (">", "<=", "==")
    )
    others = [one for one in as_term(facts) if one.operator not in (">", "<=")]
    return " and ".join(map(str, equal or [*above[-1:], *below[:1], *others]))
