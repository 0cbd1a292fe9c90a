"""Everything that a fit leaves behind, and its saved form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from screening_plugins.common._files import checked_array, checked_value
from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._rule import Rule
from screening_plugins.estimators._conjunctions import with_rule_columns
from screening_plugins.losses import LOSSES, Loss
from screening_plugins.screening._history import PilotReport, RoundRecord
from screening_plugins.tables import Schema, Table, classes_from_json, classes_to_json
from screening_plugins.tables._bins import Bins
from screening_plugins.trees._forest import NODE_DTYPES, SET_BYTES, Forest, Trees
from screening_plugins.trees._level_scores import LevelScores, with_level_scores
from screening_plugins.trees._traits import Traits

_RECORD_TYPES = RoundRecord.__annotations__


@dataclass(frozen=True)
class Fitted:
    """The forest's features are the schema's columns, then one for each rule, then the level scores."""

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
    level_scores: tuple[LevelScores, ...] = field(default=(), kw_only=True)

    @property
    def rules(self) -> list[Rule]:
        return [] if self.conjunctions is None else self.conjunctions.rules_

    def features(self, table: Table) -> Table:
        """What the forest splits on, for rows that were read by the schema."""
        return with_level_scores(with_rule_columns(table, self.conjunctions), self.level_scores)

    def to_json(self) -> dict[str, Any]:
        records: Sequence[Mapping[str, object]] = self.history
        return {
            "schema": self.schema.to_json(),
            "traits": self.traits.to_json(),
            "forest": _forest_to_json(self.forest),
            "link": {"name": self.link.name, "parameter": self.link.parameter},
            "classes": None if self.classes is None else classes_to_json(self.classes),
            "conjunctions": None if self.conjunctions is None else self.conjunctions._to_json(),
            "level_scores": [scores.to_json() for scores in self.level_scores],
            "history": {name: [record[name] for record in records] for name in _RECORD_TYPES},
            "accept_rates": self.accept_rates,
            "eval_losses": self.eval_losses,
            "pilot": self.pilot.to_json(),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Fitted:
        schema, forest = Schema.from_json(content["schema"]), _forest_from_json(content["forest"])
        accept_rates = checked_array(content["accept_rates"], "accept_rates", np.float64, low=0, high=1)
        n_rounds = len(accept_rates)
        parameter = checked_value(content["link"]["parameter"], "the loss's parameter", float)
        fitted = cls(
            schema,
            Traits.from_json(content["traits"], schema),
            forest,
            LOSSES[content["link"]["name"]](n_outputs=forest.n_outputs, parameter=parameter),
            None if content["classes"] is None else classes_from_json(content["classes"]),
            None
            if content["conjunctions"] is None
            else ConjunctionFeatures._from_json(content["conjunctions"]),
            _history_from_json(content["history"], n_rounds),
            accept_rates,
            checked_array(content["eval_losses"], "eval_losses", np.float64, (n_rounds, None), finite=False),
            PilotReport.from_json(content["pilot"]) if "pilot" in content else PilotReport(),
            level_scores=tuple(LevelScores.from_json(one, schema) for one in content.get("level_scores", [])),
        )
        fitted._check_columns()
        fitted._check_outputs()
        return fitted

    def _check_columns(self) -> None:
        bins, schema = self.forest.bins, self.schema
        if len(bins) != schema.n_columns + len(self.rules) + len(self.level_scores):
            raise ValueError("its trees and its schema differ in the number of columns")
        if self.conjunctions is not None and self.conjunctions._fitted.schema != schema:
            raise ValueError("its conjunctions were fitted on other columns")
        if np.flatnonzero(bins.categorical).tolist() != sorted(schema.categories):
            raise ValueError("its trees and its schema differ in which columns are categorical")
        for column, categories in schema.categories.items():
            if not np.isin(bins.edges_of(column), np.arange(len(categories))).all():
                raise ValueError(f"its trees use a category that column {column} lacks")

    def _check_outputs(self) -> None:
        n_classes = 0 if self.classes is None else len(self.classes)
        needed = {"logistic": 2, "softmax": max(n_classes, 3)}.get(self.link.name, 0)
        if n_classes != needed or self.forest.n_outputs != (n_classes if n_classes > 2 else 1):
            raise ValueError("its loss, classes and outputs do not match")
        if self.link.name == "logistic" and self.link.parameter != 1:
            raise ValueError("its logistic link is not the standard one")


def _history_from_json(content: dict[str, Any], n_rounds: int) -> list[RoundRecord]:
    columns = [
        checked_array(content[name], name, kind, (n_rounds,), finite=False).tolist()
        for name, kind in _RECORD_TYPES.items()
    ]
    records: Any = [dict(zip(_RECORD_TYPES, row, strict=True)) for row in zip(*columns, strict=True)]
    return records


def _forest_to_json(forest: Forest) -> dict[str, Any]:
    return {
        "base_margin": forest.base_margin,
        "oblivious": forest.oblivious,
        "edges": forest.bins.edges,
        "edge_offsets": forest.bins.offsets,
        "categorical": forest.bins.categorical,
        "tree_offsets": forest.trees.offsets,
        "category_sets": forest.trees.category_sets,
        "nodes": {name: getattr(forest.trees, name) for name in NODE_DTYPES},
    }


def _forest_from_json(content: dict[str, Any]) -> Forest:
    """`Forest` checks every index as it is made."""
    bins = Bins(
        checked_array(content["edges"], "edges", np.float64, finite=False),
        checked_array(content["edge_offsets"], "edge_offsets", np.int64, low=0),
        checked_array(content["categorical"], "categorical", bool),
    )
    nodes = {name: checked_array(content["nodes"][name], name, dtype) for name, dtype in NODE_DTYPES.items()}
    trees = Trees(
        offsets=checked_array(content["tree_offsets"], "tree_offsets", np.int64, low=0),
        category_sets=checked_array(content["category_sets"], "category_sets", np.uint8, (None, SET_BYTES)),
        **nodes,
    )
    base_margin = checked_array(content["base_margin"], "base_margin", np.float64)
    return Forest(bins, base_margin, trees, checked_value(content["oblivious"], "oblivious", bool))
