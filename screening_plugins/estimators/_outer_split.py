"""What scikit-learn's cross-validation knows about the rows, but does not tell the estimator.

Without metadata routing, `groups` goes to the splitter alone, and `TimeSeriesSplit` never says that the rows
are in order of time. A model that then stops on random rows overfits, with no sign of it. The only call that
reaches the estimator in the caller's process is `clone`. So that adds both to the arguments of `fit`, which
scikit-learn then cuts to each fold and sends to its workers.

This reads scikit-learn's local variables, so a newer release must first prove that it still works.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping
from functools import cache
from types import FrameType
from typing import Any, ClassVar

import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch

from screening_plugins._extras import release

NEWEST_TESTED = 1, 9
_WAY_OUT = "Set sklearn.set_config(enable_metadata_routing=True), and pass groups or time as metadata."


def pass_on_structure(model: Any, is_ranker: bool) -> None:
    """If a caller is about to cross-validate `model`."""
    if not (callers := _callers()):
        return
    if release(sklearn.__version__) <= NEWEST_TESTED or passes_self_test():
        _pass_on(callers, model, is_ranker)
    else:
        message = f"Screened cannot see the splitter's groups or order in scikit-learn {sklearn.__version__}."
        warnings.warn(f"{message} {_WAY_OUT}", UserWarning, stacklevel=2)


def _callers() -> list[Mapping[str, Any]]:
    """The variables of scikit-learn's cross-validating functions among the callers, the nearest first."""
    found: list[Mapping[str, Any]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        is_own = frame.f_globals.get("__name__", "").startswith(("sklearn.model_selection", "sklearn.calibr"))
        if is_own and not frame.f_code.co_name.startswith("<"):
            found.append(frame.f_locals)
        frame = frame.f_back
    return found


def _pass_on(callers: list[Mapping[str, Any]], model: Any, is_ranker: bool) -> None:
    if (caller := next((one for one in callers if "routed_params" in one), None)) is None:
        return
    search, routed = caller.get("self"), caller["routed_params"]
    given = {**caller, **getattr(search, "__dict__", {})}  # the arguments of a function, or of a search
    estimator, cv, scoring = given["estimator"], given.get("cv"), given.get("scoring")
    is_routed = sklearn.get_config()["enable_metadata_routing"]
    groups = None if is_routed else routed.splitter.split.get("groups")
    known = {} if groups is None else {"groups": groups}
    if isinstance(cv, TimeSeriesSplit) and not is_ranker:
        known["time"] = np.arange(len(caller["y"]))
    grids = given.get("param_grid", given.get("param_distributions", {}))
    searched = [pair for grid in ([grids] if isinstance(grids, Mapping) else grids) for pair in grid.items()]

    prefix, last = "", estimator
    while isinstance(last, Pipeline) and prefix + last.steps[-1][0] not in dict(searched):
        prefix, last = f"{prefix}{last.steps[-1][0]}__", last.steps[-1][1]
    if last is model:
        if is_ranker and not prefix and scoring is None:
            _add(routed, "scorer", "score", known)
        _add(routed, "estimator", "fit", {prefix * (not is_routed) + name: known[name] for name in known})
    elif missing := known.keys() - {name.rpartition("__")[2] for name in routed.estimator.fit or ()}:
        replaced = tuple(f"{name}__" for name, _ in searched)
        parts = [one for name, one in estimator.get_params().items() if not f"{name}__".startswith(replaced)]
        parts += [one for _, values in searched if isinstance(values, list | tuple) for one in values]
        if any(isinstance(one, TimeSeriesSplit) for one in parts):  # an inner split tells the order itself
            missing.discard("time")
        if missing and any(isinstance(one, type(model)) for one in parts):
            raise ValueError(
                f"Inside {type(estimator).__name__}, Screened is not told the splitter's {min(missing)}, and "
                f"would stop on random rows. {_WAY_OUT}"
            )


def _add(routed: Any, target: str, method: str, known: dict[str, Any]) -> None:
    """The user's own arguments win, and their dict is left as it is."""
    if known:
        routes = getattr(routed, target, Bunch())
        routes[method] = known | (routes.get(method) or {})
        setattr(routed, target, routes)  # where nothing is routed, each look-up makes a new one


class _Probe(BaseEstimator):
    """Its fit fails unless it gets each row's number as its time, and as its group."""

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "time": True}

    def __sklearn_clone__(self) -> _Probe:
        _pass_on(_callers(), self, False)
        return _Probe()

    def fit(self, X: np.ndarray, y: np.ndarray, groups: Any = None, time: Any = None) -> _Probe:
        if not (np.array_equal(time, y) and np.array_equal(groups, y)):
            raise ValueError
        return self

    def score(self, X: np.ndarray, y: np.ndarray) -> float:
        return 0.0


@cache
def passes_self_test() -> bool:
    rows, options = np.arange(6), {"cv": TimeSeriesSplit(2), "n_jobs": 1, "error_score": "raise"}
    try:
        for is_routed in False, True:
            given = {"params": {"groups": rows}} if is_routed else {"groups": rows}
            with sklearn.config_context(enable_metadata_routing=is_routed), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that this splitter has no use for groups
                GridSearchCV(_Probe(), {}, **options).fit(rows[:, None], rows, groups=rows)
                cross_validate(_Probe(), rows[:, None], rows, **given, **options)
    except Exception:
        return False
    return True
