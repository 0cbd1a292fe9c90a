"""Everything that a fit leaves behind, and its saved form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from screening_plugins._files import checked_array, packed
from screening_plugins.boosting._boosting import Fit
from screening_plugins.boosting._intervals import Intervals
from screening_plugins.boosting._warm_start import Origin
from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._as_trees import rule_thresholds
from screening_plugins.conjunctions._columns import RuleColumn
from screening_plugins.conjunctions._rule import Rule
from screening_plugins.data import Schema, Table, classes_from_json, classes_to_json
from screening_plugins.features._category_encoding import CategoryEncoding
from screening_plugins.features._expression import Expression
from screening_plugins.features._protocol import Column, with_columns
from screening_plugins.losses import Loss, loss_from_dict, loss_to_dict
from screening_plugins.selection._report import PilotReport, RoundRecord
from screening_plugins.trees._forest import Forest
from screening_plugins.trees._saved import forest_from_json, forest_to_json
from screening_plugins.trees._traits import Traits

_COLUMN_KINDS: dict[str, type[Column]] = {
    kind.kind: kind for kind in (RuleColumn, CategoryEncoding, Expression)
}
_RECORD_TYPES = RoundRecord.__annotations__


@dataclass(frozen=True)
class Fitted:
    """The forest's features are the schema's columns, then the learned ones and the copies."""

    schema: Schema
    traits: Traits
    forest: Forest
    link: Loss
    classes: np.ndarray | None
    conjunctions: ConjunctionFeatures | None
    history: list[RoundRecord]
    accept_rates: np.ndarray
    eval_losses: np.ndarray
    pilot: PilotReport
    columns: tuple[Column, ...] = field(default=(), kw_only=True)
    # Columns that a warm start gave a second set of bins, as the earlier trees had used up the first.
    copies: tuple[int, ...] = field(default=(), kw_only=True)
    intervals: tuple[Intervals, ...] = field(default=(), kw_only=True)  # one for each target, or none
    origin: Origin | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls,
        fit: Fit,
        table: Table,
        link: Loss,
        classes: np.ndarray | None,
        conjunctions: ConjunctionFeatures | None = None,
    ) -> Fitted:
        """`table` holds the training rows."""
        forest, bins = fit.forest, fit.forest.bins
        # A fitted forest keeps only the edges that it uses, and each numeric feature's last, infinite one.
        used = np.flatnonzero((~bins.categorical & (bins.sizes > 2))[: table.n_columns]).tolist()
        thresholds = [(column, bins.edges_of(column)[:-1]) for column in used]
        traits = Traits.observe(
            table, [*thresholds, *rule_thresholds(conjunctions.rules_ if conjunctions else [])]
        )
        # A ratio is missing where it divides by an absent entry.
        has_gaps = traits.stored_missing or any(isinstance(column, Expression) for column in fit.columns)
        if traits.sparse and not has_gaps:
            forest = forest.with_missing_as_zero()
        records = fit.history, fit.accept_rates, fit.losses, fit.pilot
        return cls(
            table.schema, traits, forest, link, classes, conjunctions, *records, columns=tuple(fit.columns)
        )

    @property
    def rules(self) -> list[Rule]:
        return [] if self.conjunctions is None else self.conjunctions.rules_

    @property
    def originals(self) -> np.ndarray:
        """For each feature, itself; or for a copy, its column."""
        return np.array([*range(len(self.forest.bins) - len(self.copies)), *self.copies], np.intp)

    def features(self, table: Table) -> Table:
        """What the forest splits on, for rows that were read by the schema."""
        if not (self.columns or self.copies):
            return table
        features = with_columns(table, self.columns)
        names = [self.schema.names[column] for column in self.copies]
        return features.with_columns(names, [table.column(column) for column in self.copies])

    def to_json(self) -> dict[str, Any]:
        records: Sequence[Mapping[str, object]] = self.history
        content = {
            "traits": self.traits.to_json(),
            "forest": forest_to_json(self.forest),
            "link": loss_to_dict(self.link),
            "classes": None if self.classes is None else classes_to_json(self.classes),
            "columns": [{"kind": column.kind, **column.to_json()} for column in self.columns],
            "copies": list(self.copies),
            "intervals": [one.to_json() for one in self.intervals],
            "origin": None if self.origin is None else self.origin.to_json(),
            "history": {name: np.array([record[name] for record in records]) for name in _RECORD_TYPES},
            "accept_rates": self.accept_rates,
            "eval_losses": self.eval_losses,
            "pilot": self.pilot.to_json(),
        }
        conjunctions = None if self.conjunctions is None else self.conjunctions._to_json()
        return packed(content) | {"schema": self.schema.to_json(), "conjunctions": conjunctions}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Fitted:
        schema, forest = Schema.from_json(content["schema"]), forest_from_json(content["forest"])
        accept_rates = checked_array(content["accept_rates"], "accept_rates", np.float64, low=0, high=1)
        n_rounds = len(accept_rates)
        copies = checked_array(
            content.get("copies", []), "copies", np.int64, low=0, high=schema.n_columns - 1
        )
        saved_rules = content["conjunctions"]
        conjunctions = None if saved_rules is None else ConjunctionFeatures._from_json(saved_rules)
        fitted = cls(
            schema,
            Traits.from_json(content["traits"], schema),
            forest,
            loss_from_dict(content["link"], forest.n_outputs),
            None if content["classes"] is None else classes_from_json(content["classes"]),
            conjunctions,
            _history_from_json(content["history"], n_rounds),
            accept_rates,
            checked_array(content["eval_losses"], "eval_losses", np.float64, (n_rounds, None), finite=False),
            PilotReport.from_json(content["pilot"]) if "pilot" in content else PilotReport(),
            columns=tuple(_columns_from_json(content, schema, conjunctions)),
            copies=tuple(copies.tolist()),
            intervals=tuple(Intervals.from_json(one, schema) for one in content.get("intervals", [])),
            origin=Origin.from_json(content["origin"], forest) if content.get("origin") else None,
        )
        fitted._check_columns()
        fitted._check_outputs()
        return fitted

    def _check_columns(self) -> None:
        bins, schema = self.forest.bins, self.schema
        if len(bins) != schema.n_columns + len(self.columns) + len(self.copies):
            raise ValueError("its trees and its schema differ in the number of columns")
        if self.conjunctions is not None and self.conjunctions._fitted.schema != schema:
            raise ValueError("its conjunctions were fitted on other columns")
        if np.any(bins.categorical != np.isin(self.originals, list(schema.categories))):
            raise ValueError("its trees and its schema differ in which columns are categorical")
        for feature, column in zip(
            np.flatnonzero(bins.categorical).tolist(), self.originals[bins.categorical], strict=True
        ):
            if not np.isin(bins.edges_of(feature), np.arange(len(schema.categories[column]))).all():
                raise ValueError(f"its trees use a category that column {column} lacks")

    def _check_outputs(self) -> None:
        n_classes = 0 if self.classes is None else len(self.classes)
        n_outputs = n_classes if n_classes > 2 else len(self.link.parts)
        if n_classes != self.link.n_classes or self.forest.n_outputs != n_outputs:
            raise ValueError("its loss, classes and outputs do not match")
        if self.link.is_log_loss and self.link.parameter != 1:
            raise ValueError("its logistic link is not the standard one")


def _columns_from_json(
    content: dict[str, Any], schema: Schema, conjunctions: ConjunctionFeatures | None
) -> list[Column]:
    if "columns" in content:
        return [_COLUMN_KINDS[one["kind"]].from_json(one, schema) for one in content["columns"]]
    # Formats 1 and 2.
    rules = [RuleColumn(tuple(rule.conditions)) for rule in (conjunctions.rules_ if conjunctions else [])]
    return [*rules, *(CategoryEncoding.from_json(one, schema) for one in content.get("level_scores", []))]


def _history_from_json(content: dict[str, Any], n_rounds: int) -> list[RoundRecord]:
    columns = [
        checked_array(content[name], name, kind, (n_rounds,), finite=False).tolist()
        for name, kind in _RECORD_TYPES.items()
    ]
    records: Any = [dict(zip(_RECORD_TYPES, row, strict=True)) for row in zip(*columns, strict=True)]
    return records
