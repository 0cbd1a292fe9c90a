"""All that a fit of rules keeps, and its saved form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from screening_plugins._files import checked_array, checked_value
from screening_plugins.conjunctions._certificate import Certificate
from screening_plugins.conjunctions._fitting._derived import widened_schema
from screening_plugins.conjunctions._fitting._figures import Figures
from screening_plugins.conjunctions._fitting._risk import Pass
from screening_plugins.conjunctions._fitting._sums import Model
from screening_plugins.conjunctions._rule import Condition, Rule, Term
from screening_plugins.conjunctions._stop import Stop
from screening_plugins.data import Schema, classes_from_json, classes_to_json
from screening_plugins.data._records import record_from_json, record_to_json
from screening_plugins.features._expression import Expression
from screening_plugins.losses._tilted import log_odds_factor


@dataclass(frozen=True, eq=False)
class FittedRules:
    """Certificates index `gates`. The arrays and figures have one entry for each of the model's terms.

    The first release saved no figures, and did not divide the weights by `weight_unit`.
    """

    schema: Schema
    classes: np.ndarray | None
    gates: list[Condition]
    sparse: bool
    temperature: float | None
    model: Model
    passes: list[Pass]
    supports: np.ndarray
    certified: np.ndarray
    weight_unit: float
    figures: Figures | None
    held_out: Figures | None
    stop: Stop | None
    # For the conditions on columns that had no gap, what most rows answered. A later gap answers the same.
    majorities: tuple[tuple[Condition, bool], ...] = ()
    log_link: bool = False
    has_exposures: bool = False
    derived: tuple[Expression, ...] = ()  # conditions number these columns after those of the schema

    @property
    def coefficients(self) -> np.ndarray:
        """The model's coefficients, as log-odds if there are classes."""
        return self.model.coefficients * (1 if self.classes is None else log_odds_factor(self.temperature))

    def shown(self, conditions: Sequence[Condition]) -> Term:
        """As they predict and print."""
        majorities, n_own = dict(self.majorities), self.schema.n_columns
        return tuple(
            replace(one, _majority=majorities.get(one), _is_derived=one.column >= n_own) for one in conditions
        )

    def rules(self) -> list[Rule]:
        terms = list(map(self.shown, self.model.terms))
        effects = [own[0] if len(own) == 1 else tuple(own) for own in self.coefficients.T.tolist()]
        return list(map(Rule, terms, effects, self.supports.tolist(), self.certified.tolist()))[1:]

    def to_json(self) -> dict[str, Any]:
        models = [self.model, *(search.model for search in self.passes)]
        used = (condition for model in models for term in model.terms for condition in term)
        listed = list(dict.fromkeys([*self.gates, *used]))
        positions = {condition: position for position, condition in enumerate(listed)}

        def model_to_json(model: Model) -> dict[str, Any]:
            terms = [[positions[condition] for condition in term] for term in model.terms]
            return {"terms": terms, "coefficients": model.coefficients}

        return {
            "schema": self.schema.to_json(),
            "classes": None if self.classes is None else classes_to_json(self.classes),
            "gates": [gate._to_json() for gate in self.gates],
            "conditions": [condition._to_json() for condition in listed[len(self.gates) :]],
            "sparse": self.sparse,
            "temperature": self.temperature,
            "model": model_to_json(self.model),
            "passes": [
                {"model": model_to_json(model), "certificate": found._to_json(), "rows": part}
                for model, found, part in self.passes
            ],
            "supports": self.supports,
            "certified": self.certified,
            "weight_unit": self.weight_unit,
            "figures": self.figures and self.figures._asdict(),
            "held_out": self.held_out and self.held_out._asdict(),
            "stop": record_to_json(self.stop),
            "log_link": self.log_link,
            "has_exposures": self.has_exposures,
            "majorities": list(map(dict(self.majorities).get, listed)),
            "derived": [expression.to_json() for expression in self.derived],
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> FittedRules:
        content = content if "certified" in content else _upgraded(content)
        schema = Schema.from_json(content["schema"])
        classes = None if content["classes"] is None else classes_from_json(content["classes"])
        derived = tuple(Expression.from_json(one, schema) for one in content.get("derived", ()))
        wide = widened_schema(schema, derived)
        gates, others = (
            [Condition._from_json(entry, wide) for entry in checked_value(content[name], name, list)]
            for name in ("gates", "conditions")
        )
        if any(
            gate.operator in ("in", "not in")
            or (gate.operator == "==" and not schema.is_categorical(gate.column))
            for gate in gates
        ):
            raise ValueError("a gate must be a threshold, one category, or a test for missing values")
        temperature = checked_value(content["temperature"], "temperature", float, type(None))
        weight_unit = checked_value(content["weight_unit"], "weight_unit", float)
        if not (temperature is None or 1e-300 < temperature < np.inf) or not 0 < weight_unit < np.inf:
            raise ValueError("the temperature and the unit of the weights must be positive")
        model = _model_from_json(content["model"], gates + others, None)
        passes = [
            Pass(
                _model_from_json(entry["model"], gates + others, len(model.coefficients)),
                Certificate._from_json(entry["certificate"]),
                {"all": "all", "pilot": "pilot"}[entry["rows"]],
            )
            for entry in checked_value(content["passes"], "passes", list)
        ]
        n_terms = len(model.terms)
        majorities = zip(gates + others, content.get("majorities", ()), strict=False)
        figures, held_out = (
            None if content[name] is None else Figures.from_json(content[name], n_terms)
            for name in ("figures", "held_out")
        )
        stop = record_from_json(Stop | None, content["stop"], "stop")
        for found in stop.certificates if stop else ():
            found._check_ranges()
        return cls(
            schema,
            classes,
            gates,
            checked_value(content["sparse"], "sparse", bool),
            temperature,
            model,
            passes,
            checked_array(content["supports"], "supports", float, (n_terms,), low=0, high=1),
            checked_array(content["certified"], "certified", bool, (n_terms,)),
            weight_unit,
            figures,
            held_out,
            stop,
            tuple(
                (one, checked_value(most, "majority", bool)) for one, most in majorities if most is not None
            ),
            checked_value(content.get("log_link", False), "log_link", bool),
            checked_value(content.get("has_exposures", False), "has_exposures", bool),
            derived,
        )


def _upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a file of version 1, in today's form."""
    passes = [entry | {"rows": "all"} for entry in content["passes"]]
    found = [(entry["certificate"], entry["model"]["terms"]) for entry in passes]
    winners = [one["conjunction"] for one, held in found if one["optimal"] and one["conjunction"] not in held]
    certified = [term in winners for term in content["model"]["terms"]]
    absent = dict.fromkeys(("figures", "held_out", "stop"))
    return content | absent | {"conditions": [], "passes": passes, "certified": certified, "weight_unit": 1.0}


def _model_from_json(content: dict[str, Any], conditions: list[Condition], n_outputs: int | None) -> Model:
    terms = tuple(
        tuple(
            conditions[index] for index in checked_array(term, "a term", int, low=0, high=len(conditions) - 1)
        )
        for term in checked_value(content["terms"], "terms", list)
    )
    if not terms or terms[0] or len(set(terms)) < len(terms):
        raise ValueError("the terms must be distinct and start with the constant")
    coefficients = checked_array(content["coefficients"], "coefficients", float, (n_outputs, len(terms)))
    if not len(coefficients):
        raise ValueError("there must be coefficients for at least one output")
    return Model(terms, coefficients)
