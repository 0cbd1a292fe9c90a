"""All that a fit of rules keeps, and its saved form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from screening_plugins.common._files import checked_array, checked_value
from screening_plugins.conjunctions._certificate import Certificate
from screening_plugins.conjunctions._fitting._risk import Pass
from screening_plugins.conjunctions._fitting._sums import Model
from screening_plugins.conjunctions._rule import Condition, Rule
from screening_plugins.losses._tilted import log_odds_factor
from screening_plugins.tables import Schema, classes_from_json, classes_to_json


@dataclass(frozen=True, eq=False)
class Fitted:
    """`supports` has one entry for each of the model's terms. Terms and certificates index `gates`."""

    schema: Schema
    classes: np.ndarray | None
    gates: list[Condition]
    sparse: bool
    temperature: float | None
    model: Model
    passes: list[Pass]
    supports: np.ndarray

    @property
    def coefficients(self) -> np.ndarray:
        """The model's coefficients, as log-odds if there are classes."""
        return self.model.coefficients * (1 if self.classes is None else log_odds_factor(self.temperature))

    def rules(self) -> list[Rule]:
        # The last search may have proved a winner that an earlier pass took as a runner-up.
        winners = {
            found.conjunction
            for seen, found in self.passes
            if found.optimal and found.conjunction not in seen.terms
        }
        columns = zip(self.model.terms, self.coefficients.T.tolist(), self.supports.tolist(), strict=True)
        return [
            Rule(
                tuple(self.gates[gate] for gate in term),
                coefficients[0] if len(coefficients) == 1 else tuple(coefficients),
                support,
                term in winners,
            )
            for term, coefficients, support in columns
            if term
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": self.schema.to_json(),
            "classes": None if self.classes is None else classes_to_json(self.classes),
            "gates": [gate._to_json() for gate in self.gates],
            "sparse": self.sparse,
            "temperature": self.temperature,
            "model": vars(self.model),
            "passes": [
                {"model": vars(model), "certificate": found._to_json()} for model, found in self.passes
            ],
            "supports": self.supports,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Fitted:
        schema = Schema.from_json(content["schema"])
        classes = None if content["classes"] is None else classes_from_json(content["classes"])
        gates = [
            Condition._from_json(gate, schema) for gate in checked_value(content["gates"], "gates", list)
        ]
        temperature = checked_value(content["temperature"], "temperature", float, type(None))
        if temperature is not None and not 1e-300 < temperature < np.inf:
            raise ValueError("the temperature must be positive")
        model = _model_from_json(content["model"], len(gates), None)
        passes = [
            Pass(
                _model_from_json(entry["model"], len(gates), len(model.coefficients)),
                Certificate._from_json(entry["certificate"]),
            )
            for entry in checked_value(content["passes"], "passes", list)
        ]
        supports = checked_array(content["supports"], "supports", float, (len(model.terms),), low=0, high=1)
        sparse = checked_value(content["sparse"], "sparse", bool)
        return cls(schema, classes, gates, sparse, temperature, model, passes, supports)


def _model_from_json(content: dict[str, Any], n_gates: int, n_outputs: int | None) -> Model:
    terms = tuple(
        tuple(checked_array(term, "a rule's gates", int, low=0, high=n_gates - 1).tolist())
        for term in checked_value(content["terms"], "terms", list)
    )
    if not terms or terms[0] or len(set(terms)) < len(terms):
        raise ValueError("the terms must be distinct and start with the constant")
    coefficients = checked_array(content["coefficients"], "coefficients", float, (n_outputs, len(terms)))
    if not len(coefficients):
        raise ValueError("there must be coefficients for at least one output")
    return Model(terms, coefficients)
