"""Derived columns, which conditions test as if they followed the table's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from screening_plugins.boosting._deriving import ExpressionLearner
from screening_plugins.conjunctions._fitting._blocks import LocalBlock
from screening_plugins.conjunctions._fitting._rows import Problem
from screening_plugins.data import Schema, Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.features._constraints import Constraints
from screening_plugins.features._expression import Expression
from screening_plugins.features._protocol import with_columns
from screening_plugins.losses import Loss

# A rule must be readable, and a search costs the cube of the columns.
_READABLE_KINDS, _MOST_COLUMNS = ("arithmetic", "calendar"), 6


def select_derived(
    features: Any, problem: Problem, data: Dataset, loss: Loss, monotone: tuple[int, ...], n_jobs: int | None
) -> tuple[Expression, ...]:
    """`features` is "auto" or a `DerivedFeatures`. The rows behind the held-out figures take no part."""
    if isinstance(problem.rows, LocalBlock) and (is_pilot := problem.rows.block.parts["pilot"]).any():
        data = data.take(np.flatnonzero(is_pilot))
    if isinstance(features, str):
        learner = ExpressionLearner(loss, _MOST_COLUMNS, _READABLE_KINDS, n_jobs=n_jobs)
    elif not hasattr(features, "_learner"):
        raise TypeError(f"features must be 'auto', DerivedFeatures(...) or None, not {features!r}.")
    else:
        features._check_parameters()
        learner = features._learner(loss)
    return tuple(replace(learner, constraints=Constraints(monotone)).select(data).expressions)


def widened_schema(schema: Schema, derived: Sequence[Expression]) -> Schema:
    if not derived:
        return schema
    labels = (*(schema.labels or schema.names), *(expression.name(schema) for expression in derived))
    return replace(schema, n_columns=len(labels), labels=labels)


def widened(table: Table, derived: Sequence[Expression]) -> Table:
    schema = widened_schema(table.schema, derived)
    return replace(with_columns(table, derived), schema=schema) if derived else table


def with_derived(problem: Problem, derived: Sequence[Expression]) -> Problem:
    rows = problem.rows.map(lambda one: replace(one, table=widened(one.table, derived)))
    return problem._replace(rows=rows, schema=widened_schema(problem.schema, derived))
