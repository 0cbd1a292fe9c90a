"""An estimator's constructor arguments in a saved file, so that a loaded model can be cloned and refitted."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict
from inspect import signature
from typing import Any

import numpy as np

from screening_plugins._files import checked_value
from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.estimators._derived import DerivedFeatures
from screening_plugins.screening._params import LearnedScreening, ScreeningParams

_TRANSFORMERS = ConjunctionFeatures, DerivedFeatures


def arguments_to_json(estimator: Any, loaded_as: type) -> dict[str, Any]:
    """Only those of the class that `load` will make, as a user's subclass may have others."""
    return {name: _encode(getattr(estimator, name)) for name in signature(loaded_as).parameters}


def arguments_from_json(content: dict[str, Any]) -> dict[str, Any]:
    arguments = {name: _decode(value) for name, value in checked_value(content, "arguments", dict).items()}
    checked_value(arguments.get("n_jobs"), "n_jobs", int, type(None))
    return arguments


def _encode(value: Any) -> Any:
    """Code cannot be saved. It becomes a note, which a refit refuses as it would any unknown value."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return value
    if isinstance(value, ScreeningParams | LearnedScreening):
        return {"type": type(value).__name__, "arguments": asdict(value)}
    if isinstance(value, np.ndarray):
        return _encode(value.tolist())
    if hasattr(value, "items"):  # a dict, or a pandas Series by column
        return {"type": "dict", "items": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, Collection):
        return [_encode(item) for item in value]
    for kind in _TRANSFORMERS:
        if isinstance(value, kind):
            return {"type": kind.__name__, "arguments": arguments_to_json(value, kind)}
    return f"<{getattr(value, '__name__', type(value).__name__)}, which was not saved>"


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value["type"] == "dict":
        return dict(value["items"])
    classes = {kind.__name__: kind for kind in (ScreeningParams, LearnedScreening, *_TRANSFORMERS)}
    return classes[value["type"]](**value["arguments"])
