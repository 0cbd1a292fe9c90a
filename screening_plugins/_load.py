"""Open a saved file of any kind."""

from __future__ import annotations

import importlib
from typing import Any

from screening_plugins._files import PathLike, read_document

# A file can only choose among these classes, so loading runs no code of the file's choosing.
KINDS = {  # the module of each
    **dict.fromkeys(("ConjunctionFeatures", "DerivedFeatures", "RuleClassifier", "RuleRegressor"), ""),
    **dict.fromkeys(("ScreeningBooster", "ScreeningClassifier", "ScreeningRanker", "ScreeningRegressor"), ""),
    "Certificate": ".conjunctions._certificate",
    "TableModel": ".estimators._table_model",
}


def load(path: PathLike) -> Any:
    """Open a file written by a `save` method of this package.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    object
        The fitted object, of the class that saved it.

    Raises
    ------
    ValueError
        If the file is truncated, edited, too large or from a later release.
    """
    kind, content = read_document(path)
    if kind not in KINDS:
        raise ValueError(f"{path} holds a {kind!r}, which this release cannot open.")
    saved_class = getattr(importlib.import_module("screening_plugins" + KINDS[kind]), kind)
    try:
        return saved_class._from_json(content)
    except KeyError as error:
        raise ValueError(f"{path} is not a valid {kind} file: it lacks {error}.") from error
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        raise ValueError(f"{path} is not a valid {kind} file: {error}.") from error
