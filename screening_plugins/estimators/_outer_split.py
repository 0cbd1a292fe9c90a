"""What scikit-learn's cross-validation knows about the rows, but does not tell the estimator.

Without metadata routing, `groups` goes to the splitter alone, and `TimeSeriesSplit` never says that the rows
are in order of time. A model that then stops on random rows overfits, with no sign of it. The only call that
reaches the estimator in the caller's process is `clone`. So that adds both to the arguments of `fit`, which
scikit-learn then cuts to each fold and sends to its workers.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch
from sklearn.utils.validation import _num_samples


def pass_on_structure(model: Any, is_ranker: bool) -> None:
    """If the caller is about to cross-validate `model`, or a pipeline that ends in it."""
    caller = _cross_validation()
    search = caller.get("self")
    estimator, cv, scoring = (
        getattr(search, name, caller.get(name)) for name in ("estimator", "cv", "scoring")
    )
    prefix = ""
    grids = getattr(search, "param_grid", getattr(search, "param_distributions", {}))
    searched = {name for grid in ([grids] if isinstance(grids, Mapping) else grids) for name in grid}
    while isinstance(estimator, Pipeline) and prefix + estimator.steps[-1][0] not in searched:
        prefix, estimator = f"{prefix}{estimator.steps[-1][0]}__", estimator.steps[-1][1]
    if estimator is not model:
        return
    routed, is_routed = caller["routed_params"], get_config()["enable_metadata_routing"]
    known = {"groups": None if is_routed else routed.splitter.split.get("groups")}
    if is_ranker and not prefix and scoring is None:
        _add(routed, "scorer", "score", known)
    if isinstance(cv, TimeSeriesSplit) and not is_ranker:
        known["time"] = np.arange(_num_samples(caller["X"]))
    _add(routed, "estimator", "fit", {prefix * (not is_routed) + name: one for name, one in known.items()})


def _cross_validation() -> Mapping[str, Any]:
    """The variables of the nearest such function among the callers."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        is_own = frame.f_globals.get("__name__", "").startswith("sklearn.model_selection.")
        if is_own and not frame.f_code.co_name.startswith("<") and "routed_params" in frame.f_locals:
            return frame.f_locals
        frame = frame.f_back
    return {}


def _add(routed: Any, target: str, method: str, known: Mapping[str, Any]) -> None:
    """The user's own arguments win, and their dict is left as it is."""
    if known := {name: one for name, one in known.items() if one is not None}:
        routes = getattr(routed, target, Bunch())
        routes[method] = known | routes.get(method, {})
        setattr(routed, target, routes)  # where nothing is routed, each look-up makes a new one
