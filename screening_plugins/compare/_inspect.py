"""Reads the size of any contender's fitted model."""

from typing import Any


def _library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def count_rounds(model: Any) -> int | None:
    """The rounds that predictions use, which leaves out those that early stopping threw away."""
    match _library(model):
        case "xgboost":
            return getattr(model, "best_iteration", model.get_booster().num_boosted_rounds() - 1) + 1
        case "lightgbm":
            return model.best_iteration_ or model.booster_.current_iteration()
        case "catboost":
            return model.tree_count_
    return None


def count_leaves(model: Any) -> int | None:
    match _library(model):
        case "xgboost":
            return sum(tree.count("leaf=") for tree in model.get_booster()[: count_rounds(model)].get_dump())
        case "lightgbm":
            lines = model.booster_.model_to_string().splitlines()
            return sum(int(line.partition("=")[2]) for line in lines if line.startswith("num_leaves="))
        case "catboost":
            return int(model.get_tree_leaf_counts().sum())
    return None
