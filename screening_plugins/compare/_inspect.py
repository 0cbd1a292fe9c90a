"""Reads the size, history, pilot's curve and rules of any contender's fitted model."""

from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from screening_plugins.estimators._model import BoostedModel
from screening_plugins.trees._tree import LEAF


def _library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def count_rounds(model: Any) -> int | None:
    """The rounds that predictions use, which leaves out those that early stopping threw away."""
    match _library(model):
        case "sklearn" if isinstance(model, Pipeline):
            return count_rounds(model[-1])
        case "xgboost":
            return getattr(model, "best_iteration", model.get_booster().num_boosted_rounds() - 1) + 1
        case "lightgbm":
            return model.best_iteration_ or model.booster_.current_iteration()
        case "catboost":
            return model.tree_count_
        case "screening_plugins" if isinstance(model, BoostedModel):
            return model.n_rounds_
    return None


def count_leaves(model: Any) -> int | None:
    match _library(model):
        case "sklearn" if isinstance(model, Pipeline):
            return count_leaves(model[-1])
        case "xgboost":
            return sum(tree.count("leaf=") for tree in model.get_booster()[: count_rounds(model)].get_dump())
        case "lightgbm":
            lines = model.booster_.model_to_string().splitlines()
            return sum(int(line.partition("=")[2]) for line in lines if line.startswith("num_leaves="))
        case "catboost":
            return int(model.get_tree_leaf_counts().sum())
        case "screening_plugins" if isinstance(model, BoostedModel):
            return int(np.count_nonzero(model._fitted.forest.trees.left == LEAF))
    return len(model.rules_) + 1 if hasattr(model, "rules_") else None


def _screener(model: Any) -> Any:
    """What holds a model's record of its screening, if it has one."""
    if _library(model) in ("xgboost", "lightgbm"):
        with suppress(ValueError):  # It was trained without the callback.
            return import_module(f"screening_plugins.{_library(model)}").ScreeningCallback.from_model(model)
    return model


def read_history(model: Any) -> list[Any]:
    """A screened model's record of its rounds; for any other model, nothing."""
    return getattr(_screener(model), "history_", [])


def read_pilot_curve(model: Any) -> list[float]:
    """A screened model's held-out loss after each round of its pilot; for any other model, nothing."""
    curve = getattr(_screener(model), "pilot_curve_", None)
    return [] if curve is None else [float(loss) for loss in curve if np.isfinite(loss)]


def read_rules(model: Any) -> list[dict[str, Any]]:
    """A rule model's rules, by how much each makes the predictions vary, with the class each moves most."""
    rules = []
    for rule in getattr(model, "rules_", []):
        effects = np.atleast_1d(rule.coefficient)
        strongest = int(np.abs(effects).argmax())
        described = {"rule": str(rule), "effect": float(effects[strongest]), "support": rule.support}
        if is_classifier(model):
            described["class_index"] = strongest if len(effects) > 1 else 1
        rules.append(described)
    return sorted(rules, key=lambda rule: -(rule["effect"] ** 2) * rule["support"] * (1 - rule["support"]))


def read_derived(model: Any) -> list[str]:
    """The columns that a model derived and kept."""
    features = model[0] if isinstance(model, Pipeline) else getattr(model, "features_", None)
    return [*getattr(features, "expressions_", map(str, getattr(features, "rules_", ())))]
